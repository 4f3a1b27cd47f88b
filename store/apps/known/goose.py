"""goose: it names a session by the day and a count, so a fresh store uses old names again."""

from __future__ import annotations

from ...conversations.blocks import as_text, decoded, parts_of, start_of
from ...conversations.model import Message, moment
from ...conversations.tables import Row
from ...jsonl.jsontext import dump
from ..app import App, Layout, Ledger


class Goose(App):
    name = "goose"
    overrides = ("$GOOSE_PATH_ROOT/data",)
    folders = ("$XDG_DATA_HOME/goose", "$APPDATA/Block/goose/data")
    stores = ("sessions/sessions.db",)

    signature = ("sessions.working_dir", "messages.content_json")
    reuses_ids = True
    history = witnesses = ("messages", "sessions")
    ledger = Ledger("schema_version", "version", rest={})
    layout = Layout(
        "sessions",
        ("name", "description"),
        "created_at",
        "updated_at",
        order="created_timestamp, id",
        content="content_json",
    )

    def message(self, row: Row) -> Message:
        parts = parts_of(decoded(row["content_json"]))
        return Message(as_text(row["role"]), parts, moment(row["created_timestamp"]))

    def content(self, text: str) -> str:
        return dump([{"type": "text", "text": text}])

    def start_of(self, cut_content: object) -> str:
        return start_of(cut_content, "text")

    def second_key(self, key: str, mark: str) -> str:
        """goose reads what follows the day as the count, and takes the next above all."""
        return f"{key.partition('_')[0]}-{mark}_{key.partition('_')[2]}"
