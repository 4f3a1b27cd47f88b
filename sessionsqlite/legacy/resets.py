"""The part of a transcript that follows its last `reset`, as a transcript of its own.

The file-backed release does not know that event, and would send all before it to the model.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...store.jsonl.jsontext import Object, name_in, object_in
from ...store.jsonl.relinking import Chain
from .entries import part
from .relinking import Rows

_CARRIED_ROLES = ("user", "assistant", "toolResult")


class Reset(NamedTuple):
    seq: int
    fields: Object


def last_reset(rows: Rows) -> Reset | None:
    found = None
    for seq, text in rows:
        if '"reset"' in text and (fields := object_in(text)).get("type") == "reset":
            found = Reset(seq, fields)
    return found


def carried_over(rows: Rows, reset: Reset) -> set[int]:
    """The messages that a reset keeps: those on its branch, from its `firstKeptEntryId` on."""
    if not (first := name_in(reset.fields.get("firstKeptEntryId"))):
        return set()
    earlier: dict[str | None, tuple[str | None, int | None]] = {}
    tip = None
    for seq, text in rows:
        fields = object_in(text)
        if seq < reset.seq and (own := name_in(fields.get("id"))):
            kind, role = fields.get("type"), part(fields, "message").get("role")
            parent = name_in(fields.get("targetId" if kind == "leaf" else "parentId", tip))
            earlier[own] = parent, seq if kind == "message" and role in _CARRIED_ROLES else None
            tip = own
    kept: set[int] = set()
    own = name_in(reset.fields.get("parentId", tip))
    while own in earlier:
        parent, number = earlier.pop(own)
        if number is not None:
            kept.add(number)
        if own == first:
            return kept
        own = parent
    return set()


def after(rows: Rows, reset: Reset, kept: set[int]) -> Iterator[str]:
    """A link to an event that is left behind leads to the newest one, as in the new release."""
    chain, reset_id = Chain(), name_in(reset.fields.get("id"))
    stand_ins: dict[str | None, str | None] = {reset_id: None}
    for seq, text in rows:
        if text and (seq > reset.seq or seq in kept):
            fields = object_in(text)
            yield chain.attach(text, fields, stand_ins)
            if seq in kept:
                stand_ins[reset_id] = name_in(fields.get("id"))
