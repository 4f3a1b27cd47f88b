"""What the walk of one tree has found: its content in key order, and its holes."""

from __future__ import annotations

from array import array
from bisect import bisect, bisect_left
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ...fileformat import contents
from ...fileformat.pages import Cell
from ...fileformat.records import Key
from ...fileformat.trees import Tree

DEEPEST = 24


@dataclass(slots=True, eq=False)
class Hole:
    position: int
    """Where its rows would stand in the tree's content."""
    low: Key
    high: Key
    page: int = 0
    """What the parent points at."""
    depth: int = 0
    destroyed: bool = True
    """False if that page is sound, but belongs elsewhere."""


@dataclass(eq=False)
class Scan:
    tree: Tree
    number: int
    opaque: bool
    """Its values are made anew or carried over, so their looks do not matter."""
    content: array[int] = field(default_factory=lambda: array("Q"))
    """The references of its leaves and single cells, in key order."""
    holes: list[Hole] = field(default_factory=list)
    rows: int = 0
    leaf_depths: set[int] = field(default_factory=set)
    loose: list[int] = field(default_factory=list)
    """Leaves that their parent's keys do not pin down."""
    rejected_cells: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """By page and offset, why a cell of the content is to be set aside."""
    suspects: list[tuple[Cell, contents.Looks]] = field(default_factory=list)
    naturally_odd: Counter[int] = field(default_factory=Counter)
    """How many rows show that the app stores odd values, by the mask of their classes."""

    @property
    def damaged(self) -> bool:
        return bool(self.holes or self.rejected_cells)

    def copy(self) -> Scan:
        rejected, odd = deepcopy(self.rejected_cells), Counter(self.naturally_odd)
        return replace(self, rejected_cells=rejected, suspects=self.suspects[:], naturally_odd=odd)

    def holes_at(self, position: int) -> list[Hole]:
        at = attrgetter("position")
        return self.holes[
            bisect_left(self.holes, position, key=at) : bisect(self.holes, position, key=at)
        ]

    def is_one_leaf(self, hole: Hole) -> bool:
        """Whether the hole stands for a single leaf, and not for all that was under a page."""
        return hole.depth > 0 and hole.depth >= max(self.leaf_depths, default=DEEPEST)


def within(tree: Tree, low: Key, first: Key, last: Key, high: Key) -> bool:
    """A rowid tree's upper bound is one of its keys; an index's is a row of its own."""
    if not tree.ordered:
        return True
    below_high = high is None or last < high or (tree.by_rowid and last == high)
    return (low is None or low < first) and not last < first and below_high
