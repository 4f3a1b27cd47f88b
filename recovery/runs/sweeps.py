"""Tell the files that a cleaner took from a worktree from those that the run deleted."""

from __future__ import annotations

import stat
from dataclasses import replace
from pathlib import Path

from ..git import snapshots, trees
from ..git.git import Git
from ..git.linked import git_dir_of
from ..git.snapshots import mode_of
from ..layout import OURS
from .runs import Result, Run

_MANY = 5


def is_sweep(*, missing: int, total: int, damaged: bool) -> bool:
    """`damaged`: git's own files are gone too, which no edit explains."""
    return damaged or missing >= min(_MANY, total) or (missing > 1 and missing * 4 >= total)


def last_known(git: Git, run: Run, staged: str, tip: str | None) -> str:
    """The run's files without a look at its folder: the capture, and what was staged since."""
    # Git writes an empty index where it finds none, which reads as if all had been deleted.
    emptied = staged == trees.object_id("tree", b"", staged)
    if run.result:
        known, since = run.result.tree, run.result.staged or staged
    elif run.start and run.tool == OURS:
        known = trees.tree_of(git, run.start.baseline)
        since = run.start.staged or trees.tree_of(git, run.start.head)
    else:
        return trees.tree_of(git, tip) if emptied else staged
    if emptied:
        return known
    return trees.edited(git, known, {c.path: c.new for c in trees.changes(git, since, staged)})


def unswept(git: Git, run: Run, folder: Path, result: Result) -> Result:
    """The result, with the files put back whose deletion nothing shows to be the run's own."""
    # Without an index, `staged` is only the last commit, and says nothing newer than a capture.
    stale = result.unindexed and run.result and run.result.tip == result.tip
    known = (
        run.result.tree
        if run.result and stale
        else last_known(git, run, result.staged or "", result.tip)
    )
    missing = _missing(git, folder, known, result.tree)
    emptied = _emptied_submodules(git, folder, known, result.tree)
    if not missing and not emptied:
        return result
    damaged = result.unindexed or not mode_of(folder / ".git")
    if not is_sweep(
        missing=len(missing), total=len(trees.listing(git, known, "-r")), damaged=damaged
    ):
        missing = {path: missing[path] for path in _uncommitted(git, run) if path in missing}
    uncovered = _ignored_but_for_the_sweep(git, known, result.tree, missing)
    return replace(
        result,
        tree=trees.edited(git, result.tree, {**dict.fromkeys(uncovered), **missing, **emptied}),
        ignored=(*result.ignored, *uncovered),
        missing=tuple(missing),
    )


def wipes_the_source(git: Git, run: Run, result: Result) -> str | None:
    """Why a merge is refused, if a cleaner may have come even before the capture."""
    base = trees.tree_of(git, result.base)
    gone = {change.path for change in trees.changes(git, base, result.tree) if not change.new}
    if len(gone) < 2 or (run.merge and run.merge.result == result.tree):
        return None
    staged = result.staged or trees.tree_of(git, result.tip)
    tracked = gone & trees.listing(git, staged, "-r").keys()
    gone -= {change.old_path for change in trees.described(git, base, result.tree)}
    total = len(trees.listing(git, base, "-r"))
    if len(gone) * 10 < total * 9 or len(tracked) * 2 < len(gone & _committed(git, run, base)):
        return None
    return f"it would delete {len(gone):,} of the {total:,} files, and the run staged no such thing"


def _committed(git: Git, run: Run, base: str) -> set[str]:
    return trees.listing(git, base, "-r").keys() - _uncommitted(git, run)


def _missing(git: Git, folder: Path, known: str, tree: str) -> trees.Edits:
    """What has vanished: neither renamed, nor replaced by something else."""

    def vanished(path: str) -> bool:
        above = (mode_of(folder / name) for name in trees.ancestors(path))
        return not mode_of(folder / path) and all(not m or stat.S_ISDIR(m) for m in above)

    changes = trees.changes(git, known, tree)
    gone = {c.path: c.old for c in changes if not c.new and vanished(c.path)}
    if gone and any(not change.old for change in changes):
        for change in trees.described(git, known, tree):
            gone.pop(change.old_path or "", None)
    return gone


def _emptied_submodules(git: Git, folder: Path, known: str, tree: str) -> trees.Edits:
    """Git takes a submodule that it cannot open to be back at the commit in the index."""
    return {
        c.path: c.old
        for c in trees.changes(git, known, tree)
        if c.old and c.new and c.old.mode == c.new.mode == trees.SUBMODULE
        if not git_dir_of(folder / c.path)
    }


def _uncommitted(git: Git, run: Run) -> list[str]:
    """The source's files of which no commit has a copy. Not even one goes on a guess."""
    if not run.start:
        return []
    changes = trees.changes(git, trees.tree_of(git, run.start.head), run.start.baseline)
    return [change.path for change in changes]


def _ignored_but_for_the_sweep(git: Git, known: str, tree: str, missing: trees.Edits) -> list[str]:
    """With a `.gitignore` gone, the outputs and secrets that it covered look like new work."""
    if not any(path.rpartition("/")[2] == ".gitignore" for path in missing):
        return []
    added = [change.path for change in trees.changes(git, known, tree) if not change.old]
    rules = trees.rules_folder(git, known, ".gitignore", added)
    return sorted(snapshots.ignored_among(git.at(git.repository, rules), added))
