"""Two conversations with one id stay two: the old one gets another."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import apsw

from ..fileformat.records import Text, Value
from ..sql.inserting import bindings
from ..text import identifier
from .rows import BIRTH, Row, digest, stored_rows
from .shapes import Column, Shape

_MARK = b"storemend"


def holders(shapes: dict[str, Shape], key: Column) -> list[Column]:
    """The key's own column, and all that lead to it by foreign keys."""
    found = [key]
    for target in found:
        found += [
            (name, column)
            for name, shape in shapes.items()
            for column, points_at in shape.points_at.items()
            if points_at == target and (name, column) not in found
        ]
    return found


def new_names(
    old: apsw.Connection,
    new: apsw.Connection,
    shapes: dict[str, Shape],
    key: Column,
    second_key: Callable[[str, str], str],
) -> dict[Value, Value]:
    """The same for the same old conversation, so that a second merge finds it again."""
    shape, column = shapes.get(key[0]), key[1]
    if not shape or column == shape.own_key or column not in shape.columns:
        return {}
    encoding = new.pragma("encoding").replace("16", "16-")

    def holding(db: apsw.Connection, table: Shape, holder: str, name: Value) -> Iterator[Row]:
        marks, bound = bindings([name], encoding)
        return stored_rows(db, table, f"{identifier(holder)} = {marks}", bound)

    def traits(db: apsw.Connection, name: Value) -> set[bytes]:
        """What its children have that no other conversation's would."""
        return {
            digest(row, columns)
            for table, holder in holders(shapes, key)[1:]
            for row in (holding(db, shapes[table], holder, name) if table != key[0] else ())
            for columns in _telling(shapes[table], holder)
        }

    names: dict[Value, Value] = {}
    births = [c for c in shape.columns if BIRTH.search(c) or c.endswith("session_id")]
    for row in stored_rows(old, shape):
        name = row[column]
        for rival in holding(new, shape, column, name) if isinstance(name, Text) else ():
            differs = any(row[c] != rival[c] and None not in (row[c], rival[c]) for c in births)
            # A placeholder's time is a guess.
            guessed = any(
                isinstance(v, Text) and _MARK in bytes(v) for v in (*row.values(), *rival.values())
            )
            if differs and not guessed and traits(old, name).isdisjoint(traits(new, name)):
                assert isinstance(name, Text)
                mark = digest(row, [column, *births]).hex()[:8]
                names[name] = Text(
                    second_key(name.decode(encoding, "replace"), mark).encode(encoding)
                )
    return names


def _telling(shape: Shape, holder: str) -> Iterator[list[str]]:
    own = [column for column in shape.columns if column not in (holder, shape.own_key)]
    yield from [own] * bool(own)
    yield from (key for key in shape.unique if holder not in key)
