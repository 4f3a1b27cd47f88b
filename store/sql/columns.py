"""A table's columns and keys, as SQLite reports them on an open connection."""

from __future__ import annotations

from typing import NamedTuple

import apsw

from .connections import rows

_VIRTUAL_COLUMN = 2


class Column(NamedTuple):
    name: str
    type: str
    not_null: bool
    default: str | None
    """As SQL."""
    key_position: int
    """Its place in the primary key, from 1; 0 if it has none."""
    hidden: int
    """1 for a module's own column; 2 or 3 for a generated one, computed or stored."""

    @property
    def generated(self) -> bool:
        return self.hidden >= _VIRTUAL_COLUMN

    @property
    def stored(self) -> bool:
        return self.hidden != _VIRTUAL_COLUMN


class ForeignKey(NamedTuple):
    parent: str
    columns: list[str]
    targets: list[str]
    """Shorter than `columns` if they are implied, and the parent lacks such a primary key."""


def columns_of(db: apsw.Connection, table: str) -> list[Column]:
    """Empty for a table that is missing, or needs an extension."""
    try:
        return [Column(*row[1:]) for row in rows(db, "SELECT * FROM pragma_table_xinfo(?)", table)]
    except apsw.SQLError:
        return []


def primary_key(db: apsw.Connection, table: str) -> list[str]:
    key = sorted((c.key_position, c.name) for c in columns_of(db, table) if c.key_position)
    return [name for _, name in key]


def foreign_keys(db: apsw.Connection, table: str) -> list[ForeignKey]:
    keys: dict[int, ForeignKey] = {}
    for number, n, parent, column, target, *_ in rows(
        db, "SELECT * FROM pragma_foreign_key_list(?) ORDER BY id, seq", table
    ):
        key = keys.setdefault(number, ForeignKey(parent, [], []))
        key.columns.append(column)
        key.targets.extend([target] if target else primary_key(db, parent)[n : n + 1])
    return list(keys.values())


def unique_keys(db: apsw.Connection, table: str) -> list[list[str]]:
    """Those of the unique indexes over all rows and plain columns, so not an integer key's."""
    indexes = rows(db, 'SELECT name FROM pragma_index_list(?) WHERE "unique" > partial', table)
    keys = (rows(db, "SELECT name FROM pragma_index_info(?)", index) for (index,) in indexes)
    return [[name for (name,) in key] for key in keys if (None,) not in key]
