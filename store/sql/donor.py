"""A healthy store that lends its schema."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .catalog import Entry
from .connections import rows
from .reading import reading


@dataclass(frozen=True)
class Donor:
    path: Path
    entries: list[Entry]
    user_version: int
    application_id: int
    wal_mode: bool


def read_donor(path: Path) -> Donor:
    with reading(path) as db:
        listed = rows(db, "SELECT type, name, tbl_name, rootpage, sql FROM sqlite_schema")
        ((version, application),) = rows(
            db, "SELECT * FROM pragma_user_version, pragma_application_id"
        )
    with path.open("rb") as file:
        wal_mode = file.read(20)[18:] == b"\2\2"
    entries = [Entry(kind, name, on, root or 0, sql, True) for kind, name, on, root, sql in listed]
    return Donor(path, entries, version, application, wal_mode)
