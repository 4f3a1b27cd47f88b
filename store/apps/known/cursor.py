"""Cursor: chats and their messages are JSON values under keys, beside the editor's settings."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, decoded, listed, parts_of, results
from ...conversations.model import IS_LOST, LOST, RECOVERED, Heading, Message, Part, moment
from ...conversations.tables import Tables
from ...jsonl.jsontext import dump
from ..app import Sieve
from .vscode import VsCode, change_item, item

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_LIST, _CHAT, _BUBBLE = "composer.composerHeaders", "composerData:", "bubbleId:"
_UNDER = "FROM cursorDiskKV WHERE key > ?1 AND key < ?1 || char(0x10ffff)"
_HEADERS = "fullConversationHeadersOnly"


class Cursor(VsCode):
    name, title = "cursor", "Cursor"
    folders = ("$CONFIG/Cursor/User", "~/.cursor/chats")
    stores = (*VsCode.stores, "*/*/store.db")

    history = ("cursorDiskKV",)
    witnesses = ("cursorDiskKV", "blobs")

    def knows(self, t: Tables) -> bool:
        return t.has("cursorDiskKV", "key", "value") or (
            t.has("blobs", "id", "data") and t.has("meta", "key", "value")
        )

    def is_read(self, store: Path) -> bool:
        return store.parent.parent.name != "workspaceStorage"

    def headings(self, t: Tables) -> Iterator[Heading]:
        if t.has("blobs"):  # Of its command line: one conversation, named by its folder.
            yield Heading(t.store.parent.name, "", None, None, sum(1 for _ in _blobs(t)))
            return
        counts = _bubble_counts(t)
        for key, chat in _chats(t):
            count = counts.pop(key, 0) or len(listed(at(chat, "conversation")))
            times = moment(at(chat, "createdAt")), moment(at(chat, "lastUpdatedAt"))
            yield Heading(key, as_text(at(chat, "name")), *times, count)
        yield from (Heading(key, "", None, None, count) for key, count in counts.items())

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        if t.has("blobs"):
            yield from _blobs(t)
            return
        chat, bubbles = item(t, _CHAT + conversation, "cursorDiskKV"), _bubbles(t, conversation)
        yield from map(_message, listed(at(chat, "conversation")))
        for header in listed(at(chat, _HEADERS)):
            lost = {"type": at(header, "type"), "text": LOST}
            yield _message(bubbles.pop(as_text(at(header, "bubbleId")), lost))
        yield from map(_message, bubbles.values())

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        if t.has("blobs"):
            yield from super().matches(t, sieve)
            return
        for row in t.select(f"SELECT key, value FROM cursorDiskKV WHERE {sieve('value')}"):
            kind, chat, *_ = *as_text(row["key"]).split(":"), ""
            value = decoded(as_text(row["value"]))
            found = {_BUBBLE: [value], _CHAT: listed(at(value, "conversation"))}.get(f"{kind}:", [])
            yield from ((chat, _message(bubble)) for bubble in found)

    def mend(self, m: Mending) -> None:
        if not m.has("cursorDiskKV") or not m.is_damaged("cursorDiskKV", "ItemTable"):
            return
        for key in map(as_text, m.remnants_by("cursorDiskKV", "key")):
            if key.startswith(_BUBBLE):
                m.count(key.split(":")[1], IS_LOST)
        for key in _bubble_counts(m):
            if not item(m, _CHAT + key, "cursorDiskKV") and m.may_lack(
                "cursorDiskKV", key=_CHAT + key
            ):
                headers = [
                    {"bubbleId": b, "type": at(v, "type")} for b, v in _bubbles(m, key).items()
                ]
                chat = {"composerId": key, "name": f"Chat {RECOVERED}", _HEADERS: headers}
                m.put_placeholder("cursorDiskKV", {"key": _CHAT + key, "value": dump(chat)})
        if not item(m, _LIST) and m.may_lack("ItemTable", key=_LIST):
            fields = ("name", "createdAt", "lastUpdatedAt", "unifiedMode")
            heads = [
                {"type": "head", "composerId": key} | {f: chat[f] for f in fields if at(chat, f)}
                for key, chat in _chats(m)
            ]
            change_item(m, _LIST, "allComposers", lambda _: heads or None)

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        return {"cursorDiskKV": f"instr(key || ':', ':' || {literal} || ':')"}

    def unite(self, store: Tables, old: Tables) -> None:
        def both(ours: Any) -> Any:
            known = {as_text(at(head, "composerId")) for head in listed(ours)}
            lacking = {key for key, _ in _chats(store)} - known
            theirs = listed(at(item(old, _LIST), "allComposers"))
            return (
                listed(ours) + [h for h in theirs if as_text(at(h, "composerId")) in lacking]
                or ours
            )

        if store.has("cursorDiskKV") and store.has("ItemTable") and old.has("ItemTable"):
            change_item(store, _LIST, "allComposers", both)


def _chats(t: Tables) -> Iterator[tuple[str, Any]]:
    for row in t.select(f"SELECT key, value {_UNDER}", _CHAT):
        yield row["key"].removeprefix(_CHAT), decoded(as_text(row["value"]))


def _bubble_counts(t: Tables) -> dict[str, int]:
    chat = "substr(key, length(?1) + 1, instr(substr(key, length(?1) + 1), ':') - 1)"
    found = t.select(f"SELECT {chat} AS chat, count(*) AS n {_UNDER} GROUP BY 1", _BUBBLE)
    return {row["chat"]: row["n"] for row in found}


def _bubbles(t: Tables, chat: str) -> dict[str, Any]:
    """By their ids, in the order in which they were last written."""
    found = t.select(f"SELECT key, value {_UNDER} ORDER BY rowid", f"{_BUBBLE}{chat}:")
    return {row["key"].rpartition(":")[2]: decoded(as_text(row["value"])) for row in found}


def _message(bubble: Any) -> Message:
    parts = [
        Part("reasoning", as_text(at(bubble, "thinking", "text"))),
        *parts_of(at(bubble, "text")),
    ]
    if tool := as_text(at(bubble, "toolFormerData", "name")):
        parts.append(Part("tool_call", as_text(at(bubble, "toolFormerData", "rawArgs")), tool))
        parts.append(Part("tool_result", as_text(at(bubble, "toolFormerData", "result")), tool))
    role = "user" if at(bubble, "type") == 1 else "assistant"
    return Message(
        role, tuple(p for p in parts if p.text or p.name), moment(at(bubble, "createdAt"))
    )


def _blobs(t: Tables) -> Iterator[Message]:
    """The messages lie among the protobuf nodes of a tree, in the order of their writing."""
    for row in t.select(
        "SELECT data FROM blobs WHERE hex(substr(data, 1, 1)) = '7B' ORDER BY rowid"
    ):
        if role := as_text(at(said := decoded(as_text(row["data"])), "role")):
            yield Message(role, (results if role == "tool" else parts_of)(said.get("content")))
