"""crush: a store in each project, and a list of the projects."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...conversations.blocks import as_text, at, decoded, listed, parts_of, start_of
from ...conversations.model import Message, moment
from ...conversations.tables import Row
from ...jsonl.jsontext import dump
from ..app import App, Layout, Ledger
from ..places import expand


class Crush(App):
    name = "crush"
    folders = ("$WORKSPACE/.crush",)
    stores = ("crush.db",)

    signature = ("sessions.parent_session_id", "sessions.title", "messages.parts")
    history = witnesses = ("messages", "sessions")
    ledger = Ledger("goose_db_version", "version_id")
    layout = Layout(
        "sessions",
        ("title",),
        "created_at",
        "updated_at",
        order="created_at, rowid",
        content="parts",
    )

    def configured(self, folder: Path) -> Iterator[Path]:
        named = os.environ.get("CRUSH_GLOBAL_DATA")
        usual = (*expand("$XDG_DATA_HOME/crush"), *expand("$LOCALAPPDATA/crush"))
        for data in [Path(named)] if named else usual:
            with suppress(OSError):
                settings = (data / "projects.json").read_text("utf-8-sig", "replace")
                for project in listed(at(decoded(settings), "projects")):
                    where = Path(as_text(at(project, "path")), as_text(at(project, "data_dir")))
                    if where.is_absolute() and os.path.isdir(where):
                        yield where / "crush.db"

    def message(self, row: Row) -> Message:
        parts = parts_of(decoded(row["parts"]))
        return Message(as_text(row["role"]), parts, moment(row["created_at"]))

    def content(self, text: str) -> str:
        return dump([{"type": "text", "data": {"text": text}}])

    def start_of(self, cut_content: object) -> str:
        return start_of(cut_content, "text")
