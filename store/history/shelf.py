"""The conversations of many sources, each once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

import apsw

from ..conversations.model import (
    IS_LOST,
    IS_PARTIAL,
    RECOVERED,
    Conversation,
    Heading,
    Message,
    Part,
    first_words,
)
from ..errors import StoremendError, explained
from ..progress import Progress, silent
from ..transcripts.finding import is_transcript
from .naming import NoSuchConversationError, the_one_named, those_named
from .pages.page import Page
from .sieve import sieve_for
from .sources import Source, sources
from .volumes import Volume, volumes_of

T = TypeVar("T")
_CONTEXT = 60
_WRITING_LAG = timedelta(seconds=5)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_DAMAGE = (apsw.CorruptError, apsw.NotADBError)


class Wanted(NamedTuple):
    paths: Sequence[Path] = ()
    apps: Sequence[str] = ()
    since: datetime | None = None
    conversations: Sequence[str] = ()
    """The starts of their ids."""


class Entry(NamedTuple):
    volume: Volume
    heading: Heading

    @property
    def time(self) -> datetime | None:
        return self.heading.updated or self.heading.started

    @property
    def is_placeholder(self) -> bool:
        return self.heading.title.endswith(RECOVERED)

    def title(self) -> str:
        said = (
            m.text
            for m in self.volume.messages(self.heading.id)
            if m.role != "system" and not m.damage
        )
        return self.heading.title or first_words(next(filter(None, said), "")) or "Untitled"

    def read(self) -> Conversation:
        volume, (key, _, started, _, _) = self
        messages = tuple(message for message in volume.messages(key) if message.parts)
        return Conversation(
            volume.app.name or None, key, self.title(), started, volume.source.path, messages
        )


class Match(NamedTuple):
    entry: Entry
    message: Message
    part: Part
    before: str
    text: str
    after: str


class Shelf:
    def __init__(
        self, stack: ExitStack, wanted: Wanted, progress: Progress, trusting: bool
    ) -> None:
        self.volumes: list[Volume] = []
        self.unread: list[tuple[Source, StoremendError]] = []
        """One source's fault does not hide the others."""
        self._damage: dict[Volume, Mapping[str, Counter[str]]] = {}
        taken: dict[tuple[str, str], list[Entry]] = {}
        for source in sources(wanted.paths, wanted.apps):
            for entry in self._entries(stack, source, progress, trusting):
                app = entry.volume.app.name
                if wanted.apps and (app or source.place) not in wanted.apps:
                    continue
                namesakes = taken.setdefault((app or str(source.path), entry.heading.id), [])
                if not any(_is_same(entry, other) for other in namesakes):
                    namesakes.append(entry)
                elif _outlasts(entry, namesakes[0]):
                    namesakes[0] = entry
        entries = [entry for namesakes in taken.values() for entry in namesakes]
        if wanted.conversations:
            ids = {entry.heading.id for entry in entries}
            if self.unread and not all(those_named(start, ids) for start in wanted.conversations):
                source, error = self.unread[0]
                why = f"that conversation may be in {source.path}, which was not read: {error}"
                raise StoremendError(why, error.next_action) if entries else error
            chosen = {the_one_named(start, ids) for start in wanted.conversations}
            entries = [entry for entry in entries if entry.heading.id in chosen]
        if wanted.since:
            entries = [entry for entry in entries if not entry.time or entry.time >= wanted.since]
        self.entries = sorted(entries, key=lambda entry: entry.time or _LONG_AGO, reverse=True)
        """The newest first."""

    def require_any(self) -> None:
        if not self.entries:
            where = "Name the file or the folder that holds them, or leave out a filter."
            raise (
                self.unread[0][1]
                if self.unread
                else StoremendError("no conversation was found", where)
            )

    def _entries(
        self, stack: ExitStack, source: Source, progress: Progress, trusting: bool
    ) -> list[Entry]:
        try:
            with ExitStack() as own, explained():
                volumes = volumes_of(own, source, progress, trusting=trusting)
                entries = [Entry(v, heading) for v in volumes for heading in v.headings()]
                stack.enter_context(own.pop_all())
        except StoremendError as error:
            if trusting and isinstance(error.__cause__, _DAMAGE):
                return self._entries(stack, source, progress, trusting=False)
            self.unread.append((source, error))
            return []
        self.volumes += volumes
        return entries

    def search(self, text: str) -> Iterator[Match]:
        """Whatever its case; once for each part of a message that holds it."""
        pattern, sieve = re.compile(re.escape(text), re.I), sieve_for(text)
        entries: dict[Volume, dict[str, Entry]] = {}
        for entry in self.entries:
            entries.setdefault(entry.volume, {})[entry.heading.id] = entry
        for volume, shown in entries.items():
            for key, message in volume.matches(sieve):
                for part in message.parts if key in shown else ():
                    if found := pattern.search(part.text):
                        start, end = found.span()
                        before = (
                            "…" * (start > _CONTEXT) + part.text[max(0, start - _CONTEXT) : start]
                        )
                        after = part.text[end : end + _CONTEXT] + "…" * (
                            end + _CONTEXT < len(part.text)
                        )
                        yield Match(shown[key], message, part, before, found[0], after)

    def losses(self, entry: Entry) -> tuple[int, int]:
        """How many of its messages are lost, and of how many only the start is left."""
        if entry.volume not in self._damage:
            self._damage[entry.volume] = entry.volume.damage()
        counts = self._damage[entry.volume].get(entry.heading.id, Counter())
        return counts[IS_LOST], counts[IS_PARTIAL]

    def page(self, entry: Entry) -> Page:
        talk, app = entry.read(), entry.volume.app
        # A reader may see gaps that no repair has marked.
        seen = Counter(message.damage for message in talk.messages)
        lost, partial = map(max, self.losses(entry), (seen["lost"], seen["partial"]))
        return Page(talk, str(app) if app.name else "", lost, partial, entry.volume.source.hidden)


def _is_same(entry: Entry, other: Entry) -> bool:
    """An app that starts afresh may give an old id to a new conversation."""
    starts = {entry.heading.started, other.heading.started}
    guessed = None in starts or entry.is_placeholder or other.is_placeholder
    return guessed or len(starts) == 1 or not entry.volume.app.reuses_ids


def _outlasts(entry: Entry, first: Entry) -> bool:
    """Whether the first is a rollout that was cut short, after Codex's store had taken it in."""
    if not (entry.time and first.time and is_transcript(first.volume.source.path)):
        return False
    return entry.time - first.time > _WRITING_LAG


@contextmanager
def shelf(
    wanted: Wanted, progress: Progress = silent, *, trusting: bool = False
) -> Iterator[Shelf]:
    """If `trusting`, large stores are not checked first, and reading one may raise."""
    with ExitStack() as stack:
        yield Shelf(stack, wanted, progress, trusting)


def at_once(wanted: Wanted, progress: Progress, work: Callable[[Shelf], T]) -> T:
    """Without a check of large stores. If damage is met or an id is not, again with one."""
    try:
        with shelf(wanted, progress, trusting=True) as found:
            return work(found)
    except (*_DAMAGE, NoSuchConversationError):
        with shelf(wanted, progress) as found:
            return work(found)
