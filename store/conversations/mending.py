"""The tools with which an app's module mends a salvage, and the count of what it did."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import apsw

from ..sql.columns import columns_of, foreign_keys, primary_key
from ..sql.full_text import resync_full_text
from ..sql.integrity import virtual_tables
from ..sql.virtual import FULL_TEXT
from ..text import identifier
from .evidence import Evidence, Remnant
from .model import IS_LOST
from .orphans import add_row, lacking_parent
from .tables import Row, Tables


class Mending(Tables):
    """A copy of our own, with triggers and foreign keys off."""

    def __init__(
        self,
        db: apsw.Connection,
        evidence: Evidence,
        store: Path,
        set_aside: Callable[..., int],
        *,
        for_app: bool,
    ) -> None:
        super().__init__(db, store)
        self._evidence, self._set_aside = evidence, set_aside
        self._damaged = {name.lower() for name in evidence.damaged}
        self._hit = frozenset(self._damaged)
        self._changes_before = db.total_changes()
        self.changed_rows = 0
        self.for_app = for_app
        """False if it is only to be read, so that nothing need make way for the app."""
        self.fates: dict[str, Counter[str]] = defaultdict(Counter)
        """By conversation, what became of its lost messages."""
        self.placeholders: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        """By table, the keys of the rows that stand in for lost parents."""
        self.rows_restored = Counter[str]()
        """By table, where no conversation is known."""
        self.derived_again: set[str] = set()
        """Tables that the app fills anew, so that their lost rows are no loss."""
        self.lost_otherwise = False
        """Whether the app, in filling them, loses something that is no message."""
        self.unfinished = False
        """Whether a step failed, so that the counts are not to be trusted."""
        self.wordless = 0
        """How many lost rows of the table of messages are known to have held none."""
        self._garbled: dict[str, list[Remnant]] = defaultdict(list)
        self.needs: list[str] = []
        """What only a fresh store of the app can supply."""
        self.notes: list[str] = []

    def is_damaged(self, *tables: str) -> bool:
        return not self._damaged.isdisjoint(table.lower() for table in tables)

    def may_lack(self, table: str, **values: Any) -> bool:
        """False if the row was deleted, or never there."""
        if any(values.items() <= remnant.values.items() for remnant in self._garbled[table]):
            return True
        return table.lower() in self._hit and self._evidence.may_lack(table, values)

    def remnants(self, table: str) -> list[Remnant]:
        """Those whose rowid is still free."""
        if not self.is_damaged(table) or not self.has(table):
            return []
        taken = f"SELECT 1 FROM {identifier(table)} WHERE rowid = ?"
        found = self._garbled[table] + (
            self._evidence.remnants(table) if table.lower() in self._hit else []
        )
        return [r for r in found if r.rowid is None or not self.first(taken, r.rowid)]

    def remnants_by(self, table: str, column: str) -> dict[Any, Remnant]:
        return {r.values[column]: r for r in self.remnants(table) if column in r.values}

    def run(self, sql: str, *values: Any) -> int:
        self.db.execute(sql, values).fetchall()
        return self.db.changes()

    def put(self, table: str, row: Mapping[str, Any]) -> bool:
        """Columns that this version lacks are left out, and others that it requires get blanks."""
        given = {
            # JSON may hold half of a surrogate pair, which SQLite cannot.
            name: value.encode(errors="replace").decode() if isinstance(value, str) else value
            for name, value in row.items()
            if name in self.columns(table) and value is not None
        }
        return bool(given) and not add_row(self.db, table, given, self.encoding)

    def put_placeholder(self, table: str, row: Mapping[str, Any]) -> bool:
        if added := self.put(table, row):
            self.placeholders[table].append(tuple(map(row.get, primary_key(self.db, table))))
        return added

    def put_message(self, conversation: object, fate: str, table: str, row: Row) -> None:
        self.count(conversation, fate if self.put(table, row) else IS_LOST)

    def set_aside(self, table: str, why: str, where: str) -> int:
        return self._set_aside(self.db, table, why, where)

    def count(self, conversation: object, fate: str, number: int = 1) -> None:
        if number > 0:
            self.fates[str(conversation)][fate] += number

    def put_whole_remnants(self, table: str) -> None:
        """Rows of which the indexes hold every column."""
        for remnant in self.remnants(table):
            if remnant.values.keys() >= set(self.columns(table)):
                self.put(table, remnant.values)

    def take_invalid_json(self, table: str, column: str) -> None:
        """SQLite cannot see noise in a text, but the app fails on it. Such a row counts as cut."""
        invalid = f"{column} NOT NULL AND NOT json_valid({column})"
        for row in list(
            self.select(f"SELECT rowid AS storemend_rowid, * FROM {table} WHERE {invalid}")
        ):
            rowid, start = row.pop("storemend_rowid"), row.pop(column)
            self._garbled[table].append(Remnant(rowid, row, {column: start}))
        if self._garbled[table]:
            self.set_aside(table, f"its {column} is not JSON", invalid)
            self._damaged.add(table.lower())

    def remove_orphans(self) -> None:
        """For an app that refuses them. A link that may be empty is cleared, others go aside."""
        while violations := self.values('SELECT DISTINCT "table" FROM pragma_foreign_key_check'):
            if not sum(map(self._remove_orphans_of, violations)):
                return

    def _remove_orphans_of(self, table: str) -> int:
        required = {c.name for c in columns_of(self.db, table) if c.not_null or c.key_position}
        removed = 0
        for key in foreign_keys(self.db, table):
            orphaned = lacking_parent(identifier(table), key)
            if required.isdisjoint(key.columns):
                cleared = ", ".join(f"{identifier(column)} = NULL" for column in key.columns)
                removed += self.run(f"UPDATE {identifier(table)} SET {cleared} WHERE {orphaned}")
            else:
                why = f"its row of {key.parent} is lost, and the app refuses orphans"
                removed += self.set_aside(table, why, orphaned)
        return removed

    def finish(self) -> None:
        self.changed_rows = self.db.total_changes() - self._changes_before
        if self.changed_rows or self._damaged:
            for name, module in virtual_tables(self.db):
                if module in FULL_TEXT:
                    resync_full_text(self.db, name)
