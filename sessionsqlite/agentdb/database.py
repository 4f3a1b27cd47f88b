"""Reads an agent database of either schema."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw

from ...store.custody.repair_record import read_record
from ...store.errors import StoreCorruptError, StoremendError
from ...store.jsonl import limits
from ...store.jsonl.jsontext import Object, object_in
from ...store.jsonl.lines import Lines
from ...store.sql import connections
from ...store.sql.diagnosis import check_store
from ...store.sql.reading import reading
from ..draft import RefusedError
from ..layout import Target, real
from ..report import SessionSize

FIRST_SCHEMA, GATEWAY_SCHEMA = 1, 23
_COLD = "session_transcript_cold_archives"
_FROM_BACKUP = "Put a good copy back from a backup, then run the same command again."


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


class Database:
    def __init__(self, db: apsw.Connection, target: Target) -> None:
        self.db, self.target = db, target
        listed = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        self.tables = {name for (name,) in listed}
        self.version: int | None = db.pragma("user_version") or (0 if self.tables else None)
        self.has_nodes = "session_nodes" in self.tables
        self.entry_table = "session_nodes" if self.has_nodes else "session_entries"
        self.session_table = "session_windows" if self.has_nodes else "sessions"
        self._encoding = db.pragma("encoding")
        columns = db.execute("SELECT name FROM pragma_table_info('transcript_events')").fetchall()
        self._packed = "event_zstd" if ("event_zstd",) in columns else "NULL"

    def rows(self, table: str, columns: str, rest: str = "", *values: str) -> Iterator[Any]:
        """None, from a table that this database lacks."""
        if table not in self.tables:
            return iter(())
        return self.db.execute(f"SELECT {columns} FROM {table} {rest}", values)

    def require_known_schema(self) -> None:
        recorded = self.rows("schema_meta", "schema_version", "WHERE role = 'agent'")
        versions = dict.fromkeys([self.version, *(version for (version,) in recorded)])
        if len(versions) > 1 or self.version not in (None, FIRST_SCHEMA, GATEWAY_SCHEMA):
            raise RefusedError(
                "sqlite_schema_unsupported",
                f"the database has schema version {' and also '.join(map(str, versions))}; "
                f"storemend writes only to version {FIRST_SCHEMA} or {GATEWAY_SCHEMA}",
                "Use a newer storemend, or the OpenClaw release that made this database.",
                file=self.target.database,
            )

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
        return object_in(self.entry_text(key) or "")

    def session_ids(self) -> list[str]:
        tables = (self.session_table, "transcript_events", _COLD)
        found = (self._names(table, "session_id", "GROUP BY session_id") for table in tables)
        return sorted(set().union(*found))

    def unreached_events(self, session_ids: list[str]) -> int:
        """Rows that `events` misses, since their id is garbled or an index does not list them."""

        def count(rest: str, *values: str) -> int:
            return sum(n for (n,) in self.rows("transcript_events", "count(seq)", rest, *values))

        return count("NOT INDEXED") - sum(count("WHERE session_id = ?", i) for i in session_ids)

    def has_session(self, session_id: str) -> bool:
        return self._has(self.session_table, session_id)

    def is_cold(self, session_id: str) -> bool:
        return self._has(_COLD, session_id)

    def _has(self, table: str, session_id: str) -> bool:
        return any(self.rows(table, "1", "WHERE session_id = ?", session_id))

    def sizes(self) -> list[SessionSize]:
        """Largest first."""
        length = "octet_length(event_json)"
        if self._packed != "NULL":
            length = f"coalesce({length}, event_utf8_bytes)"
        columns = f"CAST(session_id AS BLOB), count(*), coalesce(sum({length}), 0)"
        found = [
            *self.rows("transcript_events", columns, "GROUP BY session_id"),
            *self.rows(_COLD, "CAST(session_id AS BLOB), event_count, raw_bytes"),
        ]
        sizes = (SessionSize(self._text(name), *numbers) for name, *numbers in found)
        return sorted(sizes, key=lambda size: -size.row_bytes)

    def events(self, session_id: str) -> Iterator[tuple[int, str]]:
        """Each event's number and text, whether it is plain, compressed or in a cold archive."""
        last = -1
        for last, text in self._cold_events(session_id):
            yield last, text
        columns = f"seq, CAST(event_json AS BLOB), {self._packed}"
        found = self.rows(
            "transcript_events", columns, "WHERE session_id = ? ORDER BY seq", session_id
        )
        for seq, plain, packed in found:
            if seq > last:
                yield seq, self._text(plain) if packed is None else self._unpack(packed)

    def _text(self, data: bytes | None) -> str:
        return (data or b"").decode(self._encoding, "replace")

    def _unpack(self, packed: bytes) -> str:
        """An event that cannot be decoded reads as empty, and so matches nothing."""
        import zstandard

        try:
            if zstandard.frame_content_size(packed) > limits.LINE_BYTES:
                return ""
            data = zstandard.decompress(packed, max_output_size=limits.LINE_BYTES)
        except zstandard.ZstdError:
            return ""
        return data.decode(errors="replace")

    def _cold_events(self, session_id: str) -> Iterator[tuple[int, str]]:
        columns = "archive_name, archive_sha256, event_count, archive_blob"
        for name, digest, count, blob in list(
            self.rows(_COLD, columns, "WHERE session_id = ?", session_id)
        ):
            path = self.target.database if blob else self._cold_path(name)
            data = blob or (path.read_bytes() if path.is_file() else b"")
            if hashlib.sha256(data).hexdigest() != digest:
                raise _cold_refusal(path, "is damaged" if data else "is missing")
            try:
                for line in Lines(io.BytesIO(data)):
                    record = object_in(line.decode(errors="replace"))
                    if record.get("kind") == "event":
                        count -= 1
                        yield int(record["row"]["seq"]), str(record["row"]["event_json"])
            except (limits.LimitError, KeyError, TypeError, ValueError):
                raise _cold_refusal(path, "is not in the known format") from None
            if count:
                raise _cold_refusal(path, "holds another number of events than was recorded")

    def _cold_path(self, name: str) -> Path:
        if not re.fullmatch(r"[\w-][\w.-]*", name):
            raise StoreCorruptError("a cold archive has a name that is no file name", _FROM_BACKUP)
        folder = self.target.database.parent
        return (folder.parent / "sessions" if folder.name == "agent" else folder) / "cold" / name


def _cold_refusal(path: Path, fault: str) -> RefusedError:
    message = f"the cold archive of a session {fault}"
    return RefusedError("cold_archive_unreadable", message, _FROM_BACKUP, file=path)
