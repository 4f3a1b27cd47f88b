"""Worktree folders that git has lost track of: moved, or no longer on its list."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .linked import CLAUDES, Worktree, pointed_at, worktrees_below

_IN_A_PROJECT = (CLAUDES, ".worktrees", "worktrees")


def entry_named_by(folder: Path) -> Path | None:
    """The git folder that a worktree's `.git` file names, whether or not it exists."""
    link = folder / ".git"
    git_dir = pointed_at(link) if os.access(link, os.R_OK) else None
    return git_dir if git_dir and git_dir.parent.name == "worktrees" else None


def folders_around(top: Path) -> Iterator[Path]:
    """What looks like a worktree, in a project's usual places for them and beside it."""
    for place in _IN_A_PROJECT:
        yield from worktrees_below(top / place)
    for folder in sorted((top / CLAUDES).glob("*/")):  # A cleaner may have taken even the link.
        unlinked = any(folder.glob("*")) and not os.path.lexists(folder / ".git")
        if unlinked and not any(worktrees_below(folder)):
            yield folder
    yield from worktrees_below(top.parent, depth=1)


def relocated(worktree: Worktree, top: Path | None, folders: Iterable[Path]) -> Worktree:
    """With the path that its folder has now, if it or a folder above it was renamed."""
    if os.path.lexists(worktree.path):
        return worktree
    parts = worktree.path.parts
    moved_along = (
        above.joinpath(*parts[start:])
        for above in ((top, *top.parents) if top else ())
        for start in range(1, len(parts))
    )
    for folder in (*moved_along, *folders):
        named = entry_named_by(folder)
        if named == worktree.git_dir or (
            named
            and named.name == worktree.git_dir.name
            and not os.path.exists(named.parents[1])
            and (folder not in folders or (top and folder.is_relative_to(top)))
        ):
            return worktree._replace(path=folder)
    return worktree


def unregistered(repository: Path, top: Path | None, folder: Path) -> Worktree | None:
    """The folder, which git does not list, if it is a worktree of this repository all the same."""
    named = entry_named_by(folder)
    if named and named.parents[1] == repository:
        return Worktree(named, folder)
    orphaned = not os.path.exists(named.parents[1]) if named else not (folder / ".git").exists()
    if orphaned and top and folder.is_relative_to(top):
        return Worktree(repository / "worktrees" / (named or folder).name, folder)
    return None


def repository_for(folder: Path) -> Path | None:
    """The repository of a worktree that git cannot open, also if the project was renamed."""
    if not (named := entry_named_by(folder)):
        return None
    if os.path.isdir(named.parents[1] / "objects"):
        return named.parents[1]
    for sibling in named.parents[2].parent.glob("*/.git") if len(named.parents) > 2 else ():
        link = sibling / "worktrees" / named.name / "gitdir"
        if os.access(link, os.R_OK) and pointed_at(link) == folder / ".git":
            return sibling.resolve()
    return None
