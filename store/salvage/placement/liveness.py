"""Were a stray's rows still in their table? A freed page keeps its rows, and looks the same."""

from __future__ import annotations

from ...fileformat.pages import is_whole_leaf
from ..survey.examination import Examination
from ..survey.identity import Rows
from ..survey.survey import Scan
from .candidates import Candidate, best_without_overlap


def sift(
    exam: Examination, scan: Scan, candidates: list[Candidate], stale: bool
) -> tuple[list[Candidate], list[Candidate]]:
    """The believed and the doubted. `stale`: an out-of-date page of this table has been seen."""
    believed = {candidate for candidate in candidates if _is_live(exam, scan, candidate, stale)}
    if scan.tree.by_rowid and len(believed) < len(candidates):
        unrefuted = [candidate for candidate in candidates if candidate.in_index is not False]
        believed.update(_continuing(scan, best_without_overlap(unrefuted)[0], believed))
    return [f for f in candidates if f in believed], [f for f in candidates if f not in believed]


def _is_live(exam: Examination, scan: Scan, candidate: Candidate, stale: bool) -> bool:
    if candidate.in_index is False:
        return False
    if candidate.fills_hole and candidate.parent_agrees and (candidate.not_freed or not stale):
        return True
    if candidate.fills_hole and candidate.not_freed and not (stale and candidate.displaced):
        return True
    if candidate.rows > 1:  # So far only a sample was looked up.
        data, cells = exam.image.cells(candidate.ref, typed=False)
        answers = {exam.identity.listed(scan, Rows(data, [cell])) for cell in cells}
        candidate.in_index = False if False in answers else True if True in answers else None
    if candidate.in_index is not None:
        return candidate.in_index and (
            candidate.fills_hole or (candidate.not_freed and not candidate.foreign)
        )
    if candidate.fills_hole:
        return candidate.parent_agrees or not stale
    return candidate.not_freed and not (candidate.in_hole or candidate.displaced or stale)


def _continuing(
    scan: Scan, candidates: list[Candidate], believed: set[Candidate]
) -> list[Candidate]:
    """Leaves whose rowids carry on, without a gap, from live ones.

    Deleting a range starts by changing its first page, so no freed page begins just after a live
    row. One may end just before a live row, so on that side it takes two in a row.
    """
    runs: list[list[Candidate]] = []
    for candidate in candidates:
        if candidate not in believed and candidate.fills_hole and is_whole_leaf(candidate.ref):
            if not runs or runs[-1][-1].last + 1 != candidate.first:
                runs.append([])
            runs[-1].append(candidate)
    ends = {0, *(hole.low for hole in scan.holes), *(candidate.last for candidate in believed)}
    starts = {candidate.first for candidate in believed}
    starts |= {hole.high + 1 for hole in scan.holes if hole.high is not None}
    return [
        candidate
        for run in runs
        if run[0].first - 1 in ends or (len(run) > 1 and run[-1].last + 1 in starts)
        for candidate in run
    ]
