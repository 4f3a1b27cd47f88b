"""What every format says of a conversation, in the same words."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ...conversations.model import RECOVERED, Conversation, Message, Part
from ...text import counted

_LABELS = {
    "reasoning": "Reasoning",
    "tool_call": "Tool call",
    "tool_result": "Tool result",
    "attachment": "Attachment",
}


class Listed(NamedTuple):
    file: str
    app: str | None
    id: str
    title: str
    started: datetime | None
    source: Path
    messages: int
    lost: int
    partial: int
    app_title: str
    remarks: list[str]
    words: str
    """Its text, or the start of that, for a search."""
    shortened: bool


class Page(NamedTuple):
    conversation: Conversation
    app_title: str
    lost: int
    partial: int
    hidden: bool

    @property
    def remarks(self) -> list[str]:
        return remarks(
            self.lost, self.partial, self.conversation.title.endswith(RECOVERED), self.hidden
        )

    def listed(self, file: str, room: int) -> Listed:
        app, key, title, started, source, messages = self.conversation
        words = " ".join(message.text for message in messages) if room else ""
        counts = len(messages), self.lost, self.partial
        return Listed(
            file,
            app,
            key,
            title,
            started,
            source,
            *counts,
            self.app_title,
            self.remarks,
            words[:room],
            len(words) > room,
        )


def remarks(lost: int, partial: int, placeholder: bool, hidden: bool) -> list[str]:
    said = {
        f"{counted(lost, 'message')} lost": lost,
        f"{partial:,} cut short": partial,
        "its own title is lost": placeholder,
        "not in the app's own store": hidden,
    }
    return [remark for remark, holds in said.items() if holds]


def when(time: datetime | None) -> str:
    """In the reader's time zone, if the system can convert it."""
    try:
        return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else ""
    except (OSError, OverflowError, ValueError):
        return ""


def speaker(message: Message) -> str:
    return "Gap" if message.damage == "lost" else message.role.capitalize() or "Text"


def label(part: Part) -> str:
    return ": ".join(filter(None, (_LABELS.get(part.kind), part.name)))
