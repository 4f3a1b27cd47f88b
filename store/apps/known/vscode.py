"""VS Code: the store holds only the list of Copilot's chats. Their text is in JSON files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...conversations.blocks import as_text, at, decoded
from ...conversations.tables import Tables
from ...jsonl.jsontext import dump
from ..app import App


class VsCode(App):
    name, title = "vscode", "VS Code"
    folders: tuple[str, ...] = tuple(
        f"$CONFIG/{name}/User" for name in ("Code", "Code - Insiders", "VSCodium")
    )
    stores: tuple[str, ...] = ("globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")
    snapshots = ("{}.backup",)

    def knows(self, t: Tables) -> bool:
        return t.has("ItemTable", "key", "value") and not t.has("cursorDiskKV")

    def is_read(self, store: Path) -> bool:
        return False

    def unite(self, store: Tables, old: Tables) -> None:
        def both(ours: Any, theirs: Any) -> Any:
            return theirs | ours if isinstance(ours, dict) and isinstance(theirs, dict) else ours

        change_item(
            store,
            "chat.ChatSessionStore.index",
            "entries",
            lambda ours: both(ours, at(item(old, "chat.ChatSessionStore.index"), "entries")),
        )


def item(t: Tables, key: str, table: str = "ItemTable") -> Any:
    return decoded(as_text(t.first(f"SELECT value FROM {table} WHERE key = ?", key).get("value")))


def change_item(t: Tables, key: str, field: str, change: Callable[[Any], Any]) -> None:
    """Editors keep a whole list under one key, so two stores' lists have to be joined."""
    whole = found if isinstance(found := item(t, key), dict) else {}
    if (new := change(whole.get(field))) != whole.get(field):
        t.db.execute(
            "INSERT OR REPLACE INTO ItemTable VALUES (?, ?)", (key, dump(whole | {field: new}))
        )
