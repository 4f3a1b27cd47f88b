"""Keep the checksums that SQLite's checksum VFS puts at the end of each page.

Like that VFS, we know such a store by its eight reserved bytes. Its app refuses a page whose
checksum is wrong, and any write without that VFS leaves them so.
"""

from __future__ import annotations

import struct
from functools import cache
from pathlib import Path
from typing import Any

import apsw

from ..fileformat.wal import checksum
from ..fs import system
from .connections import CHECKSUM_BYTES


def _sealed(page: bytes) -> bytes:
    content = page[:-CHECKSUM_BYTES]
    return content + struct.pack("<II", *checksum(content, (0, 0), "<"))


def seal(scratch: Path) -> None:
    """Correct the checksums of a closed database of ours, if it has any."""
    with scratch.open("r+b") as file:
        header = file.read(21)
        if header[20:] != bytes([CHECKSUM_BYTES]):
            return
        page_size = int.from_bytes(header[16:17]) << 8 or 65536
        file.seek(0)
        while len(page := file.read(page_size)) == page_size:
            if (sealed := _sealed(page)) != page:
                file.seek(-page_size, 1)
                file.write(sealed)


class _Sealing(apsw.VFSFile):
    def xWrite(self, data: Any, offset: int) -> None:
        super().xWrite(_sealed(bytes(data)) if len(data) >= 512 else data, offset)


class _Checksums(apsw.VFS):
    name = "storemend-checksums"

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        kind = _Sealing if flags[0] & apsw.SQLITE_OPEN_MAIN_DB else apsw.VFSFile
        return kind(system.VFS, name, flags)


@cache
def _registered() -> _Checksums:
    return _Checksums(_Checksums.name, system.VFS)


def checksum_vfs() -> str:
    """The name of a file system through which each page reaches the database with its checksum."""
    return _registered().name
