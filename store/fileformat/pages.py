"""The layout of one b-tree page: its header, its cells, and whether they account for it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from .records import read_header, varint
from .sectors import SECTOR, TEXT_AS_ASCII, has_wrecked_sector

INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13
KINDS = (INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF)
FILE_HEADER_SIZE = 100
_HEADER = struct.Struct(">BHHHB")
_TWO_SHORTS = struct.Struct(">HH")
_LARGEST_PAYLOAD = 2**31 - 1
_MANY_CELLS = 12
_new = tuple.__new__  # Three times as quick as a named tuple's own.


@cache
def _shorts(count: int) -> Callable[[bytes, int], tuple[int, ...]]:
    return struct.Struct(f">{count}H").unpack_from


class Node(NamedTuple):
    """What a page's header says."""

    kind: int
    pointers: tuple[int, ...]
    first_free: int
    content_start: int
    fragments: int
    right_child: int


class Cell(NamedTuple):
    page: int
    kind: int
    start: int
    body: int
    """Where the payload starts."""
    local_end: int
    end: int
    size: int
    rowid: int | None
    overflow: int
    """The first overflow page, if `local_end < end`."""
    types: list[int]
    """Empty if the record's header is damaged, runs on into the overflow, or was not asked for."""

    @property
    def ref(self) -> int:
        return cell_ref(self.page, self.start, self.kind)

    @property
    def spills(self) -> bool:
        return self.local_end - self.body < self.size


def cell_ref(page: int, start: int, kind: int) -> int:
    """A cell as one number, so that a store's worth of them fits in an array.

    The kind of page is part of it, because a torn page no longer says.
    """
    return page << 20 | start << 4 | kind


def leaf_ref(page: int) -> int:
    """All the cells of a sound leaf."""
    return page << 20


def is_whole_leaf(ref: int) -> bool:
    return not ref & 0xFFFFF


def parts_of(ref: int) -> tuple[int, int, int]:
    """The page, offset and kind; the last two are zero for a whole leaf."""
    return ref >> 20, ref >> 4 & 0xFFFF, ref & 15


def rowid_at(data: bytes, start: int) -> int:
    """That of a table leaf's cell."""
    while data[start] > 127:
        start += 1
    return varint(data, start + 1)[0]


def is_leaf(kind: int) -> bool:
    return kind >= INDEX_LEAF


class Format:
    """The arithmetic that follows from the usable size of a page."""

    def __init__(self, usable: int) -> None:
        self.usable = usable
        self.least_local = (usable - 12) * 32 // 255 - 23
        self.most_in_table = usable - 35
        self.most_in_index = (usable - 12) * 64 // 255 - 23

    def local_size(self, size: int, kind: int) -> int:
        most = self.most_in_table if kind == TABLE_LEAF else self.most_in_index
        if size <= most:
            return size
        local = self.least_local + (size - self.least_local) % (self.usable - 4)
        return local if local <= most else self.least_local

    def node(self, page: int, data: bytes) -> Node | None:
        at = FILE_HEADER_SIZE if page == 1 else 0
        kind, first_free, count, content_start, fragments = _HEADER.unpack_from(data, at)
        first_pointer = at + (8 if kind >= INDEX_LEAF else 12)
        if kind not in KINDS or first_pointer + 6 * count > self.usable:
            return None
        right = 0 if kind >= INDEX_LEAF else int.from_bytes(data[at + 8 : at + 12])
        pointers = _shorts(count)(data, first_pointer)
        return _new(Node, (kind, pointers, first_free, content_start or 65536, fragments, right))

    def cell(
        self, page: int, data: bytes, start: int, kind: int, typed: bool = True
    ) -> Cell | None:
        """The cell of a page that holds records; None if it would not lie within the page."""
        try:
            size, body = varint(data, start + 4 if kind == INDEX_INTERIOR else start)
            rowid = None
            if kind == TABLE_LEAF:
                rowid, body = varint(data, body)
        except IndexError:
            return None
        local_end = body + self.local_size(size, kind)
        end, overflow = max(local_end, start + 4), 0
        if local_end - body < size:
            end, overflow = local_end + 4, int.from_bytes(data[local_end : local_end + 4])
        if not 1 < size <= _LARGEST_PAYLOAD or end > self.usable or start < 8:
            return None
        header = typed and read_header(data, body)
        types = header[0] if header and header[2] == size else []
        return _new(Cell, (page, kind, start, body, local_end, end, size, rowid, overflow, types))

    def cells(self, page: int, data: bytes, node: Node, typed: bool = True) -> list[Cell]:
        listed = (self.cell(page, data, start, node.kind, typed) for start in node.pointers)
        return [cell for cell in listed if cell]

    def children(self, data: bytes, node: Node) -> list[int]:
        return [int.from_bytes(data[at : at + 4]) for at in node.pointers] + [node.right_child]

    def freeblocks(self, data: bytes, at: int) -> Iterator[tuple[int, int]]:
        """The start and end of each, for as long as the list is sound."""
        while 0 < at <= self.usable - 4:
            following, size = _TWO_SHORTS.unpack_from(data, at)
            if size < 4 or at + size > self.usable or 0 < following < at + size:
                return
            yield at, at + size
            at = following

    def _freed(self, data: bytes, first_free: int) -> int:
        total = 0
        for start, end in self.freeblocks(data, first_free):
            total += end - start
        return total

    def large_cells(self, data: bytes, node: Node, by_looks: bool = False) -> list[int] | None:
        """If the cells account for the whole page, those that spill or hide a wrecked sector.

        This sees every row of a store, so it is written for speed.
        """
        kind, pointers, first_free, content_start, fragments, _ = node
        room = self.usable - content_start - fragments
        if first_free:
            room -= self._freed(data, first_free)
        try:
            many = kind == INDEX_LEAF and len(pointers) > _MANY_CELLS
            if many and self._small_cells_fill(data, pointers, room):
                return []
            return self._large_among(data, kind, pointers, room, by_looks)
        except IndexError:
            return None

    def _small_cells_fill(self, data: bytes, starts: tuple[int, ...], room: int) -> bool:
        """Where each size takes one byte, and no rowid follows it, no loop is needed."""
        sizes = bytes(itemgetter(*starts)(data))
        return sizes.isascii() and self.most_in_index >= 128 and sum(sizes) + len(starts) == room

    def _large_among(
        self, data: bytes, kind: int, starts: tuple[int, ...], room: int, by_looks: bool
    ) -> list[int] | None:
        has_rowid, child, large = kind == TABLE_LEAF, 4 if kind == INDEX_INTERIOR else 0, []
        most = self.most_in_table if has_rowid else self.most_in_index
        small = SECTOR - 1 if by_looks and most >= SECTOR else most
        for start in starts:
            at = start + child
            size = data[at]
            if size < 128:
                at += 1
            elif (second := data[at + 1]) < 128:
                size, at = (size - 128) * 128 + second, at + 2
            else:
                size, at = varint(data, at)
            if has_rowid:
                while data[at] > 127:
                    at += 1
                at += 1
            if size > small:
                # A sector that it shares holds the next cell's header, which is being checked.
                end = (at + size) & -SECTOR
                if size > most:
                    large.append(start)
                    size = self.local_size(size, kind) + 4
                elif not data[at + -at % SECTOR : end : 8].translate(TEXT_AS_ASCII).isascii():
                    large += [start] * has_wrecked_sector(data, at, end)
            room -= at + size - start
        return None if room else large

    def is_sound(self, page: int, data: bytes, node: Node) -> bool:
        """Whether the cells and the free space fill the page exactly."""
        if node.kind != TABLE_INTERIOR and self.large_cells(data, node) is not None:
            return True
        try:
            if node.kind == TABLE_INTERIOR:
                used = sum(varint(data, start + 4)[1] - start for start in node.pointers)
            else:  # Negative rowids and cells of under four bytes defeat the quick sum.
                cells = self.cells(page, data, node)
                if len(cells) < len(node.pointers):
                    return False
                used = sum(cell.end - cell.start for cell in cells)
        except IndexError:
            return False
        used += self._freed(data, node.first_free)
        return node.content_start + node.fragments + used == self.usable
