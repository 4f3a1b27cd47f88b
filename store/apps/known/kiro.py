"""Amazon Q's command line, and Kiro's, which succeeds it: a conversation is one JSON value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...conversations.blocks import as_text, at, decoded, listed, parts_of
from ...conversations.model import Heading, Message, moment
from ...conversations.tables import Tables
from ..app import App, Ledger

_DATA = ("$XDG_DATA_HOME", "~/Library/Application Support", "$LOCALAPPDATA")
_KEYS = {"conversations_v2": "conversation_id", "conversations": "key"}


class Kiro(App):
    name, title = "kiro", "Kiro"
    folders = tuple(f"{folder}/kiro-cli" for folder in _DATA)
    stores = ("data.sqlite3",)

    signature = ("conversations_v2.conversation_id", "conversations_v2.value")
    ledger = Ledger("migrations", "version", needed=False)
    reuses_ids = True
    history = witnesses = tuple(_KEYS)

    def headings(self, t: Tables) -> Iterator[Heading]:
        for table, key in _tables(t):
            for row in t.select(f"SELECT * FROM {table}"):
                times = moment(row.get("created_at")), moment(row.get("updated_at"))
                yield Heading(as_text(row[key]), "", *times, 2 * len(_turns(row["value"])))

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        for table, key in _tables(t):
            for value in t.values(f"SELECT value FROM {table} WHERE {key} = ?", conversation):
                for turn in _turns(value):
                    yield from _exchange(turn)

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        return {table: f"{key} = {literal}" for table, key in _tables(t)}


class AmazonQ(Kiro):
    name, title = "amazon-q", "Amazon Q"
    folders = tuple(f"{folder}/amazon-q" for folder in _DATA)

    def knows(self, t: Tables) -> bool:
        return t.has("conversations", "key", "value") and not t.has("conversations_v2")


def _tables(t: Tables) -> list[tuple[str, str]]:
    return [(table, key) for table, key in _KEYS.items() if t.has(table, key, "value")]


def _turns(value: object) -> list[Any]:
    return listed(at(decoded(as_text(value)), "history"))


def _exchange(turn: Any) -> Iterator[Message]:
    # Early releases store a pair.
    user, assistant, *_ = (
        (*turn, None, None) if isinstance(turn, list) else (at(turn, "user"), at(turn, "assistant"))
    )
    asked = _variant(at(user, "content"))
    outcomes = [{"ToolResult": result} for result in listed(at(asked, "tool_use_results"))]
    time = moment(at(user, "timestamp"))
    yield Message(
        "user" if at(asked, "prompt") else "tool", parts_of([at(asked, "prompt"), *outcomes]), time
    )
    answer = _variant(assistant)
    calls = [{"ToolUse": call} for call in listed(at(answer, "tool_uses"))]
    yield Message("assistant", parts_of([at(answer, "content"), *calls]), time)


def _variant(tagged: object) -> Any:
    return next(iter(tagged.values()), None) if isinstance(tagged, dict) else None
