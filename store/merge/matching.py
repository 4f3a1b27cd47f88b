"""Decide which old rows the new store lacks, and under which keys they enter it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import apsw

from ..apps.app import App
from ..conversations.tables import Tables
from ..fileformat.records import Value
from ..progress import Progress
from ..sql.connections import rows
from ..sql.inserting import bindings
from ..sql.integrity import module_of
from ..sql.virtual import FULL_TEXT, VirtualTable
from ..text import identifier
from .namesakes import holders, new_names
from .rows import TIME, Row, digest, is_version_of, says_more, stored_rows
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


@dataclass(eq=False)
class Match:
    """The fate of one table's old rows."""

    shape: Shape
    total: int = 0
    present: set[int] = field(default_factory=set)
    """The positions of the old rows that the store has already."""
    kept_new: int = 0
    says_more: int = 0
    """Of those, how many have a value that the store's version lacks."""
    same_as: dict[Value, Value] = field(default_factory=dict)
    shift: int = 0
    """Added to every other integer key, so that the old rows keep their order."""

    @property
    def added(self) -> int:
        return self.total - len(self.present)

    def new_key(self, key: Value) -> Value:
        return self.same_as.get(key, key + self.shift if isinstance(key, int) else key)


class Matcher:
    def __init__(
        self,
        old: Tables,
        new: apsw.Connection,
        app: App,
        keep_new: bool,
        chosen: Mapping[str, str] = {},
    ) -> None:
        """`chosen` has, by table, the condition for the old rows to take. By default, all."""
        self.old, self.app = old, app
        self._old, self._new, self._keep_new, self._chosen = old.db, new, keep_new, chosen
        self.encoding = old.encoding
        self.triggers = Triggers(new)
        theirs = read_shapes(old.db, app)
        self._shapes = {
            name: shape.limited_to(theirs[name].columns)
            for name, shape in read_shapes(new, app).items()
            if name in theirs and not set(shape.columns).isdisjoint(theirs[name].columns)
        }
        self.matches: dict[Shape, Match] = {}
        self.to_rebuild: list[str] = []
        self.notes: list[str] = []
        self._shapes |= {shape.name.lower(): shape for shape in self._virtual_shapes()}
        table, column = app.conversation_key(old) or ("", "")
        key = table.lower(), column.lower()
        self.renamed = new_names(old.db, new, self._shapes, key, app.second_key)
        self._named_by = holders(self._shapes, key) if self.renamed else []

    def run(self, progress: Progress) -> None:
        for shape in self._shapes.values():
            progress(f"Comparing {shape.name}", 0, 0)
            self.matches[shape] = self._match(shape)

    def of(self, tables: tuple[str, ...]) -> list[Match]:
        return [match for shape, match in self.matches.items() if shape.name in tables]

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

    def _origins(self, shape: Shape) -> dict[str, Shape]:
        found = {c: origin_of(self._shapes, shape.name.lower(), c) for c in shape.columns}
        return {column: origin for column, origin in found.items() if origin}

    def translated(self, shape: Shape) -> Iterator[Row]:
        """The old rows, with the new keys of every table that is matched so far."""
        known = {c: self.matches[o] for c, o in self._origins(shape).items() if o in self.matches}
        naming = [column for table, column in self._named_by if table == shape.name.lower()]

        def translate(row: Row) -> Row:
            row |= {column: self.renamed.get(row[column], row[column]) for column in naming}
            return row | {column: match.new_key(row[column]) for column, match in known.items()}

        return map(
            translate, stored_rows(self._old, shape, self._chosen.get(shape.name.lower(), ""))
        )

    def _match(self, shape: Shape) -> Match:
        match, table, key = Match(shape), shape.name.lower(), shape.own_key
        if self._chosen.get(table) == "0":
            return match
        unsettled = {c for c, origin in self._origins(shape).items() if origin not in self.matches}
        compared = [
            column
            for column in shape.columns
            if column not in unsettled and (table, column) not in self.triggers.counters
        ]
        theirs: dict[bytes, list[Value]] = defaultdict(list)
        for row in stored_rows(self._new, shape):
            theirs[digest(row, compared)].append(row[key] if key else None)
        natural = [columns for columns in shape.unique if not unsettled.intersection(columns)]
        for position, row in enumerate(self.translated(shape)):
            match.total += 1
            if twins := theirs.get(digest(row, compared)):
                twin = twins.pop(twins.index(row[key]) if key and row[key] in twins[:50] else 0)
            elif theirs and (rival := self._rival(shape, natural, row)):
                match.kept_new += self._differs(shape, compared, row, rival)
                match.says_more += any(says_more(c, row[c], rival[c]) for c in compared)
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
        """The store's row with the same unique key, or its later version of this row."""
        own = [shape.own_key] if shape.own_key else []
        for columns in filter(None, (*keys, own)):
            marks, bound = bindings([row[column] for column in columns], self.encoding)
            where = f"({', '.join(map(identifier, columns))}) = ({marks})"
            for found in stored_rows(self._new, shape, where, bound):
                if columns is not own or is_version_of(row, found, shape):
                    return found
        return None

    def _differs(self, shape: Shape, compared: list[str], row: Row, rival: Row) -> bool:
        """A row that the app has made again differs in its times alone."""
        odd = [c for c in compared if row[c] != rival[c] and not TIME.search(c)]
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
