"""How much each table holds, so that a loss of history shows whatever the file's size says."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import apsw

from ..sql.connections import rows
from ..text import counted, identifier
from .backup_records import Backup

_HISTORY = re.compile(
    "message|session|conversation|chat|thread|turn|response|prompt|transcript|history|event|part",
    re.I,
)
_SAMPLES_COMPARED, _LARGEST_SAMPLED = 12, 100_000


class Holding(NamedTuple):
    rows: int = 0
    bytes: int = 0
    samples: str = ""
    """Short hashes of the rows at fixed rowids. New rows in the place of old ones differ."""


Holdings = dict[str, Holding]


def recorded_in(manifest: dict[str, Any]) -> Holdings | None:
    """The first release recorded none."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        listed = manifest["holdings"].items()
        return {name: Holding(int(n), int(size), str(marks)) for name, (n, size, marks) in listed}
    return None


def measure(db: apsw.Connection) -> Holdings:
    holdings = {}
    for name, without_rowid in rows(
        db,
        "SELECT name, wr FROM pragma_table_list WHERE name NOT GLOB 'sqlite_*'"
        " AND (type = 'table' OR type = 'shadow' AND name GLOB '*_content')",
    ):
        size, samples = 0, ""
        with suppress(apsw.SQLError):  # A computed column may need a function of the app.
            ((size,),) = rows(db, "SELECT payload FROM dbstat('main', 1) WHERE name = ?", name)
            samples = _samples(db, name) if _HISTORY.search(name) and not without_rowid else ""
        holdings[name] = Holding(count_rows(db, name), size, samples)
    return holdings


def count_rows(db: apsw.Connection, table: str) -> int:
    for plan in ("", "NOT INDEXED"):  # An index may need a collation of the app.
        with suppress(apsw.SQLError):
            return int(rows(db, f"SELECT count(*) FROM {identifier(table)} {plan}")[0][0])
    return 0


def _samples(db: apsw.Connection, table: str) -> str:
    """Of each row's longest value, which counters and times leave alone."""
    names = (
        identifier(name) for (name,) in rows(db, "SELECT name FROM pragma_table_info(?)", table)
    )
    values = ", ".join(
        f"iif(octet_length({name}) < {_LARGEST_SAMPLED}, CAST({name} AS BLOB), x'')"
        for name in names
    )
    query = f"SELECT {values} FROM {identifier(table)} WHERE _rowid_ >= ? ORDER BY _rowid_ LIMIT 1"
    marks: dict[str, None] = {}
    for rowid in (step << power >> 2 for power in range(40) for step in (4, 5, 6, 7)):
        for row in rows(db, query, rowid):
            marks[hashlib.sha256(max(row, key=len)).hexdigest()[:8]] = None
    return " ".join(marks)


def weighty(holdings: Holdings) -> Holdings:
    """The tables whose loss would matter, largest first. Locks and queues empty all the time."""
    total = sum(held.bytes for held in holdings.values())
    return {
        name: held
        for name, held in sorted(holdings.items(), key=lambda item: -item[1].bytes)
        if held.bytes >= max(total / 10, 2000)
        or (_HISTORY.search(name) and (held.bytes > total / 100 or held.rows >= 100))
    }


def fewer_rows(old: Holdings, now: dict[str, int]) -> str | None:
    for name, was in weighty(old).items():
        if was.rows and 2 * (left := now.get(name, 0)) <= was.rows:
            return f"{name} went from {counted(was.rows, 'row')} to {left:,}"
    return None


def shrinkage(old: Holdings, new: Holdings) -> str | None:
    """How the history shrank sharply between two states, if it did."""
    if fewer := fewer_rows(old, {name: held.rows for name, held in new.items()}):
        return fewer
    for name, was in weighty(old).items():
        now, marks = new.get(name, Holding()), was.samples.split()[-_SAMPLES_COMPARED:]
        if 2 * now.bytes < was.bytes:
            return f"{name} lost most of its content"
        if len(marks) >= 4 and 4 * len(set(marks) & set(now.samples.split())) <= len(marks):
            return f"most rows of {name} gave way to others"
    return None


def fuller_than(backup: Backup, others: list[Backup]) -> Iterator[tuple[Backup, str]]:
    """Those of the others that hold far more history, each with the sign of it."""
    if (new := recorded_in(backup._manifest)) is not None:
        for other in others:
            if why := shrinkage(recorded_in(other._manifest) or {}, new):
                yield other, why
