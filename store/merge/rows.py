"""Read rows as they are stored, and tell equal ones, with few copies of a large value."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import apsw

from ..fileformat.records import MOST_COLUMNS, Text, Value
from ..sql.inserting import as_stored, exactly
from ..text import identifier
from .shapes import Shape

Row = dict[str, Value]
TIME = re.compile(r"(^|_)(time|timestamp|date|created|started|updated|modified)($|_)|_at$|edat$")
BIRTH = re.compile(r"^(time_)?(created|started)(_?at)?(_ms)?$|^(at|timestamp|datetime_utc)$")
_CHANGING = re.compile(rf"{TIME.pattern}|status|state|outcome")
_AT_ONCE = MOST_COLUMNS // 2  # Each column is asked for twice.


def stored_rows(
    db: apsw.Connection, shape: Shape, where: str = "", values: Iterable[apsw.SQLiteValue] = ()
) -> Iterator[Row]:
    names, values = [identifier(column) for column in shape.columns], tuple(values)
    whole = len(names) > _AT_ONCE or not where  # Several cursors must meet rows in one order.
    source = f"{identifier(shape.name)}{' NOT INDEXED' * (whole and not shape.is_virtual)}"
    cursors = [
        db.execute(
            f"SELECT {exactly(names[n : n + _AT_ONCE])} FROM {source} WHERE {where or 1}", values
        )
        for n in range(0, len(names), _AT_ONCE)
    ]
    yield from map(
        lambda *pieces: dict(zip(shape.columns, chain(*map(as_stored, pieces)), strict=True)),
        *cursors,
    )


def digest(row: Row, columns: list[str]) -> bytes:
    hashed = hashlib.blake2b(digest_size=16)
    for value in (row[column] for column in columns):
        if isinstance(value, bytes):
            hashed.update(b"%c%d:" % (b"bt"[isinstance(value, Text)], len(value)))
            hashed.update(value)
        else:
            hashed.update(f"{value!r},".encode())
    return hashed.digest()


def is_version_of(row: Row, other: Row, shape: Shape) -> bool:
    """Whether two rows with one integer key are one row, of which the app has changed a flag."""
    texts = [
        column
        for column in shape.columns
        if isinstance(row[column], bytes)
        and other[column] is not None
        and not _CHANGING.search(column)
    ]
    fixed = [*shape.points_at.keys() & row.keys(), *filter(BIRTH.search, shape.columns)]
    return (
        bool(set(texts) - set(fixed))
        and bool(fixed)
        and all(row[c] == other[c] for c in (*texts, *fixed))
    )
