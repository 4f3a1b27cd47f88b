"""Decide what a merge would do now, or why it must not. `inspect` and `merge` share this."""

from __future__ import annotations

from dataclasses import dataclass

from ..git import snapshots, trees
from ..git.git import Git
from ..git.snapshots import Snapshot
from ..git.threeway import three_way
from ..runs import bonsai
from ..runs.runs import Merge, Result, Run, Start
from ..wording import some
from . import applying


@dataclass(frozen=True)
class Plan:
    merge: Merge
    drift: tuple[str, ...] = ()
    """How the source has changed since the start. `--three-way` overrides this."""
    obstacles: tuple[str, ...] = ()
    """What stops any merge."""


def plan(source: Git, run: Run, result: Result, *, afresh: bool = False) -> Plan:
    now = snapshots.snapshot(source)
    status, last = now.status, run.merge

    def towards(after: str) -> Merge:
        return Merge(now.tree, after, result.tree, status.head, status.branch)

    for whose, conflicts in (("source", status.conflicts), ("run", result.conflicts)):
        if conflicts:
            reason = f"the {whose} has unresolved conflicts in {some(conflicts)}"
            return Plan(towards(now.tree), obstacles=(reason,))
    if last and not last.done and not afresh:
        drift = _head_drift(last.head, last.branch, now)
        return Plan(last, drift, _in_the_way(source, last, resuming=True))
    if last and last.done and last.result != result.tree:
        base, drift = last.result, ()  # Only what the run has done since.
    elif last and last.done and not _pending(source, last):
        return Plan(last)
    else:
        base = trees.tree_of(source, result.base)
        drift = _drift(source, run, run.start, now, result) if run.start else ()
    pinned = {c.path: c.old for c in trees.changes(source, base, result.tree) if c.is_submodule}
    after, conflicts = three_way(source, base, now.tree, _pin(source, base, result.tree, pinned))
    if conflicts:
        return Plan(towards(now.tree), drift, (f"both sides changed {some(conflicts)}",))
    return Plan(towards(after), drift, _in_the_way(source, towards(after), resuming=False))


def _pin(git: Git, base: str, tree: str, submodules: trees.Edits) -> str:
    """The result with its submodules as they were: a working tree cannot hold their change."""
    if not submodules:
        return tree
    inside = {
        change.path: change.old
        for change in trees.changes(git, base, tree)
        if not submodules.keys().isdisjoint(trees.ancestors(change.path))
    }
    return trees.edited(git, tree, {**submodules, **inside})


def _pending(source: Git, merge: Merge) -> list[trees.Change]:
    return applying.pending(source, applying.file_changes(source, merge.before, merge.after))


def _in_the_way(source: Git, merge: Merge, *, resuming: bool) -> tuple[str, ...]:
    paths = applying.in_the_way(source, _pending(source, merge), resuming=resuming)
    if not paths:
        return ()
    if resuming:
        return (f"since the merge was interrupted, something else changed {some(paths)}",)
    return (f"it would displace what git ignores or overlooks in the source: {some(paths)}",)


def _head_drift(head: str | None, branch: str | None, now: Snapshot) -> tuple[str, ...]:
    if branch is not None and branch != now.status.branch:
        return (f"HEAD was switched from {branch} to {now.status.branch}",)
    if head != now.status.head:
        old, new = (commit[:10] if commit else "no commit" for commit in (head, now.status.head))
        return (f"HEAD moved from {old} to {new}",)
    return ()


def _drift(source: Git, run: Run, start: Start, now: Snapshot, result: Result) -> tuple[str, ...]:
    found = list(_head_drift(start.head, start.branch, now))
    if start.staged and start.staged != now.staged:
        known = source.resolve(f"{start.staged}^{{tree}}")  # Bonsai keeps no ref to it.
        paths = [change.path for change in trees.changes(source, known or now.staged, now.staged)]
        found.append(f"the index changed{f' ({some(paths)})' if paths else ''}")
    edited = _differences(source, run, start.baseline, now)
    if edited and _differences(source, run, result.tree, now):
        found.append(f"the source's content changed ({some(edited)})")
    return tuple(found)


def _differences(source: Git, run: Run, tree: str, now: Snapshot) -> list[str]:
    changes = trees.changes(source, tree, now.tree)
    if run.tool != bonsai.TOOL:
        return [change.path for change in changes]
    # Bonsai's snapshots lack force-added files, and have nested repositories as submodules.
    forced = snapshots.ignored_among(source, (c.path for c in changes if not c.old))
    return [c.path for c in changes if c.path not in forced and c.path not in now.status.nested]
