"""Decide which old rows the new store lacks, and under which keys they enter it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import apsw

from ..fileformat.records import Text, Value
from ..progress import Progress
from ..sql.connections import rows
from ..sql.inserting import as_stored, bindings, exactly
from ..sql.integrity import module_of
from ..sql.virtual import FULL_TEXT, VirtualTable
from ..text import identifier
from .shapes import (
    RivalRowsError,
    Shape,
    UnsureError,
    columns_of,
    origin_of,
    read_shapes,
    undeclared_references,
)
from .triggers import Triggers

Row = dict[str, Value]
_TIME = re.compile(r"(^|_)(time|timestamp|date|created|updated|modified)($|_)|_at$|edat$")


@dataclass(eq=False)
class Match:
    """The fate of one table's old rows."""

    shape: Shape
    total: int = 0
    present: set[int] = field(default_factory=set)
    """The positions of the old rows that the store has already."""
    kept_new: int = 0
    same_as: dict[Value, Value] = field(default_factory=dict)
    shift: int = 0
    """Added to every other integer key, so that the old rows keep their order."""

    @property
    def added(self) -> int:
        return self.total - len(self.present)

    def new_key(self, key: Value) -> Value:
        return self.same_as.get(key, key + self.shift if isinstance(key, int) else key)


class Matcher:
    def __init__(self, old: apsw.Connection, new: apsw.Connection, keep_new: bool) -> None:
        self._old, self._new, self._keep_new = old, new, keep_new
        self.encoding = new.pragma("encoding").replace("16", "16-")
        self.triggers = Triggers(new)
        theirs = read_shapes(old)
        self._shapes = {
            name: shape
            for name, shape in read_shapes(new).items()
            if name in theirs and set(shape.columns) == set(theirs[name].columns)
        }
        self.matches: dict[Shape, Match] = {}
        self.to_rebuild: list[str] = []
        self.notes: list[str] = []
        self._shapes |= {shape.name.lower(): shape for shape in self._virtual_shapes()}

    def run(self, progress: Progress) -> None:
        for shape in self._shapes.values():
            progress(f"Comparing {shape.name}", 0, 0)
            self.matches[shape] = self._match(shape)

    def _virtual_shapes(self) -> Iterator[Shape]:
        listed = "SELECT name, sql FROM sqlite_schema WHERE type='table' AND rootpage=0"
        for name, sql in rows(self._new, listed):
            table, columns = VirtualTable(name, sql, module_of(sql)), columns_of(self._new, name)
            if name.lower() in self.triggers.fed or table.module.endswith(("vocab", "aux")):
                continue
            if not columns or table.content == "" or columns != columns_of(self._old, name):
                self.notes.append(f"{name} ({table.module}) is not merged: the app must rebuild it")
            elif table.content in (None, f"{name}_content"):
                keyed = ["rowid", *columns] if table.module in FULL_TEXT else columns
                shape = Shape(name, keyed, unique=[keyed[:1]], is_virtual=True)
                if holder := self.triggers.rowids.get(name.lower()):
                    shape.points_at["rowid"] = holder
                yield shape
            else:
                self.to_rebuild.append(name)

    def _rows(self, db: apsw.Connection, shape: Shape) -> Iterator[Row]:
        names = [identifier(column) for column in shape.columns]
        scan = "" if shape.is_virtual else " NOT INDEXED"
        for row in db.execute(f"SELECT {exactly(names)} FROM {identifier(shape.name)}{scan}"):
            yield dict(zip(shape.columns, as_stored(row), strict=True))

    def _origins(self, shape: Shape) -> dict[str, Shape]:
        found = {c: origin_of(self._shapes, shape.name.lower(), c) for c in shape.columns}
        return {column: origin for column, origin in found.items() if origin}

    def translated(self, shape: Shape) -> Iterator[Row]:
        """The old rows, with the new keys of every table that is matched so far."""
        known = {c: self.matches[o] for c, o in self._origins(shape).items() if o in self.matches}
        for row in self._rows(self._old, shape):
            yield row | {column: match.new_key(row[column]) for column, match in known.items()}

    def _match(self, shape: Shape) -> Match:
        match, table, key = Match(shape), shape.name.lower(), shape.own_key
        unsettled = {c for c, origin in self._origins(shape).items() if origin not in self.matches}
        compared = [
            column
            for column in shape.columns
            if column not in unsettled and (table, column) not in self.triggers.counters
        ]
        theirs: dict[bytes, list[Value]] = defaultdict(list)
        for row in self._rows(self._new, shape):
            theirs[_digest(row, compared)].append(row[key] if key else None)
        natural = [columns for columns in shape.unique if not unsettled.intersection(columns)]
        for position, row in enumerate(self.translated(shape)):
            match.total += 1
            if twins := theirs.get(_digest(row, compared)):
                twin = twins.pop(twins.index(row[key]) if key and row[key] in twins[:50] else 0)
            elif theirs and (rival := self._rival(shape, natural, row)):
                match.kept_new += self._differs(shape, compared, row, rival)
                twin = rival[key] if key else None
            else:
                continue
            match.present.add(position)
            if key:
                match.same_as[row[key]] = twin
        if key:
            match.shift = self._shift(match, key)
        return match

    def _rival(self, shape: Shape, keys: list[list[str]], row: Row) -> Row | None:
        """The store's row with the same unique key."""
        names = [identifier(column) for column in shape.columns]
        for columns in keys:
            marks, bound = bindings([row[column] for column in columns], self.encoding)
            for found in rows(
                self._new,
                f"SELECT {exactly(names)} FROM {identifier(shape.name)}"
                f" WHERE ({', '.join(map(identifier, columns))}) = ({marks})",
                *bound,
            ):
                return dict(zip(shape.columns, as_stored(found), strict=True))
        return None

    def _differs(self, shape: Shape, compared: list[str], row: Row, rival: Row) -> bool:
        """A row that the app has made again differs in its times alone."""
        odd = [c for c in compared if row[c] != rival[c] and not _TIME.search(c)]
        if odd and not self._keep_new:
            raise RivalRowsError(
                f"both stores have a row of {shape.name} with one key and another {odd[0]}, "
                "and no foreign key explains it"
            )
        return bool(odd)

    def _shift(self, match: Match, key: str) -> int:
        shape = match.shape
        if not match.added:  # A second run: orphans point where the first run's shift put them.
            shifts = Counter(
                new - old
                for old, new in match.same_as.items()
                if isinstance(old, int) and isinstance(new, int)
            )
            if shifts and (shift := shifts.most_common(1)[0][0]):
                return shift
        taken = {value for (value,) in self._keys(self._new, shape, key)}
        holders = [
            (other, column)
            for other in self._shapes.values()
            for column, origin in self._origins(other).items()
            if origin is shape
        ]
        used = {value for holder in holders for (value,) in self._keys(self._old, *holder)}
        colliding = not taken.isdisjoint(used - match.same_as.keys())
        if colliding or any(old != new for old, new in match.same_as.items()):
            for other, column in undeclared_references(self._shapes, shape):
                if any(True for _ in self._keys(self._old, other, column)):
                    raise UnsureError(
                        f"keys of {shape.name} collide, and {other.name}.{column} seems to hold "
                        "them without a foreign key, so it could not follow their new values"
                    )
        if not colliding:
            return 0
        shift = int(max(taken)) + 1 - int(min(used))
        if max(used) + shift >= 2**63:
            raise UnsureError(f"keys of {shape.name} collide, and are too large to be moved")
        return shift

    def _keys(self, db: apsw.Connection, shape: Shape, column: str) -> apsw.Cursor:
        name, table = identifier(column), identifier(shape.name)
        return db.execute(f"SELECT DISTINCT {name} FROM {table} WHERE typeof({name}) = 'integer'")


def _digest(row: Row, columns: list[str]) -> bytes:
    typed = [(isinstance(row[column], Text), row[column]) for column in columns]
    return hashlib.blake2b(repr(typed).encode(), digest_size=16).digest()
