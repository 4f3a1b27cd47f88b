"""Read rows as they are stored, and tell equal ones, without holding a large value."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import apsw

from ..fileformat.records import MOST_COLUMNS, Text
from ..sql.inserting import exactly
from ..text import identifier
from .shapes import Shape

Row = dict[str, Any]
"""Of values as they are stored, and `Large` ones."""
TIME = re.compile(r"(^|_)(time|timestamp|date|created|started|updated|modified)($|_)|_at$|edat$")
BIRTH = re.compile(r"^(time_)?(created|started)(_?at)?(_ms)?$|^(at|timestamp|datetime_utc)$")
_CHANGING = re.compile(rf"{TIME.pattern}|status|state|outcome")
_TALLY = re.compile(r"(^|_)(count|tokens|cost|seq)($|_)")
_AT_ONCE = MOST_COLUMNS // 2  # Each column is asked for twice.
_LARGE = 2**20


class Large:
    """A value that stays in its store until it is written."""

    def __init__(self, db: apsw.Connection, table: str, column: str, rowid: int, kind: str) -> None:
        self._place, self._db, self.is_text = (table, column, rowid), db, kind == "text"

    def read(self) -> bytes:
        with closing(self._db.blob_open("main", *self._place, False)) as blob:
            return blob.read()

    @cached_property
    def _digest(self) -> bytes:
        hashed = hashlib.blake2b(bytes([self.is_text]))
        with self._db.blob_open("main", *self._place, False) as blob:
            while chunk := blob.read(_LARGE):
                hashed.update(chunk)
        return hashed.digest()

    def __repr__(self) -> str:
        return self._digest.hex()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Large) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


def stored_rows(
    db: apsw.Connection, shape: Shape, where: str = "", values: Iterable[apsw.SQLiteValue] = ()
) -> Iterator[Row]:
    asked, values = _asked_for(shape), tuple(values)
    whole = len(asked) > 1 or not where  # Several cursors must meet the rows in one order.
    source = f"{identifier(shape.name)}{' NOT INDEXED' * (whole and not shape.is_virtual)}"
    cursors = [
        db.execute(f"SELECT {some} FROM {source} WHERE {where or 1}", values) for some in asked
    ]
    for pieces in zip(*cursors, strict=True):
        both = list(chain(*pieces))
        yield {
            column: Large(db, shape.name, column, value, kind)
            if isinstance(kind, str)
            else Text(value)
            if kind
            else value
            for column, kind, value in zip(shape.columns, both[::2], both[1::2], strict=True)
        }


@lru_cache(maxsize=64)
def _asked_for(shape: Shape) -> list[str]:
    """For each column, whether it is text and its value; or a large one's type and rowid."""
    keys = {*shape.points_at, *chain(*shape.unique)}
    each = []
    for column in shape.columns:
        name = identifier(column)
        if column in keys or not shape.opens_blobs:
            each.append(exactly([name]))
            continue
        large, is_text = f"octet_length({name}) > {_LARGE}", f"typeof({name}) = 'text'"
        each.append(
            f"iif({large}, typeof({name}), {is_text}),"
            f" iif({large}, _rowid_, iif({is_text}, CAST({name} AS BLOB), {name}))"
        )
    return [", ".join(each[n : n + _AT_ONCE]) for n in range(0, len(each), _AT_ONCE)]


def digest(row: Row, columns: list[str]) -> bytes:
    typed = [(isinstance(row[column], Text), row[column]) for column in columns]
    return hashlib.blake2b(repr(typed).encode(), digest_size=16).digest()


def is_version_of(row: Row, other: Row, shape: Shape) -> bool:
    """Whether two rows with one integer key are one row, of which the app has changed a flag."""
    texts = {
        column
        for column in shape.columns
        if isinstance(row[column], bytes | Large) and other[column] is not None
        if not _CHANGING.search(column)
    }
    fixed = {*shape.points_at.keys() & row.keys(), *filter(BIRTH.search, shape.columns)}
    return bool(texts - fixed and fixed) and all(row[c] == other[c] for c in texts | fixed)


def says_more(column: str, old: Any, new: Any) -> bool:
    """Whether an old value is lost with its row. A time or a tally that has moved on is not."""
    if isinstance(old, int | float) and isinstance(new, int | float) and _TALLY.search(column):
        return old > new
    return old is not None and old != new and not (TIME.search(column) and new is not None)
