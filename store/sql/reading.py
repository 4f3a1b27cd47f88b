"""Read a store as SQLite would, without changing a byte of it or harming its writer."""

from __future__ import annotations

import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import apsw

from ..errors import QUIT_THE_APP as QUIT_THE_APP
from ..errors import StoreBusyError, StoremendError
from ..fs import programs, system
from ..fs.fileset import FileSet, size_of
from .connections import BUSY_TIMEOUT_MS, READ_ONLY, READ_WRITE, connect, uri

if TYPE_CHECKING:
    from ..fileformat.wal import Wal

_RESERVED, _SHARED = (system.LOCK_BYTES[0] + 1, 1), (system.LOCK_BYTES[0] + 2, 510)


class StoreChangingError(StoreBusyError):
    """The store was written during a read that held no lock; a retry may succeed."""


class _Activity(NamedTuple):
    header: bytes
    locked_by: int | None


def require_plain_files(files: FileSet) -> None:
    for path in files.present():
        if not _is_plain_or_gone(path):
            way_on = "Name the database file itself."
            if path != files.main:
                way_on = f"Move it away: {programs.moving(path, Path(f'{path}.odd'))}"
            raise StoremendError(f"{path} is not a regular file", way_on)


def _is_plain_or_gone(path: Path) -> bool:
    """One look, for an app's sidecars come and go."""
    try:
        return stat.S_ISREG(system.status(path).st_mode)
    except OSError:
        return True


def first_commit(files: FileSet) -> Wal | None:
    """The WAL as far as its first commit, if it holds one."""
    if not size_of(files.wal):
        return None
    from ..fileformat.wal import read_wal

    with files.wal.open("rb") as file:
        wal = read_wal(file, stop_at_first_commit=True)
    return wal if wal and wal.commits else None


def has_hot_journal(files: FileSet) -> bool:
    """Whether a writer that has gone left a transaction to roll back.

    A live writer's journal stays unopened, or on Windows that writer could not delete it.
    """
    fingerprint = files.fingerprint()
    if not size_of(files.journal) or _is_locked(files, _RESERVED, writers_only=True):
        return False
    with suppress(FileNotFoundError):
        if files.fingerprint() == fingerprint:
            with files.journal.open("rb") as journal:
                return any(journal.read(1))  # `journal_mode=PERSIST` leaves zeros there.
    return False


def _is_locked(files: FileSet, where: tuple[int, int], *, writers_only: bool) -> bool:
    """Asked only beside a journal or a WAL: on Windows, to ask is to take the lock for a moment."""
    with files.main.open("rb", buffering=0) as file:
        return system.byte_lock_holder(file.fileno(), *where, writers_only=writers_only) is not None


def _observe(files: FileSet) -> _Activity:
    with files.main.open("rb", buffering=0) as file:
        return _Activity(
            file.read(100),
            system.byte_lock_holder(file.fileno(), *_SHARED, writers_only=True),
        )


def _wait_until_unlocked(files: FileSet) -> tuple[list[object], _Activity]:
    require_plain_files(files)
    deadline = time.monotonic() + BUSY_TIMEOUT_MS / 1000
    while True:
        fingerprint, activity = files.fingerprint(), _observe(files)
        if activity.locked_by is None:
            return fingerprint, activity
        if time.monotonic() > deadline:
            holder = system.process(activity.locked_by)
            raise StoreBusyError(f"{files.main} is locked by {holder}", QUIT_THE_APP)
        time.sleep(0.002)


@contextmanager
def unchanging(files: FileSet) -> Iterator[_Activity]:
    """For a read that takes no lock: whatever came of it is void if a writer interfered."""
    fingerprint, before = _wait_until_unlocked(files)

    def require_unchanged() -> None:
        # The journal is left out: a writer fills it before it touches the database.
        same_files = files.fingerprint()[:2] == fingerprint[:2]
        after = _observe(files) if same_files else None
        if not after or after.header != before.header or after.locked_by is not None:
            raise StoreChangingError(f"{files.main} changed while it was read", QUIT_THE_APP)

    try:
        yield before
    except Exception:
        require_unchanged()
        raise
    require_unchanged()


@contextmanager
def reading(
    path: Path, *, may_delay_writer: bool = True, accept_inserts: bool = False
) -> Iterator[apsw.Connection]:
    """One consistent view of the store, with its WAL applied or its hot journal rolled back.

    Beside a live WAL this is an ordinary reader, which never blocks a writer. With a rollback
    journal a reader does block commits, unless `may_delay_writer` is off. Every other read takes
    no lock, and raises StoreChangingError at the end if the files changed under it.
    `accept_inserts` allows an INSERT that writes nothing, where no lock is held.
    """
    files = FileSet.of(path)
    _, activity = _wait_until_unlocked(files)
    if activity.header[18:20] == b"\1\1" and not size_of(files.wal):
        locking = may_delay_writer and not has_hot_journal(files)
    else:
        has_sidecars = files.wal.exists() and files.member("-shm").exists()
        locking = has_sidecars and _is_locked(files, _SHARED, writers_only=False)
    with ExitStack() as stack:
        if not locking:
            stack.enter_context(unchanging(files))
        roll_back = not locking and has_hot_journal(files)
        if locking or roll_back or accept_inserts or size_of(files.wal):
            db = _open_guarded(stack, files, locking, roll_back)
        else:
            db = stack.enter_context(closing(connect(uri(files.main, immutable=1), READ_ONLY)))
        db.execute("BEGIN")
        if locking:
            _take_read_lock(db, files)
        yield db


@contextmanager
def reading_in_turn(path: Path) -> Iterator[apsw.Connection]:
    """An ordinary reader, for a store whose app was just seen writing and may come and go.

    It changes no data, but may make the empty WAL and the shm that the app would make.
    """
    files = FileSet.of(path)
    with closing(connect(uri(files.main), READ_ONLY)) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        db.set_busy_handler(_try_again_soon)
        db.execute("BEGIN")
        _take_read_lock(db, files)
        yield db


def _try_again_soon(tries: int) -> bool:
    """SQLite's own pauses grow, and miss the short gaps between a busy writer's commits."""
    time.sleep(0.001)
    return tries < BUSY_TIMEOUT_MS


def _open_guarded(
    stack: ExitStack, files: FileSet, locking: bool, roll_back: bool
) -> apsw.Connection:
    from .guard_vfs import locking_vfs, unlocked_vfs

    if locking:
        # apsw cannot hand a name that is not text to a file system of ours.
        is_text = str(files.main).isprintable()
        vfs = stack.enter_context(locking_vfs()) if is_text else system.VFS
        address, flags = uri(files.main, vfs=vfs, readonly_shm=1), READ_ONLY
    else:
        vfs = stack.enter_context(unlocked_vfs(files, roll_back=roll_back))
        address, flags = f"file:store?vfs={vfs}", READ_WRITE
    db = stack.enter_context(closing(connect(address, flags)))
    db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    if not locking:
        db.execute("PRAGMA locking_mode=EXCLUSIVE").fetchall()  # The WAL's index stays in memory.
    return db


def _take_read_lock(db: apsw.Connection, files: FileSet) -> None:
    try:
        db.execute("PRAGMA schema_version").fetchall()
    except (apsw.CantOpenError, apsw.ReadOnlyError, apsw.ProtocolError) as error:
        # The writer left, or crashed, between our look and our open.
        raise StoreChangingError(
            f"{files.main} changed while it was opened", QUIT_THE_APP
        ) from error
