"""Fill a table's damaged key ranges, and only those, with the rows of a backup."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import apsw

from ...fileformat.records import Key, Text, Value
from ...fileformat.trees import Table
from ...sql.connections import rows
from ...sql.inserting import as_stored, bindings, exactly
from ...text import identifier
from ..placement.losses import Gap


def fill(
    db: apsw.Connection,
    backup: apsw.Connection,
    table: Table,
    gaps: list[Gap],
    partial: set[Key],
    encoding: str,
) -> int:
    """Returns how many rows were added. A row that collides with a saved one is left out."""
    theirs = {
        c.lower() for (c,) in rows(backup, "SELECT name FROM pragma_table_info(?)", table.name)
    }
    columns = [c for c in table.columns if c.lower() in theirs and c not in table.generated]
    keys = table.columns[: table.key_columns]
    if not columns or not (table.rowid_name or table.order) or not set(keys) <= set(columns):
        return 0
    if table.rowid_name:
        gaps = gaps + [Gap(rowid - 1, rowid + 1) for rowid in partial]
        columns = [table.rowid_name, *(c for c in columns if c != table.rowid_name)]
    names = [identifier(column) for column in columns]
    their_encoding = backup.pragma("encoding").replace("16", "16-")
    added = 0
    with db:
        for row in _rows_in(backup, table, names, gaps):
            values: list[Value] = [
                Text(
                    v.decode(their_encoding, "surrogateescape").encode(encoding, "surrogateescape")
                )
                if isinstance(v, Text)
                else v
                for v in as_stored(row)
            ]
            key = table.order(values) if table.order else None
            if key and key not in partial and not any(_holds(gap, key) for gap in gaps):
                continue
            marks, bound = bindings(values, encoding)
            target = f"{identifier(table.name)}({', '.join(names)})"
            db.execute(f"INSERT OR IGNORE INTO {target} VALUES ({marks})", bound)
            added += db.changes()
    return added


def _holds(gap: Gap, key: Key) -> bool:
    return (gap.after is None or gap.after < key) and (gap.before is None or key < gap.before)


def _rows_in(
    backup: apsw.Connection, table: Table, names: list[str], gaps: list[Gap]
) -> Iterator[tuple[Any, ...]]:
    select = f"SELECT {exactly(names)} FROM {identifier(table.name)}"
    if not table.rowid_name:
        yield from backup.execute(select)
    for after, before in gaps if table.rowid_name else ():
        first = -(2**63) if after is None else after + 1
        last = 2**63 - 1 if before is None else before - 1
        yield from backup.execute(f"{select} WHERE {names[0]} BETWEEN ? AND ?", (first, last))
