"""States that SQLite calls sound, and in which an ordinary open would discard history."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import apsw

from ..errors import StoreCorruptError, StoremendError
from ..fs.fileset import FileSet, size_of
from ..fs.system import read_at
from ..text import command
from .integrity import DAMAGE
from .reading import StoreChangingError, first_commit, has_hot_journal, reading, require_plain_files


def require_nothing_hidden(store: FileSet) -> None:
    """The guard in front of all that opens a store for writing, or takes a snapshot of it."""
    if reason := hidden_history(store):
        raise StoreCorruptError(
            f"{store.main} holds history that SQLite would discard: {reason}",
            store.salvage_command()
            if store.is_quarantine
            else command("storemend", "repair", store.main),
        )
    if warning := unread_wal(store):
        raise warning


def hidden_history(store: FileSet) -> str | None:
    """Why the file holds more than SQLite shows. Not while this process has the store open."""
    require_plain_files(store)
    if not size_of(store.main) or has_hot_journal(store):
        return None
    fingerprint = store.fingerprint()
    # A writer's half-done checkpoint proves nothing, and damage is for SQLite's check to name.
    with (
        suppress(StoreChangingError, FileNotFoundError, apsw.Error, *DAMAGE),
        store.main.open("rb", buffering=0) as main,
    ):
        reason = _look(store, main)
        return reason if store.fingerprint() == fingerprint else None
    return None


def _look(store: FileSet, main: BinaryIO) -> str | None:
    header = main.read(100).ljust(100, b"\0")
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    page_size = 65536 if page_size == 1 else page_size
    if page_size < 512 or page_size.bit_count() != 1:
        return None
    if size_of(store.wal):
        from .outdated.wal_age import Frames, is_outdated

        with store.wal.open("rb", buffering=0) as wal:
            frames = Frames(wal)
            if frames.sizes and is_outdated(store, main, frames):
                return "its WAL is older than the file, and hides the newer rows"
            if frames.wrote(1, read_at(main.fileno(), page_size, 0)):
                return None  # The header is current: a checkpoint has yet to cut the file.
        pages = max([pages, *frames.sizes])
    file_bytes = os.fstat(main.fileno()).st_size
    # SQLite goes by the file's length unless the two counters agree.
    if not 0 < pages < file_bytes // page_size or header[24:28] != header[92:96]:
        return None
    from .outdated import overhang

    if beyond := overhang.last_rows(main, page_size, header[20], pages):
        with reading(store.main, may_delay_writer=False) as db:
            tables = list(overhang.reaches(db))
        if overhang.is_live(beyond, tables, pages * page_size, file_bytes):
            return "newer rows lie beyond the size that its header gives"
    return None


def _wal_starts_well(store: FileSet) -> bool:
    """A look at the header alone, for a first commit may be gigabytes long."""
    if not size_of(store.wal):
        return True
    from ..fileformat.wal import HEADER_SIZE, read_wal

    with store.wal.open("rb") as file:
        return read_wal(io.BytesIO(file.read(HEADER_SIZE))) is not None


def unread_wal(store: FileSet) -> StoremendError | None:
    """SQLite takes a WAL with a ruined header for an empty one, and reports nothing."""
    try:
        if _wal_starts_well(store) or not ((wal := first_commit(store)) and wal.header_ruined):
            return None
    except FileNotFoundError:  # The app has just closed the store.
        return None
    whole = Path(f"{store.main}.with-wal")
    salvage = command("storemend", "salvage", store.main, "-o", whole)
    restore = command("storemend", "backup", "restore", store.main, "--from", whole)
    return StoremendError(
        f"the header of {store.wal.name} is ruined, so SQLite would discard the commits in it",
        f"Keep them before the app starts: {salvage} && {restore}",
    )
