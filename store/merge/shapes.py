"""What a merge must know of each table: its keys, and where its columns point."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

import apsw

from ..apps.app import App
from ..apps.ledgers import LEDGERS, read_migrations
from ..conversations.orphans import Link, links_of
from ..sql import columns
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
    opens_blobs: bool = False
    """Whether SQLite can read a value of it piece by piece."""

    def limited_to(self, others: list[str]) -> Shape:
        """Columns that an upgrade has added take their defaults."""
        kept = set(self.columns).intersection(others)
        return replace(
            self,
            columns=[column for column in self.columns if column in kept],
            own_key=self.own_key if self.own_key in kept else None,
            unique=[key for key in self.unique if kept.issuperset(key)],
            points_at={c: target for c, target in self.points_at.items() if c in kept},
        )


class UnsureError(Exception):
    """Why the stores cannot be merged."""


class OtherVersionError(UnsureError):
    """The app's own migration may make the schemas agree."""


class ForeignError(UnsureError):
    """It is no state of this store, as far as can be told."""


class RivalRowsError(UnsureError):
    """Both stores have a row under one key."""


def read_shapes(db: apsw.Connection, app: App) -> dict[str, Shape]:
    """The ordinary tables by their names in lower case, parents first."""
    prefixes = tuple(f"{name}_" for name in _unusable_virtual_tables(db))
    ledgers = {each.table for each in LEDGERS if each.version.lower() in columns_of(db, each.table)}
    listed = rows(db, "SELECT name FROM pragma_table_list WHERE schema='main' AND type='table'")
    names = sorted(n for (n,) in listed if not n.startswith(("sqlite_", *prefixes)))
    links = links_of(db, app.implied)
    shapes = {n.lower(): _shape(db, n, links) for n in names if n not in ledgers}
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
    return [column.name.lower() for column in columns.columns_of(db, table) if not column.hidden]


def _shape(db: apsw.Connection, name: str, links: list[Link]) -> Shape:
    shape, declared = Shape(name, columns_of(db, name)), columns.columns_of(db, name)
    has_rowid = rows(db, "SELECT 1 FROM pragma_table_list(?) WHERE NOT wr", name)
    odd = any(column.hidden or column.name.lower() == "_rowid_" for column in declared)
    shape.opens_blobs = bool(has_rowid) and not odd
    for parent, sources, targets in (link.key for link in links if link.child == name):
        for source, target in zip(sources, targets, strict=True):
            shape.points_at[source.lower()] = (parent.lower(), target.lower())
    keys = ([column.lower() for column in key] for key in columns.unique_keys(db, name))
    shape.unique = [key for key in keys if set(key) <= set(shape.columns)]
    primary = [column for column in declared if column.key_position]
    if len(primary) == 1 and "INT" in primary[0].type.upper():
        key = [primary[0].name.lower()]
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


def versions(db: apsw.Connection) -> dict[str, str]:
    number, version = db.pragma("user_version"), read_migrations(db).version
    return {"user_version": str(number or ""), "schema version": version or ""}


def version_order(old: apsw.Connection, new: apsw.Connection) -> int:
    """Below 0 if the old store's schema is the older one; 0 if nothing tells them apart."""
    for was, now in zip(versions(old).values(), versions(new).values(), strict=True):
        if was and now and was != now:
            is_older = int(was) < int(now) if (was + now).isdecimal() else was < now
            return -1 if is_older else 1
    return 0


def require_same_schema(
    old: apsw.Connection, new: apsw.Connection, app: App, *, upgraded: bool = False
) -> None:
    """If the app may have been `upgraded`, it is enough that the store has every old column."""
    theirs, ours = read_shapes(old, app), read_shapes(new, app)
    if theirs and not ours:
        raise UnsureError("the store has no tables")
    if old.pragma("encoding") != new.pragma("encoding"):
        raise UnsureError("the two stores keep their text in different encodings")
    if theirs and theirs.keys().isdisjoint(ours):
        raise UnsureError("the two stores have no table in common")
    # A salvage whose header was lost has 0, and then the columns must decide alone.
    for (what, was), now in zip(versions(old).items(), versions(new).values(), strict=True):
        if was and was != now and not upgraded:
            raise OtherVersionError(f"the salvage has {what} {was}, and the store {now or 'none'}")
    for name, shape in theirs.items():
        # Apps make some tables only when they first need them.
        if not rows(old, f"SELECT 1 FROM {identifier(shape.name)} LIMIT 1"):
            continue
        if name not in ours:
            raise OtherVersionError(f"the store has no table {shape.name}, so the schemas differ")
        odd = set(shape.columns) ^ set(ours[name].columns)
        if upgraded:
            held = f"SELECT 1 FROM {identifier(shape.name)} WHERE {{}} NOT NULL LIMIT 1"
            odd = {
                c
                for c in odd
                if c in shape.columns and rows(old, held.replace("{}", identifier(c)))
            }
        if odd:
            column = f"{shape.name}.{min(odd)}"
            raise OtherVersionError(f"only one of the stores has the column {column}")
