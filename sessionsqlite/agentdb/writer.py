"""Adds entries and events to a database, in the columns that it has, and reads them back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, count
from operator import xor
from typing import Any

import apsw

from ...store.apps.known.openclaw.schema import note_changed_events, note_changed_node
from ...store.jsonl.jsontext import Object, dump, milliseconds, name_in
from ..draft import RefusedError
from ..legacy.entries import part
from ..legacy.transcript import Event
from .database import SNAPSHOTS, Database

_BATCH_CHARACTERS = 500_000
_MOST_STEPS = 50_000_000  # Of SQLite's, for one batch, which takes well under a million.
_TICK = 20_000
_ADD_EVENT = (
    "INSERT INTO transcript_events (session_id, seq, event_json, created_at) VALUES (?, ?, ?, ?)"
)
# An identity that outlived its event, as after a salvage, gives way.
_ADD_IDENTITY = """INSERT OR REPLACE INTO transcript_event_identities
(session_id, event_id, seq, event_type, parent_id, message_idempotency_key, created_at)
VALUES (?, ?, ?, ?, ?, ?, ?)"""
_ADDED = "WHERE session_id = ? AND seq NOT IN (SELECT value FROM json_each(?))"
_SNAPSHOT_FIELDS = ("sessionDiffBaseline", "skillsSnapshot", "systemPromptReport")
_STATUSES = ("running", "done", "failed", "killed", "timeout")


@dataclass
class _Receipt:
    """What was added to one session: enough to tell whether it all reads back the same."""

    kept: set[int]
    events: int = 0
    identities: int = 0
    checksum: int = 0


@dataclass
class Receipts:
    entries: dict[str, int] = field(default_factory=dict)
    sessions: dict[str, _Receipt] = field(default_factory=dict)

    def verify(self, database: Database) -> None:
        """Raises RefusedError unless every added text reads back, in its place."""
        for key, written in self.entries.items():
            if hash(database.entry_text(key)) != written:
                raise _not_as_written("sqlite_entry_mismatch", database, session_key=key)
        for session_id, receipt in self.sessions.items():
            found = _Receipt(receipt.kept)
            added = _ADDED, session_id, dump(list(receipt.kept))
            hashes = list(map(hash, database.rows("transcript_events", "seq, event_json", *added)))
            found.events, found.checksum = len(hashes), reduce(xor, hashes, 0)
            ((found.identities,),) = database.rows(
                "transcript_event_identities", "count(*)", *added
            )
            if found != receipt:
                raise _not_as_written("sqlite_transcript_mismatch", database)


def _not_as_written(code: str, database: Database, **where: str) -> RefusedError:
    next_action = "The disk may be failing: copy the state folder to another disk and import there."
    message = "what was written does not read back the same"
    return RefusedError(code, message, next_action, file=database.target.database, **where)


class Rehearsal:
    """Counts what would be written."""

    def put_entry(self, key: str, entry: Object) -> None:
        pass

    def put_session(self, key: str, entry: Object) -> None:
        pass

    def add_events(self, session_id: str, kept: set[int], rows: Iterable[tuple[int, Event]]) -> int:
        return sum(1 for _ in rows)


class Writer(Rehearsal):
    """The caller holds a transaction."""

    def __init__(self, database: Database) -> None:
        self._database, self._db = database, database.db
        self.receipts = Receipts()
        # Quicker, but with a journal such a statement would need a temporary file of its own.
        self._rows_at_once = 16 if self._db.pragma("journal_mode") == "off" else 1

    def put_entry(self, key: str, entry: Object) -> None:
        database = self._database
        large = [name for name in _SNAPSHOT_FIELDS if name in entry and database.has(SNAPSHOTS)]
        text = dump({name: value for name, value in entry.items() if name not in large})
        row = {"session_key": key, "entry_json": text, "updated_at": entry["updatedAt"]}
        row[database.link] = entry["sessionId"]
        self._put(database.entry_table, row | _node_columns(entry), replace_by="session_key")
        note_changed_node(database, key)
        if database.has(SNAPSHOTS):
            self._execute(f"DELETE FROM {SNAPSHOTS} WHERE session_key = ?", (key,))
        for name in large:
            self._put(
                SNAPSHOTS, {"session_key": key, "field": name, "value_json": dump(entry[name])}
            )
        self.receipts.entries[key] = hash(text)

    def put_session(self, key: str, entry: Object) -> None:
        starts = (milliseconds(entry.get(name)) for name in ("sessionStartedAt", "startedAt"))
        row = {"session_id": entry["sessionId"], "session_key": key}
        row["updated_at"] = entry["updatedAt"]
        row["created_at"] = next(filter(None, starts), entry["updatedAt"])
        self._put(self._database.session_table, row | _window_columns(key, entry))

    def _put(self, table: str, row: Object, replace_by: str | None = None) -> None:
        row = {name: row[name] for name in self._database.columns(table) if name in row}
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        if replace_by:  # Not REPLACE, which would delete the rows that hang on this one.
            changes = ", ".join(f"{name} = excluded.{name}" for name in row if name != replace_by)
            sql += f" ON CONFLICT ({replace_by}) DO UPDATE SET {changes}"
        self._execute(sql, tuple(row.values()))

    def _execute(self, sql: str, values: tuple[Any, ...]) -> None:
        self._execute_many(sql, [values])

    def _execute_many(self, sql: str, rows: list[Any]) -> None:
        """A trigger is the store's own code, and may never end."""
        ticks = count()
        self._db.set_progress_handler(lambda: next(ticks) > _MOST_STEPS // _TICK, _TICK, id=self)
        try:
            self._db.executemany(sql, rows)
        except apsw.InterruptError:
            raise RefusedError(
                "sqlite_schema_unsupported",
                "a trigger in the database does not come to an end",
                "Drop the triggers that are not OpenClaw's, then run the same command again.",
                file=self._database.target.database,
            ) from None
        finally:
            self._db.set_progress_handler(None, id=self)

    def add_events(self, session_id: str, kept: set[int], rows: Iterable[tuple[int, Event]]) -> int:
        """`kept` holds the numbers of the events that the session has already."""
        receipt = _Receipt(kept)
        column, rest = "message_idempotency_key", "WHERE session_id = ?"
        keys = {
            k
            for (k,) in self._database.rows("transcript_event_identities", column, rest, session_id)
        }
        events: list[tuple[Any, ...]] = []
        identities: list[tuple[Any, ...]] = []
        size = checksum = 0
        for seq, (text, own, parent, kind, key, at, _, _, _) in rows:
            events.append((session_id, seq, text, at))
            checksum ^= hash((seq, text))
            if own:  # An idempotency key must be unique; the event's own text keeps a repeat.
                identities.append(
                    (session_id, own, seq, kind, parent, None if key in keys else key, at)
                )
                keys.add(key)
            if (size := size + len(text) + 200) > _BATCH_CHARACTERS:
                self._flush(events, identities, receipt)
                size = 0
        self._flush(events, identities, receipt)
        if receipt.events:
            receipt.checksum = checksum
            self.receipts.sessions[session_id] = receipt
            note_changed_events(self._database, session_id)
            if self._database.has(
                "session_windows", "transcript_updated_at", "transcript_observed_at"
            ):
                self._stamp(session_id)
        return receipt.events

    def _flush(self, events: list[Any], identities: list[Any], receipt: _Receipt) -> None:
        self._insert(_ADD_EVENT, events)
        self._insert(_ADD_IDENTITY, identities)
        receipt.events += len(events)
        receipt.identities += len(identities)
        events.clear()
        identities.clear()

    def _insert(self, sql: str, rows: list[Any]) -> None:
        """`sql` ends in the values of one row."""
        size = self._rows_at_once
        rest = len(rows) - len(rows) % size
        groups = [tuple(chain.from_iterable(rows[n : n + size])) for n in range(0, rest, size)]
        self._execute_many(sql + f", {sql[sql.rindex('(') :]}" * (size - 1), groups)
        self._execute_many(sql, rows[rest:])

    def _stamp(self, session_id: str) -> None:
        """OpenClaw leaves a session without this time out of its memory index and cold storage."""
        self._execute(
            "UPDATE session_windows SET transcript_updated_at = max("
            "coalesce(transcript_updated_at, 0), "
            "(SELECT max(created_at) FROM transcript_events WHERE session_id = ?1)), "
            "transcript_observed_at = coalesce(transcript_observed_at, updated_at) "
            "WHERE session_id = ?1",
            (session_id,),
        )


def _text(value: object) -> str | None:
    return (name_in(value) or "").strip() or None


def _one_of(value: object, allowed: tuple[str, ...]) -> object:
    return value if value in allowed else None


def _shared_columns(entry: Object) -> Object:
    return {
        "status": _one_of(entry.get("status"), _STATUSES),
        "spawned_by": _text(entry.get("spawnedBy")),
        "parent_session_key": _text(entry.get("parentSessionKey")),
        "display_name": _text(entry.get("displayName")),
    }


def _node_columns(entry: Object) -> Object:
    """Copies of the entry's fields. OpenClaw refuses a store whose lineage columns disagree."""
    row, fork = _shared_columns(entry), part(entry, "forkSource")
    moments = ("created", "pinned", "archived", "last_read", "last_interaction", "last_activity")
    for name in moments:
        first, *more = name.split("_")
        row[f"{name}_at"] = milliseconds(entry.get(first + "".join(map(str.title, more)) + "At"))
    return row | {
        "parent_session_key": row["parent_session_key"] or row["spawned_by"],
        "fork_source_session_key": _text(fork.get("sessionKey")),
        "fork_source_session_id": _text(fork.get("sessionId")),
        "fork_source_entry_id": _text(fork.get("entryId")),
        "label": _text(entry.get("label")),
        "category": _text(entry.get("category")),
    }


def _window_columns(key: str, entry: Object) -> Object:
    chat = _one_of(entry.get("chatType"), ("direct", "group", "channel"))
    scope = chat if chat in ("group", "channel") else "conversation"
    address = part(part(entry, "delivery"), "context")
    hook = entry.get("hookExternalContentSource")
    return _shared_columns(entry) | {
        "session_scope": "shared-main" if chat == "direct" and key.endswith(":main") else scope,
        "chat_type": chat,
        "channel": _text(address.get("channel")),
        "account_id": _text(address.get("accountId")),
        "started_at": milliseconds(entry.get("startedAt")),
        "ended_at": milliseconds(entry.get("endedAt")),
        "model_provider": _text(entry.get("modelProvider")),
        "model": _text(entry.get("model")),
        "agent_harness_id": _text(entry.get("agentHarnessId")),
        "session_entry_provenance": 1,
        "acp_owned": int(bool(entry.get("acp"))),
        "plugin_owner_id": _text(entry.get("pluginOwnerId")),
        "hook_external_content_source": _one_of(
            "webhook" if hook == "email" else hook, ("gmail", "webhook")
        ),
    }
