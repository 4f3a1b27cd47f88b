"""Keeps an exported transcript one tree, where events that it refers to are left out or lost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ...store.jsonl.jsontext import object_in
from ...store.jsonl.relinking import Chain

Rows = Iterable[tuple[int, str]]
"""Each event's number and text. The text of one that cannot be decoded is empty."""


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
