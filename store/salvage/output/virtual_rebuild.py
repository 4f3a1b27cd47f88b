"""Make full-text and R*Tree indexes agree with the rows that were saved."""

from __future__ import annotations

import re
import struct
from contextlib import suppress

import apsw

from ...sql.catalog import Catalog
from ...sql.connections import bounded, rows
from ...sql.full_text import rebuild_full_text
from ...sql.integrity import DAMAGE, check_full_text
from ...sql.virtual import FULL_TEXT, VirtualTable
from ...text import identifier

_RTREES = {"rtree": "f", "rtree_i32": "i"}
_FAILURES = (apsw.SQLError, apsw.ConstraintError, apsw.InterruptError, *DAMAGE)


def stale(catalog: Catalog, changed: set[str]) -> set[VirtualTable]:
    """Those of which a table, or the content, was hit."""
    owners = {table.shadow_of for table in catalog.tables if table.name in changed}
    sources = {name.lower() for name in changed}
    return {
        table
        for table in catalog.virtual
        if table.name in owners or (table.content and table.content.lower() in sources)
    }


def to_empty(catalog: Catalog, outdated: set[VirtualTable], changed: set[str]) -> set[str]:
    """The shadow tables that start afresh. Settings and stored text are kept."""
    return {
        name
        for table in outdated
        if table.module in FULL_TEXT
        for name in table.shadows
        if name != f"{table.name}_content" and (name != f"{table.name}_config" or name in changed)
    }


def rebuild(
    db: apsw.Connection, catalog: Catalog, outdated: set[VirtualTable]
) -> tuple[list[str], list[str]]:
    """Returns the names of those rebuilt, and what is left to the app."""
    rebuilt, left = [], []
    for table in catalog.virtual:
        what = f"{table.name} ({table.module})"
        if table.lacking:
            state = "damaged, so the app must rebuild it" if table in outdated else "unchecked"
            left.append(f"{what} was carried over as plain pages, {state}: {table.lacking}")
            continue
        try:
            with bounded(db):
                if table.module in FULL_TEXT:
                    done = _mend_full_text(db, table, table in outdated)
                else:
                    done = table.module in _RTREES and _mend_rtree(db, table, table in outdated)
        except _FAILURES as error:
            left.append(f"{what} could not be rebuilt, so the app must do it: {error}")
            continue
        if done and table.content == "":
            left.append(f"{what} keeps no text and is now empty, so the app must fill it again")
        elif done:
            rebuilt.append(table.name)
    return rebuilt, left


def _mend_full_text(db: apsw.Connection, table: VirtualTable, outdated: bool) -> bool:
    if not outdated:
        with suppress(apsw.SQLError, *DAMAGE):
            check_full_text(db, table.name, table.module)
            return False
    rebuild_full_text(db, table)
    return True


def _mend_rtree(db: apsw.Connection, table: VirtualTable, outdated: bool) -> bool:
    if not outdated and rows(db, "SELECT rtreecheck(?)", table.name) == [("ok",)]:
        return False
    nodes = dict(rows(db, f"SELECT * FROM {identifier(table.name + '_node')}"))
    places = rows(db, f"SELECT * FROM {identifier(table.name + '_rowid')}")
    extras = {row[0]: row[2:] for row in places}
    with db:
        table.reset(db)
    columns = len(rows(db, "SELECT * FROM pragma_table_info(?)", table.name))
    coordinates = columns - 1 - len(re.findall(r",\s*\+", table.sql))
    entry = struct.Struct(f">q{coordinates}{_RTREES[table.module]}")

    def entries(number: int) -> list[tuple[int, ...]]:
        node = nodes.get(number)
        if not isinstance(node, bytes):
            return []
        count = min(int.from_bytes(node[2:4]), (len(node) - 4) // entry.size)
        return [entry.unpack_from(node, 4 + n * entry.size) for n in range(count)]

    level = {1}
    for _ in range(min(int.from_bytes(nodes[1][:2]), 40) if entries(1) else 0):
        level = {child for number in level for child, *_ in entries(number)}
    marks = ", ".join("?" * columns)
    with db:
        for number in sorted(level | {row[1] for row in places if isinstance(row[1], int)}):
            for found in entries(number):
                row = (*found, *extras.get(found[0], ()), *[None] * columns)[:columns]
                db.execute(f"INSERT OR IGNORE INTO {identifier(table.name)} VALUES ({marks})", row)
    return True
