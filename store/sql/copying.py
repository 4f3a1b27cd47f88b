"""Page-for-page copies through SQLite, which are consistent and land whole or not at all."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path

import apsw

from ..fs import files
from ..progress import Progress
from .connections import open_for_writing
from .reading import StoreChangingError, reading

_PAGES_PER_STEP = 2048
_PATIENCE_SECONDS = 5


def copy_pages(source: apsw.Connection, target: apsw.Connection, progress: Progress) -> None:
    with target.backup("main", source, "main") as copy:
        while not copy.step(_PAGES_PER_STEP):
            progress("Copying", copy.page_count - copy.remaining, copy.page_count)


def snapshot(store: Path, empty: Path, progress: Progress) -> None:
    """Fill a scratch file with the store as it is at one instant, whoever is writing to it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        files.step("write", empty)
        empty.write_bytes(b"")
        try:
            with reading(store) as source, closing(open_for_writing(empty)) as target:
                target.execute("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF").fetchall()
                copy_pages(source, target, progress)
        except StoreChangingError:
            if time.monotonic() > deadline:
                raise
        else:
            return


def overwrite(target: apsw.Connection, store: Path, finished: Path, progress: Progress) -> None:
    """Give a live store the contents of a file of ours, in one durable transaction."""
    target.execute("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON")
    files.step("commit", store)
    with reading(finished) as source:
        copy_pages(source, target, progress)
