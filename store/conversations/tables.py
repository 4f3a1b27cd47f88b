"""Rows by column name from a store whose exact schema and soundness are not known."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import apsw

from ..sql.columns import columns_of

Row = dict[str, Any]
# Python would refuse text that is not valid, so text travels as bytes, and bytes as hex.
_UNDECODED = (
    "CASE typeof({0}) WHEN 'text' THEN CAST({0} AS BLOB) WHEN 'blob' THEN hex({0}) ELSE {0} END"
)


class Tables:
    def __init__(self, db: apsw.Connection, store: Path) -> None:
        self.db = db
        self.store = store
        """Where the app keeps it, and so where its other files lie."""
        self.encoding = db.pragma("encoding").replace("16", "16-")
        self._queries: dict[str, tuple[str, list[str]]] = {}
        self._columns: dict[str, list[str]] = {}

    def names(self) -> list[str]:
        """The ordinary tables."""
        listed = self.values(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' ORDER BY 1"
        )
        return [name for name in listed if not name.startswith("sqlite_")]

    def columns(self, table: str) -> list[str]:
        if table not in self._columns:
            self._columns[table] = [c.name for c in columns_of(self.db, table) if not c.hidden]
        return self._columns[table]

    def has(self, table: str, *columns: str) -> bool:
        return bool(self.columns(table)) and set(columns) <= set(self.columns(table))

    def select(self, sql: str, *values: Any) -> Iterator[Row]:
        query, names = self._queries.get(sql) or self._prepare(sql, values)
        for row in self.db.execute(query, values):
            yield dict(zip(names, map(self._decoded, row), strict=True))

    def first(self, sql: str, *values: Any) -> Row:
        """Empty if there is none."""
        return next(self.select(f"{sql} LIMIT 1", *values), {})

    def values(self, sql: str, *values: Any) -> list[Any]:
        """The first column of each row."""
        return [next(iter(row.values())) for row in self.select(sql, *values)]

    @staticmethod
    def one_of(column: str, keys: Iterable[Any]) -> str:
        """An SQL condition."""
        return f"{column} IN ({', '.join(map(apsw.format_sql_value, keys))})"

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(self.encoding, "replace")
        return bytes.fromhex(value) if isinstance(value, str) else value

    def _prepare(self, sql: str, values: tuple[Any, ...]) -> tuple[str, list[str]]:
        names: list[str] = []

        def describe(cursor: apsw.Cursor, *_: object) -> bool:
            names.extend(name for name, _ in cursor.get_description())
            return False

        cursor = self.db.cursor()
        cursor.exec_trace = describe
        with suppress(apsw.ExecTraceAbort):
            cursor.execute(sql, values)
        numbered = [f"c{n}" for n in range(len(names))]
        # The OFFSET keeps SQLite from computing a column once for each mention.
        self._queries[sql] = (
            f"WITH found({', '.join(numbered)}) AS (SELECT * FROM ({sql}) LIMIT -1 OFFSET 0)"
            f" SELECT {', '.join(map(_UNDECODED.format, numbered))} FROM found",
            names,
        )
        return self._queries[sql]
