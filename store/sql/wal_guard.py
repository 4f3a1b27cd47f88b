"""States in which an ordinary open would discard history."""

from __future__ import annotations

import io
from pathlib import Path

from ..errors import StoremendError
from ..fs.fileset import FileSet, size_of
from ..text import command
from .reading import first_commit


def _wal_starts_well(store: FileSet) -> bool:
    """A look at the header alone, for a first commit may be gigabytes long."""
    if not size_of(store.wal):
        return True
    from ..fileformat.wal import HEADER_SIZE, read_wal

    with store.wal.open("rb") as file:
        return read_wal(io.BytesIO(file.read(HEADER_SIZE))) is not None


def unread_wal(store: FileSet) -> StoremendError | None:
    """SQLite takes a WAL with a ruined header for an empty one, and reports nothing."""
    if _wal_starts_well(store) or not ((wal := first_commit(store)) and wal.header_ruined):
        return None
    whole = Path(f"{store.main}.with-wal")
    salvage = command("storemend", "salvage", store.main, "-o", whole)
    restore = command("storemend", "backup", "restore", store.main, "--from", whole)
    return StoremendError(
        f"the header of {store.wal.name} is ruined, so SQLite would discard the commits in it",
        f"Keep them before the app starts: {salvage} && {restore}",
    )
