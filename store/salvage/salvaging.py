"""Salvage one file set into a new database, and leave the set as it is."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import apsw

from ..backup import backups
from ..conversations.evidence import Evidence
from ..errors import NothingToSalvageError, StoremendError, explained
from ..fileformat.header import Header
from ..fileformat.sniff import what_it_seems
from ..fileformat.trees import Table
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql import integrity
from ..sql.donor import Donor, read_donor
from ..sql.reading import reading, unchanging
from ..text import command
from . import reporting
from .output.amendments import amend
from .output.aside import AsideFile, writing_aside
from .output.rebuild import Built, rebuild, turn_to_wal_mode, verify
from .placement.lost_commits import rows_of_lost_commits
from .placement.placement import Placement, place
from .placement.plan import Plan, make_plan
from .placement.remnants import evidence_of, lacks_of
from .salvage_advice import next_action, summary, way_back
from .salvage_report import Salvage
from .survey.examination import Examination
from .survey.sources import Source, WalChoice, open_source

_HEADROOM = 1.1


class Unpublished(NamedTuple):
    """A finished output that has no name yet, for a repair to mend."""

    path: Path
    evidence: Evidence
    report: Salvage
    set_aside: SetAside


class SetAside(Protocol):
    def __call__(
        self, db: apsw.Connection, table: str, reason: str, where: str, *values: Any
    ) -> int:
        """Move the rows that meet an SQL condition from the output to the rows set aside."""


class Options(NamedTuple):
    schema_from: Sequence[StrPath] = ()
    """Of those that explain the store equally well, the first is taken."""
    fill_from: Sequence[StrPath] = ()
    """The newest first. They are donors too."""
    stub_parents: bool = False
    wal: WalChoice = "auto"
    lenient: bool = False
    """Whether to go on without a donor or backup that cannot be read."""
    mend: Callable[[Unpublished], None] | None = None


_DEFAULTS = Options()


@isolated
@explained()
def salvage_store(
    path: StrPath,
    /,
    *,
    output: StrPath,
    schema_from: StrPath | None = None,
    fill_from: StrPath | None = None,
    stub_parents: bool = False,
    wal: WalChoice = "auto",
    progress: Progress = silent,
) -> Salvage:
    """Write every row that survives to `output`, which must not exist."""
    source = FileSet.of(Path(path))
    if not source.present():
        os.stat(path)
    donors, backups = ([named] if named else [] for named in (schema_from, fill_from))
    options = Options(donors, backups, stub_parents, wal)
    report = salvage_set(source, Path(output).absolute(), progress, options)
    return replace(report, next_action=report.next_action or way_back(report, source.original))


def salvage_set(
    source: FileSet,
    target: Path,
    progress: Progress,
    options: Options = _DEFAULTS,
    before_publishing: Callable[[Salvage], None] = lambda _: None,
) -> Salvage:
    for name in FileSet(target).present():
        raise StoremendError(f"{name} already exists", "Choose another name for the output.")
    if Path(os.path.realpath(target)) in source.names():
        raise StoremendError(
            f"SQLite would take {target} for a sidecar of the store, and may delete it",
            "Choose another name for the output.",
        )
    os.stat(target.parent)
    files.sweep(target.parent)
    with ExitStack() as stack:
        unfinished = stack.enter_context(files.scratch(target.parent))
        unfinished_aside = stack.enter_context(files.scratch(target.parent))
        lenders = _open_lenders(stack, source, target.parent, options)
        with ExitStack() as looking:
            if source.main.exists():
                looking.enter_context(unchanging(source))
            opened = looking.enter_context(
                open_source(source, options.wal, lenders.donors, progress)
            )
            job = _Job(source, opened, lenders, options, progress)
            report = job.run(unfinished, unfinished_aside)
        names = (Path(f"{target}.aside{f'.{n}' if n > 1 else ''}") for n in count(1))
        aside = report.aside and next(name for name in names if not FileSet(name).present())
        report = replace(report, output=target, aside=aside)
        advice = next_action(report, source, unfinished.stat().st_size, not options.fill_from)
        report = replace(report, summary=summary(report), next_action=advice)
        before_publishing(report)
        if aside:
            files.publish(unfinished_aside, aside)
        files.publish(unfinished, target)
    return report


class _Lenders(NamedTuple):
    donors: list[Donor]
    backups: list[apsw.Connection]
    notes: list[str]


def _open_lenders(stack: ExitStack, source: FileSet, folder: Path, options: Options) -> _Lenders:
    lenders = _Lenders([], [], [])
    for path in dict.fromkeys((*options.schema_from, *options.fill_from)):
        role = "a backup" if path in options.fill_from else "a donor"
        try:
            with explained():
                plain = stack.enter_context(backups.unpacked(Path(path), folder))
                lenders.donors.append(replace(read_donor(plain), path=Path(path).absolute()))
                if path in options.fill_from:
                    lenders.backups.append(stack.enter_context(reading(plain)))
        except (StoremendError, UnicodeDecodeError) as error:
            cause = f"{path} cannot be read as {role}: {integrity.describe(error)}"
            if not options.lenient:
                way_on = "Name a healthy database of the same app, or a backup."
                raise StoremendError(cause, way_on) from error
            lenders.notes.append(cause)
    if newest := backups.newest_schema(source.original):
        lenders.donors.append(newest)
    return lenders


class _Job:
    def __init__(
        self,
        source: FileSet,
        opened: Source,
        lenders: _Lenders,
        options: Options,
        progress: Progress,
    ) -> None:
        self._lenders, self._options = lenders, options
        self._source, self._opened, self._progress = source, opened, progress
        if not opened.exam:
            raise self._nothing()
        self._exam: Examination = opened.exam

    def _nothing(self) -> NothingToSalvageError:
        main, seems = self._source.main, "is missing"
        if main.exists():
            with main.open("rb") as file:
                seems = what_it_seems(file) or "holds no page with rows"
        return NothingToSalvageError(
            f"nothing can be salvaged from {main}: it {seems}",
            f"Look for a backup: {command('storemend', 'backup', 'list')}",
        )

    def _header(self) -> Header:
        """With what damage took from it supplied, where that can be done."""
        header, schema, donors = self._exam.image.header, self._exam.schema, self._lenders.donors
        if not header.front_sound:
            beside = self._source.wal.exists() or self._source.member("-shm").exists()
            header = replace(
                header, wal_mode=beside or bool(schema.donor and schema.donor.wal_mode)
            )
        if header.back_sound or not donors:
            return header
        header = replace(header, sqlite_version=donors[0].sqlite_version)
        # A version number would lie about any schema but the donor's own.
        ours = {entry.sql for entry in schema.catalog.entries}
        for donor in (d for d in donors if {entry.sql for entry in d.entries} == ours):
            header = replace(header, back_sound=True, user_version=donor.user_version)
            return replace(header, application_id=donor.application_id)
        return header

    def run(self, output: Path, aside_path: Path) -> Salvage:
        exam, image, opened = self._exam, self._exam.image, self._opened
        in_use = max(0, image.page_count - len(exam.freelist.pages)) * image.page_size
        files.require_space(
            output.parent,
            int(min(in_use, self._source.size()) * _HEADROOM),
            "Free some space, or change to a folder on another disk and run: "
            + command("storemend", "salvage", self._source.main, "-o", "salvaged.db"),
        )
        header = self._header()
        placement = place(exam, self._progress)
        plan = make_plan(exam, placement)
        report = partial(self._report, output, placement, plan, header)
        files.step("write", output)
        if reporting.schema_state(exam, plan) == "none":
            with writing_aside(output, image.encoding) as by_shape:
                by_shape.add_cells(image, plan.aside)
            if not by_shape.counts:
                raise self._nothing()
            built = Built(problems=verify(output, exam.schema.catalog)[0])
            return replace(report(built, Counter()), rows_saved=by_shape.counts.total())
        stubs, backups = self._options.stub_parents, self._lenders.backups
        amending = partial(amend, exam=exam, plan=plan, backups=backups, wants_stubs=stubs)
        built = rebuild(exam, plan, header, output, amending, self._progress)
        files.step("write", aside_path)
        with writing_aside(aside_path, image.encoding) as aside:
            aside.add_cells(image, plan.aside + built.refused)
            if opened.lost_commits:
                aside.add_cells(opened.lost_commits, rows_of_lost_commits(opened))
            if self._options.mend and not built.problems:
                lacks = lacks_of(exam, plan, built.refused)
                evidence = evidence_of(lacks, built.amendments.filled)
                taking = partial(self._set_aside, built, aside)
                self._options.mend(
                    Unpublished(output, evidence, report(built, aside.counts), taking)
                )
                built.problems = verify(output, exam.schema.catalog)[0]
        if header.wal_mode:
            turn_to_wal_mode(output)
        return replace(report(built, aside.counts), aside=aside_path if aside.counts else None)

    def _set_aside(
        self,
        built: Built,
        aside: AsideFile,
        db: apsw.Connection,
        table: str,
        reason: str,
        where: str,
        *values: Any,
    ) -> int:
        tree = next(t for t in self._exam.schema.catalog.tables if t.name.lower() == table.lower())
        taken = aside.take(db, tree, reason, where, *values)
        built.saved[tree] = max(0, built.saved[tree] - taken)
        return taken

    def _report(
        self,
        output: Path,
        placement: Placement,
        plan: Plan,
        header: Header,
        built: Built,
        set_aside: Counter[Table | None],
    ) -> Salvage:
        exam, opened = self._exam, self._opened
        schema = reporting.schema_state(exam, plan)
        tables = reporting.table_reports(exam, plan, built, set_aside)
        history = [table for table in tables if not table.name.startswith("sqlite_")]
        doubtful = schema in ("none", "partial") or opened.may_lack_commits or plan.notes
        return Salvage(
            source=self._source.main,
            output=output,
            aside=None,
            verified=not built.problems,
            problems=tuple(built.problems),
            schema=schema,
            schema_from=exam.schema.donor.path if exam.schema.donor else None,
            rows_saved=sum(t.rows_saved for t in history),
            rows_set_aside=set_aside.total(),
            lossless=not doubtful and not set_aside and all(t.lost == 0 for t in history),
            tables=tables,
            wal=reporting.wal_report(opened),
            rebuilt=tuple(built.rebuilt),
            left_to_app=tuple(built.left_to_app),
            notes=(
                *opened.notes,
                *self._lenders.notes,
                *reporting.notes(exam, header),
                *plan.notes,
                *built.amendments.notes,
            ),
            pages=reporting.page_map(exam, plan, placement),
        )
