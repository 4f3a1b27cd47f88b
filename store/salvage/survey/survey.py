"""Stage 3: walk each tree with the key range that its parent promises, and note the holes."""

from __future__ import annotations

from array import array
from bisect import bisect, bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter

from ...fileformat import contents
from ...fileformat.freelist import pointer_maps
from ...fileformat.image import Image
from ...fileformat.pages import INDEX_INTERIOR, INDEX_LEAF, Cell, Node, cell_ref, leaf_ref, parts_of
from ...fileformat.records import Key, varint
from ...fileformat.trees import Table, Tree
from ...progress import Progress, silent

OVERFLOW, RESERVED, _FIRST_TREE = 1, 2, 3
_DEEPEST = 24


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
class Walk:
    tree: Tree
    number: int
    opaque: bool
    """Its values are made anew or carried over, so their looks do not matter."""
    content: array[int] = field(default_factory=lambda: array("Q"))
    """The references of its leaves and single cells, in key order."""
    holes: list[Hole] = field(default_factory=list)
    rows: int = 0
    leaf_depths: Counter[int] = field(default_factory=Counter)
    loose: list[int] = field(default_factory=list)
    """Leaves that their parent's keys do not pin down."""
    doubts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """By page and offset, why a cell of the content is to be set aside."""
    suspects: list[tuple[Cell, contents.Looks]] = field(default_factory=list)
    naturally_odd: Counter[int] = field(default_factory=Counter)
    """How many rows show that the app stores odd values, by the mask of their classes."""

    @property
    def hit(self) -> bool:
        return bool(self.holes or self.doubts)

    def holes_at(self, position: int) -> list[Hole]:
        at = attrgetter("position")
        return self.holes[
            bisect_left(self.holes, position, key=at) : bisect(self.holes, position, key=at)
        ]

    def is_one_leaf(self, hole: Hole) -> bool:
        """Whether the hole stands for a single leaf, and not for all that was under a page."""
        return hole.depth > 0 and hole.depth >= max(self.leaf_depths, default=_DEEPEST)


def within(tree: Tree, low: Key, first: Key, last: Key, high: Key) -> bool:
    """A rowid tree's upper bound is one of its keys; an index's is a row of its own."""
    if not tree.ordered:
        return True
    below_high = high is None or last < high or (tree.by_rowid and last == high)
    return (low is None or low < first) and not last < first and below_high


class Survey:
    def __init__(
        self, image: Image, bans: Iterable[tuple[str, int]] = (), progress: Progress = silent
    ) -> None:
        self.image = image
        self.walks: dict[Tree, Walk] = {}
        self.owners = array("I", bytes(4 * (image.page_count + 2)))
        """For each page, the number of the walk that reached it, or what else it is."""
        self.spills: dict[int, tuple[int, ...]] = {}
        """For each accepted leaf, where its pointers to overflow pages stand."""
        self.contested: list[tuple[int, Walk]] = []
        self._chain_cells = array("Q", bytes(8 * (image.page_count + 2)))
        self._bans, self._progress, self._visited = set(bans), progress, 0
        for page in (*pointer_maps(image), image.lock_page):
            if page <= image.page_count:
                self.owners[page] = RESERVED

    def walk_of(self, page: int) -> Walk | None:
        number = self.owners[page] - _FIRST_TREE if page <= self.image.page_count else -1
        return list(self.walks.values())[number] if number >= 0 else None

    def unclaimed(self) -> Iterator[int]:
        pages = range(2, self.image.page_count + 1)
        return (page for page in pages if not self.owners[page] and self.image.holds(page))

    def walk(self, tree: Tree, *, with_content: bool = True) -> Walk:
        """An index that is only going to be rebuilt needs no content: just its pages and size."""
        opaque = not isinstance(tree, Table) or tree.derived
        walk = self.walks[tree] = Walk(tree, len(self.walks) + _FIRST_TREE, opaque)
        if with_content:
            self._visit(walk, tree.root, None, None, 0)
        else:
            self._count(walk, tree.root, 0)
        return walk

    def _count(self, walk: Walk, page: int, depth: int) -> None:
        data, node = self.image.node(page)
        usable = node and node.kind in (INDEX_LEAF, INDEX_INTERIOR) and depth < _DEEPEST
        if node and usable and node.pointers and node.kind == INDEX_LEAF:
            cell = self.image.format.cell(page, data, node.pointers[0], node.kind)
            usable = cell is not None and walk.tree.fits(self.image.types(cell, data))
        if not node or not usable or self.owners[page]:
            walk.holes.append(Hole(0, None, None, page, depth))
            return
        self.owners[page] = walk.number
        walk.rows += len(node.pointers)
        if node.kind == INDEX_INTERIOR:
            for child in self.image.format.children(data, node):
                self._count(walk, child, depth + 1)
        elif node.pointers:
            walk.content.append(leaf_ref(page))

    def _visit(self, walk: Walk, page: int, low: Key, high: Key, depth: int) -> None:
        tree = walk.tree
        self._visited += 1
        if not self._visited & 1023:
            self._progress("Reading pages", self._visited, self.image.page_count)
        data, node = self.image.node(page)
        accepted = False
        if node and depth < _DEEPEST and (page == 1) == (depth == 0 and tree.root == 1):
            if node.kind == tree.leaf_kind:
                accepted = self._leaf(walk, page, data, node, low, high, depth)
            elif node.kind == tree.interior_kind:
                accepted = self._interior(walk, page, data, node, low, high, depth)
        if not accepted:
            sound = node is not None and self.image.format.is_sound(page, data, node)
            last = max(self.image.page_count, self.image.header.page_count)
            astray = depth > 0 and not 1 < page <= last
            walk.holes.append(
                Hole(len(walk.content), low, high, page, depth, not (sound or astray))
            )

    def _claim(self, walk: Walk, page: int) -> bool:
        if self._bans and (walk.tree.name, page) in self._bans:
            return False
        if self.owners[page] == OVERFLOW:  # A chain has strayed into a sound page.
            self._doubt_chain_owner(page)
        elif self.owners[page]:
            if self.owners[page] not in (walk.number, RESERVED):
                self.contested.append((page, walk))
            return False
        self.owners[page] = walk.number
        return True

    def edge_keys(self, tree: Tree, page: int, data: bytes, node: Node) -> tuple[Key, Key] | None:
        """The first and last key of a leaf that has rows."""
        if tree.by_rowid:
            first, last = node.pointers[0], node.pointers[-1]
            return varint(data, varint(data, first)[1])[0], varint(data, varint(data, last)[1])[0]
        keys = []
        for start in (node.pointers[0], node.pointers[-1]):
            if not (cell := self.image.format.cell(page, data, start, node.kind, typed=False)):
                return None
            keys.append(tree.key(self.image, cell, data))
        return keys[0], keys[1]

    def _leaf(
        self, walk: Walk, page: int, data: bytes, node: Node, low: Key, high: Key, depth: int
    ) -> bool:
        tree, large = walk.tree, self.large_cells(walk, page, data, node)
        if large is None:
            return False
        if not node.pointers:
            return (depth == 0 or tree.root == 1) and self._claim(walk, page)
        keys = self.edge_keys(tree, page, data, node)
        if not keys or not within(tree, low, *keys, high):
            return False
        loose = keys[1] != high if tree.by_rowid else low is None or high is None
        if (loose and not self._fits(tree, page, data, node)) or not self._claim(walk, page):
            return False
        if loose:
            walk.loose.append(page)
        walk.content.append(leaf_ref(page))
        walk.rows += len(node.pointers)
        walk.leaf_depths[depth] += 1
        if large:
            self.vet(walk, page, data, node.kind, large)
        return True

    def large_cells(self, walk: Walk, page: int, data: bytes, node: Node) -> list[int] | None:
        """The cells of a sound page that need a closer look; None if the page is torn."""
        layout = self.image.format
        if page in self.image.gaps and self.image.lacks(page, 0, layout.usable):
            return None
        large = layout.large_cells(data, node, not walk.opaque)
        if large is None and layout.is_sound(page, data, node):
            return list(node.pointers)
        return large

    def _fits(self, tree: Tree, page: int, data: bytes, node: Node) -> bool:
        """One fitting row is enough: a single odd one is for the rebuild to set aside."""
        for start in node.pointers:
            cell = self.image.format.cell(page, data, start, node.kind)
            if cell and tree.fits(self.image.types(cell, data)):
                return True
        return False

    def _interior(
        self, walk: Walk, page: int, data: bytes, node: Node, low: Key, high: Key, depth: int
    ) -> bool:
        tree, layout = walk.tree, self.image.format
        if not layout.is_sound(page, data, node) or not (node.pointers or page == 1):
            return False
        if tree.by_rowid:
            keys: list[Key] = [varint(data, start + 4)[0] for start in node.pointers]
        elif self._fits(tree, page, data, node):
            keys = [
                tree.key(self.image, cell, data)
                for cell in layout.cells(page, data, node, typed=False)
            ]
        else:
            return False
        if len(keys) < len(node.pointers):
            return False
        if keys and tree.ordered:
            if not within(tree, low, keys[0], keys[-1], high):
                return False
            if not all(a < b for a, b in pairwise(keys)):
                return False
        if not self._claim(walk, page):
            return False
        if not tree.by_rowid and (large := self.large_cells(walk, page, data, node)):
            self.vet(walk, page, data, node.kind, large)
        for n, child in enumerate(layout.children(data, node)):
            self._visit(walk, child, low, keys[n] if n < len(keys) else high, depth + 1)
            if n < len(keys):
                low = keys[n]
                if not tree.by_rowid:
                    walk.content.append(cell_ref(page, node.pointers[n], node.kind))
                    walk.rows += 1
        return True

    def vet(self, walk: Walk, page: int, data: bytes, kind: int, starts: Iterable[int]) -> None:
        """Judge these cells, and claim the overflow pages of the whole ones."""
        image, opaque, spills = self.image, walk.opaque, []
        for start in starts:
            if not (cell := image.format.cell(page, data, start, kind, typed=False)):
                walk.doubts[page][start] = contents.BAD_RECORD
                continue
            if opaque and not cell.spills:
                continue
            fault, pages, looks = contents.judge(image, cell, data, by_looks=not opaque)
            if looks.overwritten:
                walk.suspects.append((cell, looks))
            if looks.natural:
                walk.naturally_odd[looks.natural] += 1
            taken = [more for more in pages if self.owners[more]]
            if fault:
                walk.doubts[page][start] = fault
            elif taken:
                walk.doubts[page][start] = contents.SHARED_CHAIN
                if self.walk_of(page) is walk and self.owners[taken[0]] == OVERFLOW:
                    self._doubt_chain_owner(taken[0])
            elif pages:
                spills.append(cell.local_end)
                for more in pages:
                    self.owners[more], self._chain_cells[more] = OVERFLOW, cell.ref
        if spills:
            self.spills[page] = (*self.spills.get(page, ()), *spills)

    def _doubt_chain_owner(self, overflow_page: int) -> None:
        page, start, _ = parts_of(self._chain_cells[overflow_page])
        if walk := self.walk_of(page):
            walk.doubts[page][start] = contents.SHARED_CHAIN
