"""Rows whose parent row is lost: count them and, if asked, invent the least that holds them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import apsw

from ..fileformat.records import Value
from ..fileformat.trees import Table
from ..sql.catalog import Catalog
from ..sql.columns import foreign_keys
from ..sql.connections import rows
from ..sql.inserting import as_stored, bindings, exactly
from ..text import identifier

_ROUNDS = 8
_PLACEHOLDER = "recovered"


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


def stub_parents(
    db: apsw.Connection, catalog: Catalog, encoding: str
) -> tuple[dict[str, list[tuple[Any, ...]]], list[str]]:
    """Returns the keys invented for each table, and notes on those that could not be."""
    invented: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    tables = {table.name.lower(): table for table in catalog.tables}
    refused: dict[str, str] = {}
    for _ in range(_ROUNDS):  # A stub may need a parent of its own.
        before = sum(map(len, invented.values()))
        for child in catalog.tables:
            for name, sources, targets in foreign_keys(db, child.name):
                if not (parent := tables.get(name.lower())) or len(sources) != len(targets):
                    continue
                for key, shared in _missing(db, child, sources, parent, targets):
                    given = shared | dict(zip(targets, key, strict=True))
                    if error := _add_stub(db, parent, given, len(invented[parent.name]), encoding):
                        refused[parent.name] = error
                    else:
                        invented[parent.name].append(key)
        if before == sum(map(len, invented.values())):
            break
    notes = [f"some parents could not be invented in {t}: {why}" for t, why in refused.items()]
    return invented, notes


def _missing(
    db: apsw.Connection,
    child: Table,
    sources: list[str],
    parent: Table,
    targets: list[str],
) -> list[tuple[tuple[Value, ...], dict[str, Value]]]:
    """Each lacking key, with what a child knows of the parent's own foreign keys."""
    theirs = {column for _, columns, _ in foreign_keys(db, parent.name) for column in columns}
    shared = sorted(theirs.intersection(child.columns).difference(sources, targets))
    keys = [f"child.{identifier(column)}" for column in sources]
    matches = (f"parent.{identifier(t)} = {key}" for t, key in zip(targets, keys, strict=True))
    picked = [*keys, *(f"child.{identifier(column)}" for column in shared)]
    found = rows(
        db,
        f"SELECT {exactly(picked)} FROM {identifier(child.name)} AS child"
        f" WHERE {' AND '.join(f'{key} NOT NULL' for key in keys)} AND NOT EXISTS"
        f" (SELECT 1 FROM {identifier(parent.name)} AS parent WHERE {' AND '.join(matches)})"
        f" GROUP BY {', '.join(keys)}",
    )
    result = []
    for values in map(as_stored, found):
        key, rest = values[: len(keys)], values[len(keys) :]
        result.append((tuple(key), dict(zip(shared, rest, strict=True))))
    return result


def _add_stub(
    db: apsw.Connection, table: Table, given: dict[str, Value], number: int, encoding: str
) -> str:
    """Try blank values, then ones that pass a UNIQUE, then a neighbour's for a CHECK."""
    name, known = identifier(table.name), {column.lower() for column in given}
    required = [
        (column, kind.upper())
        for _, column, kind, not_null, default, _ in rows(
            db, "SELECT * FROM pragma_table_info(?)", table.name
        )
        if not_null and default is None and column.lower() not in known
        if column != table.rowid_alias
    ]
    marks, bound = bindings(list(given.values()), encoding)
    columns = ", ".join(map(identifier, [*given, *(column for column, _ in required)]))
    blanks = [_blank(db, table, column, kind) for column, kind in required]
    unique = [f"'{_PLACEHOLDER}-{number}'" if b.startswith("'r") else b for b in blanks]
    unique = [str(-1 - number) if blank == "0" else blank for blank in unique]
    borrowed = [
        b if b == "'{}'" or b == "0" else f"(SELECT {identifier(column)} FROM {name} LIMIT 1)"
        for b, (column, _) in zip(blanks, required, strict=True)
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


def _blank(db: apsw.Connection, table: Table, column: str, kind: str) -> str:
    """An SQL literal of the kind that the column holds. Apps parse their JSON columns."""
    name = identifier(column)
    sample = rows(
        db,
        f"SELECT typeof({name}), hex(substr({name}, 1, 1)) FROM {identifier(table.name)} LIMIT 1",
    )
    held, first = sample[0] if sample else ("", "")
    if held == "text" or (not held and any(word in kind for word in ("CHAR", "CLOB", "TEXT"))):
        return {"7B": "'{}'", "5B": "'[]'"}.get(first.replace("00", ""), f"'{_PLACEHOLDER}'")
    return "x''" if held == "blob" or "BLOB" in kind else "0"
