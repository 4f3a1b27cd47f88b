"""Stage 3: walk each tree with the key range that its parent promises, and note the holes."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import pairwise

from ...fileformat import contents
from ...fileformat.freelist import Freelist, pointer_maps
from ...fileformat.image import Image
from ...fileformat.pages import (
    INDEX_INTERIOR,
    INDEX_LEAF,
    TABLE_LEAF,
    Cell,
    Node,
    cell_ref,
    leaf_ref,
    parts_of,
    rowid_at,
)
from ...fileformat.records import Key, varint
from ...fileformat.trees import Table, Tree
from ...progress import Progress, silent
from .chains import Chains
from .scans import DEEPEST, Hole, Scan, within

OVERFLOW, RESERVED, _FIRST_TREE = 1, 2, 3


class Survey:
    def __init__(
        self, image: Image, bans: Iterable[tuple[str, int]] = (), progress: Progress = silent
    ) -> None:
        self.image = image
        self.scans: dict[Tree, Scan] = {}
        self._trees: list[Tree] = []
        self.owners = array("I", bytes(4 * (image.page_count + 3)))
        """For each page, the number of the scan that reached it, or what else it is."""
        self.last_rowids = array("q", bytes(8 * (image.page_count + 1)))
        """That of most leaves, so that they need not be read again; zero for other pages."""
        self.chains = Chains(image.page_count)
        self.contested: list[tuple[int, Scan]] = []
        self._bans, self._progress, self._visited = set(bans), progress, 0
        for page in (*pointer_maps(image), image.lock_page):
            if page <= image.page_count:
                self.owners[page] = RESERVED

    def scan_of(self, page: int) -> Scan | None:
        number = self.owners[page] - _FIRST_TREE if page <= self.image.page_count else -1
        return self.scans[self._trees[number]] if number >= 0 else None

    def unclaimed(self) -> Iterator[int]:
        page = 1
        while (page := self.owners.index(0, page + 1)) <= self.image.page_count:
            if self.image.holds(page):
                yield page

    def index_sizes(self, table: Table) -> set[int]:
        """How many rows the table had, by each whole index over all of them."""
        scans = (self.scans[i] for i in table.indexes if not i.partial and not i.root_guessed)
        return {scan.rows for scan in scans if not scan.holes}

    def freelist(self) -> Freelist:
        return Freelist(self.image, self.unclaimed(), self.owners)

    def scan(self, tree: Tree, *, with_content: bool = True) -> Scan:
        """An index that is only going to be rebuilt needs no content: just its pages and size."""
        opaque = not isinstance(tree, Table) or tree.derived
        scan = self.scans[tree] = Scan(tree, len(self.scans) + _FIRST_TREE, opaque)
        self._trees.append(tree)
        if with_content:
            self._visit(scan, tree.root, None, None, 0)
        else:
            self._count(scan, tree.root, 0)
        return scan

    def with_cells(
        self, refs: Mapping[Tree, list[int]], rejected: Mapping[Tree, dict[int, str]]
    ) -> Survey:
        """A copy that has also checked these strays' cells, and claimed their overflow pages."""
        more = copy(self)
        more.owners, more.chains = self.owners[:], self.chains.copy()
        more.scans = {tree: scan.copy() for tree, scan in self.scans.items()}
        for tree, (ref, reason) in ((t, row) for t in rejected for row in rejected[t].items()):
            page, start, _ = parts_of(ref)
            more.scans[tree].rejected_cells[page][start] = reason
            for page, _, _ in self.image.chain(self.image.cells(ref)[1][0]):
                more.owners[page] = 0 if self.chains.cells[page] == ref else more.owners[page]
        for scan, ref in ((more.scans[tree], ref) for tree in refs for ref in refs[tree]):
            page, start, kind = parts_of(ref)
            data, node = self.image.node(page)
            if start:
                more._check_cells(scan, page, data, kind, [start])
            elif node:
                large = self._large_cells(scan, page, data, node) or ()
                more._check_cells(scan, page, data, node.kind, large)
        return more

    def _count(self, scan: Scan, page: int, depth: int) -> None:
        data, node = self.image.node(page)
        usable = node and node.kind in (INDEX_LEAF, INDEX_INTERIOR) and depth < DEEPEST
        if node and usable and node.pointers and node.kind == INDEX_LEAF:
            cell = self.image.format.cell(page, data, node.pointers[0], node.kind)
            usable = cell is not None and scan.tree.fits(self.image.types(cell, data))
        large = self._large_cells(scan, page, data, node) if node and usable else None
        if not node or large is None or self.owners[page]:
            scan.holes.append(Hole(0, None, None, page, depth))
            return
        self.owners[page] = scan.number
        scan.rows += len(node.pointers)
        if large:
            self._check_cells(scan, page, data, node.kind, large)
        if node.kind == INDEX_INTERIOR:
            for child in self.image.format.children(data, node):
                self._count(scan, child, depth + 1)
        elif node.pointers:
            scan.content.append(leaf_ref(page))

    def _visit(self, scan: Scan, page: int, low: Key, high: Key, depth: int) -> None:
        tree = scan.tree
        data, node = self.image.node(page)
        accepted = False
        if node and depth < DEEPEST and (page == 1) == (depth == 0 and tree.root == 1):
            if node.kind == tree.leaf_kind:
                accepted = self._leaf(scan, page, data, node, low, high, depth)
            elif node.kind == tree.interior_kind:
                accepted = self._interior(scan, page, data, node, low, high, depth)
        if not accepted:
            sound = node is not None and self.image.format.is_sound(page, data, node)
            last = max(self.image.page_count, self.image.header.page_count)
            astray = depth > 0 and not 1 < page <= last
            scan.holes.append(
                Hole(len(scan.content), low, high, page, depth, not (sound or astray))
            )

    def _claim(self, scan: Scan, page: int) -> bool:
        if self._bans and (scan.tree.name, page) in self._bans:
            return False
        if self.owners[page] == OVERFLOW:  # A chain has strayed into a sound page.
            self._reject_chain_owner(page)
        elif self.owners[page]:
            if self.owners[page] not in (scan.number, RESERVED):
                self.contested.append((page, scan))
            return False
        self.owners[page] = scan.number
        return True

    def edge_keys(self, tree: Tree, page: int, data: bytes, node: Node) -> tuple[Key, Key] | None:
        """The first and last key of a leaf that has rows."""
        if tree.by_rowid:
            return rowid_at(data, node.pointers[0]), rowid_at(data, node.pointers[-1])
        keys = []
        for start in (node.pointers[0], node.pointers[-1]):
            if not (cell := self.image.format.cell(page, data, start, node.kind, typed=False)):
                return None
            keys.append(tree.key(self.image, cell, data))
        return keys[0], keys[1]

    def _leaf(
        self, scan: Scan, page: int, data: bytes, node: Node, low: Key, high: Key, depth: int
    ) -> bool:
        tree, large = scan.tree, self._large_cells(scan, page, data, node)
        if large is None:
            return False
        if not node.pointers:
            return (depth == 0 or tree.root == 1) and self._claim(scan, page)
        keys = self.edge_keys(tree, page, data, node)
        if not keys or not within(tree, low, *keys, high):
            return False
        loose = keys[1] != high if tree.by_rowid else low is None or high is None
        if (loose and not self._fits(tree, page, data, node)) or not self._claim(scan, page):
            return False
        if loose:
            scan.loose.append(page)
        scan.content.append(leaf_ref(page))
        scan.rows += len(node.pointers)
        scan.leaf_depths.add(depth)
        if large:
            self._check_cells(scan, page, data, node.kind, large)
        return True

    def _large_cells(self, scan: Scan, page: int, data: bytes, node: Node) -> list[int] | None:
        """The cells of a sound page that need a closer look; None if the page is torn."""
        layout = self.image.format
        if page in self.image.gaps and self.image.lacks(page, 0, layout.usable):
            return None
        large = layout.large_cells(data, node, not scan.opaque)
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

    def _dividers(self, tree: Tree, page: int, data: bytes, node: Node) -> list[Key]:
        if tree.by_rowid:
            return [varint(data, start + 4)[0] for start in node.pointers]
        cells = self.image.format.cells(page, data, node, typed=False)
        fits = len(cells) == len(node.pointers) and self._fits(tree, page, data, node)
        return [tree.key(self.image, cell, data) for cell in cells] if fits else []

    def _interior(
        self, scan: Scan, page: int, data: bytes, node: Node, low: Key, high: Key, depth: int
    ) -> bool:
        tree, layout = scan.tree, self.image.format
        if not layout.is_sound(page, data, node) or not (node.pointers or page == 1):
            return False
        keys = self._dividers(tree, page, data, node)
        in_order = not tree.ordered or all(a < b for a, b in pairwise(keys))
        in_range = within(tree, low, keys[0], keys[-1], high) if keys else not node.pointers
        if not (in_order and in_range and self._claim(scan, page)):
            return False
        if not tree.by_rowid and (large := self._large_cells(scan, page, data, node)):
            self._check_cells(scan, page, data, node.kind, large)
        self._visited += len(node.pointers)
        self._progress("Reading pages", self._visited, self.image.page_count)
        *children, last = layout.children(data, node)
        if tree.by_rowid:
            self._under_rowids(scan, children, low, keys, depth + 1)
        else:
            for child, key, start in zip(children, keys, node.pointers, strict=True):
                self._visit(scan, child, low, key, depth + 1)
                scan.content.append(cell_ref(page, start, node.kind))
                scan.rows, low = scan.rows + 1, key
        self._visit(scan, last, keys[-1] if keys else low, high, depth + 1)
        return True

    def _under_rowids(
        self, scan: Scan, pages: list[int], low: Key, highs: list[int], depth: int
    ) -> None:
        """`_visit` for each page, in brief for most: sound, unclaimed, and ending as promised."""
        image, owners, bans = self.image, self.owners, self._bans
        read, node_of, large_cells = image.page, image.format.node, image.format.large_cells
        for page, high in zip(pages, highs, strict=True):
            if (
                1 < page <= image.page_count
                and not (owners[page] or low is None or (bans and (scan.tree.name, page) in bans))
                and (node := node_of(page, data := read(page)))
                and node.kind == TABLE_LEAF
                and (starts := node.pointers)
                and page not in image.gaps
                and (large := large_cells(data, node, not scan.opaque)) is not None
                and low < rowid_at(data, starts[0]) <= rowid_at(data, starts[-1]) == high
            ):
                owners[page], self.last_rowids[page] = scan.number, high
                scan.content.append(leaf_ref(page))
                scan.rows += len(starts)
                scan.leaf_depths.add(depth)
                if large:
                    self._check_cells(scan, page, data, TABLE_LEAF, large)
            else:
                self._visit(scan, page, low, high, depth)
            low = high

    def _check_cells(
        self, scan: Scan, page: int, data: bytes, kind: int, starts: Iterable[int]
    ) -> None:
        """Judge these cells, and claim the overflow pages of the whole ones."""
        image, opaque = self.image, scan.opaque
        for start in starts:
            if page in scan.rejected_cells and start in scan.rejected_cells[page]:
                continue
            if not (cell := image.format.cell(page, data, start, kind, typed=False)):
                scan.rejected_cells[page][start] = contents.BAD_RECORD
                continue
            if opaque and not cell.spills:
                continue
            fault, pages, looks = contents.judge(image, cell, data, by_looks=not opaque)
            if looks.overwritten:
                scan.suspects.append((cell, looks))
            if looks.natural:
                scan.naturally_odd[looks.natural] += 1
            if pages and not fault:
                fault = self._claim_chain(scan, cell, pages)
            if fault:
                scan.rejected_cells[page][start] = fault

    def _claim_chain(self, scan: Scan, cell: Cell, pages: tuple[int, ...]) -> str:
        """Returns the fault, if another row or tree has one of the pages."""
        for taken in filter(self.owners.__getitem__, pages):
            if self.scan_of(cell.page) is scan and self.owners[taken] == OVERFLOW:
                self._reject_chain_owner(taken)
            return contents.SHARED_CHAIN
        for page in pages:
            self.owners[page] = OVERFLOW
        self.chains.add(cell, pages)
        return ""

    def _reject_chain_owner(self, overflow_page: int) -> None:
        page, start, _ = parts_of(self.chains.cells[overflow_page])
        if scan := self.scan_of(page):
            scan.rejected_cells[page][start] = contents.SHARED_CHAIN
