"""What a merge must know of each table: its keys, and where its columns point."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import apsw

from ..apps.ledgers import read_migrations
from ..sql.columns import foreign_keys
from ..sql.connections import rows
from ..sql.integrity import virtual_tables
from ..text import identifier

Column = tuple[str, str]
"""A table and one of its columns, both in lower case."""


@dataclass(eq=False)
class Shape:
    name: str
    columns: list[str]
    """In lower case, without the generated ones."""
    own_key: str | None = None
    """An integer primary key that this table hands out itself."""
    unique: list[list[str]] = field(default_factory=list)
    """The other keys, which mean something outside this store."""
    points_at: dict[str, Column] = field(default_factory=dict)
    is_virtual: bool = False


class UnsureError(Exception):
    """Why the stores cannot be merged."""


class OtherVersionError(UnsureError):
    """The app's own migration may make the schemas agree."""


class RivalRowsError(UnsureError):
    """Both stores have a row under one key."""


def read_shapes(db: apsw.Connection) -> dict[str, Shape]:
    """The ordinary tables by their names in lower case, parents first."""
    prefixes = tuple(f"{name}_" for name in _unusable_virtual_tables(db))
    ledger = read_migrations(db).ledger
    listed = rows(db, "SELECT name FROM pragma_table_list WHERE schema='main' AND type='table'")
    names = sorted(n for (n,) in listed if not n.startswith(("sqlite_", *prefixes)) and n != ledger)
    shapes = {name.lower(): _shape(db, name) for name in names}
    ordered: dict[str, Shape] = {}

    def visit(name: str, above: set[str]) -> None:
        if name in shapes and name not in ordered and name not in above:
            for parent, _ in shapes[name].points_at.values():
                visit(parent, above | {name})
            ordered[name] = shapes[name]

    for name in shapes:
        visit(name, set())
    return ordered


def _unusable_virtual_tables(db: apsw.Connection) -> list[str]:
    return [name for name, _ in virtual_tables(db) if not columns_of(db, name)]


def columns_of(db: apsw.Connection, table: str) -> list[str]:
    """Empty for a virtual table that needs an extension."""
    try:
        listed = rows(db, "SELECT name FROM pragma_table_xinfo(?) WHERE NOT hidden", table)
    except apsw.SQLError:
        return []
    return [name.lower() for (name,) in listed]


def _shape(db: apsw.Connection, name: str) -> Shape:
    shape = Shape(name, columns_of(db, name))
    for parent, sources, targets in foreign_keys(db, name):
        for source, target in zip(sources, targets, strict=False):
            shape.points_at[source.lower()] = (parent.lower(), target.lower())
    indexes = rows(
        db, 'SELECT name, origin, partial FROM pragma_index_list(?) WHERE "unique"', name
    )
    for index, _, partial in indexes:
        key = [
            (c or "").lower() for (c,) in rows(db, "SELECT name FROM pragma_index_info(?)", index)
        ]
        if not partial and set(key) <= set(shape.columns):
            shape.unique.append(key)
    primary = rows(db, "SELECT lower(name), type FROM pragma_table_info(?) WHERE pk", name)
    if len(primary) == 1 and "INT" in primary[0][1].upper():
        key = [primary[0][0]]
        shape.unique = [other for other in shape.unique if other != key]
        if key[0] in shape.points_at or _is_singleton(db, name, key[0]):
            shape.unique.append(key)
        else:
            shape.own_key = key[0]
    return shape


def _is_singleton(db: apsw.Connection, table: str, key: str) -> bool:
    ((sql,),) = rows(db, "SELECT sql FROM sqlite_schema WHERE type='table' AND name=?", table)
    return bool(re.search(rf"CHECK\s*\(\W*{re.escape(key)}\W*=\s*\d", sql, re.I))


def origin_of(shapes: dict[str, Shape], table: str, column: str) -> Shape | None:
    """The table whose own integer key this column holds, by way of any foreign keys."""
    for _ in range(len(shapes) + 1):
        if not (shape := shapes.get(table)):
            break
        if column == shape.own_key:
            return shape
        table, column = shape.points_at.get(column, ("", ""))
    return None


def undeclared_references(shapes: dict[str, Shape], parent: Shape) -> list[tuple[Shape, str]]:
    """Columns that, going by their names, hold the table's keys without saying so."""
    plural = parent.name.lower()
    singular = re.sub(r"ies$", "y", plural).removesuffix("s")
    named = rf"(^|_)({re.escape(singular)}|{re.escape(plural)})"
    return [
        (shape, column)
        for shape in shapes.values()
        for column in shape.columns
        if column not in shape.points_at and (shape, column) != (parent, parent.own_key)
        if re.search(rf"{named}(_?(row)?id)?$", column)
        or (shape is parent and column in ("parent", "parent_id"))
        or (shape.is_virtual and column == "rowid" and re.search(f"{named}(_|$)", shape.name, re.I))
    ]


def require_same_schema(old: apsw.Connection, new: apsw.Connection) -> None:
    theirs, ours = read_shapes(old), read_shapes(new)
    if theirs and not ours:
        raise UnsureError("the store has no tables")
    if old.pragma("encoding") != new.pragma("encoding"):
        raise UnsureError("the two stores keep their text in different encodings")
    if theirs and theirs.keys().isdisjoint(ours):
        raise UnsureError("the two stores have no table in common")
    # A salvage whose header was lost has 0, and then the columns must decide alone.
    for what, was, now in (
        ("user_version", old.pragma("user_version"), new.pragma("user_version")),
        ("schema version", read_migrations(old).version, read_migrations(new).version),
    ):
        if was and was != now:
            raise OtherVersionError(f"the salvage has {what} {was}, and the store {now or 'none'}")
    for name, shape in theirs.items():
        # Apps make some tables only when they first need them.
        if not rows(old, f"SELECT 1 FROM {identifier(shape.name)} LIMIT 1"):
            continue
        if name not in ours:
            raise OtherVersionError(f"the store has no table {shape.name}, so the schemas differ")
        if odd := set(shape.columns) ^ set(ours[name].columns):
            column = f"{shape.name}.{min(odd)}"
            raise OtherVersionError(f"only one of the stores has the column {column}")
