"""Insert the old rows that a matcher found lacking."""

from __future__ import annotations

from itertools import count
from typing import cast

import apsw

from ..conversations.tables import Tables
from ..progress import Progress
from ..sql.connections import bounded, rows
from ..sql.inserting import bindings
from ..sql.trigram import match_the_writer
from ..text import identifier
from .matching import Match, Matcher
from .rows import Large
from .shapes import UnsureError

_WRITER_AT = 96


def add_rows(db: apsw.Connection, matcher: Matcher, progress: Progress) -> None:
    """The caller holds a transaction, with foreign keys off."""
    match_the_writer(db, int.from_bytes(db.read("main", 0, _WRITER_AT, 4)[1]))
    counting = {table for table, _ in matcher.triggers.counters}
    # Rows that hold counts enter last, so that no trigger counts their children again.
    matches = list(reversed(matcher.matches.values()))
    matches.sort(key=lambda match: match.shape.name.lower() in counting)
    try:
        with matcher.triggers.acting(db):
            for match in matches:
                _add_rows(db, matcher, match, progress)
                _carry_sequence(db, matcher.old.db, match)
        matcher.app.unite(Tables(db, matcher.old.store), matcher.old)
        for name in map(identifier, matcher.to_rebuild):
            with bounded(db):
                db.execute(f"INSERT INTO {name}({name}) VALUES ('rebuild')")
    except (apsw.ConstraintError, apsw.SQLError, apsw.MismatchError, apsw.InterruptError) as error:
        raise UnsureError(f"the store does not accept the old rows: {error}") from error


def _add_rows(db: apsw.Connection, matcher: Matcher, match: Match, progress: Progress) -> None:
    shape = match.shape
    target = f"{identifier(shape.name)}({', '.join(map(identifier, shape.columns))})"
    large = list[Large]()
    # As a function's result, a value is copied less often than as a binding.
    db.create_scalar_function("storemend_large", lambda *n: large[cast(int, n[0])].read(), 1)
    for position, row in enumerate(matcher.translated(shape) if match.added else ()):
        if position not in match.present:
            large[:] = [value for value in row.values() if isinstance(value, Large)]
            marks, bound = bindings(
                [None if isinstance(v, Large) else v for v in row.values()], matcher.encoding
            )
            marks = _with_large(marks, list(row.values())) if large else marks
            db.execute(f"INSERT OR ABORT INTO {target} VALUES ({marks})", bound)
            progress(f"Adding to {shape.name}", position, match.total)


def _with_large(marks: str, values: list[object]) -> str:
    numbers, each = count(), marks.split(", ")
    for n, value in enumerate(values):
        if isinstance(value, Large):
            kind = "TEXT" if value.is_text else "BLOB"
            each[n] = f"CAST(storemend_large(ifnull(?, {next(numbers)})) AS {kind})"
    return ", ".join(each)


def _carry_sequence(db: apsw.Connection, old: apsw.Connection, match: Match) -> None:
    """The keys of lost rows stay spent, or a new row would adopt their orphans."""
    has_one = "SELECT 1 FROM sqlite_schema WHERE name='sqlite_sequence'"
    if match.added and rows(old, has_one) and rows(db, has_one):
        for (last,) in rows(old, "SELECT seq FROM sqlite_sequence WHERE name=?", match.shape.name):
            db.execute(
                "UPDATE sqlite_sequence SET seq = max(seq, ? + ?) WHERE name = ?",
                (last, match.shift, match.shape.name),
            )
