"""Salvage one file set into a new database, and leave the set as it is."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from ..conversations.evidence import Evidence
from ..errors import NothingToSalvageError, StoremendError, explained
from ..fileformat.header import Header
from ..fileformat.sniff import what_it_seems
from ..fileformat.trees import Table
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql.checksums import seal
from ..sql.donor import Donor
from ..sql.reading import unchanging
from ..text import command
from . import reporting
from .lenders import Lenders, open_lenders
from .output.amendments import amend
from .output.aside import AsideFile, writing_aside
from .output.head_start import HEADROOM, head_start
from .output.rebuild import Built, Output, rebuild, turn_to_wal_mode, verify
from .placement.lost_commits import rows_of_lost_commits
from .placement.planning import plan_of
from .placement.remnants import evidence_of, lacks_of
from .salvage_advice import next_action, summary, way_back
from .salvage_report import Salvage
from .survey.examination import Examination
from .survey.sources import Source, WalChoice, open_source


@dataclass
class Unpublished:
    """A finished output that has no name yet, for a repair to mend."""

    path: Path
    evidence: Evidence
    report: Salvage
    _saved: dict[Table, int]
    _aside: AsideFile

    def set_aside(self, db: apsw.Connection, table: str, why: str, where: str, *values: Any) -> int:
        """Move the rows that meet an SQL condition from the output to the rows set aside."""
        tree = next(tree for tree in self._saved if tree.name.lower() == table.lower())
        taken = self._aside.take(db, tree, why, where, *values)
        self._saved[tree] = max(0, self._saved[tree] - taken)
        return taken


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


class _Scratch(NamedTuple):
    output: Path
    aside: Path
    copied: Callable[[], bool]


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
        named = options.schema_from, options.fill_from, options.lenient
        lenders = open_lenders(stack, source.original, target.parent, *named)
        guard = unchanging(source) if source.main.exists() else nullcontext()
        with (
            guard,
            head_start(source, unfinished) as copied,
            open_source(source, options.wal, lenders.donors, progress) as opened,
        ):
            scratch = _Scratch(unfinished, unfinished_aside, copied)
            report = _salvage(opened, lenders, options, progress, scratch)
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


def _nothing(main: Path) -> NothingToSalvageError:
    seems = "is missing"
    if main.exists():
        with main.open("rb") as file:
            seems = what_it_seems(file) or "holds no page with rows"
    return NothingToSalvageError(
        f"nothing can be salvaged from {main}: it {seems}",
        f"Look for a backup: {command('storemend', 'backup', 'list')}",
    )


def _header(exam: Examination, source: FileSet, donors: list[Donor]) -> Header:
    """With what damage took from it supplied, where that can be done."""
    header, schema = exam.image.header, exam.schema
    if not header.front_sound:
        beside = source.wal.exists() or source.member("-shm").exists()
        header = replace(header, wal_mode=beside or bool(schema.donor and schema.donor.wal_mode))
    if header.back_sound or not donors:
        return header
    header = replace(header, sqlite_version=donors[0].sqlite_version)
    # A version number would lie about any schema but the donor's own.
    ours = {entry.sql for entry in schema.catalog.entries}
    for donor in (d for d in donors if {entry.sql for entry in d.entries} == ours):
        header = replace(header, back_sound=True, user_version=donor.user_version)
        return replace(header, application_id=donor.application_id)
    return header


def _salvage(
    source: Source, lenders: Lenders, options: Options, progress: Progress, scratch: _Scratch
) -> Salvage:
    if not (exam := source.exam):
        raise _nothing(source.files.main)
    (output, aside_path, copied), image, catalog = scratch, exam.image, exam.schema.catalog
    in_use = max(0, image.page_count - len(exam.freelist.pages)) * image.page_size
    elsewhere = command("storemend", "salvage", source.files.main, "-o", "salvaged.db")
    way_on = f"Free some space, or change to a folder on another disk and run: {elsewhere}"
    if not (holds_copy := copied()):
        os.truncate(output, 0)
        files.require_space(output.parent, int(min(in_use, source.files.size()) * HEADROOM), way_on)
    header = _header(exam, source.files, lenders.donors)
    exam, plan, *_ = planned = plan_of(exam, progress)
    report = partial(reporting.report, source, planned, header, output, lenders.notes)
    files.step("write", output)
    if reporting.schema_state(exam, plan) == "none":
        os.truncate(output, 0)
        with writing_aside(output, image.encoding) as by_shape:
            by_shape.add_cells(image, plan.aside)
        if not by_shape.counts:
            raise _nothing(source.files.main)
        built = Built(problems=verify(output, catalog)[0])
        return replace(report(built, None), rows_saved=by_shape.counts.total())
    amending = partial(amend, planned, lenders.backups, options.stub_parents)
    built = rebuild(exam, plan, Output(output, header, holds_copy), amending, progress)
    files.step("write", aside_path)
    with writing_aside(aside_path, image.encoding) as aside:
        aside.add_cells(image, plan.aside + built.refused)
        if source.lost_commits:
            aside.add_cells(source.lost_commits, rows_of_lost_commits(source))
        if options.mend and not built.problems:
            evidence = evidence_of(lacks_of(planned, built.refused), built.amendments.filled)
            so_far = report(built, aside)
            options.mend(Unpublished(output, evidence, so_far, built.saved, aside))
            built.problems = verify(output, catalog)[0]
    if header.wal_mode:
        turn_to_wal_mode(output)
    seal(output)
    return replace(report(built, aside), aside=aside_path if aside.counts else None)
