"""Markdown. What was said is Markdown already, and stands as it was written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import quote

from ...conversations.model import Part
from ...text import counted, printable
from .page import Listed, Page, label, speaker, when

_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.M)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# A viewer would run these, or fetch from the network for them.
_ACTIVE = re.compile(r"<[a-z!/?]|!\[|\]\s*[(:]\s*<?(?!https?:)[^\s)]*[:&\\]", re.I)
_CODE = re.compile(r"^```[\w+#-]*\n.*?\n```$|(?<![`\\])`[^`\n]+`(?!`)", re.M | re.S)


def conversation(page: Page) -> Iterator[str]:
    talk = page.conversation
    facts = (
        page.app_title,
        when(talk.started),
        counted(len(talk.messages), "message"),
        *page.remarks,
    )
    yield f"# {_plain(talk.title)}\n\n{_plain(' · '.join(filter(None, facts)))}\n\n"
    yield f"{_plain(f'Conversation {talk.id}, from {talk.source}')}\n"
    for message in talk.messages:
        yield f"\n## {_plain(' · '.join(filter(None, (speaker(message), when(message.time)))))}\n"
        yield from (f"\n{_CONTROL.sub(_escaped, _part(part))}\n" for part in message.parts)


def index(listed: list[Listed]) -> Iterator[str]:
    yield (
        "# Conversations\n\n| Date | App | Title | Messages | Remarks |\n| --- | --- | --- |"
        " --- | --- |\n"
    )
    for each in listed:
        link = f"[{_plain(each.title)}]({quote(each.file)})"
        cells = (
            when(each.started),
            each.app_title,
            link,
            f"{each.messages:,}",
            ", ".join(each.remarks),
        )
        yield f"| {' | '.join(cells)} |\n"


def _part(part: Part) -> str:
    if part.kind != "text":
        return f"**{_plain(label(part))}**\n\n{_fenced(part.text)}"
    if _ACTIVE.search(_CODE.sub("", part.text)) or _leaves_a_fence_open(part.text):
        return _fenced(part.text)
    return part.text


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _leaves_a_fence_open(text: str) -> bool:
    """It would swallow the messages that follow."""
    opened = ""
    for fence, rest in _FENCE.findall(text):
        closes = opened and fence.startswith(opened) and not rest.strip()
        opened = "" if closes else opened or fence
    return bool(opened)


def _escaped(control: re.Match[str]) -> str:
    return printable(control[0])


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~])", r"\\\1", printable(text))
