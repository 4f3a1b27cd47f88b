"""hermes: two search indexes each hold the text of every message again."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, decoded, listed, parts_of, results
from ...conversations.model import (
    IS_LOST,
    RECOVERED,
    SEARCH_INDEX,
    UNPLACED,
    Message,
    Part,
    best_words,
    moment,
    placeholder_title,
)
from ...conversations.tables import Row, Tables
from ..app import App, Layout, Ledger, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_COPIES = ("messages_fts_content", "messages_fts_trigram_content")
_PARTS = "\0json:"
_NEVER = 1e99
_UNPLACED_ID = "storemend_unplaced"


class Hermes(App):
    name = "hermes"
    overrides = ("$HERMES_HOME",)
    folders = ("~/.hermes", "$LOCALAPPDATA/hermes")
    stores = ("state.db", "profiles/*/state.db", "kanban.db", "kanban/boards/*/kanban.db")
    snapshots = ("state-snapshots/*/{}",)
    service = ("hermes", "gateway")

    signature = (
        "sessions.started_at",
        "sessions.source",
        "messages.tool_calls",
        "messages.timestamp",
    )
    history = witnesses = ("messages", "sessions")
    ledger = Ledger("schema_version", "version", needed=False)
    layout = Layout("sessions", ("title",), "started_at", "ended_at", time="timestamp")

    def message(self, row: Row) -> Message | None:
        if row.get("active") == 0 and not row.get("compacted"):
            return None  # Taken back by the user.
        content = row["content"]
        if isinstance(content, str) and content.startswith(_PARTS):
            content = decoded(content.removeprefix(_PARTS))
        said = (
            results(content, row.get("tool_name")) if row["role"] == "tool" else parts_of(content)
        )
        thought = as_text(row.get("reasoning") or row.get("reasoning_content"))
        calls = [{"type": "function", **call} for call in _calls(row)]
        parts = (*[Part("reasoning", thought)] * bool(thought), *said, *parts_of(calls))
        return Message(as_text(row["role"]), parts, moment(row["timestamp"]))

    def sifted(self, t: Tables, sieve: Sieve) -> str:
        columns = ("content", "tool_calls", "reasoning", "reasoning_content")
        # SQLite's patterns stop at the NUL with which a list of parts starts.
        return f"{sieve(*(c for c in columns if t.has('messages', c)))} OR content < char(1)"

    def service_of(self, folder: Path, store: Path) -> tuple[str, ...]:
        """Without `-p`, hermes would act on whichever profile the user has made active."""
        if store.parent.parent == folder / "profiles":
            return ("hermes", "-p", store.parent.name, "gateway")
        is_switched = (folder / "active_profile").exists()
        return ("hermes", "-p", "default", "gateway") if is_switched else self.service

    def mend(self, m: Mending) -> None:
        if m.is_damaged("messages"):
            _restore_messages(m)
        _place_sessions(m)
        m.derived_again.update(_COPIES)


def _calls(row: Row) -> list[Row]:
    return [call for call in listed(decoded(row.get("tool_calls"))) if isinstance(call, dict)]


def _restore_messages(m: Mending) -> None:
    remnants = {r.rowid: r for r in m.remnants("messages") if r.rowid is not None}
    copies = [table for table in _COPIES if m.has(table)]
    starts = {r.rowid: r.cut.get("c0") for table in copies for r in m.remnants(table)}
    indexed = {
        number
        for table in copies
        for number in m.values(f"SELECT id FROM {table} EXCEPT SELECT id FROM messages")
        if number in remnants or m.may_lack("messages", rowid=number)
    }
    placed = {n: dict(r.values) for n, r in remnants.items() if "session_id" in r.values}
    owed = _owed(m)
    owed.subtract(known["session_id"] for known in placed.values())
    for number in sorted(indexed):
        if number not in placed:
            placed |= _placed_by_counting(m, owed, placed, number)
    for number in sorted({*indexed, *placed}):
        cut = remnants[number].cut if number in remnants else {}
        found = (m.first(f"SELECT c0 FROM {table} WHERE id = ?", number) for table in copies)
        copy = _unjoined(as_text(next(filter(None, found))["c0"])) if number in indexed else {}
        row = {"id": number, "session_id": _UNPLACED_ID, **copy, **placed.get(number, {})}
        words = best_words(row.get("content"), SEARCH_INDEX, cut.get("content"), starts.get(number))
        if words.fate != IS_LOST or row.get("active") != 0:
            row = _following(m, row) | row | {"content": words.text}
            m.put_message(row["session_id"], words.fate, "messages", row)
    for session, number in owed.items():
        m.count(session, IS_LOST, number)
    if indexed - placed.keys() and +owed:
        m.notes.append("some that count as lost are among the messages of unknown conversations")


def _owed(m: Mending) -> Counter[str]:
    """By session, how many more messages it counts than it has."""
    held = "SELECT count(*) FROM messages WHERE session_id = sessions.id"
    found = m.select(f"SELECT id, coalesce(message_count, 0) - ({held}) AS n FROM sessions")
    return Counter({row["id"]: row["n"] for row in found})


def _placed_by_counting(
    m: Mending, owed: Counter[str], placed: dict[int, Row], number: int
) -> dict[int, Row]:
    """The sessions of the run of lost ids around this one, if the counts leave no choice."""
    near = "SELECT id, timestamp FROM messages WHERE id {} ? ORDER BY id {}"
    spent = "SELECT seq FROM sqlite_sequence WHERE name = 'messages'"
    last = (m.has("sqlite_sequence") and m.values(spent)) or [number]
    times: dict[int, Any] = {0: 0.0, max(last[0], number) + 1: _NEVER}
    times |= {n: known.get("timestamp") for n, known in placed.items()}
    for row in (m.first(near.format("<", "DESC"), number), m.first(near.format(">", ""), number)):
        times |= {row["id"]: row["timestamp"]} if row else {}
    after, before = max(n for n in times if n < number), min(n for n in times if n > number)
    were_open = m.select(
        "SELECT id, started_at, coalesce(ended_at, ?1) AS ended FROM sessions"
        " WHERE started_at <= ?2 AND ended >= ?3 ORDER BY 2",
        *(_NEVER, times[before] or _NEVER, times[after] or 0),
    )
    owing = [session for session in were_open if owed[session["id"]] > 0]
    in_turn = all(a["ended"] <= b["started_at"] for a, b in pairwise(owing))
    owners = [session["id"] for session in owing for _ in range(owed[session["id"]])]
    if not in_turn or len(owners) != before - after - 1 or m.is_damaged("sessions"):
        return {}
    owed.subtract(owners)
    return {n: {"session_id": session} for n, session in enumerate(owners, after + 1)}


def _unjoined(copy: str) -> Row:
    """The indexes hold the content, the tool's name and the tool calls, joined by spaces."""
    if copy.endswith(" "):
        content, _, tool = copy[:-1].rpartition(" ")
        return {"content": content} | ({"tool_name": tool, "role": "tool"} if tool else {})
    for start in re.finditer(r"  (?=\[\{)", copy):
        if isinstance(decoded(calls := copy[start.end() :]), list):
            return {"content": copy[: start.start()], "tool_calls": calls, "role": "assistant"}
    return {"content": copy}


def _following(m: Mending, row: Row) -> dict[str, Any]:
    """No copy has the role, so it is the one whose turn it was."""
    earlier = "SELECT * FROM messages WHERE session_id = ? AND id < ?"
    place = row["session_id"], row["id"]
    last = m.first(f"{earlier} ORDER BY id DESC", *place)
    asking = m.first(f"{earlier} AND role <> 'tool' ORDER BY id DESC", *place)
    answered = m.values(
        "SELECT tool_call_id FROM messages WHERE session_id = ? AND id > ?",
        row["session_id"],
        asking.get("id"),
    )
    waiting = [at(call, "id") for call in _calls(asking) if at(call, "id") not in answered]
    role = "assistant" if last.get("role") in ("user", "tool") else "user"
    role = row.get("role") or ("tool" if waiting else role)
    near = last or m.first("SELECT started_at AS timestamp FROM sessions WHERE id = ?", place[0])
    near = near or m.first("SELECT timestamp FROM messages WHERE id < ? ORDER BY id DESC", place[1])
    call = next(iter(waiting), None) if role == "tool" else None
    return {"role": role, "timestamp": near.get("timestamp", 0), "tool_call_id": call}


def _place_sessions(m: Mending) -> None:
    remnants = m.remnants_by("sessions", "id")
    for session in m.values("SELECT session_id FROM messages EXCEPT SELECT id FROM sessions"):
        if session != _UNPLACED_ID and not m.may_lack("sessions", id=session):
            continue
        row = m.first(
            "SELECT session_id AS id, min(timestamp) AS started_at, max(timestamp) AS ended_at,"
            " count(*) AS message_count FROM messages WHERE session_id = ?",
            session,
        )
        first = m.first("SELECT content FROM messages WHERE session_id = ? ORDER BY id", session)
        title = (
            UNPLACED if session == _UNPLACED_ID else placeholder_title(as_text(first["content"]))
        )
        if m.has("sessions", "title") and m.first("SELECT 1 FROM sessions WHERE title = ?", title):
            title = f"{session} {RECOVERED}"  # Titles are unique.
        known = remnants[session].values if session in remnants else {}
        given = {name: value for name, value in known.items() if value is not None}
        m.put_placeholder("sessions", row | {"source": "cli", "title": title} | given)
