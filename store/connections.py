"""SQLite connections that treat a file's schema as data, and stop on Ctrl-C."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

import apsw

BUSY_TIMEOUT_MS = 2000
READ_ONLY = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
READ_WRITE = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI


def uri(path: Path, **parameters: str | int) -> str:
    query = "&".join(f"{name}={value}" for name, value in parameters.items())
    return f"file://{quote(os.fsencode(path.absolute()))}?{query}"


def connect(address: str, flags: int) -> apsw.Connection:
    # A host's `apsw.bestpractice` hooks would switch every file that we open to WAL.
    hooks, apsw.connection_hooks = apsw.connection_hooks, []
    try:
        db = apsw.Connection(address, flags=flags)
    finally:
        apsw.connection_hooks = hooks
    db.set_busy_timeout(BUSY_TIMEOUT_MS)
    # Python runs signal handlers only when SQLite calls back into it.
    db.set_progress_handler(lambda: False, 20_000)
    return db


def open_for_writing(path: Path) -> apsw.Connection:
    """An existing file that is ours, or was just checked: SQLite may checkpoint into it."""
    return connect(uri(path), READ_WRITE)


def open_in_memory() -> apsw.Connection:
    return connect(":memory:", READ_WRITE)
