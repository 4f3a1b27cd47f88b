"""Stage 1: pages by number, with the WAL laid over them or a hot journal rolled back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from ..fs.system import read_at
from . import header as headers
from .pages import Cell, Format, Node, parts_of
from .records import Value, decode, read_header
from .sectors import SECTOR

LOCK_BYTE = 0x40000000


_FIRST_SPARE = 2**32


class Overlay(NamedTuple):
    """Pages of a sidecar that replace those of the main file."""

    file: BinaryIO
    page_size: int
    page_count: int
    offsets: Mapping[int, int]
    spare: Sequence[tuple[int, int | None]] = ()
    """Other versions of pages: the number, and the offset in the sidecar or None for the file."""


class Image:
    def __init__(self, main: BinaryIO | None, overlay: Overlay | None = None) -> None:
        self._main = main.fileno() if main else -1
        self._main_size = os.fstat(self._main).st_size if main else 0
        self._sidecar = overlay.file.fileno() if overlay else -1
        self._offsets = overlay.offsets if overlay else {}
        self.overlaid = self._offsets.keys()
        self._spare = overlay.spare if overlay else ()
        self.spares = range(_FIRST_SPARE, _FIRST_SPARE + len(self._spare))
        """Numbers that no page can have, under which the other versions are read."""
        self.gaps: dict[int, list[tuple[int, int]]] = {}
        """The spans of each page that could not be read, which stand as zeros."""
        self.unreadable_sectors: set[int] = set()

        size = overlay.page_size if overlay else 0
        file_size = self._main_size
        if overlay:  # A page number from a sidecar may lie, so it cannot size our tables.
            stored = -(-self._main_size // size) + 2 * len(self._offsets) + 2**16
            file_size = min(overlay.page_count, stored) * size
        self.header = headers.parse(self.page(1, size or SECTOR))
        self.recognised = headers.settle(self.header, self.page, file_size, size)
        self.gaps.clear()
        self.page_size = self.header.page_size
        self.page_count = -(-file_size // self.page_size)
        self.encoding = self.header.encoding
        self.format = Format(self.page_size - self.header.reserved)
        self.lock_page = LOCK_BYTE // self.page_size + 1

    def origin(self, page: int) -> int:
        return self._spare[page - _FIRST_SPARE][0] if page in self.spares else page

    def page(self, number: int, size: int = 0) -> bytes:
        """`size` is for trying another page size than the store's."""
        size = size or self.page_size
        if number in self._offsets:
            descriptor, start = self._sidecar, self._offsets[number]
        elif number >= _FIRST_SPARE and number in self.spares:
            page, at = self._spare[number - _FIRST_SPARE]
            descriptor, start = (self._sidecar, at) if at else (self._main, (page - 1) * size)
        else:
            descriptor, start = self._main, (number - 1) * size
        try:
            data = read_at(descriptor, size, start)
        except OSError:
            return self._read_sectors(number, descriptor, start, size)
        return data if len(data) == size else self._read_sectors(number, descriptor, start, size)

    def _read_sectors(self, number: int, descriptor: int, start: int, size: int) -> bytes:
        if descriptor == self._main and start >= self._main_size:
            self.gaps[number] = [(0, size)]
            return bytes(size)
        data, self.gaps[number] = b"", []
        for at in range(0, size, SECTOR):
            try:
                sector = read_at(descriptor, SECTOR, start + at)
            except OSError:
                sector = b""
                self.unreadable_sectors.add(start + at)
            if len(sector) < SECTOR:
                self.gaps[number].append((at + len(sector), at + SECTOR))
            data += sector.ljust(SECTOR, b"\0")
        return data

    def holds(self, page: int) -> bool:
        """A sidecar may claim a size far beyond what either file has."""
        return (page - 1) * self.page_size < self._main_size or page in self._offsets

    def lacks(self, page: int, start: int, end: int) -> bool:
        """Whether any of these bytes of a page that was read are missing."""
        return any(a < end and start < b for a, b in self.gaps.get(page, ()))

    def node(self, page: int) -> tuple[bytes, Node | None]:
        if not 1 <= page <= self.page_count and page not in self.spares:
            return b"", None
        data = self.page(page)
        return data, self.format.node(page, data)

    def cells(self, ref: int, typed: bool = True) -> tuple[bytes, list[Cell]]:
        """The page that a reference names, and its cell or cells."""
        page, start, kind = parts_of(ref)
        data = self.page(page)
        if not start:
            node = self.format.node(page, data)
            return data, self.format.cells(page, data, node, typed) if node else []
        cell = self.format.cell(page, data, start, kind, typed)
        return data, [cell] if cell else []

    def types(self, cell: Cell, data: bytes) -> list[int]:
        """A row's serial types, even if their list is too long for its page."""
        if cell.types or not cell.spills:
            return cell.types
        header = read_header(self.payload(cell, data))
        return header[0] if header and header[2] == cell.size else []

    def chain(self, cell: Cell) -> Iterator[tuple[int, bytes, int]]:
        """Each overflow page with its data and the offset where the payload ends in it.

        It stops early where the chain leaves the file or loops.
        """
        page, room = cell.overflow, self.format.usable - 4
        left, seen = cell.size - (cell.local_end - cell.body), set()
        while left > 0 and 1 < page <= self.page_count and page not in seen:
            data = self.page(page)
            yield page, data, 4 + min(left, room)
            seen.add(page)
            page, left = int.from_bytes(data[:4]), left - room

    def payload(self, cell: Cell, data: bytes) -> bytes:
        local = data[cell.body : cell.local_end]
        if not cell.spills:
            return local
        return b"".join([local, *(more[4:end] for _, more, end in self.chain(cell))])

    def values(self, cell: Cell, data: bytes, limit: int) -> list[Value]:
        """The first values of a row; its overflow is read only if they reach into it."""
        local = data[cell.body : cell.local_end]
        values = decode(local, limit)
        last = values[-1] if values else None
        if len(local) < cell.size and (
            len(values) < limit or (isinstance(last, bytes) and local.endswith(last))
        ):
            return decode(self.payload(cell, data), limit)
        return values
