"""Ask what survives about a row: does an index list it, does a table already hold its key?"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import takewhile

from ...fileformat.image import Image
from ...fileformat.pages import INDEX_INTERIOR, INDEX_LEAF, Cell, Node, parts_of
from ...fileformat.records import Key, Value, decode
from ...fileformat.trees import Index, Table
from .scans import DEEPEST, Scan
from .survey import Survey


class _IndexPage:
    """Decodes only the entries that a binary search touches."""

    def __init__(self, image: Image, index: Index, page: int, data: bytes, node: Node) -> None:
        self._image, self._index, self._page, self._data = image, index, page, data
        self.node = node
        self.children = image.format.children(data, node) if node.kind == INDEX_INTERIOR else []
        self._keys: dict[int, Key] = {}

    @cached_property
    def highest(self) -> int:
        """The highest rowid that it lists, which tells its age."""
        cells = self._image.format.cells(self._page, self._data, self.node, typed=False)
        lasts = (decode(self._image.payload(cell, self._data))[-1:] for cell in cells)
        return max((value for last in lasts for value in last if isinstance(value, int)), default=0)

    def __len__(self) -> int:
        return len(self.node.pointers)

    def __getitem__(self, n: int) -> Key:
        if n not in self._keys:
            start, kind = self.node.pointers[n], self.node.kind
            cell = self._image.format.cell(self._page, self._data, start, kind, typed=False)
            self._keys[n] = self._index.key(self._image, cell, self._data) if cell else ()
        return self._keys[n]


class Lookup:
    def __init__(self, survey: Survey, mixed: bool) -> None:
        self._mixed = mixed
        self._survey, self._image = survey, survey.image
        self._index_page = lru_cache(1024)(self._read_index_page)
        self._cells = lru_cache(64)(self._image.cells)
        self._span = lru_cache(8192)(self._read_span)

    def is_listed(
        self, table: Table, cell: Cell, data: bytes, only: Index | None = None
    ) -> bool | None:
        """Whether the table's indexes have the row; None where none of them can say."""
        usable = [i for i in ([only] if only else table.indexes) if None not in i.sources]
        if not usable:
            return None
        reach = max(at or 0 for index in usable for at in index.sources) + 1
        values, answer = self._image.values(cell, data, reach), None
        for index in usable:
            key = index.key_for(cell.rowid, values)
            found = None if key is None else self._search(index, key, cell.rowid)
            if found:
                return True
            if found is False and not index.partial and not index.root_guessed:
                answer = False
        return answer

    def denies(self, table: Table, known: Mapping[int, Value]) -> bool:
        """Whether a sound part of an index shows that no row has these values, by position."""
        for index in (i for i in table.indexes if not i.partial and not i.root_guessed):
            start = [known[at or 0] for at in takewhile(known.__contains__, index.sources)]
            if start and index.order and self._search(index, index.order(start)) is False:
                return True
        return False

    def _read_index_page(self, index: Index, page: int) -> _IndexPage | None:
        data, node = self._image.node(page)
        if not node or node.kind not in (INDEX_LEAF, INDEX_INTERIOR):
            return None
        sound = self._image.format.is_sound(page, data, node)
        return _IndexPage(self._image, index, page, data, node) if sound else None

    def _search(self, index: Index, key: Key, rowid: int | None = None) -> bool | None:
        """Whether an entry starts with this key."""
        page, low, high = index.root, None, None
        for _ in range(DEEPEST):
            entries = self._index_page(index, page)
            if entries is None:
                return None
            if not len(entries):
                return False if page == index.root and not self._mixed else None
            first, last = entries[0], entries[len(entries) - 1]
            if (low is not None and not low < first) or (high is not None and not last < high):
                return None
            at = bisect_left(entries, key)
            if at < len(entries) and entries[at][: len(key)] == key:
                return True
            if not entries.children and self._mixed:
                # Its parent may predate a split, and the page itself the row.
                knows = 0 < at < len(entries) and (rowid is None or entries.highest >= rowid)
                return False if knows else None
            if not entries.children:
                return False
            low = entries[at - 1] if at else low
            high = entries[at] if at < len(entries) else high
            page = entries.children[at]
        return None

    def _read_span(self, scan: Scan, position: int) -> tuple[Key, Key]:
        """The first and last key of an item of a tree's content."""
        ref = scan.content[position]
        page, start, _ = parts_of(ref)
        data, node = self._image.node(page)
        if not start and node and (keys := self._survey.edge_keys(scan.tree, page, data, node)):
            return keys
        key = scan.tree.key(self._image, self._image.cells(ref, typed=False)[1][0], data)
        return key, key

    def _position(self, scan: Scan, key: Key) -> int:
        return bisect_left(range(len(scan.content)), key, key=lambda n: self._span(scan, n)[1])

    def highest(self, scan: Scan) -> Key:
        """The last rowid that was reached."""
        return self._span(scan, len(scan.content) - 1)[1] if scan.content else 0

    def gap(self, scan: Scan, first: Key, last: Key) -> int | None:
        """Where these keys would stand in the content; None if they overlap what is there."""
        at = self._position(scan, first)
        return at if at == len(scan.content) or last < self._span(scan, at)[0] else None

    def payload_at(self, scan: Scan, key: Key) -> bytes | None:
        """The part on its page of the row that was reached under this key."""
        found = self.row_at(scan, key)
        return found[1][found[0].body : found[0].local_end] if found else None

    def has(self, scan: Scan, cell: Cell, data: bytes) -> bool | None:
        """Whether the tree holds this very cell, or an unrelated one under its key; else None."""
        tree = scan.tree
        if (key := tree.key(self._image, cell, data)) is None:
            return None
        if isinstance(tree, Index):
            return self._search(tree, key) or None
        held = self.payload_at(scan, key)
        if held == data[cell.body : cell.local_end]:
            return True
        edited = held and isinstance(tree, Table) and self.is_listed(tree, cell, data)
        return False if held and not edited else None

    def row_at(self, scan: Scan, key: Key) -> tuple[Cell, bytes] | None:
        if not scan.tree.ordered or (at := self._position(scan, key)) == len(scan.content):
            return None
        data, cells = self._cells(scan.content[at], False)
        n = bisect_left(cells, key, key=lambda cell: scan.tree.key(self._image, cell, data))
        if n < len(cells) and scan.tree.key(self._image, cells[n], data) == key:
            return cells[n], data
        return None
