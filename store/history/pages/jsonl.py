"""For programs: a line for the conversation, then one for each message."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime

from ...conversations.model import Message
from .page import Listed, Page

FORMAT_VERSION = 1
_LISTED = ("app", "id", "title", "started", "source", "messages", "lost", "partial")


def conversation(page: Page) -> Iterator[str]:
    yield _line(_heading(page.listed("", 0)))
    yield from (
        _line({"type": "message", **fields_of(said)}) for said in page.conversation.messages
    )


def index(listed: list[Listed]) -> Iterator[str]:
    return (_line(_heading(each) | {"file": each.file}) for each in listed)


def fields_of(message: Message) -> dict[str, object]:
    others = [part._asdict() for part in message.parts if part.kind != "text"]
    fields = {"role": message.role, "time": iso(message.time), "text": message.text}
    return {**fields, "other_parts": others, "damage": message.damage}


def iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _heading(listed: Listed) -> dict[str, object]:
    fields = {name: getattr(listed, name) for name in _LISTED} | {"started": iso(listed.started)}
    return {"type": "conversation", "schema_version": FORMAT_VERSION, **fields}


def _line(record: dict[str, object]) -> str:
    return json.dumps(record, default=str) + "\n"
