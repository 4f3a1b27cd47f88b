"""Warp: the prompts are JSON. The answers are in a binary form that it does not describe."""

from __future__ import annotations

from collections.abc import Iterator

from ...conversations.blocks import as_text, at, decoded, listed, parts_of, start_of
from ...conversations.model import Heading, Message, moment
from ...conversations.tables import Row, Tables
from ..app import App, Layout, Ledger

_MACOS = "~/Library/Group Containers/2BBY89MBSN.dev.warp/Library/Application Support"


class Warp(App):
    name, title = "warp", "Warp"
    folders = (
        "$XDG_STATE_HOME/warp-terminal",
        f"{_MACOS}/dev.warp.Warp-Stable",
        "$LOCALAPPDATA/warp/Warp/data",
    )
    stores = ("warp.sqlite",)

    signature = (
        "ai_queries.input",
        "ai_queries.conversation_id",
        "agent_conversations.conversation_id",
    )
    history = witnesses = ("ai_queries",)
    ledger = Ledger("__diesel_schema_migrations", "version", rest={})
    layout = Layout(
        "agent_conversations",
        (),
        "",
        "last_modified_at",
        "ai_queries",
        "conversation_id",
        "rowid",
        content="input",
        key="conversation_id",
    )
    implied = {"conversation_id": ("agent_conversations", "conversation_id")}

    def headings(self, t: Tables) -> Iterator[Heading]:
        return (h._replace(started=h.updated) for h in super().headings(t))

    def message(self, row: Row) -> Message | None:
        parts = parts_of([at(asked, "Query", "text") for asked in listed(decoded(row["input"]))])
        return Message("user", parts, moment(row.get("start_ts"))) if parts else None

    def content(self, text: str) -> str:
        return as_text([{"Query": {"text": text, "context": []}}])

    def start_of(self, cut_content: object) -> str:
        return start_of(cut_content, "text")
