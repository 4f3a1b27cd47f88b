"""Work out what a run has made, from as much of its folder and git's record as is left."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..git import snapshots, trees
from ..git.git import Checkout, Git, GitError, try_locate
from ..git.linked import pointed_at
from ..layout import OURS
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


def observe(git: Git, run: Run, *, briefly: bool = False) -> Result | None:
    """The run's result as of now, late edits included. None if nothing of it exists.

    `briefly` leaves out what a listing does not show.
    """
    if not run.began:
        return None
    git_dir = run.kept_git_dir if run.set_aside else run.git_dir
    inside = git.at(git_dir) if git_dir and git_dir.is_dir() else None
    if run.is_ours and run.kept_folder.exists() and not run.set_aside:
        result = run.result  # Closing was interrupted, and git's links are not mended yet.
    elif folder := working_folder(run):
        result = _from_folder(git, run, folder, inside, briefly)
    elif inside:
        result = _from_index(git, run, inside)
    else:
        result = run.result
    if result and inside and not briefly:
        result = replace(result, visited=_visited(git, inside.git_dir))
    return result and measured(git, run, result)


def _visited(git: Git, git_dir: Path) -> tuple[str, ...]:
    """Newest first. The reflog is read directly where a damaged HEAD keeps git from it."""
    log = git.at(git_dir).call("rev-list", "--walk-reflogs", "HEAD", "--", accept=(0, 128))
    if not log.returncode or not (path := git_dir / "logs/HEAD").exists():
        return tuple(dict.fromkeys(log.stdout.decode().split()))
    named = re.findall(rb"^[0-9a-f]{40,64} ([0-9a-f]{40,64}) ", path.read_bytes(), re.MULTILINE)
    alive = git.read(
        "rev-list",
        "--no-walk=unsorted",
        "--ignore-missing",
        "--stdin",
        stdin=b"\n".join(named[::-1]),
    )
    return tuple(alive.decode().split())


def _last_tip(git: Git, run: Run, inside: Git | None) -> str | None:
    """Where a worktree stood, when git cannot open it."""
    if inside:
        with suppress(GitError):
            return inside.resolve("HEAD")
        if visited := _visited(git, inside.git_dir):
            return visited[0]
    if run.result:
        return run.result.tip
    return (run.start.scaffold or run.start.head) if run.start else None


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
    answer = git.at(git_dir or git.repository).call(
        "merge-base", "HEAD", result.tip, accept=(0, 1, 128)
    )
    return answer.stdout.decode().strip() or None


def _from_folder(git: Git, run: Run, folder: Path, inside: Git | None, briefly: bool) -> Result:
    indexed = inside is not None and (inside.git_dir / "index").exists()
    if inside and indexed:
        try:
            return _from_checkout(git.at(inside.git_dir, folder), run, briefly)
        except GitError:
            if _opens(inside):
                raise
    tip = _last_tip(git, run, inside)
    stand_in = snapshots.stand_in(git.at(git.repository, folder), tip or "")
    stand_in.read("read-tree", tip or "--empty", index=stand_in.git_dir / "index")
    result = replace(_from_checkout(stand_in, run, briefly=True), unindexed=True)
    if inside and not indexed and not run.result:
        # git writes the index last: files that a stopped checkout never made are no deletions.
        whole = trees.tree_of(git, tip)
        if not any(change.new for change in trees.changes(git, whole, result.tree)):
            return replace(result, tree=whole)
    return result


def _opens(inside: Git) -> bool:
    """A crash can leave a worktree's HEAD or index empty."""
    inside = snapshots.untouched(inside)
    return not inside.call("ls-files", index=inside.git_dir / "index", accept=(0, 128)).returncode


def _from_checkout(git: Git, run: Run, briefly: bool) -> Result:
    seen = snapshots.snapshot(git)
    status, tree = seen.status, seen.tree
    unversioned: trees.Edits = {}
    if run.start and (status.ignored or status.nested):
        # A file that git now overlooks was not deleted, and must not be deleted from the source.
        gone = {c.path: c.old for c in trees.changes(git, run.start.baseline, tree) if not c.new}
        found = snapshots.on_disk(git, gone, store=True)
        unversioned = {path: entry for path, entry in found.items() if entry}
        tree = trees.edited(git, tree, unversioned)
    ignored = [] if briefly else snapshots.overlooked_edits(git)
    ignored += [path for path in status.ignored if path not in unversioned]
    return Result(
        tree,
        status.head,
        seen.staged,
        ignored=tuple(ignored[:_MOST_IGNORED]),
        nested=tuple(status.nested),
        submodules=tuple(status.submodules),
        conflicts=tuple(status.conflicts),
        unversioned=tuple(unversioned),
    )


def _from_index(git: Git, run: Run, inside: Git) -> Result:
    """The folder is gone, but git still has what the run committed or staged."""
    inside = snapshots.untouched(inside)
    tip = _last_tip(git, run, inside)
    staged = trees.tree_of(git, tip)
    try:
        index = inside.git_dir / "index"
        raw = inside.read("diff-index", "--cached", "-z", "--no-renames", staged, index=index)
        unindexed = not index.exists()
    except GitError:
        raw, unindexed = b"", True
    if not unindexed:
        staged = trees.edited(git, staged, {c.path: c.new for c in trees.parse_changes(raw)})
    elif run.result and run.result.tip == tip:
        return replace(run.result, unindexed=True)
    if run.result:
        known, since = run.result.tree, run.result.staged or staged
    elif run.start and run.tool == OURS:
        known = trees.tree_of(git, run.start.baseline)
        since = run.start.staged or trees.tree_of(git, run.start.head)
    else:
        known = since = staged
    tree = trees.edited(git, known, {c.path: c.new for c in trees.changes(git, since, staged)})
    unversioned = run.result.unversioned if run.result else ()
    return Result(tree, tip, staged, unversioned=unversioned, unindexed=unindexed)
