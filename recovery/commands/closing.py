"""Take hold of a run, and close it. Its folder is kept whole, so that nothing is lost."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...store.errors import StoreBusyError, StoremendError, explained
from ...store.fs import files
from ..git import linked
from ..git.git import Git, execute, opened, require_git
from ..git.linked import pointed_at
from ..layout import CLOSED
from ..reports import Outcome
from ..runs import commits, discovery, records, submodules
from ..runs.capture import capture
from ..runs.describing import describe
from ..runs.observing import working_folder
from ..runs.runs import Run


@explained()
def discard_recovery(folder: Path, run_id: str) -> Outcome:
    """Close a run without using its result, which `keep` and `merge` can still bring back."""
    with claimed(folder, run_id, needs_repository=False) as (git, run):
        return close(git, run, run.state if run.state in CLOSED else "discarded")


@contextmanager
def claimed(
    folder: Path, run_id: str, *, needs_repository: bool = True, with_deletions: bool = False
) -> Iterator[tuple[Git, Run]]:
    """A run that has ended, locked and with its latest edits captured."""
    require_git()
    run = discovery.find(run_id, folder)
    _refuse_unless_idle(run)
    if needs_repository:
        require_repository(run)
    with records.locked(run) as recorded, opened(run.repository, looking=False) as git:
        run = records.with_record(run, recorded)
        _refuse_unless_idle(run)
        if run.repository.is_dir():
            last = run.result
            run = capture(git, run, with_deletions=with_deletions)
            if run.state in CLOSED and last and run.result and last.tree != run.result.tree:
                run = records.save(replace(run, state="ready"))
        yield git, run


def _refuse_unless_idle(run: Run) -> None:
    if run.state == "running":
        raise StoreBusyError(
            f"run {run.id} is still live",
            f"Let it end, or stop it, and then try again. `{run.step('inspect')}` shows it so far.",
        )
    if run.state == "pruning":
        raise StoremendError(f"run {run.id} is partly pruned", f"Run `{run.step('prune')}`.")


def require_repository(run: Run) -> None:
    if not run.repository.is_dir():
        raise StoremendError(
            f"the repository of run {run.id}, {run.repository}, is gone",
            "If it was moved, run the command there. Otherwise copy what you need from "
            f"{describe(run, None).path}.",
        )


def close(git: Git, run: Run, state: str) -> Outcome:
    saved = submodules.save_commits(git, run)
    # A worktree that the user has moved is theirs, and stays where it is.
    if run.is_ours and not run.set_aside and working_folder(run) in (None, run.worktree):
        _move_to_kept(run)
        run = replace(run, set_aside=True)
    if run.half_merged and not run.originals_at:
        run = replace(run, merge=None)  # It holds none of the source's files, so it may lapse.
    run = records.save(replace(run, state=state))
    recovery, result = (
        describe(replace(run, notes=(*run.notes, *saved.failures)), run.result),
        run.result,
    )
    return Outcome(
        recovery,
        result_ref=run.ref("result") if result and run.repository.is_dir() else None,
        kept_at=recovery.path if recovery.path and recovery.path.exists() else None,
        ignored=result.ignored if result else (),
        nested_repositories=result.inner_repositories if result else (),
        missing=result.missing if result else (),
        left_behind=commits.left_behind(git, run, result) if run.repository.is_dir() else (),
        submodule_commits=tuple(saved.commits),
    )


def _move_to_kept(run: Run) -> None:
    """Take the worktree off git's list by renames. Each step may already have been done."""
    assert run.worktree
    if run.worktree.exists() and not run.kept_folder.exists():
        files.move(run.worktree, run.kept_folder)
    if run.git_dir and run.git_dir.exists():
        files.make_folder(run.kept_git_dir.parent)
        files.move(run.git_dir, run.kept_git_dir)
    if run.kept_folder.exists() and run.kept_git_dir.exists():
        _link(run.kept_folder, run.kept_git_dir)
        _relink_submodules(run)
    for inner in linked.registered(run.repository):
        if inner.path.is_relative_to(run.worktree):
            moved = run.kept_folder / inner.path.relative_to(run.worktree)
            files.write_record(inner.git_dir / "gitdir", os.fsencode(f"{moved}/.git\n"))


def _link(folder: Path, git_dir: Path) -> None:
    if pointed_at(folder / ".git") not in (None, git_dir):
        files.sweep(folder)
        files.write_record(folder / ".git", os.fsencode(f"gitdir: {git_dir}\n"))


def _relink_submodules(run: Run) -> None:
    """A submodule that the run itself checked out has its history in the worktree's git folder."""
    assert run.worktree
    for git_dir in submodules.modules_in(run.kept_git_dir):
        config = git_dir / "config"
        setting = ("config", "--file", config, "core.worktree")
        named = os.fsdecode(execute(run.folder, setting, accept=(0, 1)).stdout[:-1])
        old = Path(os.path.realpath(git_dir / named))
        if old.is_relative_to(run.worktree):
            folder = run.kept_folder / old.relative_to(run.worktree)
            _link(folder, git_dir)
            files.step("git", config)
            execute(run.folder, [*setting, folder])
