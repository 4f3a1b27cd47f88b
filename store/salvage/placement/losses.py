"""What a table has lost: the key ranges left open, and the number if an index tells."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...fileformat.records import Key
from ...fileformat.trees import Table
from ..survey.examination import Examination
from .candidates import Candidate
from .entries import Entries
from .plan import Load


class Gap(NamedTuple):
    """Keys strictly between these two; None is no bound."""

    after: Key
    before: Key


@dataclass
class Loss:
    gaps: list[Gap]
    indexed: int | None = None
    """How many rows the table had, if an index can be trusted to say."""
    unmatched: set[Key] = field(default_factory=set)
    """Where ages are mixed: rows that an index lists, and that the table lacks."""
    untraced: bool = False
    """Whether rows may be lost anywhere, and have left no sign."""

    def may_hold(self, key: Key) -> bool:
        gaps = self.gaps
        at = bisect_left(gaps, True, key=lambda gap: gap.before is None or key < gap.before)
        in_gap = at < len(gaps) and (gaps[at].after is None or gaps[at].after < key)
        return in_gap or key in self.unmatched

    def rowid_ranges(self) -> list[Gap]:
        runs: list[Gap] = []
        for rowid in sorted(filter(lambda key: not Loss(self.gaps).may_hold(key), self.unmatched)):
            runs.append(
                Gap(runs.pop().after if runs and runs[-1].before == rowid else rowid - 1, rowid + 1)
            )
        return sorted([*self.gaps, *runs], key=lambda gap: (gap.after is not None, gap.after))


def rows_lost(
    *, saved: int, aside: int, indexed: int | None, has_gaps: bool, unreadable: int
) -> int | None:
    """None if unknown. `aside` counts only rows that were live."""
    if indexed is not None and indexed >= saved:
        return max(unreadable, indexed - saved - aside)
    return None if has_gaps else unreadable


def loss_of(exam: Examination, table: Table, load: Load, entries: Entries) -> Loss:
    indexed, found = max(exam.survey.index_sizes(table), default=None), gaps(load)
    planned = load.in_place + load.put_back + len(load.singles)
    if not exam.mixed:
        return Loss([] if indexed == planned else found, indexed)
    if not (load.damaged or table in exam.out_of_step) or not table.ordered:
        return Loss(found)
    is_saved = _saved_keys(exam, table, load)
    keys = (index.row_key(entry) for index in table.indexes for entry in entries.of(index))
    unmatched = {key for key in keys if key is not None and not is_saved(key)}
    if table.by_rowid:
        unmatched = {key for key in unmatched if isinstance(key, int)}
    # Rowids are given out in order, so one that a leaf skips was deleted, not lost.
    held, lookup = replace(load.scan, content=load.refs), exam.identity.lookup
    lacking = {k for k in unmatched if not table.by_rowid or lookup.gap(held, k, k) is not None}
    lists_all = indexed is not None and indexed - len(unmatched) == planned
    if lists_all and lacking == unmatched and not exam.stale_freelist:
        return Loss(found if unmatched else [], indexed, unmatched)
    if not (load.damaged or unmatched or exam.stale_freelist):  # Only an index is behind.
        return Loss([])
    if not table.by_rowid:
        return Loss(found, None, lacking, untraced=True)
    if not found or found[-1].before is not None:  # The newest rows may have left no trace.
        found.append(Gap(max(lookup.highest(held), found[-1].before - 1 if found else 0), None))
    return Loss(found, None, lacking)


def _saved_keys(exam: Examination, table: Table, load: Load) -> Callable[[Key], bool]:
    image, held = exam.image, replace(load.scan, content=load.refs)
    singles = {
        table.key(image, c, data) for data, cells in map(image.cells, load.singles) for c in cells
    }
    if not table.by_rowid:
        return lambda key: key in singles or bool(exam.identity.lookup.row_at(held, key))
    rowids = array("q", (c.rowid or 0 for ref in load.refs for c in image.cells(ref, False)[1]))

    def is_saved(key: Key) -> bool:
        at = bisect_left(rowids, key) if isinstance(key, int) else len(rowids)
        return key in singles or (at < len(rowids) and rowids[at] == key)

    return is_saved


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
        start, end = candidate.low, candidate.high
        if not (by_rowid and low is None and candidate.first == 1):  # Where SQLite starts to count.
            yield low, candidate.first if start is None else past(start)
        low = candidate.last if end is None else end
    yield low, past(high)
