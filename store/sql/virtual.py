"""What can be known of a virtual table by creating an empty one."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import apsw

from ..text import identifier
from .connections import open_in_memory, rows, run_first_statement
from .integrity import lacks_extension, module_of

FULL_TEXT = ("fts3", "fts4", "fts5")
_NAME = r"""(?:"((?:[^"]|"")*)"|'((?:[^']|'')*)'|`([^`]*)`|\[([^\]]*)\]|([^\s,()]*))"""
_CONTENT = re.compile(r"[(,]\s*content\s*=\s*" + _NAME, re.I)


@dataclass(eq=False)
class VirtualTable:
    name: str
    sql: str
    module: str
    lacking: str = ""
    """Why SQLite cannot open it here, if it cannot."""
    shadows: dict[str, str] = field(default_factory=dict)
    """The definition of each of its own tables."""
    initial_rows: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)

    @property
    def content(self) -> str | None:
        """The table that a full-text index is made from; empty if it keeps no text."""
        if self.module not in FULL_TEXT:
            return None
        if not (match := _CONTENT.search(self.sql)):
            return f"{self.name}_content"
        return next((name for name in match.groups() if name), "").replace('""', '"')

    def reset(self, db: apsw.Connection, kept: tuple[str, ...] = ()) -> None:
        """Put its own tables as they are when new, but for those with these endings."""
        for shadow, initial in self.initial_rows.items():
            if not shadow.endswith(kept):
                db.execute(f"DELETE FROM {identifier(shadow)}")
            for row in initial:
                marks = ", ".join("?" * len(row))
                db.execute(f"INSERT OR IGNORE INTO {identifier(shadow)} VALUES ({marks})", row)


def probe(name: str, sql: str) -> VirtualTable | None:
    """None if the statement does not parse."""
    table = VirtualTable(name, sql, module_of(sql))
    with closing(open_in_memory()) as db:
        try:
            table.sql = run_first_statement(db, sql)
        except apsw.SQLError as error:
            if not lacks_extension(error) and re.search(
                "syntax error|token|incomplete", str(error)
            ):
                return None
            table.lacking = str(error)
            return table
        for made, root, definition in rows(
            db, "SELECT name, rootpage, sql FROM sqlite_schema WHERE type='table'"
        ):
            if root:
                table.shadows[made] = definition
                table.initial_rows[made] = rows(db, f"SELECT * FROM {identifier(made)}")
            else:
                table.name = made
    return table
