"""A healthy store that lends its schema."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..fileformat.header import parse
from ..fileformat.pages import FILE_HEADER_SIZE
from .catalog import Entry, entries_of
from .connections import rows
from .reading import reading


@dataclass(frozen=True)
class Donor:
    path: Path
    entries: list[Entry]
    user_version: int
    application_id: int
    wal_mode: bool
    sqlite_version: int = 0


def read_donor(path: Path) -> Donor:
    with reading(path) as db:
        entries = entries_of(db, from_donor=True)
        ((version, application),) = rows(
            db, "SELECT * FROM pragma_user_version, pragma_application_id"
        )
    with path.open("rb") as file:
        header = parse(file.read(FILE_HEADER_SIZE))
    return Donor(path, entries, version, application, header.wal_mode, header.sqlite_version)
