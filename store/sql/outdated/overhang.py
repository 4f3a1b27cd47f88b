"""Do live rows lie beyond the size that the header gives? SQLite's next write cuts them off."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import apsw

from ...fileformat.pages import Format, is_leaf
from ...fs.system import read_at
from ...text import identifier
from ..connections import rows

_PAGES_SAMPLED = 2000
_LEAST_CHUNK = 2**15


class Row(NamedTuple):
    columns: int
    rowid: int | None


class Reach(NamedTuple):
    """How far a table's rowids have gone."""

    columns: int
    highest: int | None
    """None if it has no rowids."""
    counted: bool = False
    """Whether AUTOINCREMENT keeps that number, so that it covers deleted rows too."""


def last_rows(main: BinaryIO, page_size: int, reserved: int, pages: int) -> list[Row]:
    """The last row of each sound leaf in a sample of those after `pages`."""
    layout, found = Format(page_size - reserved), []
    end = os.fstat(main.fileno()).st_size // page_size
    for page in range(end, pages, -1 - (end - pages) // _PAGES_SAMPLED):
        data = read_at(main.fileno(), page_size, (page - 1) * page_size).ljust(page_size, b"\0")
        node = layout.node(page, data)
        if node and node.pointers and is_leaf(node.kind) and layout.is_sound(page, data, node):
            cell = layout.cell(page, data, node.pointers[-1], node.kind)
            found += [Row(len(cell.types), cell.rowid)] if cell and cell.types else []
    return found


def reaches(db: apsw.Connection) -> Iterator[Reach]:
    tables = rows(db, "SELECT name, wr FROM pragma_table_list WHERE type IN ('table', 'shadow')")
    has_counters = ("sqlite_sequence", 0) in tables
    counters = dict(rows(db, "SELECT name, seq + 0 FROM sqlite_sequence")) if has_counters else {}
    for name, without_rowid in tables:
        with suppress(apsw.SQLError):  # It needs an extension of its app.
            stored = len(rows(db, "SELECT 1 FROM pragma_table_xinfo(?) WHERE hidden != 2", name))
            if without_rowid:
                yield Reach(stored, None)
                continue
            ((highest,),) = rows(db, f"SELECT max(_rowid_) + 0 FROM {identifier(name)}")
            yield Reach(stored, max(highest or 0, counters.get(name) or 0), name in counters)


def is_live(beyond: list[Row], tables: list[Reach], used_bytes: int, file_bytes: int) -> bool:
    """What a VACUUM left behind is no history, and stays there if the app grows files in chunks."""
    chunks = (file_bytes & -file_bytes, *(10**n for n in range(5, 10) if not file_bytes % 10**n))
    preallocated = max(chunks) >= max(_LEAST_CHUNK, file_bytes - used_bytes + 1)
    with_rowids = [table for table in tables if table.highest is not None]
    unexplained, left_behind = False, False
    for row in set(beyond):
        if row.rowid is None:
            unexplained |= Reach(row.columns, None) in tables
            continue
        owners = [table for table in with_rowids if table.columns == row.columns]
        owners = owners or [table for table in with_rowids if table.columns > row.columns]
        if any(row.rowid <= (table.highest or 0) for table in owners):
            left_behind |= len(owners) == 1
        elif owners and all(table.counted for table in owners):
            return True
        else:
            unexplained = True
    return unexplained and not left_behind and not preallocated
