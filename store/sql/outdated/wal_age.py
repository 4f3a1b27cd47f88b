"""Is a WAL older than its database? SQLite cannot tell, and lays it over the newer pages.

Beside its own WAL, each page of a file is as it was before that WAL, or as one of its frames has
it. Every sign here shows a page that is neither.
"""

from __future__ import annotations

import os
import struct
from collections import defaultdict
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple

import apsw

from ...fileformat.pages import TABLE_LEAF, Format
from ...fileformat.wal import FRAME_HEADER_SIZE, HEADER_SIZE
from ...fs.fileset import FileSet
from ...fs.system import read_at
from ..connections import READ_ONLY, connect, uri
from ..reading import first_commit, reading

_PAGES_COMPARED = 400
_TELLING_BYTES = 24  # A shorter row may well be written twice.


class Stamps(NamedTuple):
    """What the first page says of a database's age."""

    changes: int
    pages: int
    schema: int
    auto_vacuum: int

    @classmethod
    def of(cls, page: bytes) -> Stamps:
        return cls(*struct.unpack_from(">II8xI8xI", page.ljust(100, b"\0"), 24))


class Frames:
    """Where the committed frames lie. Checksums are left to SQLite, which is far quicker."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = descriptor = file.fileno()
        head = read_at(descriptor, HEADER_SIZE, 0)
        self.page_size = int.from_bytes(head[8:12])
        self.sizes: list[int] = []
        """The database's pages after each commit."""
        self.versions: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each page, the number of each commit that wrote it, and where."""
        pending, step = {}, FRAME_HEADER_SIZE + max(self.page_size, 512)
        for at in range(HEADER_SIZE, os.fstat(descriptor).st_size - step + 1, step):
            frame = read_at(descriptor, 16, at)
            if frame[8:] != head[16:24]:
                break
            page, size = struct.unpack_from(">II", frame)
            pending[page] = at + FRAME_HEADER_SIZE
            if size:
                for page, offset in pending.items():
                    self.versions[page].append((len(self.sizes), offset))
                self.sizes.append(size)
                pending.clear()

    def version(self, page: int, which: int) -> bytes:
        return read_at(self._descriptor, self.page_size, self.versions[page][which][1])

    def wrote(self, page: int, data: bytes) -> bool:
        # The last bytes may be a checksum, which only the file gets.
        versions = reversed(range(len(self.versions.get(page, ()))))
        return any(self.version(page, n)[:-8] == data[:-8] for n in versions)

    @property
    def shrinks(self) -> bool:
        return self.sizes != sorted(self.sizes)

    def last_commit(self, page: int) -> int:
        return self.versions[page][-1][0]


def is_outdated(store: FileSet, main: BinaryIO, frames: Frames) -> bool:
    first_page = read_at(main.fileno(), frames.page_size, 0)
    if int.from_bytes(first_page[16:18]) != (frames.page_size & 0xFFFF or 1):
        return False  # A damaged header, or another database's WAL: SQLite itself objects.
    if frames.wrote(1, first_page):
        outdated = _ends_early(store, Stamps.of(first_page), frames)
    else:
        outdated = _first_page_is_newer(Stamps.of(first_page), frames)
    outdated = outdated or (_has_moved_on(main, first_page, frames) and _is_whole_alone(store))
    return outdated and bool((wal := first_commit(store)) and not wal.header_ruined)


def _first_page_is_newer(file: Stamps, frames: Frames) -> bool:
    """A file that took no first page from its WAL must be older than the WAL's first commit."""
    if 1 not in frames.versions:
        return file.pages > frames.sizes[0]
    wal = Stamps.of(frames.version(1, 0))
    if file.schema > wal.schema or file.changes > wal.changes:
        return True
    # Only auto-vacuum and VACUUM, which counts as a change of schema, make a database smaller.
    may_shrink = frames.versions[1][0][0] == 0 and (file.auto_vacuum or wal.schema > file.schema)
    return file.pages > frames.sizes[0] and not may_shrink


def _ends_early(store: FileSet, file: Stamps, frames: Frames) -> bool:
    """A bad frame ends the WAL for SQLite, perhaps before commits that the file has taken."""
    if file.pages <= min(frames.sizes) or frames.shrinks:
        return False
    with reading(store.main, may_delay_writer=False) as db:
        return bool(db.pragma("page_count") < file.pages)


def _has_moved_on(main: BinaryIO, first_page: bytes, frames: Frames) -> bool:
    """Whether the file holds the rows that the WAL added, and yet pages that the WAL never had."""
    schemas = {Stamps.of(frames.version(1, n)).schema for n in (0, -1) if 1 in frames.versions}
    if frames.shrinks or len(schemas) > 1:  # A vacuum moves old rows, which would seem new.
        return False
    layout, size = Format(frames.page_size - first_page[20]), frames.page_size
    recent = sorted(frames.versions, key=frames.last_commit)[-_PAGES_COMPARED:]
    pages = {page: read_at(main.fileno(), size, (page - 1) * size) for page in recent}
    differing = [page for page, data in pages.items() if data != frames.version(page, -1)]
    foreign = {page for page in differing if not frames.wrote(page, pages[page])}
    if not foreign:
        return False
    added = {page: rows for page in recent if (rows := _rows_added(layout, frames, page))}
    knowing = [page for page, rows in added.items() if any(row in pages[page] for row in rows)]
    if len(knowing) <= 3 * (len(added) - len(knowing)):
        return False
    # Deleting can shift an old row to a neighbouring page and back.
    earliest = {page: frames.version(page, 0) for page in recent}
    if any(
        row in data
        for witness in foreign.intersection(knowing)
        for row in added[witness]
        for page, data in earliest.items()
        if page != witness
    ):
        return False
    # A checkpoint that was held back or cut short leaves out later commits or higher pages.
    return any(
        page <= witness and frames.last_commit(page) <= frames.last_commit(witness)
        for witness in knowing
        if witness in foreign or witness not in differing
        for page in foreign
    )


def _rows_added(layout: Format, frames: Frames, page: int) -> list[bytes]:
    """The last rows that the WAL appended to a table's leaf."""
    commit, last = frames.versions[page][0][0], frames.version(page, -1)
    is_new = commit > 0 and page > frames.sizes[commit - 1]
    if page == 1 or last[0] != TABLE_LEAF or not (is_new or frames.versions[page][1:]):
        return []
    first, before = frames.version(page, 0), 0
    if not is_new:
        before = int.from_bytes(first[3:5])
        if not before or first[0] != TABLE_LEAF:
            return []
    node = layout.node(page, last)
    starts = node.pointers[before:][-4:] if node else ()
    cells = filter(None, (layout.cell(page, last, start, TABLE_LEAF, False) for start in starts))
    rows = (last[cell.start : cell.local_end] for cell in cells)
    return [row for row in rows if len(row) >= _TELLING_BYTES and (is_new or row not in first)]


def _is_whole_alone(store: FileSet) -> bool:
    """A power cut can leave any part of a checkpoint, but hardly a sound database."""
    from .. import integrity

    with (
        suppress(apsw.Error, *integrity.DAMAGE),
        closing(connect(uri(store.main, immutable=1), READ_ONLY)) as db,
    ):
        return not integrity.check(db, "integrity_check").total
    return False
