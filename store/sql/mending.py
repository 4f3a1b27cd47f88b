"""Open an unfinished file of our own, to put rows in and take them out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from ..fileformat.header import SQLITE_VERSION_AT
from ..fileformat.pages import FILE_HEADER_SIZE
from .catalog import Catalog, entries_of
from .connections import open_for_writing
from .stand_ins import StandIns
from .trigram import match_the_writer


@contextmanager
def open_for_mending(
    path: Path, catalog: Catalog | None = None, *, checking: bool = False
) -> Iterator[apsw.Connection]:
    """No trigger or foreign key acts, and what only the app defines has a stand-in.

    It is not crash-safe. `catalog` saves parsing the file's schema again.
    """
    with _keeping_the_version(path) as version, closing(open_for_writing(path)) as db:
        match_the_writer(db, version)
        db.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        db.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
        db.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
        catalog = catalog or Catalog(entries_of(db), "utf-8")
        stand_ins = StandIns(db, for_checking=checking)
        for name in catalog.app_functions:
            stand_ins.add_function(name)
        for name in catalog.app_collations:
            stand_ins.add_collation(name)
        db.execute(
            "PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF; PRAGMA foreign_keys=OFF;"
            "PRAGMA secure_delete=OFF"
        ).fetchall()
        yield db


@contextmanager
def _keeping_the_version(path: Path) -> Iterator[int]:
    """The header names the SQLite that wrote last, and is to go on naming the app's."""
    with path.open("r+b", buffering=0) as file:
        version = file.read(FILE_HEADER_SIZE)[SQLITE_VERSION_AT:]
        try:
            yield int.from_bytes(version)
        finally:
            file.seek(SQLITE_VERSION_AT)
            file.write(version)
