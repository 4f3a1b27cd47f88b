"""Stage 5: write the trees, have SQLite rebuild what derives from them, and verify it all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import apsw

from ...conversations.orphans import count_orphans
from ...fileformat.header import JOURNAL_MODE_AT, Header
from ...fileformat.records import Text, decode, encode
from ...fileformat.trees import Index, Table, Tree
from ...fs import system
from ...progress import Progress
from ...sql import integrity
from ...sql.catalog import Catalog
from ...sql.connections import rows, worker_threads
from ...sql.inserting import insert
from ...sql.mending import open_for_mending
from ...text import identifier
from ..placement.placement import MISFIT, REFUSED, Aside
from ..placement.plan import Plan
from ..survey.examination import Examination
from . import virtual_rebuild
from .amendments import Amendments
from .page_file import PageFile, blank_free_pages
from .writer import Writer

# A small cache has SQLite sort on several threads; a large one helps it look up parents.
_SORTING_KIB, _SORTING_THREADS, _LOOKUP_KIB = 1_000, 4, 32_000
_REFUSALS = (apsw.ConstraintError, apsw.MismatchError, apsw.SQLError, apsw.TooBigError)
_FAILURES = (*_REFUSALS, *integrity.DAMAGE)


@dataclass
class Built:
    saved: dict[Table, int] = field(default_factory=dict)
    refused: list[Aside] = field(default_factory=list)
    unreadable: Counter[Table] = field(default_factory=Counter)
    """Planned rows that are neither saved nor refused."""
    amendments: Amendments = field(default_factory=Amendments)
    rebuilt: list[str] = field(default_factory=list)
    """The virtual tables whose index was made anew."""
    left_to_app: list[str] = field(default_factory=list)
    orphans: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    """What verification found; empty if it passed."""


Amend = Callable[[apsw.Connection, list[Aside]], Amendments]
"""Adds rows from elsewhere, once the saved ones are in or have been refused."""


class Output(NamedTuple):
    path: Path
    header: Header
    holds_copy: bool
    """Whether the file starts as a copy of the store's, whose sound leaves can stay."""


def is_worth_keeping(*, pages: int, unused: int, auto_vacuum: int) -> bool:
    """What is not kept becomes free pages, of which a fully vacuumed store is to have none."""
    return auto_vacuum != 1 and 4 * unused <= pages


def rebuild(
    exam: Examination, plan: Plan, output: Output, amend: Amend, progress: Progress
) -> Built:
    """A table that SQLite objects to is loaded again row by row, so that it can refuse some.

    Any attempt but the first writes every page anew.
    """
    careful, image = {table for table in exam.schema.catalog.tables if table.realigned}, exam.image
    keeping = output.holds_copy and is_worth_keeping(
        pages=image.page_count,
        unused=plan.unused_pages + len(image.overlaid),
        auto_vacuum=image.header.auto_vacuum,
    )
    while True:
        attempt = _Attempt(exam, plan, careful, progress)
        try:
            objections = attempt.run(output._replace(holds_copy=keeping), amend) - careful
        except (OSError, apsw.FullError, apsw.IOError):
            if not keeping:
                raise
            keeping = False  # A file without free pages may yet fit on the disk.
            continue
        if not objections and not (keeping and attempt.built.problems):
            return attempt.built
        careful, keeping = careful | objections, False


def verify(output: Path, catalog: Catalog) -> tuple[list[str], set[Table]]:
    """The problems, and the tables that have them.

    The indexes are new, so `quick_check` covers all that `integrity_check` would.
    """
    with open_for_mending(output, catalog, checking=True) as db:
        db.drop_modules(None)  # Virtual tables have just been checked or rebuilt.
        db.pragma("ignore_check_constraints", bool(catalog.app_functions))
        problems = _problems(db, 1)
        tables = catalog.tables if problems else []
        return problems, {table for table in tables if _problems(db, identifier(table.name))}


def turn_to_wal_mode(output: Path) -> None:
    """Last, so that SQLite works on the file without a sidecar."""
    with output.open("r+b") as file:
        file.seek(JOURNAL_MODE_AT)
        file.write(b"\2\2")


class _Attempt:
    def __init__(
        self, exam: Examination, plan: Plan, careful: set[Table], progress: Progress
    ) -> None:
        self._exam, self._plan, self._careful, self._progress = exam, plan, careful, progress
        self._catalog, self.built = exam.schema.catalog, Built()
        changed = {t.name for t, load in plan.loads.items() if load.damaged or t in careful}
        self._changed = {name.lower() for name in changed}
        self._stale = virtual_rebuild.stale(self._catalog, changed)
        self._emptied = virtual_rebuild.to_empty(self._catalog, self._stale, changed)

    def _is_copied(self, tree: Tree) -> bool:
        loads = self._plan.loads
        if isinstance(tree, Index):
            # Only the app can rebuild it, so it is carried over if it is still right.
            whole = tree.needs_app and not loads[tree].damaged and self._is_copied(tree.table)
            table = loads[tree.table]
            agrees = whole and (tree.partial or loads[tree].in_place == table.in_place)
            return agrees and not table.damaged and not table.singles
        return tree not in self._careful and tree.name not in self._emptied

    def run(self, output: Output, amend: Amend) -> set[Table]:
        """Returns the tables that SQLite objects to."""
        self._write(output)
        # The disk takes the bulk while SQLite works, which leaves little for the last sync.
        with worker_threads(1) as beside:
            flushing = beside.submit(system.flush, output.path)
            objections = self._complete(output.path, amend)
            flushing.result()
        return objections

    def _write(self, output: Output) -> None:
        image, trees, survey = self._exam.image, self._catalog.trees, self._plan.survey
        with output.path.open("r+b", buffering=2**20) as file:
            pages = PageFile(file, image, survey.chains, len(trees), output.holds_copy)
            writer, roots = Writer(pages, survey), dict(zip(trees, pages.roots, strict=True))
            for name, tree in trees.items():
                self._progress(f"Writing {name}", 0, 0)
                refs = self._plan.loads[tree].refs if self._is_copied(tree) else ()
                writer.write_tree(tree, roots[name], refs)

            def text(value: str | None) -> Text | None:
                return None if value is None else Text(value.encode(image.encoding))

            records = [
                encode([*map(text, (e.type, e.name, e.table)), root, text(e.sql)])
                for e in self._catalog.entries
                for root in [roots.get(e.name, 0) if e.type != "trigger" else 0]
            ]
            writer.finish(records, output.header)

    def _complete(self, output: Path, amend: Amend) -> set[Table]:
        with open_for_mending(output, self._catalog) as db:
            db.pragma("cache_size", -_SORTING_KIB)
            db.pragma("threads", _SORTING_THREADS)
            if objections := {table for table in self._catalog.tables if not self._load(db, table)}:
                self.built.problems = [f"{table.name} cannot be loaded" for table in objections]
                return objections
            try:
                self.built.amendments = amend(db, self.built.refused)
                self._mend_sequences(db)
            except integrity.DAMAGE:
                if objections_so_far := self._check(output):
                    return objections_so_far
                raise
            self._progress("Rebuilding full-text indexes", 0, 0)
            self.built.rebuilt, told = virtual_rebuild.rebuild(db, self._catalog, self._stale)
            self.built.left_to_app += told
        blank_free_pages(output)
        self._progress("Verifying", 0, 0)
        with worker_threads(2) as beside:
            flushing = beside.submit(system.flush, output)
            counting = beside.submit(self._count, output)
            objections = self._check(output)
            flushing.result()
            if not self.built.problems:
                self.built.problems = counting.result()
            return objections

    def _load(self, db: apsw.Connection, table: Table) -> bool:
        load, copied = self._plan.loads[table], self._is_copied(table)
        self.built.saved[table] = load.in_place + load.put_back if copied else 0
        try:
            for index in table.indexes:
                if not self._is_copied(index):
                    self._progress(f"Rebuilding {index.name}", 0, 0)
                    if index.needs_app:
                        self.built.left_to_app.append(f"index {index.name}: run REINDEX")
                    if self.built.saved[table]:
                        db.execute(f"REINDEX main.{identifier(index.name)}")
        except _FAILURES:
            return False
        if not copied and not table.ordered:
            self.built.left_to_app.append(f"{table.name} is out of order: copy it to a new table")
        if table.name not in self._emptied:
            refused_before = len(self.built.refused)
            # Newest first: of two rows with one unique key, the later has replaced the earlier.
            with db:
                singles = sorted(load.singles, key=self._plan.renumbered.__contains__)
                for ref in (*(() if copied else reversed(load.refs)), *singles):
                    self._insert(db, table, ref)
            refused = len(self.built.refused) - refused_before
            planned = load.in_place + load.put_back + len(load.singles)
            self.built.unreadable[table] = planned - self.built.saved[table] - refused
        return True

    def _insert(self, db: apsw.Connection, table: Table, ref: int) -> None:
        image = self._exam.image
        data, cells = image.cells(ref)
        for cell in reversed(cells):
            reason = "" if table.fits(image.types(cell, data)) else MISFIT
            try:
                if not reason:
                    rowid = None if cell.ref in self._plan.renumbered else cell.rowid
                    insert(db, table, rowid, decode(image.payload(cell, data)), image.encoding)
            except _REFUSALS as error:
                reason = f"{REFUSED}: {error}"
            if reason:
                self.built.refused.append(Aside(cell.ref, table, reason))
            else:
                self.built.saved[table] += 1

    def _mend_sequences(self, db: apsw.Connection) -> None:
        """A key that was once given out must not be given out again."""
        sequence = self._catalog.trees.get("sqlite_sequence")
        damaged = sequence and self._plan.loads[sequence].damaged
        for entry in self._catalog.entries if damaged else ():
            table = self._catalog.trees.get(entry.name)
            counts = re.search(r"\bAUTOINCREMENT\b", entry.sql or "", re.I)
            if counts and isinstance(table, Table) and table.rowid_alias:
                db.execute(
                    f"INSERT INTO sqlite_sequence SELECT ?1, max({identifier(table.rowid_alias)})"
                    f" FROM {identifier(table.name)} HAVING count(*)"
                    " AND NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = ?1)",
                    (table.name,),
                )

    def _check(self, output: Path) -> set[Table]:
        self.built.problems, objections = verify(output, self._catalog)
        return objections

    def _count(self, output: Path) -> list[str]:
        """Count the orphans, and return a problem for each table that lacks a planned row."""
        problems = []
        with open_for_mending(output, self._catalog) as db:
            db.pragma("cache_size", -_LOOKUP_KIB)
            self.built.orphans = count_orphans(db, self._catalog, self._changed)
            for table, saved in self.built.saved.items():
                if not table.shadow_of and table.name != "sqlite_sequence":
                    # `quick_check` compares the table with the index that SQLite counts in.
                    ((found,),) = rows(db, f"SELECT count(*) FROM {identifier(table.name)}")
                    if found != saved + self.built.amendments.added(table):
                        problems.append(f"{table.name} has {found} rows, not {saved}")
        return problems


def _problems(db: apsw.Connection, scope: str | int) -> list[str]:
    try:
        return integrity.run_check(db, "quick_check", scope).problems
    except apsw.SQLError as error:
        return [str(error)]
