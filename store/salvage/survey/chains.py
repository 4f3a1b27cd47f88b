"""Which row each overflow page belongs to."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import compress, count

from ...fileformat.pages import Cell


class Chains:
    def __init__(self, page_count: int) -> None:
        self.cells = array("Q", bytes(8 * (page_count + 2)))
        """For each page, the reference of the cell that spills into it, or zero."""
        self._earlier = array("I", bytes(4 * (page_count + 2)))
        self.spills: dict[int, tuple[int, ...]] = {}
        """For each accepted page, where its pointers to overflow pages stand."""

    def copy(self) -> Chains:
        other = copy(self)
        other.cells, other._earlier = self.cells[:], self._earlier[:]
        other.spills = dict(self.spills)
        return other

    def add(self, cell: Cell, pages: Iterable[int]) -> None:
        ref, earlier = cell.ref, 0
        for page in pages:
            self.cells[page], self._earlier[page], earlier = ref, earlier, page
        self.spills[cell.page] = (*self.spills.get(cell.page, ()), cell.local_end)

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        """Each overflow page, its row's reference, and the overflow page before it or zero."""
        for page in compress(count(), self.cells):
            yield page, self.cells[page], self._earlier[page]
