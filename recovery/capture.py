"""Work out what a run has made, and keep it reachable under refs of our own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..store import files
from ..store.errors import StoremendError
from . import records, snapshots, trees
from .git import Checkout, Git, try_locate
from .layout import OURS
from .linked import pointed_at
from .runs import Result, Run

_MOST_IGNORED = 200


def source_of(run: Run) -> Checkout | None:
    """The working tree that the run belongs to, if it is still there."""
    source = try_locate(run.source) if run.source else None
    if source and source.repository == run.repository and source.top.samefile(run.source or ""):
        return source
    return None


def working_folder(run: Run) -> Path | None:
    """Where the run's files are. One that was emptied since its capture counts as gone."""
    link = pointed_at(run.git_dir / "gitdir") if run.git_dir else None
    moved_to = link.parent if link and link.parent != run.kept_folder else None
    for folder in (run.kept_folder,) if run.set_aside else (run.worktree, moved_to):
        names = set(os.listdir(folder)) if folder and folder.is_dir() else set()
        if names - {".git"} or (names and not run.result):
            return folder
    return None


def observe(git: Git, run: Run) -> Result | None:
    """The run's result as of now, late edits included. None if nothing of it exists."""
    if not run.began:
        return None
    git_dir = run.kept_git_dir if run.set_aside else run.git_dir
    if git_dir and not (git_dir / "HEAD").exists():
        git_dir = None
    if run.is_ours and run.kept_folder.exists() and not run.set_aside:
        result = run.result  # Closing was interrupted, and git's links are not mended yet.
    elif folder := working_folder(run):
        result = _from_folder(git, run, folder, git_dir)
    elif git_dir:
        result = _from_index(git.at(git_dir), run)
    else:
        result = run.result
    if result is None:
        return None
    if git_dir:
        log = git.at(git_dir).call("rev-list", "--walk-reflogs", "HEAD", "--", accept=(0, 128))
        result = replace(result, visited=tuple(dict.fromkeys(log.stdout.decode().split())))
    return measured(git, run, result)


def measured(git: Git, run: Run, result: Result) -> Result:
    base = run.start.baseline if run.start else _merge_base(git, run, result)
    if run.result and run.result.size and (run.result.base, run.result.tree) == (base, result.tree):
        return replace(result, base=base, size=run.result.size)
    changed = trees.described(git, base or trees.tree_of(git, None), result.tree)
    return replace(result, base=base, size=trees.size_of(changed))


def _merge_base(git: Git, run: Run, result: Result) -> str | None:
    if not result.tip:
        return None
    git_dir = pointed_at(run.source / ".git") if run.source else None
    asked = git.at(git_dir or git.repository)
    answer = asked.call("merge-base", "HEAD", result.tip, accept=(0, 1, 128))
    return answer.stdout.decode().strip() or None


def _from_folder(git: Git, run: Run, folder: Path, git_dir: Path | None) -> Result:
    inside = git.at(git_dir or git.repository, folder)
    if not git_dir:  # git has forgotten the worktree, but its files are there.
        stood_at = run.start and (run.start.scaffold or run.start.head)
        tip = run.result.tip if run.result else stood_at
        inside = snapshots.stand_in(inside, tip or "")
        inside.read("read-tree", tip or "--empty", index=inside.git_dir / "index")
    seen = snapshots.snapshot(inside)
    status, tree = seen.status, seen.tree
    unversioned: trees.Edits = {}
    if run.start and (status.ignored or status.nested):
        # A file that git now overlooks was not deleted, and must not be deleted from the source.
        gone = {c.path: c.old for c in trees.changes(git, run.start.baseline, tree) if not c.new}
        found = snapshots.on_disk(inside, gone, store=True)
        unversioned = {path: entry for path, entry in found.items() if entry}
        tree = trees.edited(git, tree, unversioned)
    return Result(
        tree,
        status.head,
        seen.staged,
        ignored=tuple(path for path in status.ignored if path not in unversioned)[:_MOST_IGNORED],
        nested=tuple(status.nested),
        submodules=tuple(status.submodules),
        conflicts=tuple(status.conflicts),
        unversioned=tuple(unversioned),
    )


def _from_index(git: Git, run: Run) -> Result:
    """The folder is gone, but git still has what the run committed or staged."""
    git = snapshots.untouched(git)
    tip, index = git.resolve("HEAD"), git.git_dir / "index"
    staged = trees.tree_of(git, tip)
    if index.exists():
        raw = git.read("diff-index", "--cached", "-z", "--no-renames", staged, index=index)
        staged = trees.edited(git, staged, {c.path: c.new for c in trees.parse_changes(raw)})
    if run.result:
        known, since = run.result.tree, run.result.staged or staged
    elif run.start and run.tool == OURS:
        known = trees.tree_of(git, run.start.baseline)
        since = run.start.staged or trees.tree_of(git, run.start.head)
    else:
        known = since = staged
    tree = trees.edited(git, known, {c.path: c.new for c in trees.changes(git, since, staged)})
    return Result(tree, tip, staged, unversioned=run.result.unversioned if run.result else ())


def capture(git: Git, run: Run) -> Run:
    """Commit the run's result as of now, and record it. No earlier capture is let go."""
    result, last = observe(git, run), run.result
    if result is None:
        return run
    refs = git.refs(run.ref(""))
    if last and last.commit and last.commit == refs.get(run.ref("result")):
        result = replace(result, commit=last.commit)
        if _essence(result) == _essence(last):
            return run if result == last else records.save(replace(run, result=result))
    own_tip = None if run.start and result.tip == run.start.head else result.tip
    commit = trees.commit(git, result.tree, [result.base, own_tip], f"Result of run {run.id}")
    earlier = [refs.get(run.ref(name)) for name in ("history", "result")]
    history = trees.commit(
        git,
        result.staged or result.tree,
        [*earlier, *result.visited],
        f"Index, earlier results and abandoned commits of run {run.id}",
    )
    set_refs(git, run, {"result": commit, "history": history})
    return records.save(replace(run, result=replace(result, commit=commit)))


def _essence(result: Result) -> tuple[object, ...]:
    return result.tree, result.tip, result.staged, result.visited


def captured_result(run: Run) -> Result:
    if run.result is None:
        raise StoremendError(nothing_left(run), f"Close it with `{run.step('discard')}`.")
    return run.result


def nothing_left(run: Run) -> str:
    if not run.began:
        return f"run {run.id} was stopped before its command began, so it has no result"
    return f"run {run.id} has no result: its folder is gone, and git holds nothing of it"


def set_refs(git: Git, run: Run, targets: Mapping[str, str | None]) -> None:
    """Set or delete refs of a run. The caller holds its lock, so any lock of git's is stale."""
    lines = ""
    for name, target in targets.items():
        if (stale := git.repository / f"{run.ref(name)}.lock").exists():
            files.remove_own(stale)
        lines += f"update {run.ref(name)} {target}\n" if target else f"delete {run.ref(name)}\n"
    git.write("update-ref", "--stdin", stdin=lines.encode())
