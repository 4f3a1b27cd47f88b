"""Were a stray's rows still in their table? A freed page keeps its rows, and looks the same."""

from __future__ import annotations

from ...fileformat.pages import is_whole_leaf
from ..survey.examination import Examination
from ..survey.identity import Rows
from ..survey.survey import Walk
from .finds import Find, best_without_overlap


def sift(
    seen: Examination, walk: Walk, finds: list[Find], stale: bool
) -> tuple[list[Find], list[Find]]:
    """The believed and the doubted. `stale`: an out-of-date page of this table has been seen."""
    believed = {find for find in finds if _is_live(seen, walk, find, stale)}
    if walk.tree.by_rowid and len(believed) < len(finds):
        unrefuted = [find for find in finds if find.listed is not False]
        believed.update(_continuing(walk, best_without_overlap(unrefuted)[0], believed))
    return [f for f in finds if f in believed], [f for f in finds if f not in believed]


def _is_live(seen: Examination, walk: Walk, find: Find, stale: bool) -> bool:
    if find.listed is False:
        return False
    if find.expected and find.vouched and (find.sure or not stale):
        return True
    if find.expected and find.sure and not (stale and find.displaced):
        return True
    if find.rows > 1:  # So far only a sample was looked up.
        data, cells = seen.image.cells(find.ref, typed=False)
        answers = {seen.identity.listed(walk, Rows(data, [cell])) for cell in cells}
        find.listed = False if False in answers else True if True in answers else None
    if find.listed is not None:
        return find.listed and (find.expected or (find.sure and not find.foreign))
    if find.expected:
        return find.vouched or not stale
    return find.sure and not (find.in_hole or find.displaced or stale)


def _continuing(walk: Walk, finds: list[Find], believed: set[Find]) -> list[Find]:
    """Leaves whose rowids carry on, without a gap, from live ones.

    Deleting a range starts by changing its first page, so no freed page begins just after a live
    row. One may end just before a live row, so on that side it takes two in a row.
    """
    runs: list[list[Find]] = []
    for find in finds:
        if find not in believed and find.expected and is_whole_leaf(find.ref):
            if not runs or runs[-1][-1].last + 1 != find.first:
                runs.append([])
            runs[-1].append(find)
    ends = {0, *(hole.low for hole in walk.holes), *(find.last for find in believed)}
    starts = {find.first for find in believed}
    starts |= {hole.high + 1 for hole in walk.holes if hole.high is not None}
    return [
        find
        for run in runs
        if run[0].first - 1 in ends or (len(run) > 1 and run[-1].last + 1 in starts)
        for find in run
    ]
