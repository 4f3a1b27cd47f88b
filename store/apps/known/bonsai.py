"""bonsai: sessions under projects, with its own snapshots beside the store."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...conversations.blocks import as_text, decoded
from ...conversations.model import Message, Part, moment
from ...conversations.tables import Tables
from ..app import SQLX, App, Layout, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending


class Bonsai(App):
    name = "bonsai"
    overrides = ("$BONSAI_HOME",)
    folders = ("~/.bonsai",)
    stores = ("bonsai.db",)
    snapshots = ("backups/bonsai*",)

    signature = ("sessions.started_at_ms", "sessions.project_id", "messages.seq")
    ledger = SQLX
    layout = Layout("sessions", ("name",), "started_at_ms", "updated_at_ms", order="seq")
    reuses_ids = True
    history = ("messages", "sessions", "projects")
    witnesses = ("sessions",)  # A message has no time, so two greetings look alike.

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        """The tool calls follow the messages, for they are numbered apart from them."""
        yield from super().messages(t, conversation)
        yield from (call for _, call in _tool_calls(t, "session_id = ?", conversation))

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        yield from super().matches(t, sieve)
        yield from _tool_calls(t, sieve("args_json", "result_json"))

    def mend(self, m: Mending) -> None:
        if m.has("transcript_blocks", "body"):
            for remnant in m.remnants("messages"):
                if block := _second_copy(
                    m, remnant.values.get("session_id"), remnant.values.get("seq")
                ):
                    row = {"role": block["kind"], "content": block["body"], **remnant.values}
                    m.put_message(row["session_id"], "bonsai's transcript", "messages", row)
        super().mend(m)


def _second_copy(m: Mending, session: object, seq: object) -> dict[str, str]:
    """Only where the session's surviving messages show that both tables number alike."""
    agreeing = m.values(
        "SELECT DISTINCT body IS content FROM messages LEFT JOIN transcript_blocks"
        " USING (session_id, seq) WHERE session_id = ?",
        session,
    )
    found = "SELECT kind, body FROM transcript_blocks WHERE session_id = ? AND seq = ?"
    return m.first(found, session, seq) if agreeing == [1] else {}


def _tool_calls(t: Tables, where: str, *values: str) -> Iterator[tuple[str, Message]]:
    found = f"SELECT * FROM tool_calls WHERE {where} ORDER BY session_id, seq"
    for row in t.select(found, *values) if t.has("tool_calls", "args_json", "result_json") else ():
        name = as_text(row["name"])
        parts = (
            Part("tool_call", as_text(decoded(row["args_json"])), name),
            Part("tool_result", as_text(decoded(row["result_json"])), name),
        )
        yield as_text(row["session_id"]), Message("tool", parts, moment(row.get("started_at_ms")))
