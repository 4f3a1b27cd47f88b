"""Put rows that were set aside into their tables after all, where that replaces nothing."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import apsw

from ..backup.backups import create_backup
from ..custody.store_lock import require_fit_for_writing, require_unused, store_lock
from ..errors import StoremendError, explained
from ..fileformat import contents
from ..fileformat.header import SQLITE_VERSION_AT
from ..fileformat.records import Text, Value
from ..fileformat.trees import Table
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..salvage.output.aside import APPLICATION_ID, FORMAT_VERSION
from ..salvage.placement.placement import CUT
from ..sql.catalog import Catalog, entries_of
from ..sql.columns import ForeignKey
from ..sql.connections import open_for_writing, rows
from ..sql.diagnosis import check_store
from ..sql.full_text import resync_full_text
from ..sql.inserting import as_stored, bindings, exactly, insert
from ..sql.reading import reading
from ..sql.trigram import match_the_writer
from ..text import command, identifier

BACK, THERE = "brought back", "already there"
PARTIAL, NO_TABLE = "partial", "table unknown"
KEY_TAKEN, NO_PARENT, REFUSED = "key taken by another row", "parent missing", "refused by SQLite"
_Counts = Counter[tuple[str, str, str]]
"""By table, reason and outcome."""


@dataclass(frozen=True)
class Group:
    table: str
    """For rows of no known table, their shape's name."""
    reason: str
    outcome: str
    rows: int


@dataclass(frozen=True)
class BroughtBack:
    source: Path
    into: Path
    dry_run: bool
    added: int
    groups: tuple[Group, ...]
    backup: Path | None


class Choice(NamedTuple):
    partial: bool = False
    """Also rows of which a part is lost or garbled."""
    tables: Mapping[str, str] = {}
    """For a shape's name, the table that its rows belong to."""


class _Row(NamedTuple):
    table: Table
    reason: str
    rowid: int | None
    values: list[Value]


@isolated
@explained()
def bring_back(
    aside: StrPath, /, *, into: StrPath, choice: Choice, dry_run: bool, progress: Progress = silent
) -> BroughtBack:
    source, live = Path(aside).absolute(), FileSet.of(Path(into))
    os.stat(source), os.stat(live.main)
    with ExitStack() as stack:
        kept = stack.enter_context(reading(source))
        if (kept.pragma("application_id"), kept.pragma("user_version")) != (
            APPLICATION_ID,
            FORMAT_VERSION,
        ):
            merge = command("storemend", "merge", source, "--into", live.main)
            raise StoremendError(f"{source} holds no rows set aside", f"For a whole store: {merge}")
        stack.enter_context(store_lock(live))
        require_fit_for_writing(live)
        if not (diagnosis := check_store(live.main)).ok:
            raise StoremendError(f"{live.main}: {diagnosis.summary}", diagnosis.next_action or "")
        with reading(live.main, may_delay_writer=False, accept_inserts=True) as rehearsal:
            rehearsal.execute("PRAGMA cache_spill=OFF")
            if rehearsal.pragma("journal_mode") == "delete":
                rehearsal.pragma("journal_mode", "memory")
            counts = _put_all(kept, rehearsal, choice)
        added, backup = sum(n for group, n in counts.items() if group[2] == BACK), None
        if added and not dry_run:
            backup = create_backup(live.main, reason="before a merge", progress=progress).path
            counts = _write(kept, live, choice)
    groups = tuple(Group(*group, count) for group, count in sorted(counts.items()))
    return BroughtBack(source, live.main, dry_run, added, groups, backup)


def _write(kept: apsw.Connection, live: FileSet, choice: Choice) -> _Counts:
    with closing(open_for_writing(live.main)) as db:
        db.execute("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; BEGIN IMMEDIATE")
        require_unused(live, but_by_us=True)
        match_the_writer(db, int.from_bytes(db.read("main", 0, SQLITE_VERSION_AT, 4)[1]))
        counts = _put_all(kept, db, choice)
        _index(db, {table.lower() for table, _, outcome in counts if outcome == BACK})
        files.step("commit", live.main)
        db.execute("COMMIT")
    return counts


def _put_all(kept: apsw.Connection, db: apsw.Connection, choice: Choice) -> _Counts:
    """Triggers are off, for what they did when a row first came is still done."""
    db.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    encoding = db.pragma("encoding").lower().replace("16", "16-")
    catalog, counts = Catalog(entries_of(db), encoding), _Counts()
    waiting = list(_chosen(kept, catalog, choice, counts, encoding))
    while waiting:  # A child may come before its parent.
        outcomes = [(row, _put(db, catalog, row, encoding)) for row in waiting]
        helped, waiting = any(outcome == BACK for _, outcome in outcomes), []
        for row, outcome in outcomes:
            if helped and outcome == NO_PARENT:
                waiting.append(row)
            else:
                counts[row.table.name, row.reason, outcome] += 1
    return counts


def _chosen(
    kept: apsw.Connection,
    catalog: Catalog,
    choice: Choice,
    left_out: _Counts,
    encoding: str,
) -> Iterator[_Row]:
    tables = {table.name.lower(): table for table in catalog.tables if not table.shadow_of}
    groups = [name for (name,) in rows(kept, "SELECT name FROM sqlite_schema")]
    for shape, name in choice.tables.items():
        if shape not in groups or name.lower() not in tables:
            way_on = "Run it with --dry-run and without --table, to see the names."
            raise StoremendError(f"there is no group {shape}, or no table {name}", way_on)
    theirs = kept.pragma("encoding").replace("16", "16-")
    for group in groups:
        table = tables.get(choice.tables.get(group, group.removeprefix("from_")).lower())
        names = [name for (name,) in rows(kept, "SELECT name FROM pragma_table_info(?)", group)][3:]
        columns = exactly([identifier(name) for name in names])
        listed = f"SELECT storemend_rowid, storemend_reason, {columns} FROM {identifier(group)}"
        for rowid, reason, *stored in kept.execute(listed):
            values = as_stored(stored)
            if theirs.lower() != encoding:
                values = [
                    Text(v.decode(theirs, "replace").encode(encoding)) if isinstance(v, Text) else v
                    for v in values
                ]
            by_position = table and group in choice.tables and len(names) <= len(table.columns)
            if not table or not (by_position or names == table.columns[: len(names)]):
                left_out[group, reason, NO_TABLE] += 1
            elif reason in (CUT, *contents.FAULTS) and not choice.partial:
                left_out[table.name, reason, PARTIAL] += 1
            else:
                yield _Row(table, reason, rowid, values)


def _put(db: apsw.Connection, catalog: Catalog, row: _Row, encoding: str) -> str:
    table, _, rowid, values = row
    named = {name.lower(): value for name, value in zip(table.columns, values, strict=False)}
    if table.rowid_alias:
        named[table.rowid_alias.lower()] = rowid
    if _exists(db, table.name, named, encoding):
        return THERE
    if not all(_has_parent(db, key, named, encoding) for key in catalog.foreign_keys[table.name]):
        return NO_PARENT
    if table.own_key and _exists(db, table.name, {str(table.rowid_name): rowid}, encoding):
        rowid = None  # It is only a number, which the app may have given out again.
    try:
        insert(db, table, rowid, values, encoding)
    except (apsw.ConstraintError, apsw.MismatchError) as error:
        return KEY_TAKEN if "UNIQUE" in str(error) else REFUSED
    return BACK


def _has_parent(db: apsw.Connection, key: ForeignKey, row: dict[str, Value], encoding: str) -> bool:
    named = {t: row.get(c.lower()) for c, t in zip(key.columns, key.targets, strict=False)}
    return not named or None in named.values() or _exists(db, key.parent, named, encoding)


def _exists(db: apsw.Connection, table: str, named: dict[str, Value], encoding: str) -> bool:
    marks, bound = bindings(list(named.values()), encoding)
    same = f"({', '.join(map(identifier, named))}) IS ({marks})"
    try:
        return bool(rows(db, f"SELECT 1 FROM {identifier(table)} WHERE {same} LIMIT 1", *bound))
    except apsw.SQLError:  # A foreign key may name a table that is gone.
        return False


def _index(db: apsw.Connection, changed: set[str]) -> None:
    catalog = Catalog(entries_of(db), "utf-8")
    fed = " ".join(
        e.sql or "" for e in catalog.entries if e.type == "trigger" and e.table.lower() in changed
    )
    for table in catalog.virtual:
        if table.content and (table.content.lower() in changed or table.name in fed):
            resync_full_text(db, table.name)
