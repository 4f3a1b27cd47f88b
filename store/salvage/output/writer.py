"""Write a database file from accepted leaves and cells, under new interior pages.

A sound leaf is copied as it is, so no value is decoded, converted or seen by a trigger.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, groupby, pairwise
from operator import sub
from typing import BinaryIO, NamedTuple

from ...fileformat import freelist
from ...fileformat.header import Header
from ...fileformat.image import Image
from ...fileformat.pages import (
    FILE_HEADER_SIZE,
    INDEX_INTERIOR,
    INDEX_LEAF,
    TABLE_LEAF,
    is_leaf,
    is_whole_leaf,
)
from ...fileformat.records import to_varint, varint
from ...fileformat.trees import Tree


class _Entry(NamedTuple):
    """A cell on its way into a page. Without a body, it stands for the rightmost child."""

    body: bytes
    overflow: int = 0
    child: int = 0


class _Page(NamedTuple):
    data: bytes | bytearray
    overflows: Iterable[int]
    children: Iterable[int] = ()


_new = tuple.__new__  # Three times as quick as a named tuple's own.
_END = _Entry(b"")
_Level = Iterator[tuple[_Page, _Entry]]
"""Each page with the divider that follows it; after the last, `_END`."""


class Writer:
    def __init__(self, file: BinaryIO, image: Image, spills: Mapping[int, tuple[int, ...]]) -> None:
        self._file, self._image, self._spills = file, image, spills
        self._usable, self._size = image.format.usable, image.page_size
        self._mapped, self._lock_page = bool(image.header.auto_vacuum), image.lock_page
        self._map = bytearray()
        self._blank = bytes(self._size)
        self.pages = self._last_root = 1
        self._write, self._next_unusable = file.write, self._unusable_from(2)
        file.write(self._blank)

    def reserve_root(self) -> int:
        """Roots come first, as auto-vacuum requires."""
        self._last_root = self._append(self._blank)
        self._note(self._last_root, freelist.ROOT, 0)
        return self._last_root

    def write_tree(self, tree: Tree, root: int, refs: Iterable[int]) -> None:
        leaves = self._table_leaves(refs) if tree.by_rowid else self._index_leaves(refs)
        self._write_at(root, self._top(leaves, tree.interior_kind))

    def finish(self, schema: Tree, records: list[bytes], header: Header) -> None:
        """Write the schema, the header and the pointer maps."""
        entries = ((n, self._new_cell(n, record)) for n, record in enumerate(records, 1))
        # Page 1 has less room than others, so it only points at the real top of the tree.
        first = self._assemble(TABLE_LEAF, [], 0, FILE_HEADER_SIZE)
        if records:
            top = self._top(_ended(self._pack_rows(entries)), schema.interior_kind)
            first = self._moved_to_first_page(top, schema.interior_kind)
        start = header.to_bytes(self.pages, self._last_root)
        self._write_at(1, first._replace(data=start + first.data[FILE_HEADER_SIZE:]))
        span = self._usable // 5
        for page in range(2, self.pages + 1) if self._mapped else ():
            if self._is_map(page):
                covered = self._map[5 * (page + 1) : 5 * (page + 1 + span)]
                self._write_at(page, _Page(covered.ljust(self._size, b"\0"), ()))

    def _moved_to_first_page(self, top: _Page, interior_kind: int) -> _Page:
        kind, _, count, content_start = struct.unpack_from(">BHHH", top.data)
        head = top.data[: (8 if is_leaf(kind) else 12) + 2 * count]
        if FILE_HEADER_SIZE + len(head) > content_start:
            return self._assemble(interior_kind, [], self._add(top), FILE_HEADER_SIZE)
        end = FILE_HEADER_SIZE + len(head)
        return top._replace(data=bytes(FILE_HEADER_SIZE) + head + top.data[end:])

    def _is_map(self, page: int) -> bool:
        return freelist.map_page_of(page, self._usable, self._lock_page) == page

    def _unusable_from(self, page: int) -> int:
        """The next page that is a pointer map or holds SQLite's locks."""
        span = self._usable // 5 + 1
        maps = (freelist.map_page_of(p, self._usable, self._lock_page) for p in (page, page + span))
        reserved = (self._lock_page, *(maps if self._mapped else ()))
        return min((other for other in reserved if other >= page), default=0)

    def _after(self, page: int) -> int:
        page += 1
        while 0 < self._next_unusable <= page == self._unusable_from(page):
            page += 1
        return page

    def _append(self, data: bytes | bytearray) -> int:
        self.pages += 1
        while self.pages == self._next_unusable:
            self._write(self._blank)
            self.pages += 1
            self._next_unusable = self._unusable_from(self.pages)
        self._write(data)
        return self.pages

    def _note(self, page: int, kind: int, parent: int) -> None:
        if self._mapped:
            if len(self._map) < 5 * page + 5:
                self._map += bytes(5 * page + 2**16 - len(self._map))
            struct.pack_into(">BI", self._map, 5 * page, kind, parent)

    def _adopt(self, number: int, page: _Page) -> int:
        if self._mapped:
            for child in page.children:
                self._note(child, freelist.CHILD, number)
            for overflow in page.overflows:
                self._note(overflow, freelist.FIRST_OVERFLOW, number)
        return number

    def _add(self, page: _Page) -> int:
        number = self._append(page.data)
        return self._adopt(number, page) if self._mapped else number

    def _write_at(self, number: int, page: _Page) -> None:
        self._file.seek((self._adopt(number, page) - 1) * self._size)
        self._file.write(page.data)
        self._file.seek(0, 2)

    def _add_overflow(self, data: bytes, earlier: int, last: bool) -> int:
        link = 0 if last else self._after(self._after(self.pages))
        page = self._append(link.to_bytes(4) + data[4:])
        if earlier:
            self._note(page, freelist.LATER_OVERFLOW, earlier)
        return page

    def _copy_chain(self, page: int) -> int:
        """The survey has seen that it ends."""
        first, earlier = self._after(self.pages), 0
        for _ in range(self._image.page_count):
            data = self._image.page(page)
            page = int.from_bytes(data[:4])
            earlier = self._add_overflow(data, earlier, last=not page)
            if not page:
                break
        return first

    def _new_cell(self, rowid: int, payload: bytes) -> _Entry:
        local, room = self._image.format.local_size(len(payload), TABLE_LEAF), self._usable - 4
        body = to_varint(len(payload)) + to_varint(rowid) + payload[:local]
        if local == len(payload):
            return _Entry(body)
        first, earlier = self._after(self.pages), 0
        for at in range(local, len(payload), room):
            data = (bytes(4) + payload[at : at + room]).ljust(self._size, b"\0")
            earlier = self._add_overflow(data, earlier, last=at + room >= len(payload))
        return _Entry(body + first.to_bytes(4), first)

    def _copied_cells(self, refs: Iterable[int]) -> Iterator[tuple[int, _Entry]]:
        for ref in refs:
            data, cells = self._image.cells(ref, typed=False)
            for cell in cells:
                body = data[cell.start + 4 * (cell.kind == INDEX_INTERIOR) : cell.local_end]
                first = self._copy_chain(cell.overflow) if cell.spills else 0
                yield cell.rowid or 0, _Entry(body + first.to_bytes(4) if first else body, first)

    def _copied_leaf(self, ref: int) -> _Page:
        page = ref >> 20
        data = self._image.page(page)
        if page not in self._spills:
            return _new(_Page, (data, (), ()))
        copy, overflows = bytearray(data), []
        for at in set(self._spills[page]):
            overflows.append(self._copy_chain(int.from_bytes(data[at : at + 4])))
            copy[at : at + 4] = overflows[-1].to_bytes(4)
        return _Page(copy, overflows)

    def _table_leaves(self, refs: Iterable[int]) -> _Level:
        def leaves() -> _Level:
            for whole, run in groupby(refs, is_whole_leaf):
                if not whole:
                    yield from self._pack_rows(self._copied_cells(run))
                for page in map(self._copied_leaf, run) if whole else ():
                    data = page.data
                    pointer = 6 + 2 * (data[3] * 256 + data[4])
                    start = varint(data, data[pointer] * 256 + data[pointer + 1])[1]
                    yield page, _new(_Entry, (bytes(data[start : varint(data, start)[1]]), 0, 0))

        return _ended(leaves(), self._assemble(TABLE_LEAF, [], 0))

    def _pack_rows(self, rows: Iterable[tuple[int, _Entry]]) -> _Level:
        held: list[_Entry] = []
        used = last = 0
        for rowid, entry in rows:
            size = max(4, len(entry.body)) + 2
            if 8 + used + size > self._usable:
                yield self._assemble(TABLE_LEAF, held, 0), _Entry(to_varint(last))
                held, used = [], 0
            held.append(entry)
            used, last = used + size, rowid
        if held:
            yield self._assemble(TABLE_LEAF, held, 0), _Entry(to_varint(last))

    def _index_leaves(self, refs: Iterable[int]) -> _Level:
        """A leaf stays whole if single rows, which go up as dividers, stand on both sides."""
        run: list[int] = []
        for ref, following in pairwise(chain(refs, [1])):
            if run and is_whole_leaf(following) and not is_whole_leaf(ref):
                ((_, divider),) = self._copied_cells([ref])
                yield from self._index_run(run, divider)
                run = []
            else:
                run.append(ref)
        yield from self._index_run(run, _END)

    def _index_run(self, run: list[int], divider: _Entry) -> _Level:
        if len(run) == 1 and is_whole_leaf(run[0]):
            yield self._copied_leaf(run[0]), divider
            return
        entries = chain((entry for _, entry in self._copied_cells(run)), [_END])
        for page, following in self._pack(INDEX_LEAF, entries):
            yield page, following if following.body else divider

    def _top(self, level: _Level, interior_kind: int) -> _Page:
        while (first := next(level))[1].body:
            children = chain([first], level)
            entries = (_new(_Entry, (d.body, d.overflow, self._add(page))) for page, d in children)
            level = self._pack(interior_kind, entries)
        return first[0]

    def _pack(self, kind: int, entries: Iterator[_Entry]) -> _Level:
        """Fill pages; the entry that no longer fits goes up to divide two of them."""
        room = self._usable - (8 if is_leaf(kind) else 12)
        held: list[_Entry] = []
        used, entry, leaf = 0, next(entries), is_leaf(kind)
        for following in entries:
            size = 2 + (max(4, len(entry.body)) if leaf else 4 + len(entry.body))
            if used + size <= room:
                held.append(entry)
                used += size
            else:
                # The last page may not be empty.
                divider, rest = (entry, []) if following.body else (held.pop(), [entry])
                yield self._assemble(kind, held, divider.child), divider
                held, used = rest, 0
            entry = following
        yield self._assemble(kind, held, entry.child), _END

    def _assemble(self, kind: int, entries: list[_Entry], right: int, at: int = 0) -> _Page:
        data = bytearray(self._size)
        if is_leaf(kind):
            bodies = [entry.body.ljust(4, b"\0") for entry in entries]
        else:
            bodies = [entry.child.to_bytes(4) + entry.body for entry in entries]
        _, *pointers = edges = [*accumulate(map(len, bodies), sub, initial=self._usable)]
        start = edges[-1]
        data[start : self._usable] = b"".join(reversed(bodies))
        head = struct.pack(">BHHHB", kind, 0, len(entries), start & 0xFFFF, 0)
        head += b"" if is_leaf(kind) else right.to_bytes(4)
        head += struct.pack(f">{len(pointers)}H", *pointers)
        data[at : at + len(head)] = head
        children = [] if is_leaf(kind) else [*(entry.child for entry in entries), right]
        return _Page(data, [entry.overflow for entry in entries if entry.overflow], children)


def _ended(level: _Level, if_empty: _Page | None = None) -> _Level:
    held = next(level, None)
    for following in level:
        assert held
        yield held
        held = following
    page = held[0] if held else if_empty
    assert page
    yield page, _END
