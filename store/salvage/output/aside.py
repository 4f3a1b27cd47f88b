"""The database of rows that are partial or could not be placed. Its format is in the docs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import apsw

from ...fileformat.image import Image
from ...fileformat.pages import TABLE_LEAF, Cell
from ...fileformat.records import MOST_COLUMNS, Text, Value, decode
from ...fileformat.trees import Table
from ...sql.connections import open_for_writing
from ...sql.inserting import bindings
from ...text import identifier
from ..placement.placement import Aside

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"smAs")
_OWN_COLUMNS = ("storemend_page", "storemend_rowid", "storemend_reason")
_MOST_SHAPES = 500
_WIDEST = MOST_COLUMNS - len(_OWN_COLUMNS)
_LETTERS = {int: "n", float: "n", Text: "t", bytes: "b"}


def write_aside(path: Path, sources: Iterable[tuple[Image, list[Aside]]]) -> Counter[Table | None]:
    """Returns how many rows each table has here."""
    counts = Counter[Table | None]()
    with closing(open_for_writing(path)) as db:
        tables = None
        for image, asides in sources:
            tables = tables or _Tables(db, image.encoding)
            for aside in asides:
                data, cells = image.cells(aside.ref)
                for cell in cells:
                    counts[aside.table] += tables.add(
                        aside, cell, decode(image.payload(cell, data))
                    )
        db.execute("COMMIT")
    return +counts


class _Tables:
    def __init__(self, db: apsw.Connection, encoding: str) -> None:
        self._db, self._encoding = db, encoding
        self._made: dict[object, tuple[str, int]] = {}
        self._shapes: dict[tuple[bool, int], list[list[str]]] = {}
        db.pragma("encoding", encoding.replace("-le", "le").replace("-be", "be"))
        db.execute(
            f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN;"
            f"PRAGMA user_version={FORMAT_VERSION}; PRAGMA application_id={APPLICATION_ID}"
        ).fetchall()

    def add(self, aside: Aside, cell: Cell, values: list[Value]) -> bool:
        if not values:
            return False
        table = aside.table
        if table and len(values) <= len(table.columns) <= _WIDEST:
            name, width = self._table(table, f"from_{table.name}", table.columns)
            if table.rowid_alias and table.columns.index(table.rowid_alias) < len(values):
                values[table.columns.index(table.rowid_alias)] = cell.rowid
        else:
            name, width = self._shape(cell.kind == TABLE_LEAF, values[:_WIDEST])
        marks, bound = bindings([*values, *[None] * width][:width], self._encoding)
        self._db.execute(
            f"INSERT INTO {name} VALUES (?, ?, ?, {marks})",
            (cell.page, cell.rowid, aside.reason, *bound),
        )
        return True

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
            names = [f"{c}_" if c.lower() in _OWN_COLUMNS else c for c in columns]
            listed = ", ".join(map(identifier, (*_OWN_COLUMNS, *names)))
            self._db.execute(f"CREATE TABLE {identifier(name)}({listed})")
            self._made[key] = identifier(name), len(columns)
        return self._made[key]
