"""A source, open for reading."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Protocol

import apsw

from ..apps.app import App, Sieve
from ..apps.known import APPS
from ..apps.unknown import UNKNOWN
from ..conversations.model import IS_LOST, NOTE, Heading, Message
from ..conversations.tables import Tables
from ..custody.repair_record import record_path
from ..errors import StoremendError
from ..fs.fileset import FileSet
from ..progress import Progress
from ..sql.reading import reading
from ..sql.wal_guard import hidden_history, unread_wal
from ..text import command
from ..transcripts import finding
from .opening import Opened, opened
from .sieve import sieve_for
from .sources import Source

# A larger store is checked only if reading it fails, so that a list comes at once.
_CHECKED_UP_TO = 200 * 10**6
_STEPS_PER_REPORT = 50_000
_NOT_CHECKED = "is large, so it was not checked for damage, and may hold more than is shown"
_AS_IF_REPAIRED = "is damaged, so this is what a repair would bring back"


class Volume(Protocol):
    app: App
    source: Source
    notes: list[str]

    @property
    def tables(self) -> Tables | None:
        """None for a transcript."""

    def headings(self) -> list[Heading]: ...

    def messages(self, conversation: str) -> Iterator[Message]: ...

    def matches(self, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        """At least the messages that hold the text."""

    def damage(self) -> Mapping[str, Counter[str]]:
        """By conversation, how many messages are `IS_LOST` and `IS_PARTIAL`."""


def volumes_of(
    stack: ExitStack, source: Source, progress: Progress, *, trusting: bool
) -> list[Volume]:
    if finding.is_transcript(source.path):
        progress("Reading transcripts", 0, 0)
        return [_Transcript(source)]
    large = (members := FileSet.of(source.path)).size() > _CHECKED_UP_TO
    unchecked = trusting and large and not source.hidden
    # No read fails on what SQLite cannot see, and a look for it is quick.
    unchecked = unchecked and not (hidden_history(members) or unread_wal(members))
    progress(f"Opening {source.path.name}", 0, 0)
    store = stack.enter_context(
        opened(source.path, progress, place=source.place, damaged=False if unchecked else None)
    )
    volume = _Store(
        source, store, progress, scanned=not large or record_path(store.tables.store).exists()
    )
    if unchecked:
        doctor = command("storemend", "doctor", "--deep", source.path)
        volume.notes.append(f"{_NOT_CHECKED}. To check it: {doctor}")
    if not store.salvage or not store.mender:
        return [volume]
    harm = store.mender.harm(store.salvage)
    loss = "; more may be lost than is marked" * ("uncounted" in harm)
    volume.notes.append(_AS_IF_REPAIRED + loss)
    if not store.salvage.aside:
        return [volume]
    aside = Tables(stack.enter_context(reading(store.salvage.aside)), store.tables.store)
    return [volume, _Scraps(source, store, aside, progress)]


class _Transcript:
    tables = None

    def __init__(self, source: Source) -> None:
        from ..transcripts.dialects import NO_TRANSCRIPT, app_by_content
        from ..transcripts.messages import Reader

        path = source.path
        if not (app := source.place or app_by_content(path) or finding.app_by_name(path)):
            raise StoremendError(f"{path}: {NO_TRANSCRIPT}", "Check the path.")
        self._reader = Reader(path, app)
        self._heading, self._lost = self._reader.heading()
        self.app, self.source = APPS["openclaw" if finding.is_openclaws(path) else app], source
        self.notes = [_AS_IF_REPAIRED] if self._reader.is_damaged else []

    def headings(self) -> list[Heading]:
        return [self._heading] if self._heading.message_count else []

    def messages(self, conversation: str) -> Iterator[Message]:
        return self._reader.messages()

    def matches(self, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        return ((self._heading.id, message) for message in self._reader.messages())

    def damage(self) -> Mapping[str, Counter[str]]:
        return {self._heading.id: Counter({IS_LOST: self._lost})}


class _Store:
    def __init__(self, source: Source, store: Opened, progress: Progress, *, scanned: bool) -> None:
        self.app, self.source, self.notes = store.app, source, list[str]()
        self.tables, self._progress, self._scanned = store.tables, progress, scanned
        self._fates = store.mender.done.fates if store.mender and store.mender.done else {}

    def headings(self) -> list[Heading]:
        try:
            return list(self.app.headings(self.tables))
        except apsw.SQLError:  # It has lost a table, or is of a version that we do not know.
            self.app = UNKNOWN
            return list(self.app.headings(self.tables))

    def messages(self, conversation: str) -> Iterator[Message]:
        return self.app.messages(self.tables, conversation)

    def matches(self, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        db = self.tables.db
        pages, before = db.pragma("page_count"), db.status(apsw.SQLITE_DBSTATUS_CACHE_MISS)[0]

        def report() -> bool:
            read = db.status(apsw.SQLITE_DBSTATUS_CACHE_MISS)[0] - before
            self._progress(f"Searching {self.source.path.name}", read, pages)
            return False

        db.set_progress_handler(report, _STEPS_PER_REPORT, id=self)
        yield from self.app.matches(self.tables, sieve)
        db.set_progress_handler(None, id=self)

    def damage(self) -> Mapping[str, Counter[str]]:
        """By the marks of every repair so far, and by what this salvage could not mark."""
        marked: dict[str, Counter[str]] = defaultdict(Counter)
        for conversation, message in self.matches(sieve_for(NOTE)) if self._scanned else ():
            marked[conversation][message.damage or ""] += 1
        for conversation, fates in self._fates.items():
            marked[conversation] |= fates
        return marked


class _Scraps(_Store):
    """The rows that a salvage set aside, unless the conversations show them already."""

    def __init__(self, source: Source, store: Opened, aside: Tables, progress: Progress) -> None:
        assert store.salvage
        super().__init__(source, store, progress, scanned=False)
        shown = sum(fates.total() - fates[IS_LOST] for fates in self._fates.values())
        self._wanted = {
            f"from_{table.name}"
            for table in store.salvage.tables
            if not self.app.name or (table.name in self.app.history and table.set_aside > shown)
        }
        self.app, self.tables, self._fates = UNKNOWN, aside, {}

    def headings(self) -> list[Heading]:
        return [
            heading._replace(title=f"Scraps that fit no conversation ({heading.id})")
            for heading in super().headings()
            if heading.id in self._wanted or heading.id.startswith("rows_")
        ]
