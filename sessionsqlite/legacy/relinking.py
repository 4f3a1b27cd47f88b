"""Keeps an exported transcript one tree, where events that it refers to are left out or lost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from ...store.jsonl.jsontext import Object, edit, name_in, object_in
from .transcript import links_of

Rows = Iterable[tuple[int, str]]
"""Each event's number and text. The text of one that cannot be decoded is empty."""


class Chain:
    def __init__(self) -> None:
        self._present: set[str | None] = set()
        self._tip: str | None = None

    def attach(self, text: str, fields: Object, stand_ins: Mapping[str | None, str | None]) -> str:
        """A link to an absent event leads to its stand-in, or else to the newest event."""
        changes: Object = {}
        for name in links_of(fields):
            if name in fields and (link := name_in(fields[name])) not in self._present:
                wanted = stand_ins.get(link, self._tip)
                if wanted != fields[name]:
                    changes[name] = wanted
        if own := name_in(fields.get("id")):
            self._present.add(own)
            if fields.get("type") == "leaf":
                self._tip = name_in(changes.get("targetId", fields.get("targetId")))
            elif fields.get("type") != "session" and fields.get("appendMode") != "side":
                self._tip = own
        return edit(text, changes) if changes else text


def bridged(rows: Rows, note: Callable[[int, str], None]) -> Iterator[tuple[int, str]]:
    """The app would show nothing before a lost event. `note` is told each number and fault."""
    chain = Chain()
    for seq, text in rows:
        if not (fields := object_in(text)):
            note(seq, "is garbled, and was written as it is")
        linked = chain.attach(text, fields, {None: None})
        if linked != text:
            note(seq, "refers to one that is lost, and was linked to the history before it")
        yield seq, linked
