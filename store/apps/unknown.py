"""A store of no known app, or rows set aside: each table that holds text is read as one talk."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..conversations.blocks import as_text, unpacked
from ..conversations.model import Heading, Message, Part, moment
from ..conversations.tables import Row, Tables
from ..text import identifier
from .app import App, Sieve
from .known import APPS

if TYPE_CHECKING:
    from ..conversations.mending import Mending

_CONVERSATIONS = re.compile(r"(chat_?)?(session|conversation|thread|chat)s?", re.I)
# An export is for reading and passing on.
_SECRETS = re.compile(r"credential|secret|password|(^|_)(auth|accounts?|tokens?)($|_)", re.I)
_SAMPLE = 200
_ZSTD = b"\x28\xb5\x2f\xfd"


class Unknown(App):
    title = "the app"

    def knows(self, t: Tables) -> bool:
        return True

    def witnesses_in(self, t: Tables) -> tuple[str, ...]:
        sizes = {heading.id: heading.message_count for heading in self.headings(t)}
        largest = sorted(sizes, key=lambda table: sizes[table])[-1:]
        return (*largest, *(self.conversation_key(t) or ())[:1])

    def headings(self, t: Tables) -> Iterator[Heading]:
        for table in t.names():
            rows = f"FROM {identifier(table)}"
            if not _SECRETS.search(table) and any(
                map(_message, t.select(f"SELECT * {rows} LIMIT {_SAMPLE}"))
            ):
                yield Heading(
                    table,
                    f"Table {table}",
                    None,
                    None,
                    t.first(f"SELECT count(*) AS n {rows}")["n"],
                )

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        return filter(None, map(_message, t.select(f"SELECT * FROM {identifier(conversation)}")))

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        for table, *_ in list(self.headings(t)):
            found = (
                f"SELECT * FROM {identifier(table)}"
                f" WHERE {sieve(*map(identifier, t.columns(table)))}"
            )
            yield from ((table, said) for said in map(_message, t.select(found)) if said)

    def mend(self, m: Mending) -> None:
        from ..conversations.by_schema import refill_from_search

        refill_from_search(m)

    def conversation_key(self, t: Tables) -> tuple[str, str] | None:
        from ..sql.columns import primary_key

        keys = (
            (table, primary_key(t.db, table))
            for table in filter(_CONVERSATIONS.fullmatch, t.names())
        )
        return next(((table, key[0]) for table, key in keys if len(key) == 1), None)

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        key = self.conversation_key(t)
        return {key[0]: f"{identifier(key[1])} = {literal}"} if key else {}


def _message(row: Row) -> Message | None:
    """The longest text is what was said. The others follow it, with their columns' names."""
    texts = {
        name: unpacked(value)
        for name, value in row.items()
        if (value and isinstance(value, str))
        or (isinstance(value, bytes) and value.startswith(_ZSTD))
        if not name.startswith("storemend_")
    }
    if not texts:
        return None
    said = texts.pop(max(texts, key=lambda name: len(texts[name])))
    role = as_text(texts.pop("role", ""))
    times = (moment(value) for name, value in row.items() if re.search("time|_at$|date", name))
    rest = "\n".join(f"{name}: {text}" for name, text in texts.items())
    return Message(
        role,
        (Part("text", said), *[Part("text", rest)] * bool(rest)),
        next(filter(None, times), None),
    )


UNKNOWN = Unknown()


def app_of(t: Tables, place: str | None = None) -> App:
    """By its schema. Where several apps have the same, the one in whose place it lies."""
    likely = [APPS[place]] if place else []
    # A fork subclasses its original, which is the better guess.
    others = sorted(APPS.values(), key=lambda app: len(type(app).__mro__))
    return next(app for app in (*likely, *others, UNKNOWN) if app.knows(t))
