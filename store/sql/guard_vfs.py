"""A file system for SQLite through which nothing can be created, written or deleted."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any, BinaryIO

import apsw

from ..fileformat.journal import Journal, read_journal
from ..fs import system
from ..fs.fileset import FileSet

_WRITING = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
_numbers = count()


class _RolledBack(apsw.VFSFile):
    """The main file as it will be once SQLite has rolled its hot journal back."""

    journal: Journal
    journal_file: BinaryIO

    def xFileSize(self) -> int:
        return self.journal.page_count * self.journal.page_size

    def xRead(self, amount: int, offset: int) -> bytes:
        index, within = divmod(offset, self.journal.page_size)
        if (at := self.journal.offsets.get(index + 1)) is None:
            return super().xRead(amount, offset)
        return system.read_at(self.journal_file.fileno(), amount, at + within)


class _Guard(apsw.VFS):
    def __init__(self, files: FileSet, locking: bool, journal_file: BinaryIO | None) -> None:
        self.name = f"storemend-{next(_numbers)}"
        self.base = system.VFS if locking else f"{system.VFS}-none"
        self.files, self.locking, self.journal_file = files, locking, journal_file
        self.journal = read_journal(journal_file) if journal_file else None
        super().__init__(self.name, self.base)

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        asked = flags[0]
        if name is None:  # SQLite's own nameless temporary file, for a large sort.
            return apsw.VFSFile(self.base, name, flags)
        read_only = [asked & ~_WRITING | apsw.SQLITE_OPEN_READONLY, 0]
        # Claiming the access that was asked for lets FTS5 run its check, which is an INSERT.
        flags[1] = asked
        if asked & apsw.SQLITE_OPEN_WAL:
            # Opened as a plain file: SQLite expects a WAL's name to end in `-wal`.
            read_only[0] ^= apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_SUBJOURNAL
            absent = not self.locking and not self.files.wal.exists()
            wal = os.devnull if absent else str(self.files.wal)
            return apsw.VFSFile(self.base, wal, read_only)
        if asked & apsw.SQLITE_OPEN_MAIN_DB and self.journal and self.journal_file:
            file = _RolledBack(self.base, name, read_only)
            file.journal, file.journal_file = self.journal, self.journal_file
            return file
        return apsw.VFSFile(self.base, name, read_only)

    def xAccess(self, pathname: str, flags: int) -> bool:
        if pathname.endswith("-wal"):
            return super().xAccess(str(self.files.wal), flags)
        return self.locking and super().xAccess(pathname, flags)

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """SQLite deletes a WAL that lies beside an empty file, even when only reading."""


@contextmanager
def guard_vfs(files: FileSet, *, locking: bool, roll_back: bool) -> Iterator[str]:
    """Yields the name to open the set's main file with."""
    with ExitStack() as stack:
        journal_file = stack.enter_context(files.journal.open("rb")) if roll_back else None
        guard = _Guard(files, locking, journal_file)
        stack.callback(guard.unregister)
        yield guard.name
