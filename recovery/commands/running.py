"""Run a command in a worktree of its own, and capture what it did."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ...store.errors import StoremendError, explained
from ...store.fs import files, system
from ..git import snapshots, trees
from ..git.git import Checkout, Git, locate, opened, require_git
from ..git.snapshots import Snapshot
from ..layout import ALIVE, OURS, runs_folder, worktree_of
from ..reports import Recovery
from ..runs import commits, records, submodules
from ..runs.capture import capture, set_refs
from ..runs.describing import describe
from ..runs.runs import Run, Start
from ..wording import some
from . import child
from .populating import populate
from .pruning import erase


@explained()
def run_isolated(
    folder: Path, command: Sequence[str], *, on_start: Callable[[Recovery], None] | None = None
) -> Recovery:
    """Run a command in a copy of the working tree that holds `folder`, which is not changed."""
    if not command:
        raise StoremendError("there is no command to run", "Name one after `--`.")
    require_git()
    source = locate(folder)
    with opened(source.repository, looking=False) as git, ExitStack() as locks:
        inside = git.at(source.git_dir, source.top)
        _refuse_own_folder(inside, source)
        seen = snapshots.snapshot(inside)
        run = _new_run(git, source, seen, tuple(command))
        try:
            files.make_folder(run.folder)
            locks.enter_context(system.held(run.folder))
            files.create(run.folder / ALIVE)
            alive = locks.enter_context(system.held(run.folder / ALIVE))
            records.save(run)
            _check_out(inside, seen, run)
            place = worktree_of(run.id) / folder.resolve().relative_to(source.top)
            place.mkdir(parents=True, exist_ok=True)
            run = records.save(replace(run, began=True))
            if on_start:
                on_start(describe(run, None))
        except BaseException:
            _abandon(run)
            raise
        try:
            process = child.start(command, place, run.id, alive)
        except child.CannotStartError:
            _abandon(run)
            raise
        return _finish(git, replace(run, exit_code=child.wait(process), notes=()))


def _abandon(run: Run) -> None:
    """The command never began, so the worktree holds only copies."""
    with suppress(OSError, StoremendError):
        erase(replace(run, began=False))


def _refuse_own_folder(git: Git, source: Checkout) -> None:
    home = runs_folder()
    if not home.is_relative_to(source.top):
        return
    if not snapshots.ignored_among(git, [f"{home.relative_to(source.top)}/any"]):
        raise StoremendError(
            f"the worktree would be made in {home}, inside the repository itself",
            "Set STOREMEND_HOME to a folder outside the repository, or have git ignore it.",
        )


def _new_run(git: Git, source: Checkout, seen: Snapshot, command: tuple[str, ...]) -> Run:
    status = seen.status
    if status.conflicts:
        raise StoremendError(
            f"{source.top} has unresolved conflicts in {some(status.conflicts)}",
            "Resolve them and `git add` the files, or abort what caused them; then run again.",
        )
    run_id = os.urandom(4).hex()
    while (runs_folder() / run_id).exists():
        run_id = os.urandom(4).hex()
    baseline = trees.commit(git, seen.tree, [status.head], f"Baseline of run {run_id}")
    # A detached worktree needs a commit to stand on.
    scaffold = None if status.head else trees.commit(git, trees.tree_of(git, None), [], "Start")
    worktree = worktree_of(run_id)
    left_out = f"Nested repositories are not copied to the worktree: {some(status.nested)}."
    return Run(
        run_id,
        OURS,
        "running",
        time.time(),
        source.repository,
        source.top,
        worktree,
        source.repository / "worktrees" / worktree.name,
        Start(baseline, status.head, status.branch, seen.staged, scaffold),
        began=False,
        command=command,
        notes=(left_out,) if status.nested else (),
    )


def _check_out(source: Git, seen: Snapshot, run: Run) -> None:
    assert run.start and run.worktree and run.git_dir
    start = run.start
    staged = trees.commit(source, seen.staged, [start.scaffold], f"Index before run {run.id}")
    set_refs(source, run, {"baseline": start.baseline, "history": staged})
    # The lock keeps `git worktree prune`, and other tools' clean-ups, away from it.
    lock = ("--lock", "--reason", f"holds work: see `{run.step('inspect')}`")
    stand_on = start.head or start.scaffold or ""
    # Without a reflog, a commit that the run moves away from would leave no trace.
    add = ("-c", "core.logAllRefUpdates=true", "worktree", "add", "-q", "--detach", "--no-checkout")
    source.write(*add, *lock, run.worktree, stand_on)
    target = source.at(run.git_dir, run.worktree)
    populate(source, seen, target)
    _refresh(target)
    if differing := trees.changes(source, seen.tree, snapshots.snapshot(target).tree):
        raise StoremendError(
            f"the copy differs from the source in {some([change.path for change in differing])}",
            "Stop whatever is writing to these files, or check their filters; then run again.",
        )


def _refresh(worktree: Git) -> None:
    """Spare later looks from reading every file that is as new as the index."""
    words = ("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
    worktree.call(*words, index=worktree.git_dir / "index", accept=(0, 1, 128), writes=True)


def _finish(git: Git, run: Run) -> Recovery:
    try:
        with explained():
            if run.git_dir and run.worktree and (run.git_dir / "index").exists():
                _refresh(git.at(run.git_dir, run.worktree))
            # What is gone as the command ends is its own doing, unless git's link is gone too.
            linked = (worktree_of(run.id) / ".git").exists()
            run = records.save(replace(capture(git, run, with_deletions=linked), state="ready"))
            submodules.save_commits(git, run)
            left = commits.left_behind(git, run, run.result)
    except StoremendError as error:
        raise StoremendError(
            f"run {run.id} ended with status {run.exit_code}, but was not captured: {error}",
            f"Its work is in {run.worktree}. Remove the cause, then run `{run.step('inspect')}`.",
        ) from error
    return describe(run, run.result, left)
