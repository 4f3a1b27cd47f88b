"""Were a stray's rows still in their table? A freed page keeps its rows, and looks the same."""

from __future__ import annotations

from collections.abc import Callable

from ...fileformat.pages import is_whole_leaf
from ..survey.scans import Hole
from .candidates import Candidate


def is_live(stray: Candidate, stale: bool, all_in_index: Callable[[], bool | None]) -> bool:
    """`stale`: an out-of-date page of its table has been seen. The callable is dear."""
    if stray.in_index is False:
        return False
    if stray.fills_hole and stray.parent_agrees and (stray.not_freed or not stale):
        return True
    if stray.fills_hole and stray.not_freed and not (stale and stray.displaced):
        return True
    if (listed := all_in_index()) is not None:
        return listed and (stray.fills_hole or (stray.not_freed and not stray.foreign))
    if stray.fills_hole:
        return stray.parent_agrees or not stale
    return stray.not_freed and not (stray.in_hole or stray.displaced or stale)


def continuing(holes: list[Hole], apart: list[Candidate], live: set[Candidate]) -> list[Candidate]:
    """Leaves whose rowids carry on, without a gap, from live ones.

    Deleting a range starts by changing its first page, so no freed page begins just after a live
    row. One may end just before a live row, so on that side it takes two in a row.
    """
    runs: list[list[Candidate]] = []
    for leaf in apart:
        if leaf not in live and leaf.fills_hole and is_whole_leaf(leaf.ref):
            if not runs or runs[-1][-1].last + 1 != leaf.first:
                runs.append([])
            runs[-1].append(leaf)
    ends = {0, *(hole.low for hole in holes), *(leaf.last for leaf in live)}
    starts = {leaf.first for leaf in live}
    starts |= {hole.high + 1 for hole in holes if hole.high is not None}
    return [
        leaf
        for run in runs
        if run[0].first - 1 in ends or (len(run) > 1 and run[-1].last + 1 in starts)
        for leaf in run
    ]
