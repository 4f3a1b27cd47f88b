"""The settings in a database's first hundred bytes: read where sound, else inferred."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .pages import INDEX_LEAF, TABLE_LEAF, Format, is_leaf
from .records import Text, decode
from .sniff import MAGIC
from .wal import PAGE_SIZES

ENCODINGS = {1: "utf-8", 2: "utf-16-le", 3: "utf-16-be"}
_FIELDS = struct.Struct(">16sHBBB3sIIIIIIiIIiIi20sII")
JOURNAL_MODE_AT, SQLITE_VERSION_AT = 18, 96
_FRACTIONS = bytes([64, 32, 32])
_SAMPLES = 96

ReadPage = Callable[[int, int], bytes]
"""Returns the page of that number, supposing that page size."""


@dataclass
class Header:
    page_size: int = 4096
    reserved: int = 0
    encoding: str = "utf-8"
    wal_mode: bool = False
    page_count: int = 0
    first_trunk: int = 0
    free_pages: int = 0
    schema_cookie: int = 1
    schema_format: int = 4
    cache_size: int = 0
    auto_vacuum: int = 0
    user_version: int = 0
    application_id: int = 0
    sqlite_version: int = 0
    """That of the last writer; 0 if unknown."""
    front_sound: bool = False
    """Whether the page size, journal mode and reserved bytes could be read."""
    back_sound: bool = False
    """Whether the fields from the freelist to the application id could."""

    def to_bytes(self, last_root: int) -> bytes:
        """In rollback mode, so that SQLite can work on the file without a sidecar."""
        encoding = next(code for code, name in ENCODINGS.items() if name == self.encoding)
        return _FIELDS.pack(
            *(MAGIC, self.page_size if self.page_size < 65536 else 1, 1, 1),
            *(self.reserved, _FRACTIONS, 1, self.page_count, self.first_trunk, self.free_pages),
            self.schema_cookie,
            *(self.schema_format, self.cache_size, last_root if self.auto_vacuum else 0),
            *(encoding, self.user_version, self.auto_vacuum == 2, self.application_id),
            *(bytes(20), 1, self.sqlite_version),
        )


def parse(data: bytes) -> Header:
    fields = _FIELDS.unpack(data[:100].ljust(100, b"\0"))
    _, size, writes, reads, reserved, fractions, _, pages, trunk, free, cookie = fields[:11]
    form, cache, last_root, encoding, version, incremental, application, spare = fields[11:19]
    header, size = Header(), 65536 if size == 1 else size
    if size in PAGE_SIZES and fractions == _FRACTIONS and size - reserved >= 480:
        header.front_sound, header.wal_mode = True, 2 in (reads, writes)
        header.page_size, header.reserved = size, reserved
    # A database that has never held a table leaves format and encoding at zero.
    unused = header.front_sound and not (form or encoding or cookie) and pages == 1
    if (unused or (1 <= form <= 4 and encoding in ENCODINGS)) and not any(spare):
        header.back_sound, header.encoding = True, ENCODINGS[encoding or 1]
        header.page_count, header.first_trunk, header.free_pages = pages, trunk, free
        header.schema_cookie, header.schema_format, header.cache_size = cookie, form or 4, cache
        header.auto_vacuum = 0 if not last_root else 2 if incremental else 1
        header.user_version, header.application_id = version, application
        header.sqlite_version = fields[20]
    return header


def settle(header: Header, read: ReadPage, file_size: int, known_page_size: int = 0) -> bool:
    """Check the header against the pages, and correct it. False if no page confirms anything."""
    claimed = (header.page_size, header.reserved)
    votes: Counter[tuple[int, int]] = Counter()
    for thorough in (False, True):
        sizes = [known_page_size] if known_page_size else list(PAGE_SIZES)
        for size in sorted(sizes, key=lambda size: size != header.page_size):
            votes.update(_geometries(read, size, file_size, thorough))
            if header.front_sound and votes[claimed] >= min(4, file_size // size):
                break
        if votes:
            break
    if votes and not (header.front_sound and 2 * votes[claimed] >= max(votes.values())):
        header.front_sound = False
        # A page that is large enough also holds smaller look-alikes, never the reverse.
        header.page_size, header.reserved = max(votes, key=lambda g: (votes[g], -g[1]))
    elif known_page_size:
        header.page_size = known_page_size
    if votes and not header.back_sound:
        header.encoding = _encoding(header, read, file_size)
        header.auto_vacuum = 2 if _is_pointer_map(read(2, header.page_size)) else 0
    return bool(votes)


def _sample(count: int, thorough: bool) -> list[int]:
    step = max(1, count // (_SAMPLES * 200 if thorough else _SAMPLES)) | 1
    return sorted({*range(1, min(count, 16) + 1), *range(1, count + 1, step)})


def _geometries(
    read: ReadPage, size: int, file_size: int, thorough: bool
) -> Iterator[tuple[int, int]]:
    """For each sampled page that is sound at this page size, the size and its reserved bytes."""
    whole = Format(size)
    for page in _sample(-(-file_size // size), thorough):
        data = read(page, size)
        if not (node := whole.node(page, data)) or not is_leaf(node.kind):
            continue
        ends = [node.content_start, *(end for _, end in whole.freeblocks(data, node.first_free))]
        if node.pointers and (last := whole.cell(page, data, max(node.pointers), node.kind)):
            ends.append(last.end)
        for usable in {size, max(ends)}:
            if max(480, size - 255) <= usable <= size and Format(usable).is_sound(page, data, node):
                yield size, size - usable


def _encoding(header: Header, read: ReadPage, file_size: int) -> str:
    """Most text is ASCII, which UTF-16 pads with a zero on one side."""
    layout, votes = Format(header.page_size - header.reserved), Counter[str]()
    for page in _sample(file_size // header.page_size, thorough=False):
        data = read(page, header.page_size)
        if (node := layout.node(page, data)) and node.kind in (TABLE_LEAF, INDEX_LEAF):
            for cell in layout.cells(page, data, node)[:4]:
                for value in decode(data[cell.body : cell.local_end], 8):
                    if isinstance(value, Text) and len(value) > 1:
                        if len(value) % 2 and not cell.spills:
                            votes["utf-8"] += 1
                        elif 0 in value[:2]:
                            votes["utf-16-le" if value[0] else "utf-16-be"] += 1
                        elif value.isascii() and min(value) >= 32:
                            votes["utf-8"] += 1
    return max(votes, key=lambda name: votes[name], default="utf-8")


def _is_pointer_map(data: bytes) -> bool:
    """Page 3 of an auto-vacuum database is a root, and no b-tree page starts with 1."""
    return data[:5] == b"\1\0\0\0\0"
