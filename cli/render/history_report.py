"""Conversations on the terminal."""

from __future__ import annotations

import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import click

from ...store.history.pages.jsonl import fields_of, iso
from ...store.history.pages.page import Listed, Page, label, remarks, speaker, when
from ...store.history.shelf import Entry, Match, Shelf
from ...store.text import counted
from .output import JSON_SCHEMA_VERSION, clear_status, emit_json, line_of, mark, say, shown, table

_SHORTEST_ID, _NARROWEST_TITLE = 8, 24
_ON_ONE_LINE = str.maketrans("\n\r\t", "   ")
_COLOURS = {"user": "cyan", "assistant": "green"}


class Footer(NamedTuple):
    notes: list[dict[str, Any]]
    unread: list[dict[str, Any]]
    ways_back: list[str]
    """The commands that bring back what the apps do not show."""


def footer_of(shelf: Shelf) -> Footer:
    ways = (v.source.way_back for v, _ in shelf.entries if v.source.way_back and v.app.name)
    return Footer(
        [{"source": v.source.path, "note": note} for v in shelf.volumes for note in v.notes],
        [
            {"source": s.path, "summary": str(e), "next_action": e.next_action}
            for s, e in shelf.unread
        ],
        list(dict.fromkeys(ways)),
    )


def _emit(footer: Footer, **fields: object) -> None:
    emit_json(
        {
            "schema_version": JSON_SCHEMA_VERSION,
            "ok": not footer.unread,
            **fields,
            "notes": footer.notes,
            "unread": footer.unread,
        }
    )


def _close(footer: Footer) -> None:
    for note in footer.notes:
        say(f"note: {shown(note['source'])} {note['note']}", err=True)
    for unread in footer.unread:
        say(f"storemend: {shown(unread['source'])} was not read: {unread['summary']}", err=True)
        say(f"  → {unread['next_action']}", err=True)


def rows_of(shelf: Shelf) -> list[dict[str, Any]]:
    return [
        {
            "app": entry.volume.app.name or None,
            "id": entry.heading.id,
            "title": entry.title(),
            "started": entry.heading.started,
            "updated": entry.time,
            "messages": max(entry.heading.message_count, sum(losses := shelf.losses(entry))),
            "lost": losses[0],
            "partial": losses[1],
            "placeholder": entry.is_placeholder,
            "hidden": entry.volume.source.hidden,
            "source": entry.volume.source.path,
        }
        for entry in shelf.entries
    ]


def show_list(rows: list[dict[str, Any]], footer: Footer, as_json: bool) -> None:
    if as_json:
        _emit(
            footer,
            conversations=[row | {t: iso(row[t]) for t in ("started", "updated")} for row in rows],
        )
        return
    short = _short_ids({row["id"] for row in rows})
    said = [", ".join(remarks(row["lost"], row["partial"], False, row["hidden"])) for row in rows]
    others = max(map(len, short.values()), default=0) + max(map(len, said), default=0) + 42
    width = (
        max(_NARROWEST_TITLE, shutil.get_terminal_size().columns - others)
        if sys.stdout.isatty()
        else 80
    )
    if rows:
        table(
            ("id", "app", "last used", "messages", "title", ""),
            [
                (
                    short[row["id"]],
                    row["app"] or "",
                    when(row["updated"]),
                    row["messages"],
                    _within(row["title"], width),
                    remark,
                )
                for row, remark in zip(rows, said, strict=True)
            ],
            indent="",
        )
        say()
    if rows or not footer.unread:
        say(counted(len(rows), "conversation") if rows else "No conversation was found.")
    for way in footer.ways_back:
        say(f"To bring those that are not in their app's store back: {way}")
    _close(footer)


def _short_ids(ids: set[str]) -> dict[str, str]:
    """Each as short as it can be, and still name one conversation."""
    lengths = dict.fromkeys(ids, _SHORTEST_ID)
    for pair in pairwise(sorted(ids)):
        shared = sum(1 for _ in takewhile(lambda two: two[0] == two[1], zip(*pair, strict=False)))
        for key in pair:
            lengths[key] = max(lengths[key], shared + 1)
    return {key: key[:length] for key, length in lengths.items()}


def _within(title: str, width: int) -> str:
    title = " ".join(title.split())
    return title if len(title) <= width else f"{title[: width - 1]}…"


def show_pages(pages: list[Page], footer: Footer, as_json: bool) -> None:
    if as_json:
        talks = [page.conversation for page in pages]
        _emit(
            footer,
            conversations=[
                t._asdict()
                | {"started": iso(t.started), "messages": list(map(fields_of, t.messages))}
                for t in talks
            ],
        )
        return
    lines = (line for page in pages for line in _lines(page))
    if sys.stdout.isatty() and sys.stdin.isatty():
        click.echo_via_pager(f"{line}\n" for line in lines)
    else:
        for line in lines:
            click.echo(line)
    _close(footer)


def _lines(page: Page) -> Iterator[str]:
    talk = page.conversation
    facts = (
        page.app_title,
        when(talk.started),
        counted(len(talk.messages), "message"),
        *page.remarks,
    )
    yield line_of(f"─── {talk.title}")
    yield line_of(" · ".join(filter(None, facts)))
    yield line_of(f"{talk.id}, from {shown(talk.source)}")
    for message in talk.messages:
        colour = "yellow" if message.damage else _COLOURS.get(message.role, "magenta")
        yield ""
        yield line_of((f"{speaker(message)}  {when(message.time)}".strip(), colour))
        for part in message.parts:
            if part.kind != "text":
                yield line_of((f"  [{label(part)}]", "blue"))
            # Indented, so that no text can pass for a speaker's line.
            indent = "  " if part.kind == "text" else "    "
            yield from (line_of(indent + line.expandtabs(4)) for line in part.text.splitlines())
    yield ""


class Matches:
    """Printed as they are found. A second pass, after damage was met, adds only new ones."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._listed = as_json, list[dict[str, object]]()
        self._seen = Counter[int]()
        self._conversations = set[tuple[Path, str]]()
        self._last: Entry | None = None

    def take(self, matches: Iterator[Match]) -> None:
        earlier, titles = self._seen.copy(), dict[int, str]()
        for match in matches:
            entry = match.entry
            key = hash((entry.heading.id, match.message.time, *match[3:]))
            if earlier[key]:
                earlier[key] -= 1
                continue
            self._seen[key] += 1
            self._conversations.add((entry.volume.source.path, entry.heading.id))
            title = titles[id(entry)] = titles.get(id(entry)) or entry.title()
            (self._list if self._as_json else self._print)(match, title)

    def _list(self, match: Match, title: str) -> None:
        (volume, heading), message = match.entry, match.message
        self._listed.append(
            {"app": volume.app.name or None, "conversation": heading.id, "title": title}
            | {"source": volume.source.path, "role": message.role, "time": iso(message.time)}
            | {"kind": match.part.kind, "context": match.before + match.text + match.after}
        )

    def _print(self, match: Match, title: str) -> None:
        volume, heading = match.entry
        clear_status()
        if self._last is not match.entry:
            self._last = match.entry
            say((_within(title, 80), "cyan"), f"  {heading.id} in {shown(volume.source.path)}")
        who = " ".join(
            filter(None, (when(match.message.time), label(match.part) or speaker(match.message)))
        )
        before, text, after = (words.translate(_ON_ONE_LINE) for words in match[3:])
        say(f"  {who}: {before}", (text, "yellow"), after)

    def finish(self, footer: Footer) -> None:
        if self._as_json:
            _emit(footer, matches=self._listed)
            return
        found = (
            f"{counted(self._seen.total(), 'match', 'matches')} in"
            f" {counted(len(self._conversations), 'conversation')}"
        )
        say(found if self._seen else "Nothing was found.")
        _close(footer)


def show_export(index: Path, listed: list[Listed], footer: Footer, as_json: bool) -> None:
    messages = sum(each.messages for each in listed)
    if as_json:
        files = [index.with_name(each.file) for each in listed]
        _emit(footer, index=index, files=files, messages=messages)
        return
    lost, partial = sum(each.lost for each in listed), sum(each.partial for each in listed)
    harm = remarks(lost, partial, False, False)
    wrote = f"wrote {counted(len(listed), 'conversation')} with {counted(messages, 'message')}"
    say("  ", mark(not footer.unread, bool(harm or footer.notes)), f" {'; '.join([wrote, *harm])}")
    say(f"  Open {index.as_uri() if index.suffix == '.html' else shown(index)}")
    _close(footer)
