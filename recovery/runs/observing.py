"""Work out what a run has made, from as much of its folder and git's record as is left."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..git import reflogs, snapshots, trees, unreachable
from ..git.git import Checkout, Git, GitError, try_locate
from ..git.linked import pointed_at
from . import dangling, sweeps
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


def observe(
    git: Git, run: Run, *, briefly: bool = False, with_deletions: bool = False
) -> Result | None:
    """The run's result as of now, late edits included. None if nothing of it exists.

    `briefly` leaves out what a listing does not show. `with_deletions` takes every file that
    the folder lacks as deleted by the run.
    """
    if not run.began:
        return None
    git_dir = run.own_git_dir
    inside = git.at(git_dir) if git_dir and git_dir.is_dir() else None
    if run.is_ours and run.kept_folder.exists() and not run.set_aside:
        result = run.result  # Closing was interrupted, and git's links are not mended yet.
    elif folder := working_folder(run):
        result = _from_folder(git, run, folder, inside, briefly)
        if not with_deletions:
            result = sweeps.unswept(git, run, folder, result)
        result = replace(result, ignored=result.ignored[:_MOST_IGNORED])
    elif inside:
        result = _from_index(git, run, inside)
    else:
        result = run.result
    if result and inside and (run.start or not briefly):
        result = replace(result, visited=reflogs.visited(inside))
    return result and measured(git, run, result)


def _last_tip(git: Git, run: Run, inside: Git | None) -> str | None:
    """Where a worktree stood, when git cannot open it."""
    if inside:
        with suppress(GitError):
            if head := inside.resolve("HEAD^{commit}"):
                return head
        if heads := reflogs.heads(inside):
            return heads[0]
    if run.result:
        return run.result.tip
    return (run.start.scaffold or run.start.head) if run.start else None


def _tip_of_deleted_branch(inside: Git, staged: str) -> str | None:
    """None for a branch that was begun from nothing, whose index shows no kinship."""
    if not (heads := reflogs.heads(inside)):
        return None
    dropped = sum(not change.new for change in trees.changes(inside, heads[0], staged))
    return heads[0] if dropped * 2 <= len(trees.listing(inside, heads[0], "-r")) else None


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
    if inside and (inside.git_dir / "index").exists():
        try:
            return _from_checkout(git.at(inside.git_dir, folder), run, briefly)
        except GitError:
            if _opens(inside):
                raise
    tip = _last_tip(git, run, inside)
    if not (tip or inside or run.result or run.start):
        files = _standing_on(git, run, folder, git.resolve("HEAD")).tree
        also = dangling.Search(git).whole_tips()
        tip = unreachable.nearest(git, files, since=run.created, also=also)
    return _standing_on(git, run, folder, tip)


def _standing_on(git: Git, run: Run, folder: Path, tip: str | None) -> Result:
    stand_in = snapshots.stand_in(git.at(git.repository, folder), tip or "")
    stand_in.read("read-tree", tip or "--empty", index=stand_in.git_dir / "index")
    return replace(_from_checkout(stand_in, run, briefly=True), unindexed=True)


def _opens(inside: Git) -> bool:
    """A crash can leave a worktree's HEAD or index empty, or lose the commit that HEAD names."""
    inside = snapshots.untouched(inside)
    if inside.call("ls-files", index=inside.git_dir / "index", accept=(0, 128)).returncode:
        return False
    return inside.resolve("HEAD") == inside.resolve("HEAD^{commit}")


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
        status.head or _tip_of_deleted_branch(git, seen.staged),
        seen.staged,
        ignored=tuple(ignored),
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
    tree = sweeps.last_known(git, run, staged, tip)
    unversioned = run.result.unversioned if run.result else ()
    return Result(tree, tip, staged, unversioned=unversioned, unindexed=unindexed)
