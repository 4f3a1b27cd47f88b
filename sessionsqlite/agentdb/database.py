"""Reads an agent database by the tables and columns that it has, whatever its version."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw

from ...store.apps.known.openclaw import cold, schema
from ...store.apps.known.openclaw.events import events_of
from ...store.apps.known.openclaw.schema import COLD, EVENTS
from ...store.conversations.tables import Tables
from ...store.custody.repair_record import read_record
from ...store.errors import StoremendError
from ...store.jsonl.jsontext import Object, object_in
from ...store.sql import connections
from ...store.sql.diagnosis import check_store
from ...store.sql.reading import reading
from ..draft import Draft, RefusedError
from ..layout import Target, real
from ..report import SessionSize

SNAPSHOTS = "session_entry_snapshots"
"""From schema 24, the large fields of entries."""


def require_healthy(target: Target) -> None:
    """No database at all is healthy too, unless its WAL or journal is still there."""
    if _is_under_repair(target.database):
        message = "a repair of the database is unfinished"
        raise RefusedError(
            "sqlite_corrupt", message, target.command("recover"), file=target.database
        )
    diagnosis = check_store(target.database)
    if diagnosis.state == "corrupt":
        raise RefusedError(
            "sqlite_corrupt", diagnosis.summary, target.command("recover"), file=target.database
        )
    if not diagnosis.ok:
        raise StoremendError(diagnosis.summary, diagnosis.next_action or "Try again.")


def _is_under_repair(path: Path) -> bool:
    """A new database would then take the place of the one with the user's credentials."""
    record = read_record(real(path))
    last = record.latest
    salvaged = bool(last and last.usable and last.salvaged(record.store).exists())
    return bool(record.swap) or (not path.exists() and (record.awaits_salvage or salvaged))


@contextmanager
def looking_at(target: Target) -> Iterator[Database]:
    """Changes nothing. A database that does not exist reads as an empty one."""
    if not target.database.exists():
        yield Database(connections.open_in_memory(), target)
        return
    with reading(target.database) as db:
        yield Database(db, target)


class Database(Tables):
    def __init__(self, db: apsw.Connection, target: Target) -> None:
        super().__init__(db, target.database)
        self.target = target
        self.version: int | None = db.pragma("user_version") or (0 if self.names() else None)
        self.entry_table, self.session_table, self.link = schema.names(self)

    def rows(self, table: str, columns: str, rest: str = "", *values: str) -> Iterator[Any]:
        """None, from a table that this database lacks."""
        if not self.has(table):
            return iter(())
        return self.db.execute(f"SELECT {columns} FROM {table} {rest}", values)

    def describe(self, draft: Draft) -> None:
        draft.set(sqlite_entries=len(self.entry_keys()), schema_version_before=self.version)

    @property
    def main_key(self) -> str:
        return next((str(key) for (key,) in self.rows("session_key_contract", "main_key")), "main")

    def entry_keys(self) -> list[str]:
        # OpenClaw leaves `{}` in place of a deleted entry whose history it keeps.
        return self._names(self.entry_table, "session_key", "WHERE entry_json <> '{}' ORDER BY 1")

    def _names(self, table: str, column: str, rest: str) -> list[str]:
        """Damage that SQLite does not notice can leave a name that is not UTF-8, or not text."""
        return [self._text(data) for (data,) in self.rows(table, f"CAST({column} AS BLOB)", rest)]

    def entry_text(self, key: str) -> str | None:
        found = self.rows(
            self.entry_table, "CAST(entry_json AS BLOB)", "WHERE session_key = ?", key
        )
        return next((self._text(data) for (data,) in found), None)

    def entry(self, key: str) -> Object:
        """Empty if there is none."""
        entry = object_in(self.entry_text(key) or "")
        members = "CAST(json_quote(field) || ':' || value_json AS BLOB)"
        for (member,) in (
            self.rows(SNAPSHOTS, members, "WHERE session_key = ?", key) if entry else ()
        ):
            entry |= object_in(f"{{{self._text(member)}}}")
        return entry

    def session_ids(self) -> list[str]:
        tables = (self.session_table, EVENTS, COLD)
        found = (self._names(table, "session_id", "GROUP BY session_id") for table in tables)
        return sorted(set().union(*found))

    def unreached_events(self, session_ids: list[str]) -> int:
        """Rows that `events` misses, since their id is garbled or an index does not list them."""

        def count(rest: str, *values: str) -> int:
            return sum(n for (n,) in self.rows(EVENTS, "count(seq)", rest, *values))

        return count("NOT INDEXED") - sum(count("WHERE session_id = ?", i) for i in session_ids)

    def has_session(self, session_id: str) -> bool:
        return self._has(self.session_table, session_id)

    def is_cold(self, session_id: str) -> bool:
        return self._has(COLD, session_id)

    def _has(self, table: str, session_id: str) -> bool:
        return any(self.rows(table, "1", "WHERE session_id = ?", session_id))

    def sizes(self) -> list[SessionSize]:
        """Largest first."""
        length = "octet_length(event_json)"
        if self.has(EVENTS, "event_utf8_bytes"):
            length = f"coalesce({length}, event_utf8_bytes)"
        columns = f"CAST(session_id AS BLOB), count(*), coalesce(sum({length}), 0)"
        hot = f"WHERE session_id NOT IN (SELECT session_id FROM {COLD})" * self.has(COLD)
        found = [
            *self.rows(EVENTS, columns, f"{hot} GROUP BY session_id"),
            *self.rows(COLD, "CAST(session_id AS BLOB), event_count, raw_bytes"),
        ]
        sizes = (SessionSize(self._text(name), *numbers) for name, *numbers in found)
        return sorted(sizes, key=lambda size: -size.row_bytes)

    def events(
        self, session_id: str, note: Callable[[cold.Unread], None] | None = None
    ) -> Iterator[tuple[int, str]]:
        """Each one's number and text. Without `note`, an unread cold archive is a refusal."""
        return events_of(self, session_id, note or _refuse)

    def _text(self, data: bytes | None) -> str:
        return (data or b"").decode(self.encoding, "replace")


def cold_refusal(unread: cold.Unread) -> RefusedError:
    message = f"the cold archive of a session {unread.fault}"
    next_action = "Put a good copy back from a backup, then run the same command again."
    return RefusedError("cold_archive_unreadable", message, next_action, file=unread.path)


def _refuse(unread: cold.Unread) -> None:
    raise cold_refusal(unread)
