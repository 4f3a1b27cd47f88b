"""Keeps the commit of a large import short, since Ctrl-C cannot stop one that is under way."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from ...store.fs import system
from ...store.sql import connections

LARGE_BYTES = 32_000_000
_PAUSE_SECONDS = 0.2


@contextmanager
def opened_to_add(path: Path, size: int) -> Iterator[apsw.Connection]:
    """For about `size` bytes. Leaving it rolls back whatever is not committed."""
    if size < LARGE_BYTES:
        with closing(connections.open_for_writing(path)) as db:
            yield db
        return
    # In this order, because closing the file drops SQLite's locks on it.
    with (
        path.open("r+b", buffering=0) as file,
        closing(connections.open_for_writing(path)) as db,
        _without_wal(db),
        _syncing(file.fileno()),
    ):
        yield db


@contextmanager
def _without_wal(db: apsw.Connection) -> Iterator[None]:
    """Through a WAL, the commit would write every new page a second time."""
    was_wal = db.pragma("journal_mode") == "wal"
    if was_wal:
        with suppress(apsw.BusyError):  # A reader keeps it in that mode, which is only slower.
            db.pragma("journal_mode", "delete")
    try:
        yield
    finally:
        if was_wal:
            with suppress(apsw.Error):  # OpenClaw sets the mode again whenever it opens the file.
                db.execute(
                    "ROLLBACK; " * db.in_transaction + "PRAGMA journal_mode = wal"
                ).fetchall()


@contextmanager
def _syncing(descriptor: int) -> Iterator[None]:
    done = threading.Event()

    def keep_syncing() -> None:
        while not done.wait(_PAUSE_SECONDS):
            system.flush_descriptor(descriptor)

    with connections.worker_threads(1) as pool:
        job = pool.submit(keep_syncing)
        try:
            yield
        finally:
            done.set()
        job.result()  # A later sync is not told of a failure that this one has met.
