"""Rows that the survey did not reach: on sound pages, or carved from torn ones."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...fileformat.carving import carve
from ...fileformat.freelist import CHILD, FREE, ROOT, mapped
from ...fileformat.pages import INDEX_INTERIOR, INDEX_LEAF, TABLE_INTERIOR, TABLE_LEAF, Cell, Node
from ...fileformat.records import MOST_COLUMNS, Key, varint
from ...fileformat.sectors import SECTOR, is_noise, is_wrecked
from ...fileformat.trees import Tree
from ..survey.examination import Examination
from ..survey.identity import Rows
from ..survey.scans import Hole, Scan, within


@dataclass(slots=True, eq=False)
class Stray:
    page: int
    rows: Rows
    """Of a sound leaf, only its first, middle and last."""
    node: Node | None
    """Set for a sound leaf."""
    not_freed: bool
    """It is known not to be a freed page."""
    parent: tuple[int, int] | None = None
    """The unreached interior page that names it, and which child it is."""
    hole: tuple[Scan, Hole] | None = None
    """Where a reached page points at it."""
    cut: list[Cell] = field(default_factory=list)
    maybe_freed: list[Cell] = field(default_factory=list)

    @property
    def sample(self) -> Rows:
        return Rows(self.rows.data, self.rows.cells or self.cut or self.maybe_freed).sample()

    @property
    def displaced(self) -> bool:
        """It was written over another page."""
        return self.hole is not None and not self.hole[1].destroyed

    def is_foreign_to(self, scan: Scan) -> bool:
        return self.hole is not None and self.hole[0] is not scan


class Strays:
    def __init__(self, exam: Examination) -> None:
        self._exam, self._image = exam, exam.image
        scans = exam.survey.scans.values()
        self._holes = {h.page: (w, h) for w in scans if w.tree.root != 1 for h in w.holes}
        self._parents = array("Q")
        """For each page, the unreached one that names it and which child it is, as one number."""
        self._open = [w.tree for w in exam.scans if not all(map(w.is_one_leaf, w.holes))]
        self._lacks_schema = exam.schema.may_lack_tables
        self._keyed = self._lacks_schema or any(not scan.tree.by_rowid for scan in exam.scans)
        self.torn: set[int] = set()
        """Pages that are in use, by a parent's word or by their looks, and not sound."""

    def __iter__(self) -> Iterator[Stray]:
        image, exam, sound, unsound = self._image, self._exam, array("I"), array("I")
        for page in exam.survey.unclaimed():
            if page not in self._holes and page in exam.freelist.pages:
                continue
            if page in exam.schema.stray_pages or mapped(image, page)[0] == FREE:
                continue
            data, node = image.node(page)
            if not node or page in image.gaps or not image.format.is_sound(page, data, node):
                unsound.append(page)
                continue
            sound.append(page)
            if node.kind in (TABLE_INTERIOR, INDEX_INTERIOR):
                self._note_children(page, image.format.children(data, node))
        yield from filter(None, map(self._sound, sound))
        yield from filter(None, map(self._carved, unsound))

    def _note_children(self, page: int, children: list[int]) -> None:
        self._parents = self._parents or array("Q", bytes(8 * (self._image.page_count + 1)))
        for n, child in enumerate(children):
            if child < len(self._parents):
                self._parents[child] = page << 16 | n

    def _parent(self, page: int) -> tuple[int, int] | None:
        link = self._parents[page] if page < len(self._parents) else 0
        return divmod(link, 1 << 16) if link else None

    def at(self, page: int) -> Stray | None:
        """Read one again, so that none need be held in memory."""
        return self._carved(page) if page in self.torn else self._sound(page)

    def _stray(self, page: int, rows: Rows, node: Node | None) -> Stray:
        freelist = self._exam.freelist
        not_freed = freelist.complete and page not in freelist.pages
        not_freed = not_freed or mapped(self._image, page)[0] in (CHILD, ROOT)
        return Stray(page, rows, node, not_freed, self._parent(page), self._holes.get(page))

    def _sound(self, page: int) -> Stray | None:
        layout = self._image.format
        data, node = self._image.node(page)
        if not node or not node.pointers or node.kind == TABLE_INTERIOR:
            return None
        if node.kind != TABLE_LEAF and not self._keyed:
            return None
        if node.kind == INDEX_INTERIOR:
            return self._stray(page, Rows(data, layout.cells(page, data, node)), None)
        picks = dict.fromkeys(node.pointers[n] for n in (0, len(node.pointers) // 2, -1))
        cells = [cell for start in picks if (cell := layout.cell(page, data, start, node.kind))]
        return self._stray(page, Rows(data, cells), node) if len(cells) == len(picks) else None

    def _carved(self, page: int) -> Stray | None:
        data, node = self._image.node(page)
        hole = self._holes.get(page)
        if hole or self._parent(page):
            self.torn.add(page)
        elif not node and not is_wrecked(data[:SECTOR]):
            return None  # Most likely the overflow of a row that is not placed yet.
        if hole and hole[0] not in self._exam.scans:
            return None
        trees = [hole[0].tree] if hole else self._open
        sectors = range(0, len(data), SECTOR)
        if not (trees or self._lacks_schema) or data.count(0) == len(data):
            return None
        if not node and all(is_noise(data[at : at + SECTOR]) for at in sectors):
            return None
        attempts = [
            self._carve(page, data, kind, node if node and node.kind == kind else None, trees)
            for kind in self._kinds(trees, hole)
        ]
        stray = max(attempts, key=lambda stray: (len(stray.rows.cells), len(stray.cut)))
        if not (stray.rows.cells or stray.cut or stray.maybe_freed):
            return None
        self.torn.add(page)
        stray.not_freed = stray.not_freed or hole is not None
        return stray

    def _kinds(self, trees: list[Tree], hole: tuple[Scan, Hole] | None) -> list[int]:
        kinds = sorted({tree.leaf_kind for tree in trees}, reverse=True) or [TABLE_LEAF]
        may_be_interior = INDEX_LEAF in kinds and not (hole and hole[0].is_one_leaf(hole[1]))
        return [*kinds, INDEX_INTERIOR] if may_be_interior else kinds

    def _carve(
        self, page: int, data: bytes, kind: int, node: Node | None, trees: list[Tree]
    ) -> Stray:
        able = [tree for tree in trees if tree.by_rowid == (kind == TABLE_LEAF)]

        def fits(types: list[int]) -> bool:
            return not able or any(tree.fits(types) for tree in able)

        columns = max((len(tree.allowed) for tree in able), default=MOST_COLUMNS)
        whole, cut, maybe_freed = carve(self._image, page, data, kind, fits, columns, node)
        stray = self._stray(page, Rows(data, whole), None)
        stray.cut, stray.maybe_freed = cut, maybe_freed
        return stray

    def bounds(self, stray: Stray, tree: Tree) -> tuple[Key, Key]:
        """The key range that its unreached parents give it, as far as they tell."""
        image, edges, link = self._image, [None, None], stray.parent
        for _ in range(4):
            if not link or None not in edges:
                break
            page, n = link
            data, node = image.node(page)
            if not node or node.kind != tree.interior_kind:
                break
            for side, at in enumerate((n - 1, n)):
                if edges[side] is None and 0 <= at < len(node.pointers):
                    edges[side] = self._divider(tree, page, data, node.pointers[at])
            link = self._parent(page)
        return edges[0], edges[1]

    def is_pinned(self, stray: Stray, scan: Scan) -> bool:
        """Whether its keys are those that its parent gives it, too exactly for another's page."""
        tree, (data, cells) = scan.tree, stray.rows
        low, high = self.bounds(stray, tree)
        if not stray.node or low is None or high is None:
            return False
        first, last = (tree.key(self._image, cells[n], data) for n in (0, -1))
        return within(tree, low, first, last, high) and (last == high or not tree.by_rowid)

    def _divider(self, tree: Tree, page: int, data: bytes, start: int) -> Key:
        if tree.by_rowid:
            return varint(data, start + 4)[0]
        cell = self._image.format.cell(page, data, start, INDEX_INTERIOR, typed=False)
        return tree.key(self._image, cell, data) if cell else None
