"""Bring a full-text table back in step with the rows that it indexes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import apsw

from ..text import identifier
from .columns import columns_of, primary_key
from .connections import bounded, rows
from .virtual import VirtualTable, probe

_BULK_BYTES = 32 * 2**20
_QUOTE = "[\"'`\\[\\]]?"
_TRIGGER = re.compile(
    r"\bAFTER\s+INSERT\s+ON\s+.+?(?P<when>\s+WHEN\b.*?)?\bBEGIN\b(?P<body>.*)END\s*$", re.I | re.S
)


def resync_full_text(db: apsw.Connection, name: str) -> None:
    """For a connection on which rows came and went with the triggers off.

    A table that keeps no text is left as it is, for only its app can fill it.
    """
    ((sql,),) = rows(db, "SELECT sql FROM sqlite_schema WHERE type='table' AND name=?", name)
    table = probe(name, sql)
    if not table or table.lacking or not table.content:
        return
    feeds = list(_feeds(db, name)) if table.content in table.shadows else []
    with bounded(db), db:
        if len(feeds) == 1:
            _follow(db, table, *feeds[0])
        else:
            rebuild_full_text(db, table)


def rebuild_full_text(db: apsw.Connection, table: VirtualTable) -> None:
    """Make the index anew from the content, whatever state it is in."""
    name = identifier(table.name)
    with db:
        table.reset(db, kept=("_content", "_config"))
    if table.content:
        with _in_bulk(db, table) if table.module == "fts5" else nullcontext():
            db.execute(f"INSERT INTO {name}({name}) VALUES ('rebuild')")


@contextmanager
def _in_bulk(db: apsw.Connection, table: VirtualTable) -> Iterator[None]:
    """Large segments, merged late, halve the time. The app's own settings come back after."""
    name, config = identifier(table.name), identifier(f"{table.name}_config")
    settings = rows(db, f"SELECT * FROM {config} WHERE k IN ('hashsize', 'automerge')")
    with db:
        for setting in (("hashsize", _BULK_BYTES), ("automerge", 0)):
            db.execute(f"INSERT INTO {name}({name}, rank) VALUES (?, ?)", setting)
        yield
        db.execute(f"DELETE FROM {config} WHERE k IN ('hashsize', 'automerge')")
        db.executemany(f"INSERT INTO {config} VALUES (?, ?)", settings)


def _feeds(db: apsw.Connection, name: str) -> Iterator[tuple[str, str]]:
    """Each table whose new rows enter this one under their own rowid, with the trigger's words."""
    listed = rows(db, "SELECT tbl_name, sql FROM sqlite_schema WHERE type='trigger'")
    for source, sql in listed:
        keys = "|".join(map(re.escape, ("rowid", *primary_key(db, source)[:1])))
        feeding = re.compile(
            rf"\bINTO\s+{_QUOTE}{re.escape(name)}{_QUOTE}\s*\(\s*{_QUOTE}(rowid|docid)\b[^)]*\)\s*"
            rf"(VALUES\s*\(|SELECT)\s*new\.{_QUOTE}({keys}){_QUOTE}\s*,",
            re.I,
        )
        if match := _TRIGGER.search(sql):
            for statement in filter(feeding.search, _statements(match["body"])):
                yield source, f"{match['when'] or ''} BEGIN {statement} END"


def _statements(body: str) -> Iterator[str]:
    statement = ""
    for part in body.split(";"):
        if apsw.complete(statement := f"{statement}{part};"):
            yield statement
            statement = ""


def _follow(db: apsw.Connection, table: VirtualTable, source: str, trigger: str) -> None:
    """Only the app's trigger knows what text it indexes, so a view of ours runs it."""
    name, theirs = identifier(table.name), f"main.{identifier(source)}"
    held = f"SELECT rowid FROM {identifier(str(table.content))}"
    names = dict.fromkeys(("rowid", *(column.name for column in columns_of(db, source))))
    columns = ", ".join(f"{identifier(column)} AS {identifier(column)}" for column in names)
    db.execute(
        f"DELETE FROM {name} WHERE rowid IN ({held} EXCEPT SELECT rowid FROM {theirs});"
        f"CREATE TEMP VIEW storemend_new AS SELECT {columns} FROM {theirs} WHERE 0;"
        f"CREATE TEMP TRIGGER storemend_feed INSTEAD OF INSERT ON storemend_new {trigger};"
        f"INSERT INTO storemend_new SELECT {columns} FROM {theirs} WHERE rowid NOT IN ({held});"
        "DROP VIEW storemend_new"
    )
