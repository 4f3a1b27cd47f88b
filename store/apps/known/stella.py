"""stella: a store in each workspace, with a row for each turn and none for a session."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from ...conversations.blocks import as_text, at, decoded
from ...conversations.model import (
    IS_LOST,
    LOST,
    Heading,
    Message,
    Part,
    best_words,
    first_words,
    moment,
)
from ...conversations.tables import Tables
from ..app import App, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending


class Stella(App):
    name = "stella"
    folders = ("$WORKSPACE/.stella",)
    stores = ("private/store.db",)

    signature = ("executions.prompt", "events.execution_id", "events.payload")
    implied = {"execution_id": ("executions", "id")}
    reuses_ids = True
    history = ("executions", "events")
    witnesses = ("executions",)

    def headings(self, t: Tables) -> Iterator[Heading]:
        for row in t.select(
            f"SELECT {_session(t)} AS id, min(id), prompt, started_at, count(*) AS turns"
            " FROM executions GROUP BY 1"
        ):
            title, started = first_words(as_text(row["prompt"])), moment(row["started_at"])
            yield Heading(row["id"], title, started, None, 2 * row["turns"])

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        found = self.rows_of(t, "?1")["executions"]
        return (said for _, said in _turns(t, found, conversation))

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        # Reasoning is stored in pieces, and a text may lie across two.
        answers = (
            f"SELECT execution_id FROM events WHERE {sieve('payload')} OR event_type = 'reasoning'"
        )
        return _turns(t, f"{sieve('prompt')} OR id IN ({answers})")

    def mend(self, m: Mending) -> None:
        remnants = m.remnants_by("executions", "id")
        orphaned = m.values("SELECT execution_id FROM events EXCEPT SELECT id FROM executions")
        for key in sorted({*remnants, *(k for k in orphaned if m.may_lack("executions", id=k))}):
            _, known, cut = remnants.get(key, (None, {}, {}))
            words = best_words(None, "", cut.get("prompt"))
            near = m.first("SELECT kind, provider, model FROM executions ORDER BY abs(id - ?)", key)
            times = m.first(
                "SELECT min(ts) AS started_at, max(ts) AS finished_at FROM events"
                " WHERE execution_id = ?",
                key,
            )
            row = near | times | {"id": key, "prompt": words.text} | dict(known)
            m.put_message(row.get("session_id") or f"turn-{key}", words.fate, "executions", row)
        for key in {r.values.get("execution_id") for r in m.remnants("events")}:
            if turn := m.first(f"SELECT {_session(m)} AS id FROM executions WHERE id = ?", key):
                m.count(turn["id"], IS_LOST)

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        alone = f"id = substr({literal}, 6) AND {_session(t)} = {literal}"
        return {
            "executions": f"session_id = {literal} OR {alone}"
            if t.has("executions", "session_id")
            else alone
        }


def _session(t: Tables) -> str:
    """A turn outside any session is a conversation by itself."""
    return (
        f"coalesce({'session_id' if t.has('executions', 'session_id') else 'NULL'}, 'turn-' || id)"
    )


def _turns(t: Tables, where: str, *values: str) -> Iterator[tuple[str, Message]]:
    found = f"SELECT {_session(t)} AS session, * FROM executions WHERE {where} ORDER BY id"
    for turn in t.select(found, *values):
        time = moment(turn["started_at"])
        yield turn["session"], Message("user", (Part("text", as_text(turn["prompt"])),), time)
        parts: list[Part] = []
        for kind, run in groupby(_parts(t, turn["id"]), key=lambda part: part.kind):
            pieces = list(run)
            parts += (
                [Part(kind, "".join(p.text for p in pieces))] if kind == "reasoning" else pieces
            )
        if parts:
            yield (
                turn["session"],
                Message("assistant", tuple(parts), moment(turn.get("finished_at")) or time),
            )


def _parts(t: Tables, execution: int) -> Iterator[Part]:
    tools: dict[str, str] = {}
    last, streamed = None, ""
    for row in t.select("SELECT * FROM events WHERE execution_id = ? ORDER BY seq", execution):
        if last is not None and row["seq"] > last + 1:
            yield Part("text", LOST)  # stella numbers a turn's events without gaps.
        last, kind, event = row["seq"], row["event_type"], decoded(row["payload"])
        said = as_text(at(event, "text") or at(event, "delta"))  # Releases name it both ways.
        if kind == "text_delta":
            streamed += said
        elif kind in ("text", "reasoning"):
            streamed = "" if kind == "text" else streamed
            yield Part(kind, said)
        elif kind == "tool_start":
            tools[as_text(at(event, "call", "call_id"))] = name = as_text(at(event, "call", "name"))
            yield Part("tool_call", as_text(at(event, "call", "input")), name)
        elif kind == "tool_result":
            output = at(event, "output", "ok", "content") or at(event, "output")
            yield Part("tool_result", as_text(output), tools.get(as_text(at(event, "call_id")), ""))
    if streamed:  # The turn was stopped before its text was whole.
        yield Part("text", streamed)
