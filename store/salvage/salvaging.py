"""Salvage one file set into a new database, and leave the set as it is."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import apsw

from ..backup import backups
from ..errors import NothingToSalvageError, StoremendError, explained
from ..fileformat.sniff import what_it_seems
from ..fileformat.trees import Table
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql import integrity
from ..sql.connections import open_for_writing
from ..sql.donor import Donor, read_donor
from ..sql.reading import reading, unchanging
from ..text import command
from . import reporting
from .output.amendments import Amendments
from .output.aside import write_aside
from .output.rebuild import Built, rebuild
from .placement.lost_commits import rows_of_lost_commits
from .placement.placement import place
from .placement.plan import make_plan
from .salvage_advice import next_action, summary, way_back
from .salvage_report import Salvage
from .survey.examination import Examination
from .survey.sources import Source, WalChoice, open_source

_HEADROOM = 1.1


class Options(NamedTuple):
    schema_from: StrPath | None = None
    fill_from: StrPath | None = None
    stub_parents: bool = False
    wal: WalChoice = "auto"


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
    options = Options(schema_from, fill_from, stub_parents, wal)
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
        donor, backup = _other_inputs(stack, source, target.parent, options)
        with ExitStack() as looking:
            if source.main.exists():
                looking.enter_context(unchanging(source))
            opened = looking.enter_context(open_source(source, options.wal, donor, progress))
            job = _Job(source, opened, progress)
            report = job.run(unfinished, unfinished_aside, backup, options.stub_parents)
        names = (Path(f"{target}.aside{f'.{n}' if n > 1 else ''}") for n in count(1))
        aside = report.aside and next(name for name in names if not FileSet(name).present())
        report = replace(report, output=target, aside=aside)
        advice = next_action(report, source, unfinished.stat().st_size, options.fill_from is None)
        report = replace(report, summary=summary(report), next_action=advice)
        before_publishing(report)
        if aside:
            files.publish(unfinished_aside, aside)
        files.publish(unfinished, target)
    return report


def _other_inputs(
    stack: ExitStack, source: FileSet, folder: Path, options: Options
) -> tuple[Donor | None, apsw.Connection | None]:
    def usable(path: StrPath, role: str) -> tuple[Path, Donor]:
        plain = stack.enter_context(backups.unpacked(Path(path), folder))
        try:
            return plain, replace(read_donor(plain), path=Path(path).absolute())
        except (*integrity.DAMAGE, apsw.SQLError) as error:
            raise StoremendError(
                f"{path} cannot be read as {role}: {integrity.describe(error)}",
                "Name a healthy database of the same app, or a backup.",
            ) from error

    donor = backup = None
    if options.fill_from:
        plain, donor = usable(options.fill_from, "a backup")
        backup = stack.enter_context(reading(plain))
    if options.schema_from:
        donor = usable(options.schema_from, "a donor")[1]
    return donor or backups.newest_schema(source.original), backup


class _Job:
    def __init__(self, source: FileSet, opened: Source, progress: Progress) -> None:
        self._source, self._opened, self._progress = source, opened, progress
        if not opened.seen:
            raise self._nothing()
        self._seen: Examination = opened.seen

    def _nothing(self) -> NothingToSalvageError:
        main, seems = self._source.main, "is missing"
        if main.exists():
            with main.open("rb") as file:
                seems = what_it_seems(file) or "holds no page with rows"
        return NothingToSalvageError(
            f"nothing can be salvaged from {main}: it {seems}",
            f"Look for a backup: {command('storemend', 'backup', 'list')}",
        )

    def _settle_header(self) -> bool:
        """Returns whether the donor had to supply the app's own fields."""
        header, schema = self._seen.image.header, self._seen.schema
        if not header.front_sound:
            beside = self._source.wal.exists() or self._source.member("-shm").exists()
            header.wal_mode = beside or bool(schema.donor and schema.donor.wal_mode)
        if header.back_sound or not self._opened.donor:
            return False
        # A version number would lie about any schema but the donor's own.
        donor = self._opened.donor
        if {e.sql for e in donor.entries} != {e.sql for e in schema.catalog.entries}:
            return False
        header.user_version, header.application_id = donor.user_version, donor.application_id
        return True

    def run(
        self, output: Path, aside: Path, backup: apsw.Connection | None, stub_parents: bool
    ) -> Salvage:
        seen, image, opened = self._seen, self._seen.image, self._opened
        in_use = max(0, image.page_count - len(seen.freelist.pages)) * image.page_size
        files.require_space(
            output.parent,
            int(min(in_use, self._source.size()) * _HEADROOM),
            "Free some space, or salvage to another disk: "
            + command("storemend", "salvage", self._source.main, "-o", "OTHER-DISK/salvaged.db"),
        )
        from_donor = self._settle_header()
        placement = place(seen, self._progress)
        plan = make_plan(seen, placement)
        schema = reporting.schema_state(seen, plan)
        amendments = Amendments(seen, plan, backup, stub_parents)
        files.step("write", output)
        if schema == "none":
            built, set_aside = Built(), Counter[Table | None]()
            if not (saved := write_aside(output, [(image, plan.aside)]).total()):
                raise self._nothing()
            with closing(open_for_writing(output)) as db:
                built.problems = integrity.run_check(db, "quick_check").problems
        else:
            built = rebuild(seen, plan, output, amendments, self._progress)
            sources = [(image, plan.aside + built.refused)]
            if opened.lost_commits:
                sources.append((opened.lost_commits, rows_of_lost_commits(opened)))
            files.step("write", aside)
            set_aside = write_aside(aside, sources)
        tables = reporting.table_reports(seen, plan, built, set_aside, amendments)
        history = [table for table in tables if not table.name.startswith("sqlite_")]
        doubtful = schema in ("none", "partial") or opened.may_lack_commits or plan.notes
        return Salvage(
            source=self._source.main,
            output=output,
            aside=aside if set_aside else None,
            verified=not built.problems,
            problems=tuple(built.problems),
            schema=schema,
            schema_from=seen.schema.donor.path if seen.schema.donor else None,
            rows_saved=saved if schema == "none" else sum(t.rows_saved for t in history),
            rows_set_aside=set_aside.total(),
            lossless=not doubtful and not set_aside and all(t.lost == 0 for t in history),
            tables=tables,
            wal=reporting.wal_report(opened),
            rebuilt=tuple(built.rebuilt),
            left_to_app=tuple(built.left_to_app),
            notes=(
                *opened.notes,
                *reporting.notes(seen, from_donor),
                *plan.notes,
                *amendments.notes,
            ),
            pages=reporting.page_map(seen, placement),
        )
