"""Which tree a stray page belongs to: by hard evidence first, then by the looks of its rows."""

from __future__ import annotations

from collections.abc import Callable

from ...fileformat.freelist import CHILD, mapped
from ...fileformat.records import NULL
from ..survey.examination import Examination, holds_history
from ..survey.identity import FEW_RIVALS, Identity, Rows
from ..survey.ownership import narrowed
from ..survey.scans import Scan, within
from .strays import Stray

_DEEPEST = 8


class Owners:
    def __init__(self, exam: Examination) -> None:
        self._exam, self._image, self._identity = (
            exam,
            exam.image,
            Identity(exam.survey, exam.mixed),
        )
        """Its own, for it learns the looks of the pages that are placed."""
        self._open = {scan for scan in exam.scans if not all(map(scan.is_one_leaf, scan.holes))}
        """Those that have lost a page with others under it."""
        self._parents: dict[int, Scan] = {}
        """The table of each unreached interior page, once an index has listed a row under it."""

    def has_listed_sibling(self, stray: Stray, scan: Scan) -> bool:
        return (
            stray.not_freed
            and stray.parent is not None
            and self._parents.get(stray.parent[0]) is scan
        )

    def note_listed(self, stray: Stray, scan: Scan) -> None:
        if stray.not_freed and stray.parent and stray.node:
            self._parents[stray.parent[0]] = scan

    def freed_from(self, stray: Stray) -> list[Scan]:
        """If it may be a freed page, and touches no hole: the tables that it could be from."""
        if stray.not_freed or not stray.node:
            return []
        data, cells = rows = stray.sample
        scans = self._identity.fitting(rows)
        for scan in filter(holds_history, scans):
            if not scan.tree.ordered:
                return []
            for key in (scan.tree.key(self._image, cell, data) for cell in (cells[0], cells[-1])):
                at = self._identity.lookup.gap(scan, key, key)
                if at is not None and scan.holes_at(at):
                    return []
        return scans

    def by_evidence(self, stray: Stray, in_bounds: Callable[[Stray, Scan], bool]) -> list[Scan]:
        if stray.hole and not stray.displaced and not stray.node:
            return [stray.hole[0]]
        rows = stray.sample
        scans = fitting = self._identity.fitting(rows)
        if not any(map(holds_history, scans)):
            return scans[:1]
        if len(scans) > FEW_RIVALS and not (stray.displaced or self._exam.mixed):
            scans = narrowed(scans, self._open.__contains__)  # To ask each would be quadratic.
        for scan in scans:
            if self.has_listed_sibling(stray, scan) and in_bounds(stray, scan):
                return [scan]
        kind, parent = mapped(self._image, stray.page)
        if kind == CHILD and not stray.displaced and not self._exam.mixed:
            scans = narrowed(scans, lambda scan: self._is_under(scan, parent))
        if stray.displaced:
            scans = narrowed(scans, lambda scan: self._identity.holds_copy(scan, rows))
        scans = self._identity.by_index(scans, rows)
        if stray.not_freed and not stray.displaced and not self._exam.mixed:
            scans = narrowed(scans, lambda scan: self._has_room(scan, rows))
        if len(scans) > 1:
            return scans
        if self._is_unlike(scans[0], rows):
            return []
        if len(fitting) > 1:
            self._identity.profile(scans[0]).learn(rows.cells[-1:], rows.data)
        return scans

    def by_looks(self, stray: Stray, scans: list[Scan]) -> list[Scan]:
        rows = stray.sample
        scans = self._identity.by_looks(scans, rows)
        width = max(len(cell.types) for cell in rows.cells)
        scans = narrowed(scans, lambda scan: len(scan.tree.allowed) == width)
        # The column that stands for the rowid is stored as NULL, which an ordinary one seldom is.
        scans = narrowed(scans, lambda scan: NULL in scan.tree.allowed)
        return [] if len(scans) == 1 and self._is_unlike(scans[0], rows) else scans

    def are_one(self, scans: list[Scan]) -> bool:
        """Twins that hold the same rows may each take the page, if they lack them."""
        return all(self._identity.are_mirrors(scans[0], other) for other in scans[1:])

    def _is_under(self, scan: Scan, page: int) -> bool:
        """By the pointer map, which still leads up through pages that are lost."""
        for _ in range(_DEEPEST):
            if page == scan.tree.root or self._exam.survey.scan_of(page) is scan:
                return True
            kind, page = mapped(self._image, page) if page <= self._image.page_count else (0, 0)
            if kind != CHILD:
                break
        return False

    def _has_room(self, scan: Scan, rows: Rows) -> bool:
        """Whether a hole could have had these rows under it."""
        if not holds_history(scan) or not scan.tree.ordered:
            return not all(map(scan.is_one_leaf, scan.holes))
        keys = sorted(scan.tree.key(self._image, cell, rows.data) for cell in rows.cells)
        at = self._identity.lookup.gap(scan, keys[0], keys[-1])
        return at is not None and any(
            within(scan.tree, hole.low, keys[0], keys[-1], hole.high)
            and not (scan.is_one_leaf(hole) and hole.destroyed)
            for hole in scan.holes_at(at)
        )

    def _is_unlike(self, scan: Scan, rows: Rows) -> bool:
        return self._identity.is_unlike(scan, rows, self._exam.schema.may_lack_tables)
