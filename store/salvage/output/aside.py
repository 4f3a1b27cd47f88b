"""The database of rows that are kept out of their table. Its format is in the docs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from ...fileformat.image import Image
from ...fileformat.records import MOST_COLUMNS, Text, Value, decode
from ...fileformat.trees import Table
from ...sql.connections import open_for_writing
from ...sql.inserting import as_stored, bindings, exactly
from ...text import identifier
from ..placement.placement import WAS_LIVE, Aside

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"smAs")
OWN_COLUMNS = ("storemend_page", "storemend_rowid", "storemend_reason")
_MOST_SHAPES = 500
_WIDEST = MOST_COLUMNS - len(OWN_COLUMNS)
_LETTERS = {int: "n", float: "n", Text: "t", bytes: "b"}


@contextmanager
def writing_aside(path: Path, encoding: str) -> Iterator[AsideFile]:
    with closing(open_for_writing(path)) as db:
        db.pragma("encoding", encoding.replace("-le", "le").replace("-be", "be"))
        db.execute(
            f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN;"
            f"PRAGMA user_version={FORMAT_VERSION}; PRAGMA application_id={APPLICATION_ID}"
        ).fetchall()
        yield AsideFile(db, encoding)
        db.execute("COMMIT")


class AsideFile:
    def __init__(self, db: apsw.Connection, encoding: str) -> None:
        self.counts = Counter[Table | None]()
        self.live = Counter[Table | None]()
        """Those that nothing shows to be deleted or replaced."""
        self.unreadable = Counter[Table | None]()
        """Live rows whose record is too damaged to be written here."""
        self._db, self._encoding = db, encoding
        self._made: dict[object, tuple[str, int]] = {}
        self._shapes: dict[tuple[bool, int], list[list[str]]] = {}

    def add_cells(self, image: Image, rows: Iterable[Aside]) -> None:
        for row in rows:
            data, cells = image.cells(row.ref)
            for cell in cells:
                if values := decode(image.payload(cell, data)):
                    self._add(row.table, image.origin(cell.page), cell.rowid, row.reason, values)
                else:
                    self.unreadable[row.table] += row.reason.startswith(WAS_LIVE)

    def take(
        self, db: apsw.Connection, table: Table, reason: str, where: str, *bound: Value
    ) -> int:
        """Move the rows that meet an SQL condition here, and return how many did."""
        rowid_name = identifier(table.rowid_name) if table.rowid_name else "NULL"
        columns = exactly([rowid_name, *map(identifier, table.columns)])
        chosen = f"FROM {identifier(table.name)} WHERE {where}"
        for row in db.execute(f"SELECT {columns} {chosen}", bound):
            rowid, *values = as_stored(row)
            self._add(table, None, rowid, reason, values)
        db.execute(f"DELETE {chosen}", bound)
        return db.changes()

    def _add(
        self, table: Table | None, page: int | None, rowid: Value, reason: str, values: list[Value]
    ) -> None:
        if table and len(values) <= len(table.columns) <= _WIDEST:
            name, width = self._table(table, f"from_{table.name}", table.columns)
            if table.rowid_alias and table.columns.index(table.rowid_alias) < len(values):
                values[table.columns.index(table.rowid_alias)] = rowid
        else:
            name, width = self._shape(rowid is not None, values[:_WIDEST])
        marks, bound = bindings([*values, *[None] * width][:width], self._encoding)
        self._db.execute(
            f"INSERT INTO {name} VALUES (?, ?, ?, {marks})", (page, rowid, reason, *bound)
        )
        self.counts[table] += 1
        self.live[table] += page is None or reason.startswith(WAS_LIVE)

    def _shape(self, by_rowid: bool, values: list[Value]) -> tuple[str, int]:
        """Rows go together if they have as many columns, of the same kinds where not NULL."""
        letters = [_LETTERS.get(type(value), "") for value in values]
        known = self._shapes.setdefault((by_rowid, len(values)), [])
        for shape in known:
            agrees = all(not a or not b or a == b for a, b in zip(shape, letters, strict=True))
            if agrees or len(self._made) > _MOST_SHAPES:
                shape[:] = [a or b for a, b in zip(shape, letters, strict=True)]
                break
        else:
            known.append(shape := letters)
        name = f"{'rows' if by_rowid else 'keys'}_{len(values)}_columns_{len(known)}"
        return self._table(id(shape), name, [f"c{n}" for n in range(len(values))])

    def _table(self, key: object, name: str, columns: list[str]) -> tuple[str, int]:
        if key not in self._made:
            names = [f"{c}_" if c.lower() in OWN_COLUMNS else c for c in columns]
            listed = ", ".join(map(identifier, (*OWN_COLUMNS, *names)))
            self._db.execute(f"CREATE TABLE {identifier(name)}({listed})")
            self._made[key] = identifier(name), len(columns)
        return self._made[key]
