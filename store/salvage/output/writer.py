"""Write a database's trees from accepted leaves and cells, under new interior pages.

A sound leaf is kept or copied as it is, so no value is decoded, converted or seen by a trigger.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice, pairwise
from operator import sub
from typing import NamedTuple

from ...fileformat import freelist
from ...fileformat.header import Header
from ...fileformat.pages import (
    FILE_HEADER_SIZE,
    INDEX_INTERIOR,
    INDEX_LEAF,
    TABLE_INTERIOR,
    TABLE_LEAF,
    Cell,
    is_leaf,
    is_whole_leaf,
    parts_of,
    rowid_at,
)
from ...fileformat.records import to_varint
from ...fileformat.trees import Tree
from ..survey.survey import Survey
from .page_file import PageFile


class _Entry(NamedTuple):
    """A cell on its way into a page. Without a body, it stands for the rightmost child."""

    body: bytes
    overflow: int = 0
    child: int = 0


class _Page(NamedTuple):
    data: bytes | bytearray
    overflows: Iterable[int]
    children: Iterable[int] = ()


_END = _Entry(b"")
_Unplaced = _Page | int
"""A new page, or the number of a whole leaf in the store."""
_Rows = Iterator[tuple[_Unplaced, int]]
"""A table's leaves, each with its last rowid."""
_Level = Iterator[tuple[_Unplaced, _Entry]]
"""An index's pages, each with the divider that follows it; after the last, `_END`."""


class Writer:
    def __init__(self, file: PageFile, survey: Survey) -> None:
        self._file, self._image, self._spills = file, survey.image, survey.chains.spills
        self._usable, self._size = self._image.format.usable, self._image.page_size
        self._last_rowids = survey.last_rowids

    def write_tree(self, tree: Tree, root: int, refs: Iterable[int]) -> None:
        if tree.by_rowid:
            top = self._table_top(self._table_leaves(refs))
        else:
            top = self._index_top(self._index_leaves(refs))
        self._file.write_at(self._adopt(root, top), top.data)

    def finish(self, records: list[bytes], header: Header) -> None:
        """Write the schema, and with it the first page."""
        entries = ((n, self._new_cell(n, record)) for n, record in enumerate(records, 1))
        first = self._assemble(TABLE_LEAF, [], 0, FILE_HEADER_SIZE)
        if records:
            first = self._moved_to_first_page(self._table_top(self._pack_rows(entries)))
        self._adopt(1, first)
        self._file.finish(first.data, header)

    def _moved_to_first_page(self, top: _Page) -> _Page:
        """Page 1 has less room than others, so it may only point at the real top of the tree."""
        kind, _, count, content_start = struct.unpack_from(">BHHH", top.data)
        head = top.data[: (8 if is_leaf(kind) else 12) + 2 * count]
        if FILE_HEADER_SIZE + len(head) > content_start:
            return self._assemble(TABLE_INTERIOR, [], self._add(top), FILE_HEADER_SIZE)
        end = FILE_HEADER_SIZE + len(head)
        return top._replace(data=bytes(FILE_HEADER_SIZE) + head + top.data[end:])

    def _adopt(self, number: int, page: _Page) -> int:
        if self._file.mapped:
            for child in page.children:
                self._file.note(child, freelist.CHILD, number)
            for overflow in page.overflows:
                self._file.note(overflow, freelist.FIRST_OVERFLOW, number)
        return number

    def _add(self, page: _Unplaced) -> int:
        if isinstance(page, int) and self._file.keep(page):
            return page
        page = self._written_out(page)
        return self._adopt(self._file.append(page.data), page)

    def _add_overflow(self, data: bytes, earlier: int, last: bool) -> int:
        link = 0 if last else self._file.after(self._file.after(self._file.count))
        page = self._file.append(link.to_bytes(4) + data[4:])
        if earlier:
            self._file.note(page, freelist.LATER_OVERFLOW, earlier)
        return page

    def _add_chain(self, page: int) -> int:
        """Returns where it starts in the output. The survey has seen that it ends."""
        if self._file.keep_chain(page):
            return page
        first, earlier = self._file.after(self._file.count), 0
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
        first, earlier = self._file.after(self._file.count), 0
        for at in range(local, len(payload), room):
            data = (bytes(4) + payload[at : at + room]).ljust(self._size, b"\0")
            earlier = self._add_overflow(data, earlier, last=at + room >= len(payload))
        return _Entry(body + first.to_bytes(4), first)

    def _copied_cells(self, refs: Iterable[int]) -> Iterator[tuple[int, _Entry]]:
        for ref in refs:
            data, cells = self._image.cells(ref, typed=False)
            for cell in cells:
                yield cell.rowid or 0, self._copied(cell, data)

    def _copied(self, cell: Cell, data: bytes) -> _Entry:
        body = data[cell.start + 4 * (cell.kind == INDEX_INTERIOR) : cell.local_end]
        first = self._add_chain(cell.overflow) if cell.spills else 0
        return _Entry(body + first.to_bytes(4) if first else body, first)

    def _written_out(self, page: _Unplaced) -> _Page:
        if not isinstance(page, int):
            return page
        data = self._image.page(page)
        if page not in self._spills:
            return _Page(data, ())
        copy, overflows = bytearray(data), []
        for at in set(self._spills[page]):
            overflows.append(self._add_chain(int.from_bytes(data[at : at + 4])))
            copy[at : at + 4] = overflows[-1].to_bytes(4)
        return _Page(copy, overflows)

    def _table_leaves(self, refs: Iterable[int]) -> _Rows:
        noted = self._last_rowids
        for whole, run in groupby(refs, is_whole_leaf):
            if not whole:
                yield from self._pack_rows(self._copied_cells(run))
            for ref in run if whole else ():
                page = ref >> 20
                yield page, (page < len(noted) and noted[page]) or self._last_rowid(page)

    def _last_rowid(self, page: int) -> int:
        data, node = self._image.node(page)
        assert node
        return rowid_at(data, node.pointers[-1])

    def _pack_rows(self, rows: Iterable[tuple[int, _Entry]]) -> _Rows:
        held: list[_Entry] = []
        used = last = 0
        for rowid, entry in rows:
            size = max(4, len(entry.body)) + 2
            if 8 + used + size > self._usable:
                yield self._assemble(TABLE_LEAF, held, 0), last
                held, used = [], 0
            held.append(entry)
            used, last = used + size, rowid
        if held:
            yield self._assemble(TABLE_LEAF, held, 0), last

    def _table_top(self, level: _Rows) -> _Page:
        while len(first := list(islice(level, 2))) > 1:
            children, rowids = array("I"), array("q")
            for page, rowid in chain(first, level):
                children.append(self._add(page))
                rowids.append(rowid)
            level = self._table_parents(children, rowids)
        return self._written_out(first[0][0]) if first else self._assemble(TABLE_LEAF, [], 0)

    def _table_parents(self, children: Sequence[int], rowids: Sequence[int]) -> _Rows:
        """The children are shared out evenly, so that no parent has only one."""
        widest = max(len(to_varint(rowid)) for rowid in (min(rowids), max(rowids)))
        parents = -(-len(children) // ((self._usable - 12) // (6 + widest) + 1))
        for start, end in pairwise(n * len(children) // parents for n in range(parents + 1)):
            under = children[start:end]
            dividers = map(to_varint, rowids[start : end - 1])
            cells = [child.to_bytes(4) + key for child, key in zip(under, dividers, strict=False)]
            yield (
                _Page(self._laid_out(TABLE_INTERIOR, cells, under[-1]), (), under),
                rowids[end - 1],
            )

    def _index_leaves(self, refs: Iterable[int]) -> _Level:
        """A leaf stays whole if single rows, which go up as dividers, stand on both sides."""
        run, read = list[int](), lru_cache(8)(self._image.page)
        for ref, following in pairwise(chain(refs, [1])):
            if run and is_whole_leaf(following) and not is_whole_leaf(ref):
                page, start, kind = parts_of(ref)
                cell = self._image.format.cell(page, data := read(page), start, kind, typed=False)
                assert cell
                yield from self._index_run(run, self._copied(cell, data))
                run = []
            else:
                run.append(ref)
        yield from self._index_run(run, _END)

    def _index_run(self, run: list[int], divider: _Entry) -> _Level:
        if len(run) == 1 and is_whole_leaf(run[0]):
            yield run[0] >> 20, divider
            return
        entries = chain((entry for _, entry in self._copied_cells(run)), [_END])
        for page, following in self._pack(INDEX_LEAF, entries):
            yield page, following if following.body else divider

    def _index_top(self, level: _Level) -> _Page:
        while (first := next(level))[1].body:
            children = chain([first], level)
            entries = (_Entry(d.body, d.overflow, self._add(page)) for page, d in children)
            level = self._pack(INDEX_INTERIOR, entries)
        return self._written_out(first[0])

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
        if is_leaf(kind):
            cells = [entry.body.ljust(4, b"\0") for entry in entries]
        else:
            cells = [entry.child.to_bytes(4) + entry.body for entry in entries]
        children = [] if is_leaf(kind) else [*(entry.child for entry in entries), right]
        overflows = [entry.overflow for entry in entries if entry.overflow]
        return _Page(self._laid_out(kind, cells, right, at), overflows, children)

    def _laid_out(self, kind: int, cells: list[bytes], right: int, at: int = 0) -> bytearray:
        data = bytearray(self._size)
        _, *pointers = edges = [*accumulate(map(len, cells), sub, initial=self._usable)]
        start = edges[-1]
        data[start : self._usable] = b"".join(reversed(cells))
        head = struct.pack(">BHHHB", kind, 0, len(cells), start & 0xFFFF, 0)
        head += b"" if is_leaf(kind) else right.to_bytes(4)
        head += struct.pack(f">{len(pointers)}H", *pointers)
        data[at : at + len(head)] = head
        return data
