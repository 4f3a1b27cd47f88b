"""Page-for-page copies through SQLite, which are consistent and land whole or not at all."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path

import apsw

from ..fs import files
from ..fs.fileset import FileSet
from ..progress import Progress
from .checksums import seal
from .connections import open_for_writing
from .reading import StoreChangingError, reading, reading_in_turn
from .wal_guard import require_nothing_hidden

_PAGES_PER_STEP = 2048
_PATIENCE_SECONDS = 5


def copy_pages(source: apsw.Connection, target: apsw.Connection, progress: Progress) -> None:
    with target.backup("main", source, "main") as copy:
        while not copy.step(_PAGES_PER_STEP):
            progress("Copying", copy.page_count - copy.remaining, copy.page_count)


def snapshot(store: Path, empty: Path, progress: Progress, *, force: bool = False) -> None:
    """Fill a scratch file with the store as it is at one instant, whoever is writing to it.

    Without `force`, refuses a store of which SQLite would not see all.
    """
    if not force:
        require_nothing_hidden(FileSet.of(store))
    deadline, has_writer = time.monotonic() + _PATIENCE_SECONDS, False
    while True:
        files.step("write", empty)
        empty.write_bytes(b"")
        try:
            with (
                reading_in_turn(store) if has_writer else reading(store) as source,
                closing(open_for_writing(empty)) as target,
            ):
                source.pragma("schema_version")  # The copy would not say what is wrong.
                target.execute("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF").fetchall()
                copy_pages(source, target, progress)
        except (StoreChangingError, apsw.BusyError):
            if has_writer and time.monotonic() > deadline:
                raise
            has_writer = True
        else:
            return seal(empty)


def overwrite(target: apsw.Connection, store: Path, finished: Path, progress: Progress) -> None:
    """Give a live store the contents of a file of ours, in one durable transaction."""
    target.execute("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON")
    files.step("commit", store)
    with reading(finished) as source:
        copy_pages(source, target, progress)
