"""The pages of the output: those kept from a copy of the store, new ones, and free ones."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress, count
from pathlib import Path
from typing import BinaryIO

from ...fileformat import freelist
from ...fileformat.header import Header
from ...fileformat.image import Image
from ..survey.chains import Chains

# What becomes of each page of the copy. The first two end on the freelist.
_SPARE, _NOT_TO_KEEP, _KEPT, _USED = range(4)
_IS_FREE = bytes([1, 1]).ljust(256, b"\0")


class PageFile:
    def __init__(
        self, file: BinaryIO, image: Image, chains: Chains, roots: int, holds_copy: bool
    ) -> None:
        self._file, self._image, self._chains = file, image, chains
        self._usable, self._size = image.format.usable, image.page_size
        self.mapped, self._lock_page = bool(image.header.auto_vacuum), image.lock_page
        self._map, self._blank = bytearray(), bytes(self._size)
        self.count, self._next_unusable = 1, self._unusable_from(2)
        copied = min(file.seek(0, 2) // self._size, image.page_count) if holds_copy else 0
        while copied > 1 and self._unusable_from(copied) == copied:
            copied -= 1  # No database ends with such a page.
        file.truncate(copied * self._size)
        file.seek(0)
        file.write(self._blank)
        self.roots = [self.append(self._blank) for _ in range(roots)]
        """They come first, as auto-vacuum requires."""
        for root in self.roots:
            self.note(root, freelist.ROOT, 0)
        self._last_root, self._states = self.count, bytearray(copied + 1)
        self._moved_chains, self._kept_chains = set[int](), set[int]()
        """By the references of their rows. The second has those whose row has moved."""
        self._bar_outdated(copied)
        self.count = max(self.count, copied)
        self._next_unusable = self._unusable_from(self.count + 1)
        file.seek(0, 2)

    def _bar_outdated(self, copied: int) -> None:
        """Some pages are not as in the copy. A leaf can stay only if its overflow pages can."""
        states, taken, cells = self._states, range(self.count + 1), self._chains.cells
        beyond = range(copied + 1, len(cells)) if copied else ()
        for page in chain(taken, self._image.overlaid, beyond):
            self._moved_chains.add(ref := cells[page] if page < len(cells) else 0)
            self._bar(page)
            self._bar(ref >> 20)
        for page in (*taken, *freelist.pointer_maps(self._image), self._lock_page):
            if page <= copied:
                states[page] = _USED

    def _bar(self, page: int) -> None:
        if self._state(page) == _SPARE:
            self._states[page] = _NOT_TO_KEEP

    def _state(self, page: int) -> int:
        return self._states[page] if page < len(self._states) else _NOT_TO_KEEP

    def keep(self, leaf: int) -> bool:
        """Have a leaf and its overflow pages stay where they are, if they can."""
        if stays := leaf < len(self._states) and self._states[leaf] == _SPARE:
            self._states[leaf] = _KEPT
        return stays

    def keep_chain(self, first: int) -> bool:
        """Have the overflow pages of a row that moves stay where they are, if they can."""
        if self._state(first) != _SPARE:
            return False
        ref = self._chains.cells[first]
        # Two full-text tables can share a stray leaf, and only one can have its pages.
        if ref in self._moved_chains or ref in self._kept_chains or self._state(ref >> 20) == _KEPT:
            return False
        self._kept_chains.add(ref)
        self._bar(ref >> 20)
        return True

    def _unusable_from(self, page: int) -> int:
        """The next page that is a pointer map or holds SQLite's locks."""
        span = self._usable // 5 + 1
        maps = (freelist.map_page_of(p, self._usable, self._lock_page) for p in (page, page + span))
        reserved = (self._lock_page, *(maps if self.mapped else ()))
        return min((other for other in reserved if other >= page), default=0)

    def after(self, page: int) -> int:
        """The number that a page gets if it is appended after this one."""
        page += 1
        while 0 < self._next_unusable <= page == self._unusable_from(page):
            page += 1
        return page

    def append(self, data: bytes | bytearray) -> int:
        self.count += 1
        while self.count == self._next_unusable:
            self._file.write(self._blank)
            self.count += 1
            self._next_unusable = self._unusable_from(self.count)
        self._file.write(data)
        return self.count

    def write_at(self, page: int, data: bytes | bytearray) -> None:
        self._file.seek((page - 1) * self._size)
        self._file.write(data.ljust(self._size, b"\0"))
        self._file.seek(0, 2)

    def note(self, page: int, kind: int, parent: int) -> None:
        """In the pointer map, if the store has one."""
        if self.mapped:
            if len(self._map) < 5 * page + 5:
                self._map += bytes(5 * page + 2**16 - len(self._map))
            struct.pack_into(">BI", self._map, 5 * page, kind, parent)

    def finish(self, first_page: bytes | bytearray, header: Header) -> None:
        """Write the freelist, the pointer maps and the header."""
        self._keep_chains()
        free = array("I", compress(count(), self._states.translate(_IS_FREE)))
        first_trunk = self._write_freelist(free)
        header = replace(
            header, page_count=self.count, first_trunk=first_trunk, free_pages=len(free)
        )
        start = header.to_bytes(self._last_root)
        self.write_at(1, start + first_page[len(start) :])
        span = self._usable // 5
        for near in range(2, self.count + 1, span + 1) if self.mapped else ():
            page = freelist.map_page_of(near, self._usable, self._lock_page)
            self.write_at(page, self._map[5 * (page + 1) : 5 * (page + 1 + span)])

    def _keep_chains(self) -> None:
        for page, ref, earlier in self._chains if len(self._states) > 1 else ():
            with_its_leaf = self._state(ref >> 20) == _KEPT
            if with_its_leaf or ref in self._kept_chains:
                self._states[page] = _USED
                if earlier:
                    self.note(page, freelist.LATER_OVERFLOW, earlier)
                elif with_its_leaf:
                    self.note(page, freelist.FIRST_OVERFLOW, ref >> 20)

    def _write_freelist(self, pages: Sequence[int]) -> int:
        """Returns its first trunk. SQLite builds the indexes in these pages."""
        following, per_trunk = 0, self._usable // 4 - 7  # Old versions refuse a fuller one.
        for at in reversed(range(0, len(pages), per_trunk)):
            trunk, *leaves = pages[at : at + per_trunk]
            self.write_at(trunk, struct.pack(f">II{len(leaves)}I", following, len(leaves), *leaves))
            following = trunk
        for page in pages if self.mapped else ():
            self.note(page, freelist.FREE, 0)
        return following


def blank_free_pages(output: Path) -> None:
    """What the store had there is damaged, deleted or set aside, and is not to be found again."""
    with output.open("r+b", buffering=0) as file:
        image = Image(file)
        free, blank = freelist.Freelist(image, (), ()), bytes(image.page_size)
        for page in sorted(free.pages - free.trunks) if free.sound else ():
            file.seek((page - 1) * image.page_size)
            file.write(blank)
