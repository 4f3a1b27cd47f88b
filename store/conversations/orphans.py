"""Rows whose parent row is lost: count them and, if asked, invent the least that holds them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import apsw

from ..fileformat.records import Value
from ..sql.catalog import Catalog
from ..sql.columns import ForeignKey, columns_of, foreign_keys, primary_key
from ..sql.connections import rows
from ..sql.inserting import as_stored, bindings, exactly
from ..text import identifier

_ROUNDS = 8
_PLACEHOLDER = "recovered"


class Link(NamedTuple):
    child: str
    key: ForeignKey


Describe = Callable[[Link, dict[str, Any]], Mapping[str, Any] | None]
"""Given a lacking parent's key, all that is known of it; None if it is not to be invented."""


def count_orphans(db: apsw.Connection, catalog: Catalog, hit: set[str]) -> Counter[str]:
    """By table, among those with a parent in `hit`, whose names are in lower case."""
    counts = Counter[str]()
    for name, keys in catalog.foreign_keys.items():
        if any(key.parent.lower() in hit for key in keys):
            try:
                ((counts[name],),) = rows(
                    db,
                    "SELECT count(DISTINCT rowid) + count(*) - count(rowid)"
                    " FROM pragma_foreign_key_check(?)",
                    name,
                )
            except apsw.SQLError:
                continue  # A foreign key that names no unique columns.
    return counts


def links_of(db: apsw.Connection, implied: Mapping[str, tuple[str, str]] = {}) -> list[Link]:
    """The foreign keys, and for columns without one, the table and key that their name implies."""
    listed = rows(db, "SELECT name FROM sqlite_schema WHERE type='table' AND rootpage")
    tables = {name.lower(): name for (name,) in listed}
    links = []
    for child in tables.values():
        keys = foreign_keys(db, child)
        declared = {column for key in keys for column in key.columns}
        for name in (column.name for column in columns_of(db, child)):
            if name in implied and name not in declared and implied[name] != (child, name):
                keys.append(ForeignKey(implied[name][0], [name], [implied[name][1]]))
        links += [
            Link(child, key._replace(parent=tables[key.parent.lower()]))
            for key in keys
            if key.parent.lower() in tables and len(key.columns) == len(key.targets)
        ]
    return links


def lacking_parent(child: str, key: ForeignKey) -> str:
    """The condition that a row is an orphan. `child` is its table's name in the query."""
    held = [f"{child}.{identifier(column)}" for column in key.columns]
    matches = (f"parent.{identifier(t)} = {c}" for t, c in zip(key.targets, held, strict=True))
    return (
        f"{' AND '.join(f'{column} NOT NULL' for column in held)} AND NOT EXISTS"
        f" (SELECT 1 FROM {identifier(key.parent)} AS parent WHERE {' AND '.join(matches)})"
    )


def stub_parents(
    db: apsw.Connection,
    links: list[Link],
    encoding: str,
    describe: Describe = lambda link, key: key,
) -> tuple[dict[str, list[tuple[Any, ...]]], list[str]]:
    """Returns the keys invented for each table, and notes on those that could not be."""
    invented: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    refused: dict[str, str] = {}
    for _ in range(_ROUNDS):  # A stub may need a parent of its own.
        before = sum(map(len, invented.values()))
        for link in links:
            parent = link.key.parent
            for key, shared in _missing(db, link):
                if not (known := describe(link, dict(zip(link.key.targets, key, strict=True)))):
                    continue
                if error := add_row(db, parent, {**known, **shared}, encoding):
                    refused[parent] = error
                else:
                    invented[parent].append(key)
        if before == sum(map(len, invented.values())):
            break
    notes = [f"some parents could not be invented in {t}: {why}" for t, why in refused.items()]
    return invented, notes


def _missing(db: apsw.Connection, link: Link) -> list[tuple[tuple[Value, ...], dict[str, Value]]]:
    """Each lacking key, with what a child knows of the parent's own foreign keys."""
    child, key = link
    theirs = {column for other in foreign_keys(db, key.parent) for column in other.columns}
    own = {column.name for column in columns_of(db, child)}
    shared = sorted((theirs & own).difference(key.columns, key.targets))
    picked = [f"child.{identifier(column)}" for column in (*key.columns, *shared)]
    width = len(key.columns)
    found = rows(
        db,
        f"SELECT {exactly(picked)} FROM {identifier(child)} AS child"
        f" WHERE {lacking_parent('child', key)} GROUP BY {', '.join(picked[:width])}",
    )
    return [
        (tuple(values[:width]), dict(zip(shared, values[width:], strict=True)))
        for values in map(as_stored, found)
    ]


def required_columns(db: apsw.Connection, table: str) -> dict[str, str]:
    """Those that an insert must name, with their declared types."""
    key = primary_key(db, table)
    return {
        column.name: column.type.upper()
        for column in columns_of(db, table)
        if column.not_null and column.default is None and not column.hidden
        if ([column.name], column.type.upper()) != (key, "INTEGER")
    }


def add_row(db: apsw.Connection, table: str, given: Mapping[str, Any], encoding: str) -> str:
    """Returns why it failed, if it did.

    What the table requires beyond `given` is blank; else made to pass a UNIQUE; else a
    neighbour's, for a CHECK.
    """
    name, known = identifier(table), {column.lower() for column in given}
    required = {
        c: kind for c, kind in required_columns(db, table).items() if c.lower() not in known
    }
    marks, bound = bindings(list(given.values()), encoding)
    columns = ", ".join(map(identifier, [*given, *required]))
    blanks = [_blank(db, table, column, kind) for column, kind in required.items()]
    number = f"(SELECT count(*) FROM {name})"
    unique = [f"'{_PLACEHOLDER}-' || {number}" if b.startswith("'r") else b for b in blanks]
    unique = [f"-1 - {number}" if blank == "0" else blank for blank in unique]
    borrowed = [
        blank if blank in ("'{}'", "0") else f"(SELECT {identifier(column)} FROM {name} LIMIT 1)"
        for blank, column in zip(blanks, required, strict=True)
    ]
    problem = ""
    for filler in (blanks, unique, borrowed):
        try:
            values = ", ".join([marks, *filler])
            db.execute(f"INSERT OR ABORT INTO {name}({columns}) VALUES ({values})", bound)
        except (apsw.ConstraintError, apsw.MismatchError, apsw.SQLError) as error:
            problem = str(error)
        else:
            return ""
    return problem


def _blank(db: apsw.Connection, table: str, column: str, kind: str) -> str:
    """An SQL literal of the kind that the column holds. Apps parse their JSON columns."""
    name = identifier(column)
    sample = rows(
        db, f"SELECT typeof({name}), hex(substr({name}, 1, 1)) FROM {identifier(table)} LIMIT 1"
    )
    held, first = sample[0] if sample else ("", "")
    if held == "text" or (not held and any(word in kind for word in ("CHAR", "CLOB", "TEXT"))):
        return {"7B": "'{}'", "5B": "'[]'"}.get(first.replace("00", ""), f"'{_PLACEHOLDER}'")
    return "x''" if held == "blob" or "BLOB" in kind else "0"
