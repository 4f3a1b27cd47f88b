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


class _Unlocked:
    """A file that we read for SQLite, so that its name may be any bytes. None stands for empty."""

    def __init__(self, file: BinaryIO | None) -> None:
        self.descriptor = file.fileno() if file else None

    def xFileSize(self) -> int:
        return 0 if self.descriptor is None else os.fstat(self.descriptor).st_size

    def xRead(self, amount: int, offset: int) -> bytes:
        return b"" if self.descriptor is None else system.read_at(self.descriptor, amount, offset)

    def xSectorSize(self) -> int:
        return 4096

    def _refuse(self, *_: object) -> None:
        raise apsw.ReadOnlyError("a store that is looked at is never written")

    def _nothing(self, *_: object) -> bool:
        return False

    xWrite = xTruncate = _refuse
    xLock = xUnlock = xCheckReservedLock = xFileControl = xSync = xClose = _nothing
    xDeviceCharacteristics = _nothing


class _RolledBack(_Unlocked):
    """The main file as it will be once SQLite has rolled its hot journal back."""

    def __init__(self, file: BinaryIO, journal_file: BinaryIO, journal: Journal) -> None:
        super().__init__(file)
        self.journal_file, self.journal = journal_file, journal

    def xFileSize(self) -> int:
        return self.journal.page_count * self.journal.page_size

    def xRead(self, amount: int, offset: int) -> bytes:
        index, within = divmod(offset, self.journal.page_size)
        if (at := self.journal.offsets.get(index + 1)) is None:
            return super().xRead(amount, offset)
        return system.read_at(self.journal_file.fileno(), amount, at + within)


class _Guard(apsw.VFS):
    def __init__(self) -> None:
        self.name = f"storemend-{next(_numbers)}"
        super().__init__(self.name, system.VFS)

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        if name is None:  # SQLite's own nameless temporary file, for a large sort.
            return apsw.VFSFile(system.VFS, name, flags)
        # Claiming the access that was asked for lets FTS5 run its check, which is an INSERT.
        flags[1] = flags[0]
        return self.open_member(name, flags[0])

    def open_member(self, name: Any, asked: int) -> Any:
        return apsw.VFSFile(system.VFS, name, [asked & ~_WRITING | apsw.SQLITE_OPEN_READONLY, 0])

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """SQLite deletes a WAL that lies beside an empty file, even when only reading."""


class _UnlockedGuard(_Guard):
    """Serves one set of files, whatever name is asked for."""

    def __init__(self, main: _Unlocked, wal: _Unlocked) -> None:
        super().__init__()
        self.main, self.wal = main, wal

    def open_member(self, name: Any, asked: int) -> _Unlocked:
        if asked & (apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_WAL):
            return self.wal if asked & apsw.SQLITE_OPEN_WAL else self.main
        raise apsw.CantOpenError("a store that is looked at gets no journal")

    def xFullPathname(self, name: str) -> str:
        return name

    def xAccess(self, pathname: str, flags: int) -> bool:
        return pathname.endswith("-wal") and self.wal.xFileSize() > 0


@contextmanager
def locking_vfs() -> Iterator[str]:
    """Yields the name of one that takes SQLite's locks, as a reader beside an app must."""
    guard = _Guard()
    try:
        yield guard.name
    finally:
        guard.unregister()


@contextmanager
def unlocked_vfs(files: FileSet, *, roll_back: bool) -> Iterator[str]:
    """Yields the name of one that shows these files, and takes no lock."""
    with ExitStack() as stack:
        file = stack.enter_context(files.main.open("rb", buffering=0))
        wal = stack.enter_context(files.wal.open("rb", buffering=0)) if files.wal.exists() else None
        journal_file = stack.enter_context(files.journal.open("rb")) if roll_back else None
        journal = journal_file and read_journal(journal_file)
        main = _RolledBack(file, journal_file, journal) if journal_file and journal else None
        guard = _UnlockedGuard(main or _Unlocked(file), _Unlocked(wal))
        stack.callback(guard.unregister)
        yield guard.name
