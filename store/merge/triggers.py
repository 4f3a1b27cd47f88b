"""Let triggers count and index the merged rows, and do nothing else.

Whatever else they once did to the old store is among its rows already.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from ..sql.connections import rows, run_first_statement
from ..sql.integrity import virtual_tables
from .shapes import Column

_NAME = r"""["'`\[]?(\w+)["'`\]]?"""
_ON_INSERT = re.compile(
    r"^CREATE\s+TRIGGER\s(?:(?!\sON\s).)*?\b(?:AFTER|BEFORE)?\s*INSERT\s+ON\s", re.I | re.S
)
_UPDATE = re.compile(rf"\bUPDATE\s+(?:OR\s+\w+\s+)?{_NAME}\s+SET\s([^;]*)", re.I)
_COUNTS = re.compile(
    rf"""{_NAME}\s*=\s*(?:(?:(?:coalesce|ifnull)\s*\()?["`\[]?\1\b[^,+]*(?:,\s*0\s*\))?\s*\+"""
    r"|\(\s*SELECT\s+(?:coalesce\s*\(\s*)?(?:count|sum|total)\b)",
    re.I,
)
_INSERT = re.compile(rf"\bINTO\s+{_NAME}", re.I)
_UNSAFE = re.compile(r"\bDELETE\s+FROM\s+" + _NAME, re.I)
_BY_ROWID = re.compile(rf"\bFROM\s+{_NAME}\s+WHERE\s+(?:rowid|docid)\s*=\s*old\.{_NAME}", re.I)


class Triggers:
    def __init__(self, db: apsw.Connection) -> None:
        self._virtual = {name.lower() for name, _ in virtual_tables(db)}
        self.counters: set[Column] = set()
        self.fed: set[str] = set()
        """The virtual tables that triggers fill."""
        self.rowids: dict[str, Column] = {}
        """By virtual table, the column that a trigger takes for its rowid."""
        self._useful: list[str] = []
        for owner, sql in rows(db, "SELECT tbl_name, sql FROM sqlite_schema WHERE type='trigger'"):
            for table, column in _BY_ROWID.findall(sql):
                self.rowids[table.lower()] = (owner.lower(), column.lower())
            deleting = {name.lower() for name in _UNSAFE.findall(sql)} - self._virtual
            if deleting or not _ON_INSERT.search(sql):
                continue
            counters = {
                (table.lower(), column.lower())
                for table, assignments in _UPDATE.findall(sql)
                for column in _COUNTS.findall(assignments)
            }
            fed = {name.lower() for name in _INSERT.findall(sql)} & self._virtual
            if counters or fed:
                self.counters |= counters
                self.fed |= fed
                self._useful.append(sql)

    @contextmanager
    def acting(self, db: apsw.Connection) -> Iterator[None]:
        """Temporary copies stand in for the store's triggers, under an authorizer."""

        def allow(action: int, table: str | None, column: str | None, *context: str | None) -> int:
            name, in_trigger = (table or "").lower(), context[1] is not None
            if not in_trigger or name in self._virtual:
                return apsw.SQLITE_OK
            counts = (name, (column or "").lower()) in self.counters
            unwanted = action == apsw.SQLITE_INSERT or (action == apsw.SQLITE_UPDATE and not counts)
            return apsw.SQLITE_IGNORE if unwanted else apsw.SQLITE_OK

        db.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        for sql in self._useful:
            run_first_statement(db, re.sub(r"^CREATE", "CREATE TEMP", sql, flags=re.I))
        db.authorizer = allow
        try:
            yield
        finally:
            db.authorizer = None
