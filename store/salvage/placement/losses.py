"""What a table has lost: the key ranges left open, and the number if an index tells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...fileformat.records import Key
from ...fileformat.trees import Table
from ..survey.examination import Examination
from .candidates import Candidate
from .plan import Load


class Gap(NamedTuple):
    """Keys strictly between these two; None is no bound."""

    after: Key
    before: Key

    def holds(self, key: Key) -> bool:
        above = self.after is None or self.after < key
        return above and (self.before is None or key < self.before)


def rows_by_index(exam: Examination, table: Table) -> int | None:
    """How many rows the table had, if an intact index over all of them says."""
    scans = [exam.survey.scans[index] for index in table.indexes if not index.partial]
    return max((w.rows for w in scans if not w.holes and not w.tree.root_guessed), default=None)


def rows_lost(*, saved: int, aside: int, indexed: int | None, has_gaps: bool) -> int | None:
    """None if unknown."""
    if has_gaps and indexed is not None and indexed >= saved:
        return max(0, indexed - saved - aside)
    return None if has_gaps else 0


def gaps(load: Load) -> list[Gap]:
    tree = load.scan.tree
    if not tree.ordered:
        return [Gap(None, None)] if load.scan.holes else []
    candidates: dict[int, list[Candidate]] = defaultdict(list)
    for candidate in load.candidates:
        candidates[candidate.position].append(candidate)
    spans: dict[int, tuple[Key, Key]] = {}
    for hole in load.scan.holes:  # Neighbours with nothing between them are one span.
        spans[hole.position] = (spans.get(hole.position, (hole.low,))[0], hole.high)
    found = []
    for position, (low, high) in spans.items():
        for after, before in _uncovered(low, high, candidates[position], tree.by_rowid):
            unbounded = after is None or before is None
            if unbounded or (after + 1 if tree.by_rowid else after) < before:
                found.append(Gap(after, before))
    return found


def _uncovered(
    low: Key, high: Key, candidates: list[Candidate], by_rowid: bool
) -> Iterator[tuple[Key, Key]]:
    """A rowid range includes its upper bound, and so ends before the next number."""

    def past(bound: Key) -> Key:
        return bound + 1 if by_rowid and bound is not None else bound

    for candidate in candidates:
        start, end = candidate.bounds
        if not (by_rowid and low is None and candidate.first == 1):  # Where SQLite starts to count.
            yield low, candidate.first if start is None else past(start)
        low = candidate.last if end is None else end
    yield low, past(high)
