"""Which databases can be written to, and the tables that we make where there are none."""

from __future__ import annotations

import time
from contextlib import suppress

import apsw

from ...store.apps.known.openclaw.schema import EVENTS, IDENTITIES, recorded_version
from ...store.errors import StoremendError
from ...store.sql.columns import columns_of
from ..draft import RefusedError
from ..layout import Target
from .database import Database, looking_at
from .release import newest_release

# Both hold the same tables here. The file-backed release starts only beside the first, and
# releases from 2026.10 refuse sessions in any before the second.
OUR_SCHEMAS = FIRST_SCHEMA, _OLDEST_RELEASED_SCHEMA = 1, 8
_REFUSES_FIRST_SCHEMA = (2026, 10)
_META = """CREATE TABLE IF NOT EXISTS schema_meta (
  meta_key TEXT NOT NULL PRIMARY KEY, role TEXT NOT NULL, schema_version INTEGER NOT NULL,
  agent_id TEXT, app_version TEXT, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
)"""
_FIRST_TABLES = """
CREATE TABLE IF NOT EXISTS sessions (
  session_id TEXT NOT NULL PRIMARY KEY, session_key TEXT NOT NULL,
  created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS session_entries (
  session_key TEXT NOT NULL PRIMARY KEY, session_id TEXT NOT NULL,
  entry_json TEXT NOT NULL, updated_at INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS transcript_events (
  session_id TEXT NOT NULL, seq INTEGER NOT NULL,
  event_json TEXT NOT NULL, created_at INTEGER NOT NULL,
  PRIMARY KEY (session_id, seq),
  FOREIGN KEY (session_id) REFERENCES sessions (session_id) ON DELETE CASCADE
);
CREATE TABLE IF NOT EXISTS transcript_event_identities (
  session_id TEXT NOT NULL, event_id TEXT NOT NULL, seq INTEGER NOT NULL,
  event_type TEXT, parent_id TEXT, message_idempotency_key TEXT, created_at INTEGER NOT NULL,
  PRIMARY KEY (session_id, event_id),
  FOREIGN KEY (session_id, seq) REFERENCES transcript_events (session_id, seq) ON DELETE CASCADE
);
"""


def _columns(database: Database) -> dict[str, tuple[str, ...]]:
    """By table, those that an import fills in every schema."""
    identity = ("event_id", "event_type", "parent_id", "message_idempotency_key")
    return {
        database.entry_table: ("session_key", database.link, "entry_json", "updated_at"),
        database.session_table: ("session_id", "session_key", "created_at", "updated_at"),
        EVENTS: ("session_id", "seq", "event_json", "created_at"),
        IDENTITIES: ("session_id", "seq", *identity, "created_at"),
    }


def lacking(database: Database) -> str | None:
    """The first table or column of sessions that is not there, unless none is due yet."""
    for table, wanted in _columns(database).items():
        if not database.has(table):
            if database.version not in (None, FIRST_SCHEMA):
                return f"table {table}"
        elif absent := [column for column in wanted if not database.has(table, column)]:
            return f"column {table}.{absent[0]}"
    return None


def require_writable(database: Database) -> None:
    if fault := _fault(database):
        raise RefusedError(
            "sqlite_schema_unsupported",
            f"the database has schema version {database.version}{fault}",
            "Use a newer storemend, or the OpenClaw release that made this database.",
            file=database.store,
        )


def _fault(database: Database) -> str | None:
    if (recorded := recorded_version(database)) not in (None, database.version):
        return f" and also {recorded}"
    if absent := lacking(database):
        return f", with no {absent}"
    for table, filled in _columns(database).items():
        for column in columns_of(database.db, table):
            is_required = column.not_null and column.default is None and not column.generated
            if is_required and column.name not in filled:
                return f", which requires the unknown column {table}.{column.name}"
    return None


def version_to_write(database: Database) -> int:
    if database.version is not None and database.version != FIRST_SCHEMA:
        return database.version
    is_new = newest_release(database.target.state) >= _REFUSES_FIRST_SCHEMA
    return _OLDEST_RELEASED_SCHEMA if is_new else FIRST_SCHEMA


def is_refused(database: Database) -> bool:
    """Whether an earlier import left it in a version that the user's release does not upgrade."""
    is_ours = database.version == FIRST_SCHEMA and database.has(EVENTS)
    return is_ours and version_to_write(database) != FIRST_SCHEMA


def is_stranded(target: Target) -> bool:
    """`is_refused`, for a database whose damage is for another check to report."""
    with suppress(StoremendError, apsw.Error, UnicodeDecodeError), looking_at(target) as database:
        return is_refused(database)
    return False


def add_first_tables(database: Database) -> None:
    """Also completes the old release's own version 1 file, which has only credentials."""
    record_version(database.db, "agent", version_to_write(database), database.target.agent)
    database.db.execute(_FIRST_TABLES)


def record_version(db: apsw.Connection, role: str, version: int, agent: str | None = None) -> None:
    db.execute(_META)
    db.execute(
        "INSERT INTO schema_meta (meta_key, role, schema_version, agent_id, created_at, updated_at)"
        " VALUES ('primary', ?1, ?2, ?3, ?4, ?4) ON CONFLICT DO UPDATE SET schema_version = ?2",
        (role, version, agent, time.time_ns() // 1_000_000),
    )
    db.pragma("user_version", version)
