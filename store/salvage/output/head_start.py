"""Copy the store to the output while it is surveyed, so that its sound leaves need no writing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...fs import files, system
from ...fs.fileset import FileSet, size_of
from ...sql.connections import worker_threads

HEADROOM = 1.1
_CHUNK = 2**23


@contextmanager
def head_start(store: FileSet, output: Path) -> Iterator[Callable[[], bool]]:
    """Yields a function that waits for the copy, and says whether the output holds it."""
    size, unwanted = size_of(store.main), threading.Event()
    if not size or files.free_space(output.parent) < store.size() * HEADROOM:
        yield lambda: False
        return

    def copy(descriptor: int) -> bool:
        with suppress(OSError), output.open("wb", buffering=0) as file:
            while not unwanted.is_set() and (at := file.tell()) < size:
                if not system.append_from(descriptor, at, _CHUNK, file.fileno()):
                    break
            return file.tell() == size
        return False  # The writer reads around a bad sector, and reports a full disk.

    # The store stays open to the end, for closing it would drop a lock that SQLite holds.
    with store.main.open("rb") as main, worker_threads(1) as beside:
        try:
            yield beside.submit(copy, main.fileno()).result
        finally:
            unwanted.set()
