"""Fill a table with those rows of a backup that damage may have taken, and with no others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import apsw

from ...conversations.evidence import Evidence
from ...fileformat.records import Key, Text, Value
from ...fileformat.trees import Table
from ...sql.columns import columns_of, foreign_keys
from ...sql.connections import rows
from ...sql.inserting import as_stored, bindings, exactly
from ...sql.integrity import DAMAGE
from ...text import identifier
from ..placement.losses import Gap


def fill(
    db: apsw.Connection,
    backup: apsw.Connection,
    table: Table,
    gaps: list[Gap],
    evidence: Evidence,
    encoding: str,
) -> Iterator[Key]:
    """Yields the keys added. Columns go by name, and a row that collides with one is left out."""
    theirs = {column.name.lower() for column in columns_of(backup, table.name)}
    columns = [c for c in table.columns if c.lower() in theirs and c not in table.generated]
    keys = table.columns[: table.key_columns]
    if not columns or not (table.rowid_name or table.order) or not set(keys) <= set(columns):
        return
    if table.rowid_name:
        columns = [table.rowid_name, *(c for c in columns if c != table.rowid_name)]
    names = [identifier(column) for column in columns]
    their_encoding = backup.pragma("encoding").replace("16", "16-")
    links = [key for key in foreign_keys(db, table.name) if len(key.columns) == len(key.targets)]
    for row in _rows_in(backup, table, names, gaps):
        plain = [
            v.decode(their_encoding, "surrogateescape") if isinstance(v, Text) else v
            for v in as_stored(row)
        ]
        named = dict(zip(map(str.lower, columns), plain, strict=True))
        parents = (
            (key.parent, {t: named.get(c.lower()) for c, t in zip(*key[1:], strict=True)})
            for key in links
        )
        if not evidence.may_lack(table.name, named):
            continue
        if any(_was_deleted(db, *parent, evidence) for parent in parents):
            continue
        values: list[Value] = [
            Text(v.encode(encoding, "surrogateescape")) if isinstance(v, str) else v for v in plain
        ]
        marks, bound = bindings(values, encoding)
        target = f"{identifier(table.name)}({', '.join(names)})"
        try:
            db.execute(f"INSERT OR ABORT INTO {target} VALUES ({marks})", bound)
        except (apsw.ConstraintError, apsw.MismatchError):
            continue
        yield table.order(values) if table.order else values[0]


def _was_deleted(db: apsw.Connection, table: str, key: dict[str, Any], evidence: Evidence) -> bool:
    """A parent that is gone, and not through damage, took its children along."""
    if None in key.values() or evidence.may_lack(table, key):
        return False
    matches = " AND ".join(f"{identifier(column)} = ?" for column in key)
    try:
        return not rows(db, f"SELECT 1 FROM {identifier(table)} WHERE {matches}", *key.values())
    except (apsw.SQLError, UnicodeEncodeError):
        return False


def _rows_in(
    backup: apsw.Connection, table: Table, names: list[str], gaps: list[Gap]
) -> Iterator[tuple[Any, ...]]:
    """An app's own snapshot may be damaged too, and then gives what it can."""
    select = f"SELECT {exactly(names)} FROM {identifier(table.name)}"
    if not table.rowid_name:
        with suppress(*DAMAGE):
            yield from backup.execute(select)
    for after, before in gaps if table.rowid_name else ():
        first = -(2**63) if after is None else after + 1
        last = 2**63 - 1 if before is None else before - 1
        with suppress(*DAMAGE):
            yield from backup.execute(f"{select} WHERE {names[0]} BETWEEN ? AND ?", (first, last))
