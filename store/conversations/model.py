"""Conversations as people know them, and the notes that mark what damage took."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

# The only words that a repair adds. They stay in the store, so any later reader sees the gaps.
NOTE = "[storemend: "
LOST = f"{NOTE}this message was lost]"
CUT = f"{NOTE}the rest of this message was lost]"
RECOVERED = "(recovered by storemend)"
UNPLACED = f"Messages of unknown conversations {RECOVERED}"
_TITLE_LENGTH = 60
# As seconds this is the year 5138, and as milliseconds 1973.
_LEAST_MILLISECONDS = 1e11

PartKind = Literal["text", "reasoning", "tool_call", "tool_result", "attachment"]


class Part(NamedTuple):
    kind: PartKind
    text: str
    name: str = ""
    """That of the tool."""


class Message(NamedTuple):
    role: str
    parts: tuple[Part, ...]
    time: datetime | None = None

    @property
    def text(self) -> str:
        """What was said, without reasoning and tools."""
        return "\n\n".join(part.text for part in self.parts if part.kind == "text")

    @property
    def damage(self) -> Literal["lost", "partial"] | None:
        if self.parts and all(part.text == LOST for part in self.parts):
            return "lost"
        return "partial" if any(p.text.endswith((LOST, CUT)) for p in self.parts) else None


class Heading(NamedTuple):
    """What is known of a conversation without reading it."""

    id: str
    title: str
    started: datetime | None
    updated: datetime | None
    message_count: int


class Conversation(NamedTuple):
    app: str | None
    id: str
    title: str
    started: datetime | None
    source: Path
    messages: tuple[Message, ...]


SEARCH_INDEX = "the search index"
IS_LOST, IS_PARTIAL = "lost", "partial"


class Words(NamedTuple):
    """What stands for a lost message in its store."""

    text: str
    fate: str
    """`IS_LOST`, `IS_PARTIAL`, or where the whole text was found."""


def best_words(whole: object = None, source: str = "", *starts: object) -> Words:
    if isinstance(whole, str):
        return Words(whole, source)
    start = max((start for start in starts if isinstance(start, str)), key=len, default="")
    return Words(f"{start} {CUT}", IS_PARTIAL) if start.strip() else Words(LOST, IS_LOST)


def first_words(text: str) -> str:
    words = " ".join(text[: 20 * _TITLE_LENGTH].replace("\0", " ").split())
    return words if len(words) <= _TITLE_LENGTH else f"{words[: _TITLE_LENGTH - 1]}…"


def placeholder_title(first_message: str) -> str:
    return f"{first_words(first_message.removesuffix(CUT))} {RECOVERED}".strip()


def moment(value: object) -> datetime | None:
    """From seconds or milliseconds since 1970, or from ISO 8601, by default in UTC."""
    try:
        if isinstance(value, str):
            parsed = datetime.fromisoformat(value)
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if isinstance(value, int | float) and value > 0:
            return datetime.fromtimestamp(value / (1e3 if value > _LEAST_MILLISECONDS else 1), UTC)
    except (ValueError, OverflowError, OSError):
        pass
    return None
