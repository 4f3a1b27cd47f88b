"""SQLite connections that treat a file's schema as data, and stop on Ctrl-C."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import apsw

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

BUSY_TIMEOUT_MS = 2000
CHECKSUM_BYTES = 8
_STEPS_PER_CALL = 20_000
READ_ONLY = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
READ_WRITE = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
_thread = threading.local()
_opening = threading.Lock()


@contextmanager
def worker_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Ctrl-C reaches the main thread alone, which then has SQLite stop in the others."""
    from concurrent.futures import ThreadPoolExecutor

    stop = threading.Event()
    with ThreadPoolExecutor(count, initializer=setattr, initargs=(_thread, "stop", stop)) as pool:
        try:
            yield pool
        finally:
            stop.set()


def _is_stopped() -> bool:
    return hasattr(_thread, "stop") and _thread.stop.is_set()


def uri(path: Path, **parameters: str | int) -> str:
    query = "&".join(f"{name}={value}" for name, value in parameters.items())
    # The authority stays empty, also before a drive's letter or a server's name.
    name = quote(os.fsencode(path.absolute().as_posix()), safe="/:")
    return f"file://{'' if name[0] == '/' else '/'}{name}?{query}"


def connect(address: str, flags: int) -> apsw.Connection:
    # A host's `apsw.bestpractice` hooks would switch every file that we open to WAL.
    with _opening:
        hooks, our_thread = apsw.connection_hooks, threading.get_ident()

        def for_other_threads(db: apsw.Connection) -> None:
            for hook in hooks if threading.get_ident() != our_thread else ():
                hook(db)

        apsw.connection_hooks = [for_other_threads] if hooks else hooks
        try:
            db = apsw.Connection(address, flags=flags)
        finally:
            apsw.connection_hooks = hooks
    db.set_busy_timeout(BUSY_TIMEOUT_MS)
    # Python runs signal handlers only when SQLite calls back into it.
    db.set_progress_handler(_is_stopped, _STEPS_PER_CALL)
    return db


def open_for_writing(path: Path) -> apsw.Connection:
    """An existing file that is ours, or was just checked: SQLite may checkpoint into it."""
    db = connect(uri(path), READ_WRITE)
    if _reserves_checksums(db):
        from .checksums import checksum_vfs

        db.close()
        return connect(uri(path, vfs=checksum_vfs()), READ_WRITE)
    return db


def _reserves_checksums(db: apsw.Connection) -> bool:
    """Read through SQLite, because closing a descriptor of ours would drop this process's locks."""
    return db.read("main", 0, 20, 1)[1] == bytes([CHECKSUM_BYTES])


def open_in_memory() -> apsw.Connection:
    return connect(":memory:", READ_WRITE)


def rows(db: apsw.Connection, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    return db.execute(sql, values).fetchall()


def run_first_statement(db: apsw.Connection, sql: str) -> str:
    """Run one statement and return its text. SQLite ignores what follows it in a schema too."""
    sql, seen = sql.partition("\0")[0], list[str]()

    def only_first(cursor: apsw.Cursor, statement: str, bindings: object) -> bool:
        seen.append(statement)
        return len(seen) == 1

    cursor = db.cursor()
    cursor.exec_trace = only_first
    try:
        cursor.execute(sql, can_cache=False).fetchall()
    except apsw.Error:
        if not seen or len(seen[0]) == len(sql) or not apsw.complete(seen[0]):
            raise
    return re.sub(r";[;\s]*\Z", "", seen[0]) if seen else ""


@contextmanager
def bounded(db: apsw.Connection) -> Iterator[None]:
    """Raise InterruptError rather than run for ever, as a view in a crafted schema could."""
    ((pages,),), ((page_size,),) = rows(db, "PRAGMA page_count"), rows(db, "PRAGMA page_size")
    budget = iter(range(200 + pages * page_size // 200))
    db.set_progress_handler(lambda: next(budget, None) is None or _is_stopped(), _STEPS_PER_CALL)
    try:
        yield
    finally:
        db.set_progress_handler(_is_stopped, _STEPS_PER_CALL)
