"""What can be known of an app. A module of `known/` overrides what applies to its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..conversations.blocks import as_text, parts_of
from ..conversations.model import IS_LOST, Heading, Message, best_words, moment
from ..conversations.tables import Row, Tables

if TYPE_CHECKING:
    from ..conversations.mending import Mending

Sieve = Callable[..., str]
"""Given columns, an SQL condition that every row passes which may hold the text searched for."""


class Ledger(NamedTuple):
    """The table in which an app records its schema migrations."""

    table: str
    version: str
    """The column that numbers or names a migration."""
    unfinished: str = "0"
    """The condition that marks one as failed or unfinished."""
    rest: Mapping[str, Any] | None = None
    """With its version, what makes a lost row good. None if only the app can write one."""
    needed: bool = True
    """Whether the app fails to start once a row is lost."""


SQLX = Ledger("_sqlx_migrations", "version", "NOT success")


class Layout(NamedTuple):
    """Tables and columns, for an app with a row for each conversation and each message."""

    conversations: str
    title: tuple[str, ...]
    """The first that is not empty."""
    started: str
    updated: str
    messages: str = "messages"
    owner: str = "session_id"
    order: str = "id"
    time: str = ""
    content: str = "content"
    key: str = "id"


class App:
    name = ""
    """For `--app`."""
    title = ""
    """For people, if it is not the name."""

    # Where its files lie.
    overrides: tuple[str, ...] = ()
    """Folders below a variable. The first that is set takes the place of `folders`."""
    folders: tuple[str, ...] = ()
    """Those of every system. They start with `~` or a variable of `places`, and may hold `*`."""
    stores: tuple[str, ...] = ()
    """Patterns below each folder."""
    quarantines: tuple[str, ...] = ()
    """Folders beside a store, into which the app moves it when it starts afresh."""
    snapshots: tuple[str, ...] = ()
    """The app's own copies of a sound store: patterns beside it, where `{}` is its name."""
    transcripts: tuple[str, ...] = ()
    """Patterns for the names of its JSONL transcripts."""
    service: tuple[str, ...] = ()
    """The command that takes `stop` and `start`."""
    consent_to_stop = ""
    """A flag that some of its releases ask for when `stop` is run by a program."""
    first_start = "Start {} once and quit it"
    """How to have it make a fresh store."""
    needs_empty_file = False
    """Whether a start makes a fresh store only in an empty file that is there already."""

    # How its stores are built.
    signature: tuple[str, ...] = ()
    """Columns, as `table.column`, that together no other app has."""
    ledger: Ledger | None = None
    layout: Layout | None = None
    implied: Mapping[str, tuple[str, str]] = {}
    """By a column's name, the table and key that it holds without a foreign key."""
    reuses_ids = False
    """Whether a fresh store may give a new conversation the id of an old one."""
    history: tuple[str, ...] = ()
    """The tables whose lost rows `mend` accounts for, first that of the words."""
    witnesses: tuple[str, ...] = ()
    """Tables of which two stores share a row only if one is a copy of the other."""

    def __str__(self) -> str:
        return self.title or self.name

    def configured(self, folder: Path) -> Iterator[Path]:
        """Further stores, which the app's settings name."""
        return iter(())

    def transcript_folders(self, folder: Path) -> Iterator[Path]:
        """Those below which its transcripts lie, given one of its `folders`."""
        return iter(())

    def service_of(self, folder: Path, store: Path) -> tuple[str, ...]:
        """`service`, for the profile that owns a store of one of its folders."""
        return self.service

    def could_have(self, store: Path) -> bool:
        """By its name alone."""
        return any(store.match(pattern.rpartition("/")[2]) for pattern in self.stores)

    def knows(self, t: Tables) -> bool:
        return bool(self.signature) and all(t.has(*name.split(".")) for name in self.signature)

    def is_derived(self, store: Path) -> bool:
        """Whether the app makes all of this store again from its other files."""
        return False

    def lists_again(self, t: Tables) -> bool:
        """Whether a fresh store would show all that these salvaged rows say of conversations."""
        return False

    def witnesses_in(self, t: Tables) -> tuple[str, ...]:
        return self.witnesses

    def refusal(self, t: Tables) -> str | None:
        """Why the app will refuse a store whose pages are sound."""
        return None

    # Reading.

    def is_read(self, store: Path) -> bool:
        """Whether this one of its stores is meant to hold conversations."""
        return store.match(self.stores[0].rpartition("/")[2])

    def headings(self, t: Tables) -> Iterator[Heading]:
        if not (layout := self.layout):
            return
        last = f"max({layout.time})" if layout.time else "NULL"
        counted = (
            f"SELECT {layout.owner} AS id, count(*) AS n, {last} AS last FROM {layout.messages}"
        )
        counts = {row["id"]: row for row in t.select(f"{counted} GROUP BY 1")}
        wanted = (layout.key, *layout.title, layout.started, layout.updated)
        columns = ", ".join(c for c in dict.fromkeys(wanted) if t.has(layout.conversations, c))
        for row in t.select(f"SELECT {columns} FROM {layout.conversations}"):
            title = as_text(next(filter(None, map(row.get, layout.title)), ""))
            held = counts.pop(row[layout.key], {})
            times = (
                moment(row.get(layout.started)),
                moment(held.get("last") or row.get(layout.updated)),
            )
            yield Heading(as_text(row[layout.key]), title, *times, held.get("n", 0))
        for orphaned, held in counts.items():
            yield Heading(as_text(orphaned), "", None, moment(held["last"]), held["n"])

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        if layout := self.layout:
            found = f"SELECT * FROM {layout.messages} WHERE {layout.owner} = ?"
            rows = t.select(f"{found} ORDER BY {layout.order}", conversation)
            yield from filter(None, map(self.message, rows))

    def message(self, row: Row) -> Message | None:
        """None for a row that the app does not show."""
        assert self.layout
        parts = parts_of(row[self.layout.content])
        return Message(as_text(row.get("role")), parts, moment(row.get(self.layout.time)))

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        """Messages with their conversations: at least those that hold the text."""
        if not (layout := self.layout):
            for heading in list(self.headings(t)):
                yield from ((heading.id, said) for said in self.messages(t, heading.id))
            return
        for row in t.select(f"SELECT * FROM {layout.messages} WHERE {self.sifted(t, sieve)}"):
            if message := self.message(row):
                yield as_text(row[layout.owner]), message

    def sifted(self, t: Tables, sieve: Sieve) -> str:
        """The sieve over the columns of a message that hold words."""
        assert self.layout
        return sieve(self.layout.content)

    # Mending. The ledger, and parents along foreign keys, are mended for every app besides.

    def mend(self, m: Mending) -> None:
        """Mark each lost message where it lay."""
        if not (layout := self.layout):
            return
        for remnant in m.remnants(layout.messages):
            if (conversation := remnant.values.get(layout.owner)) is not None:
                words = best_words(None, "", self.start_of(remnant.cut.get(layout.content)))
                row = {"role": "user", layout.content: self.content(words.text), **remnant.values}
                whole = layout.content in remnant.values
                if whole and m.put(layout.messages, row):
                    continue
                m.put_message(conversation, IS_LOST if whole else words.fate, layout.messages, row)

    def content(self, text: str) -> str:
        """A text as the column of a message holds it."""
        return text

    def start_of(self, cut_content: object) -> str:
        """The words in a content that was cut off."""
        return as_text(cut_content)

    # Merging.

    def conversation_key(self, t: Tables) -> tuple[str, str] | None:
        """The table and column of the name under which the app lists a conversation."""
        return (self.layout.conversations, self.layout.key) if self.layout else None

    def second_key(self, key: str, mark: str) -> str:
        """For a conversation whose key another one has."""
        return f"{key}-{mark}"

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        """By table, the condition for a conversation's rows. Foreign keys lead to the rest."""
        key = self.conversation_key(t)
        return {key[0]: f"{key[1]} = {literal}"} if key else {}

    def deleted_since(self, t: Tables) -> dict[str, str]:
        """By table, the condition for rows of an old store that the app's files show deleted."""
        return {}

    def unite(self, store: Tables, old: Tables) -> None:
        """After a merge, add to rows that both stores have what only the old ones hold."""
