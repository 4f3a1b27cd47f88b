"""The entries that survive of a table's indexes: reached, on stray pages, or on torn ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ...fileformat import contents
from ...fileformat.carving import carve
from ...fileformat.pages import INDEX_INTERIOR, INDEX_LEAF, leaf_ref
from ...fileformat.records import Value, decode
from ...fileformat.trees import Index, Table
from ..survey.examination import Examination
from ..survey.identity import Rows
from ..survey.ownership import narrowed
from ..survey.scans import Scan


class Entries:
    def __init__(self, exam: Examination, saved: dict[Table, Scan]) -> None:
        """`saved`: the content that each table has in the output."""
        self._exam, self._image, self._saved = exam, exam.image, saved

    def of(self, index: Index) -> Iterator[list[Value]]:
        scan = self._exam.survey.scans[index]
        pages = (*self._reached[scan.number], *(self._strays[scan] if scan.holes else ()))
        for page in pages:
            yield from self._read(index, Rows(*self._image.cells(leaf_ref(page))))
        for hole in scan.holes:
            data, node = self._image.node(hole.page)
            torn = not node or not self._image.format.is_sound(hole.page, data, node)
            if torn and any(data) and not self._exam.survey.owners[hole.page]:
                node = node if node and node.kind == INDEX_LEAF else None
                width = len(index.allowed)
                found = carve(self._image, hole.page, data, INDEX_LEAF, index.fits, width, node)
                yield from self._read(index, Rows(data, found.whole))

    def _read(self, index: Index, rows: Rows) -> Iterator[list[Value]]:
        for cell in rows.cells:
            torn = cell.spills and contents.judge(self._image, cell, rows.data).fault
            if not torn and index.fits(self._image.types(cell, rows.data)):
                yield decode(self._image.payload(cell, rows.data))

    @cached_property
    def _reached(self) -> dict[int, list[int]]:
        """The pages of each walk, by its number."""
        pages = defaultdict(list)
        for page, number in enumerate(self._exam.survey.owners):
            pages[number].append(page)
        return pages

    @cached_property
    def _strays(self) -> dict[Scan, list[int]]:
        """A freed page lists deleted rows, so none is read unless every free page is known."""
        exam, found = self._exam, defaultdict(list)
        for page in exam.survey.unclaimed() if exam.freelist.complete else ():
            data, node = self._image.node(page)
            if page in exam.freelist.pages or not node:
                continue
            if node.kind in (INDEX_LEAF, INDEX_INTERIOR):
                rows = Rows(*self._image.cells(leaf_ref(page)))
                if self._image.format.is_sound(page, data, node) and (owner := self._owner(rows)):
                    found[owner].append(page)
        return found

    def _owner(self, rows: Rows) -> Scan | None:
        """The one damaged index that these could be entries of, going by the saved rows."""
        scans = [scan for scan in self._exam.identity.fitting(rows.sample()) if scan.holes]
        answers = {scan: self._agrees(scan, rows) for scan in scans}
        scans = narrowed([scan for scan in scans if answers[scan] is not False], answers.get)
        return scans[0] if len(scans) == 1 else None

    def _agrees(self, scan: Scan, rows: Rows) -> bool | None:
        """With the first saved row that an entry names; None if they name none."""
        index, image = scan.tree, self._image
        for entry in self._read(index, rows) if isinstance(index, Index) else ():
            assert isinstance(index, Index)
            if (key := index.row_key(entry)) is None:
                return None
            if found := self._exam.identity.lookup.row_at(self._saved[index.table], key):
                return index.agrees(entry, decode(image.payload(*found)))
        return None
