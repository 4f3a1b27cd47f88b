"""Move values through SQL exactly as they are stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apsw

from ..fileformat.records import Text, Value
from ..fileformat.trees import Table
from ..text import identifier


def bindings(values: Sequence[Value], encoding: str) -> tuple[str, list[apsw.SQLiteValue]]:
    """The placeholders and what to bind. Text stays text, even if it is not valid."""
    marks = []
    bound: list[apsw.SQLiteValue] = list(values)
    for n, value in enumerate(values):
        marks.append("?")
        if isinstance(value, Text):
            try:
                bound[n] = value.decode(encoding)
            except UnicodeDecodeError:
                marks[n], bound[n] = "CAST(? AS TEXT)", bytes(value)
    return ", ".join(marks), bound


def exactly(columns: Sequence[str]) -> str:
    """A SELECT list whose rows `as_stored` reads, with no text decoded on the way."""
    return ", ".join(
        f"typeof({c}) = 'text', iif(typeof({c}) = 'text', CAST({c} AS BLOB), {c})" for c in columns
    )


def as_stored(row: Sequence[Any]) -> list[Value]:
    pairs = zip(row[::2], row[1::2], strict=True)
    return [Text(value) if is_text else value for is_text, value in pairs]


def insert(
    db: apsw.Connection, table: Table, rowid: int | None, values: list[Value], encoding: str
) -> None:
    """Raises ConstraintError rather than let an ON CONFLICT clause replace a row."""
    named = {
        column: value
        for column, value in zip(table.columns, values, strict=False)
        if column not in table.generated
    }
    if table.rowid_name:
        named[table.rowid_name] = rowid
    marks, bound = bindings(list(named.values()), encoding)
    columns = ", ".join(map(identifier, named))
    db.execute(f"INSERT OR ABORT INTO {identifier(table.name)}({columns}) VALUES ({marks})", bound)
