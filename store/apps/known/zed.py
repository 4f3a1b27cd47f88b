"""Zed: one row for each conversation, which holds it all as JSON, compressed or not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, decoded, listed, parts_of, unpacked
from ...conversations.model import IS_LOST, LOST, Heading, Message, Part, moment
from ...conversations.tables import Tables
from ...text import counted
from ..app import App

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)")


class Zed(App):
    name, title = "zed", "Zed"
    folders = ("$XDG_DATA_HOME/zed", "~/Library/Application Support/Zed", "$LOCALAPPDATA/Zed")
    stores = ("threads/threads.db",)

    signature = ("threads.summary", "threads.data_type", "threads.data")
    history = witnesses = ("threads",)

    def refusal(self, t: Tables) -> str | None:
        odd = counted(len(_oddly_dated(t)), "thread")
        return (
            f"it lists nothing while the date of {odd} is not RFC 3339" if _oddly_dated(t) else None
        )

    def headings(self, t: Tables) -> Iterator[Heading]:
        for row in t.select("SELECT id, summary, updated_at, data FROM threads"):
            time, count = moment(row["updated_at"]), len(_stored(row["data"]))
            yield Heading(as_text(row["id"]), as_text(row["summary"]), time, time, count)

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        for said in _stored(
            t.first("SELECT data FROM threads WHERE id = ?", conversation).get("data")
        ):
            if body := at(said, "User"):
                yield Message("user", parts_of(at(body, "content")))
            elif body := at(said, "Agent"):
                outcomes = at(body, "tool_results")
                given = (
                    [{"ToolResult": r} for r in outcomes.values()]
                    if isinstance(outcomes, dict)
                    else []
                )
                yield Message("assistant", parts_of([*listed(at(body, "content")), *given]))
            elif role := at(said, "role"):  # Before version 0.3.
                yield Message(as_text(role), parts_of(said.get("segments") or said.get("text")))
            elif said is None:
                yield Message("", (Part("text", LOST),))

    def mend(self, m: Mending) -> None:
        for row in _oddly_dated(m):
            time = moment(row["updated_at"]) or moment(1)
            m.run(
                "UPDATE threads SET updated_at = ? WHERE id = ?",
                time and time.isoformat(),
                row["id"],
            )
        for key in m.remnants_by("threads", "id"):
            m.count(key, IS_LOST)

    def conversation_key(self, t: Tables) -> tuple[str, str]:
        return "threads", "id"


def _oddly_dated(t: Tables) -> list[dict[str, Any]]:
    dates = t.select("SELECT id, updated_at FROM threads")
    return [row for row in dates if not _RFC_3339.fullmatch(as_text(row["updated_at"]))]


def _stored(data: object) -> list[Any]:
    """Its messages; a single None if they cannot be read."""
    thread = decoded(unpacked(data))
    return listed(thread.get("messages")) if isinstance(thread, dict) else [None]
