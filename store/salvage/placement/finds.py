"""Rows that may be put back, and the choice between those that claim the same keys."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

from ...fileformat.pages import is_whole_leaf
from ...fileformat.records import Key


@dataclass(slots=True, eq=False)
class Find:
    """A stray leaf, or one cell."""

    ref: int
    position: int
    """Where it would stand in the tree's content."""
    first: Key
    last: Key
    sure: bool
    """It is known not to lie on a freed page."""
    vouched: bool
    """A parent names its page, with a key range that agrees."""
    expected: bool
    """A hole lacks just such rows."""
    in_hole: bool = False
    displaced: bool = False
    foreign: bool = False
    """It lies where another tree's page should."""
    rows: int = 1
    listed: bool | None = None
    bounds: tuple[Key, Key] = (None, None)
    """The key range that it is known to fill."""

    @property
    def weight(self) -> int:
        """Evidence counts for more than size, and a sound leaf for more than carved cells."""
        whole = is_whole_leaf(self.ref)
        doublings = 4 * self.vouched + 2 * self.sure + bool(self.listed) + whole
        return self.rows << doublings + (not self.displaced)

    def overlapped_in(self, chosen: list[Find]) -> list[Find]:
        start = end = bisect_left(chosen, self.first, key=_last)
        while end < len(chosen) and not self.last < chosen[end].first:
            end += 1
        return chosen[start:end]


def _last(find: Find) -> Key:
    return find.last


def best_without_overlap(finds: list[Find]) -> tuple[list[Find], list[Find]]:
    """The weightiest set whose key ranges are apart, in key order, and the rest."""
    finds = sorted(finds, key=_last)
    best, before = [0], []
    for n, find in enumerate(finds):
        before.append(bisect_left(finds, find.first, hi=n, key=_last))
        best.append(max(best[n], best[before[n]] + find.weight))
    chosen, n = [], len(finds)
    while n:
        if best[n] > best[n - 1]:
            chosen.append(finds[n - 1])
            n = before[n - 1]
        else:
            n -= 1
    kept = set(chosen)
    return chosen[::-1], [find for find in finds if find not in kept]
