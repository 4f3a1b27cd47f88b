"""What a file holds that a live store or transcript lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..apps.app import App
from ..conversations.model import Message
from ..conversations.tables import Tables
from ..errors import StoremendError, explained
from ..history.shelf import Shelf, Wanted, shelf
from ..jsonl.jsontext import Object
from ..jsonl.records import Damage
from ..merge.matching import Matcher
from ..merge.shapes import UnsureError, require_same_schema
from ..progress import Progress
from ..sql.reading import reading
from ..transcripts import dialects

# A repair changes these, and they say only where a record stands.
_LINKS = {"parentId", "parentUuid", "firstKeptEntryId", "ordinal"}


class Surplus(NamedTuple):
    """None where it could not be told."""

    messages: int | None = None
    records: dict[str, int] | None = None
    """By table, or for a transcript `lines` and `torn lines`. With those of the messages."""


class Comparison:
    def __init__(self, store: Path, progress: Progress) -> None:
        self._store, self._progress = store, progress

    @property
    def is_sound(self) -> bool:
        """A damaged store is no safe place for anything."""
        return self._messages is not None

    def lacked_of(self, path: Path) -> Surplus:
        messages = None
        try:
            with self._shelf(path) as found:
                messages = (_words(found) - (self._messages or Counter())).total()
                return Surplus(messages, self._records(path, found) if self.is_sound else None)
        except (StoremendError, UnsureError):
            return Surplus(messages)

    @contextmanager
    def _shelf(self, path: Path) -> Iterator[Shelf]:
        with explained(), shelf(Wanted([path]), self._progress) as found:
            for _, error in found.unread:
                raise error
            yield found

    @cached_property
    def _messages(self) -> Counter[int] | None:
        try:
            with self._shelf(self._store) as found:
                return None if any(volume.notes for volume in found.volumes) else _words(found)
        except StoremendError:
            return None

    def _records(self, path: Path, found: Shelf) -> dict[str, int]:
        volume = next(volume for volume in found.volumes if volume.source.path == path)
        if volume.tables:
            return self._rows(volume.tables, volume.app)
        return _lines_only_in(path, self._store)

    def _rows(self, old: Tables, app: App) -> dict[str, int]:
        with reading(self._store) as live:
            require_same_schema(old.db, live, app, upgraded=True)
            matcher = Matcher(old, live, app, keep_new=True)
            matcher.run(self._progress)
        counts = {
            shape.name: match.added + match.says_more for shape, match in matcher.matches.items()
        }
        return {table: count for table, count in counts.items() if count}


def _words(found: Shelf) -> Counter[int]:
    """Messages are told apart by their words alone, since a merge may change their keys."""
    said = (m for entry in found.entries for m in entry.volume.messages(entry.heading.id))
    return Counter(_mark(message) for message in said if message.damage != "lost")


def _mark(message: Message) -> int:
    return hash(tuple(part.text for part in message.parts))


def _lines_only_in(path: Path, live: Path) -> dict[str, int]:
    held = {_content(item[3]) for item in dialects.read(live, None) if not isinstance(item, Damage)}
    counts = Counter[str]()
    for item in dialects.read(path, None):
        if isinstance(item, Damage):
            counts["torn lines"] += item.kind == "broken_compression" or '"' in item.lost
        else:
            counts["lines"] += _content(item[3]) not in held
    return dict(+counts)


def _content(fields: Object) -> int:
    return hash(repr([pair for pair in fields.items() if pair[0] not in _LINKS]))
