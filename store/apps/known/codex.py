"""Codex: its rollouts are the original. The stores index them, and add names and pins."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...conversations.blocks import as_text, at, decoded, listed, parts_of
from ...conversations.model import IS_LOST, Heading, Message, Part, moment
from ...conversations.tables import Row, Tables
from ...text import identifier
from ..app import SQLX, App, Layout, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending

PROJECTION = (
    "thread_items",
    "thread_turns",
    "thread_realtime_items",
    "thread_history_projection_state",
)
_NOT_DERIVED = (
    "name",
    "is_pinned",
    "thread_section_id",
    "section_position",
    "section_entered_at_ms",
    "project_id",
)
_ID_LENGTH, _NARROWEST_THREAD = 36, 20
ROLLOUT_FOLDERS = ("archived_sessions", "sessions")


class Codex(App):
    name, title = "codex", "Codex"
    overrides = ("$CODEX_SQLITE_HOME", "$CODEX_HOME")
    folders = ("~/.codex",)
    stores = ("*_[0-9]*.sqlite",)
    quarantines = ("db-backups/*",)
    transcripts = ("rollout-*.jsonl", "rollout-*.jsonl.zst")
    service = ("codex", "app-server", "daemon")

    ledger = SQLX
    layout = Layout(
        "threads",
        ("name", "title"),
        "created_at",
        "updated_at",
        "thread_items",
        "thread_id",
        "rollout_ordinal",
        content="item_json",
    )
    implied = {"thread_id": ("threads", "id")}
    history = ("thread_items",)
    # It has no witnesses: a fresh store gets the old threads too, from their rollouts.

    def configured(self, folder: Path) -> Iterator[Path]:
        try:
            if b"sqlite_home" not in (settings := (home_of(folder) / "config.toml").read_bytes()):
                return
            import tomllib

            named = tomllib.loads(settings.decode("utf-8-sig")).get("sqlite_home")
        except (OSError, ValueError):
            return  # Codex itself reports settings that it cannot read.
        if isinstance(named, str):
            yield from sorted((home_of(folder) / os.path.expanduser(named)).glob(self.stores[0]))

    def transcript_folders(self, folder: Path) -> Iterator[Path]:
        return (home_of(folder) / name for name in ROLLOUT_FOLDERS)

    def knows(self, t: Tables) -> bool:
        return t.has("threads", "rollout_path") or t.has("thread_items", "rollout_ordinal")

    def is_derived(self, store: Path) -> bool:
        return store.name.startswith("thread_history_") and bool(rollouts(store))

    def lists_again(self, t: Tables) -> bool:
        """Rows that are grouped by shape may be threads if they are as wide."""
        if not t.store.name.startswith("state_") or not rollouts(t.store):
            return False
        for table in t.names():
            own = [column for column in _NOT_DERIVED if t.has(table, "rollout_path", column)]
            named = " OR ".join(f"NOT {_lacking(column)}" for column in own)
            unknown = table.startswith("rows_") and len(t.columns(table)) > _NARROWEST_THREAD
            if unknown or (own and t.first(f"SELECT 1 FROM {identifier(table)} WHERE {named}")):
                return False
        return True

    def is_read(self, store: Path) -> bool:
        return store.name.startswith("thread_history_")

    def headings(self, t: Tables) -> Iterator[Heading]:
        if t.has("thread_items"):
            for row in t.select(
                "SELECT thread_id, min(created_at_ms) AS first, max(created_at_ms) AS last,"
                " count(*) AS n FROM thread_items GROUP BY 1"
            ):
                times = moment(row["first"]), moment(row["last"])
                yield Heading(as_text(row["thread_id"]), "", *times, row["n"])

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        return super().messages(t, conversation) if t.has("thread_items") else iter(())

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        return super().matches(t, sieve) if t.has("thread_items") else iter(())

    def message(self, row: Row) -> Message | None:
        item, time = decoded(row["item_json"]), moment(row["created_at_ms"])
        kind = as_text(at(item, "type"))
        if kind == "userMessage":
            return Message("user", parts_of(item.get("content")), time)
        if kind in ("agentMessage", "plan"):
            return Message("assistant", parts_of(item.get("text")), time)
        if kind == "reasoning":
            thoughts = listed(item.get("summary")) + listed(item.get("content"))
            return Message(
                "assistant", tuple(Part("reasoning", as_text(t)) for t in thoughts), time
            )
        tool = as_text(at(item, "tool")) or kind
        asked = next(
            filter(None, (at(item, f) for f in ("command", "arguments", "changes", "query"))), ""
        )
        parts = [Part("tool_call", as_text(asked), tool)]
        if output := at(item, "aggregatedOutput") or at(item, "result"):
            parts.append(Part("tool_result", as_text(output), tool))
        return Message("assistant", tuple(parts), time)

    def mend(self, m: Mending) -> None:
        if m.has("thread_items") and m.is_damaged(*PROJECTION):
            _clear_projection(m)
        if m.has("backfill_state") and m.is_damaged("threads", "backfill_state"):
            m.run("DELETE FROM backfill_state")
            m.put("backfill_state", {"id": 1, "status": "pending", "updated_at": 0})
            m.derived_again.add("backfill_state")
        if m.is_damaged("threads"):
            m.notes.append(
                "Codex lists its threads again from their rollouts; some names may be lost"
            )
            m.derived_again.add("threads")
            m.lost_otherwise = True

    def conversation_key(self, t: Tables) -> tuple[str, str] | None:
        return None  # An id names a rollout, so two threads never have one.

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        return {table: f"thread_id = {literal}" for table in PROJECTION if t.has(table)}

    def deleted_since(self, t: Tables) -> dict[str, str]:
        if not t.has("threads"):
            return {}
        kept = rollouts(t.store)
        gone = [row["id"] for row in t.select("SELECT id FROM threads") if row["id"] not in kept]
        return {"threads": t.one_of("id", gone)}

    def unite(self, store: Tables, old: Tables) -> None:
        for column in _NOT_DERIVED:
            if store.has("threads", column) and old.has("threads", column):
                lacking = _lacking(column)
                for row in old.select(f"SELECT id, {column} FROM threads WHERE NOT {lacking}"):
                    update = f"UPDATE threads SET {column} = ? WHERE id = ? AND {lacking}"
                    store.db.execute(update, (row[column], row["id"]))


def _lacking(column: str) -> str:
    return f"coalesce({column}, 0) IN (0, '')"


def home_of(folder: Path) -> Path:
    """The stores may lie apart from the rollouts and the settings."""
    if (folder / "sessions").is_dir() or (folder / "config.toml").exists():
        return folder
    return Path(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))


def rollout_id(path: Path) -> str:
    return path.name.partition(".jsonl")[0][-_ID_LENGTH:]


def rollouts(store: Path) -> dict[str, Path]:
    """By the id of their thread."""
    home = home_of(store.parent)
    found = (home.glob(f"{folder}/**/rollout-*.jsonl*") for folder in ROLLOUT_FOLDERS)
    return {
        rollout_id(path): path
        for paths in found
        for path in paths
        if path.name.endswith((".jsonl", ".jsonl.zst"))
    }


def _clear_projection(m: Mending) -> None:
    """Codex rebuilds a thread when it is resumed, but only if no row of it is left."""
    kept = rollouts(m.store)
    for remnant in m.remnants("thread_items"):
        if (thread := remnant.values.get("thread_id")) and not (m.for_app and thread in kept):
            m.count(thread, IS_LOST)
    if m.for_app:
        for table in filter(m.has, PROJECTION):
            m.run(f"DELETE FROM {table} WHERE {m.one_of('thread_id', list(kept))}")
        if kept:
            m.derived_again.update(PROJECTION)
            m.notes.append("Codex rebuilds each thread from its rollout when you open it")
