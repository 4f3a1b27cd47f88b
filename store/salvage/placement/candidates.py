"""Rows that may be put back, and the choice between those that claim the same keys."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

from ...fileformat.pages import is_whole_leaf
from ...fileformat.records import Key


@dataclass(slots=True, eq=False)
class Candidate:
    """A stray leaf, or one cell."""

    ref: int
    position: int
    """Where it would stand in the tree's content."""
    first: Key
    last: Key
    not_freed: bool
    """It is known not to lie on a freed page."""
    parent_agrees: bool
    """A parent names its page, with a key range that agrees."""
    fills_hole: bool
    """A hole lacks just such rows."""
    in_hole: bool = False
    displaced: bool = False
    foreign: bool = False
    """It lies where another tree's page should."""
    rows: int = 1
    in_index: bool | None = None
    low: Key = None
    high: Key = None
    """The bounds of the key range that it is known to fill."""

    @property
    def weight(self) -> int:
        """Evidence counts for more than size, and a sound leaf for more than carved cells."""
        whole = is_whole_leaf(self.ref)
        doublings = 4 * self.parent_agrees + 2 * self.not_freed + bool(self.in_index) + whole
        return self.rows << doublings + (not self.displaced)

    def overlapped_in(self, chosen: list[Candidate]) -> list[Candidate]:
        start = end = bisect_left(chosen, self.first, key=_last)
        while end < len(chosen) and not self.last < chosen[end].first:
            end += 1
        return chosen[start:end]


def _last(candidate: Candidate) -> Key:
    return candidate.last


def best_without_overlap(candidates: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    """The weightiest set whose key ranges are apart, in key order, and the rest."""
    candidates = sorted(candidates, key=_last)
    if all(one.last < following.first for one, following in pairwise(candidates)):
        return candidates, []
    best, before = [0], []
    for n, candidate in enumerate(candidates):
        before.append(bisect_left(candidates, candidate.first, hi=n, key=_last))
        best.append(max(best[n], best[before[n]] + candidate.weight))
    chosen, n = [], len(candidates)
    while n:
        if best[n] > best[n - 1]:
            chosen.append(candidates[n - 1])
            n = before[n - 1]
        else:
            n -= 1
    kept = set(chosen)
    return chosen[::-1], [candidate for candidate in candidates if candidate not in kept]
