"""The tables of an agent's store, and what must follow a change to them in each schema."""

from __future__ import annotations

import os
from typing import Any

from ....conversations.tables import Tables

EVENTS, IDENTITIES = "transcript_events", "transcript_event_identities"
COLD, CHUNKS = "session_transcript_cold_archives", "session_transcript_cold_archive_chunks"
INDEXED, WATERMARKS = "session_transcript_index_state", "transcript_rewrite_watermarks"
_UNCHECKED = "session_canonical_validation_pending"
_TYPES = "'session', 'message', 'reset', 'compaction', 'custom_message', 'custom'"
_CUSTOM_TYPES = "'openclaw.runtime-context', 'openclaw.cache-ttl'"
# From schema 26, these columns repeat a member of the event, if it has one of these values.
_REPEATED = {
    "navigation_type": ("type", _TYPES),
    "navigation_last_type": ("type", _TYPES),
    "navigation_custom_type": ("customType", _CUSTOM_TYPES),
    "navigation_last_custom_type": ("customType", _CUSTOM_TYPES),
    "message_role": ("message.role", "'user', 'assistant', 'toolResult', 'system'"),
}


def names(t: Tables) -> tuple[str, str, str]:
    """The tables of keys and of sessions, and the column that links them. Schema 14 moved them."""
    if t.has("session_windows"):
        return "session_nodes", "session_windows", "current_session_id"
    return "session_entries", "sessions", "session_id"


def recorded_version(t: Tables) -> Any:
    """Other rows of that table number the steps of OpenClaw's doctor."""
    found = "SELECT schema_version FROM schema_meta WHERE meta_key = 'primary'"
    known = t.has("schema_meta", "meta_key", "schema_version")
    return t.first(found).get("schema_version") if known else None


def note_changed_events(t: Tables, session: str) -> None:
    """Fills what is derived from new events. OpenClaw rebuilds the active branch and the search."""
    if t.has(EVENTS, "navigation_display", *_REPEATED):
        changes = "".join(
            f"{column} = iif(event_json ->> '$.{member}' IN ({known}),"
            f" event_json ->> '$.{member}', NULL), "
            for column, (member, known) in _REPEATED.items()
        )
        t.db.execute(
            f"UPDATE {EVENTS} SET {changes}"
            " navigation_display = json_type(event_json, '$.display') IS 'true'"
            " WHERE session_id = ? AND navigation_type IS NULL AND json_valid(event_json)",
            (session,),
        )
    if t.has(INDEXED, "needs_rebuild"):
        t.db.execute(f"UPDATE {INDEXED} SET needs_rebuild = 1 WHERE session_id = ?", (session,))
    if t.has(WATERMARKS):
        t.db.execute(
            f"REPLACE INTO {WATERMARKS} (session_id, generation, updated_at)"
            " VALUES (?, ?, unixepoch() * 1000)",
            (session, os.urandom(16).hex()),
        )


def note_changed_node(t: Tables, key: str) -> None:
    """Fills what is derived from an entry, and has OpenClaw check it, as triggers did before 25."""
    changes = {
        "entry_valid": "1",  # A trigger may have reset it, and OpenClaw refuses a row without it.
        "session_started_at": "CAST(entry_json ->> 'sessionStartedAt' AS INTEGER)",
        "has_optional_references": "EXISTS (SELECT 1 FROM json_each(entry_json) WHERE key IN"
        " ('previousSessionId', 'usageFamilySessionIds', 'compactionCheckpoints'))",
    }
    if known := [f"{c} = {value}" for c, value in changes.items() if t.has("session_nodes", c)]:
        t.db.execute(f"UPDATE session_nodes SET {', '.join(known)} WHERE session_key = ?", (key,))
    if t.has(_UNCHECKED):
        t.db.execute(f"INSERT OR IGNORE INTO {_UNCHECKED} (session_key) VALUES (?)", (key,))
