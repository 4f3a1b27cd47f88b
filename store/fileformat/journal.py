"""Read a rollback journal: the pages that an unfinished transaction must get back."""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

from .wal import PAGE_SIZES

MAGIC = bytes.fromhex("d9d505f920a163d7")
_HEADER = struct.Struct(">8sIIIII")


class Journal(NamedTuple):
    page_size: int
    page_count: int
    """The database's size before the transaction."""
    offsets: dict[int, int]
    """Where each page's earlier content lies in the journal."""


def read_journal(file: BinaryIO) -> Journal | None:
    """None if SQLite would not roll it back."""
    file.seek(0)
    head = file.read(_HEADER.size)
    if len(head) < _HEADER.size or not head.startswith(MAGIC) or _was_committed(file):
        return None
    _, _, _, page_count, sector, page_size = _HEADER.unpack(head)
    if page_size not in PAGE_SIZES or sector not in (32, 64, 128, 256, *PAGE_SIZES):
        return None
    journal, at = Journal(page_size, page_count, {}), 0
    while True:
        file.seek(at)
        head = file.read(_HEADER.size)
        if len(head) < _HEADER.size or not head.startswith(MAGIC):
            return journal
        _, records, nonce, *_ = _HEADER.unpack(head)
        at = file.seek(at + sector)
        for _ in range(records):  # 0xFFFFFFFF means "to the end of the file".
            record = file.read(page_size + 8)
            page, content = int.from_bytes(record[:4]), record[4:-4]
            checksum = (nonce + sum(content[page_size - 200 : 0 : -200])) & 0xFFFFFFFF
            if len(content) < page_size or not page or checksum != int.from_bytes(record[-4:]):
                return journal
            if page <= page_count:
                journal.offsets.setdefault(page, at + 4)
            at += len(record)
        at += -at % sector


def _was_committed(file: BinaryIO) -> bool:
    """A transaction over several databases commits by deleting the file named at the end."""
    end = file.seek(-16, os.SEEK_END)
    length, checksum, magic = struct.unpack(">II8s", file.read(16))
    if magic != MAGIC or not 0 < length < min(end, 4096):
        return False
    file.seek(end - length)
    name = file.read(length)
    # SQLite sums the name as C chars, which are signed on some machines.
    sums = (sum(name), sum(memoryview(name).cast("b")) & 0xFFFFFFFF)
    return checksum in sums and b"\0" not in name and not os.path.exists(name)
