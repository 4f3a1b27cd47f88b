"""Stage 6: turn what the stages decided into the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from ..fileformat.header import Header
from ..fileformat.pages import is_whole_leaf
from ..fileformat.records import Key, Text, Value, values_of_key
from ..fileformat.trees import Table
from ..sql.connections import CHECKSUM_BYTES
from ..text import counted
from .output.aside import AsideFile
from .output.rebuild import Built
from .placement.losses import rows_lost
from .placement.placement import NO_PLACE, NO_TABLE, NOT_LISTED, OTHER_VERSION
from .placement.plan import Plan
from .placement.planning import Planned
from .salvage_report import KeyRange, KeyValues, PageMap, Salvage, TableReport, WalReport
from .survey.examination import Examination
from .survey.sources import Source

_LONGEST_KEY = 200
MIXED = (
    "its pages are of different ages, so the newest rows may be missing, "
    "a row may be an older version, and a deleted one may be back"
)


def report(
    source: Source,
    planned: Planned,
    header: Header,
    output: Path,
    noted: list[str],
    built: Built,
    aside: AsideFile | None,
) -> Salvage:
    (exam, plan, *_), set_aside = planned, aside.counts if aside else Counter()
    schema, tables = schema_state(exam, plan), table_reports(planned, built, aside)
    history = [table for table in tables if not table.name.startswith("sqlite_")]
    doubtful = schema in ("none", "partial") or source.may_lack_commits or plan.notes or exam.mixed
    return Salvage(
        source=source.files.main,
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
        wal=wal_report(source),
        rebuilt=tuple(built.rebuilt),
        left_to_app=tuple(built.left_to_app),
        notes=(
            *source.notes,
            *noted,
            *notes(exam, header),
            *_donor_notes(exam, plan),
            *plan.notes,
            *built.amendments.notes,
        ),
        pages=page_map(exam, plan),
        donor_fits=not _donor_misfits(exam, plan),
    )


def _plain(values: Sequence[Value], encoding: str) -> KeyValues:
    def plain(value: Value) -> int | float | str | None:
        if isinstance(value, Text):
            return value.decode(encoding, "replace")[:_LONGEST_KEY]
        if isinstance(value, bytes):
            return f"x'{value[:_LONGEST_KEY].hex()}'"
        return str(value) if value in (float("inf"), float("-inf")) else value

    return tuple(map(plain, values))


def table_reports(
    planned: Planned, built: Built, aside: AsideFile | None
) -> tuple[TableReport, ...]:
    exam, plan, losses, _ = planned
    set_aside, live = (aside.counts, aside.live) if aside else (Counter(), Counter())

    def bound(key: Key) -> KeyValues | None:
        return None if key is None else _plain(values_of_key(key), exam.image.encoding)

    reports = []
    for table, loss in losses.items():
        load, saved = plan.loads[table], built.saved.get(table, 0)
        internal = table.shadow_of and table.name != f"{table.shadow_of}_content"
        if (internal or table.name.startswith("sqlite_")) and not load.scan.damaged:
            continue
        open_ranges = loss.rowid_ranges() if table.by_rowid else loss.gaps
        has_gaps = bool(open_ranges or loss.unmatched or loss.untraced)
        unreadable = (
            load.unreadable + built.unreadable[table] + (aside.unreadable[table] if aside else 0)
        )
        lost = rows_lost(
            saved=saved,
            aside=live[table],
            indexed=loss.indexed,
            has_gaps=has_gaps,
            unreadable=unreadable,
        )
        in_place = min(load.in_place, saved)
        invented = built.amendments.invented.get(table.name, ())
        reports.append(
            TableReport(
                name=table.name,
                rows_saved=saved,
                read_in_place=in_place,
                put_back=saved - in_place,
                set_aside=set_aside[table],
                lost=lost,
                lost_at_least=lost or max(unreadable, len(loss.unmatched) - set_aside[table]),
                lost_ranges=tuple(KeyRange(bound(g.after), bound(g.before)) for g in open_ranges),
                orphans=built.orphans[table.name],
                filled_from_backup=len(built.amendments.filled[table]),
                invented=tuple(_plain(key, exam.image.encoding) for key in invented),
            )
        )
    return tuple(reports)


def schema_state(
    exam: Examination, plan: Plan
) -> Literal["intact", "recovered", "partial", "donor", "none"]:
    schema = exam.schema
    if not schema.damaged:
        return "intact"
    if not schema.catalog.entries:
        return "none"
    if schema.lacking or (not schema.donor and _has_homeless_pages(plan)):
        return "partial"
    return "donor" if schema.donor else "recovered"


def _has_homeless_pages(plan: Plan) -> bool:
    """The leaves of a lost table may fit another's columns, and yet have no place in it."""
    homeless = (
        row for row in plan.aside if row.reason in (NO_TABLE, NO_PLACE, NOT_LISTED, OTHER_VERSION)
    )
    return any(row.ref >> 20 not in plan.torn for row in homeless)


def _donor_misfits(exam: Examination, plan: Plan) -> bool:
    rootless = any(scan.holes for scan in exam.scans if not scan.tree.root)
    unplaced = any(row.reason == NO_TABLE and is_whole_leaf(row.ref) for row in plan.aside)
    return bool(exam.schema.donor) and rootless and unplaced


def _donor_notes(exam: Examination, plan: Plan) -> Iterator[str]:
    if _donor_misfits(exam, plan):
        yield "the donor's tables do not fit all rows, so it is of another version of the app"
    for scan in (scan for scan in exam.scans if scan.tree.root_guessed and scan.content):
        table, (data, cells) = scan.tree, exam.image.cells(scan.content[-1])
        if isinstance(table, Table) and table.realigned:
            yield f"{table.name} differs in the donor, so its columns were told by their types"
        elif cells and len(exam.image.types(cells[-1], data)) < len(table.allowed):
            yield f"{table.name} has more columns in the donor; its last ones were taken to be new"


def wal_report(source: Source) -> WalReport | None:
    if not source.wal:
        return None
    if source.wal_left_out:
        return WalReport(0, 0, source.wal_left_out, source.wal_could_be_forced)
    return WalReport(source.wal.commits, source.wal.commits_lost, None)


def notes(exam: Examination, written: Header) -> list[str]:
    image, header, said = exam.image, exam.image.header, []
    if not header.front_sound:
        mode = "WAL" if written.wal_mode else "rollback"
        said.append(f"the header is damaged: page size {image.page_size} and {mode} mode inferred")
    if written.back_sound and not header.back_sound:
        said.append("user_version and application_id were lost, and are the donor's")
    elif not header.back_sound:
        said.append("user_version and application_id were lost, and are now 0")
    if header.front_sound and header.back_sound and header.page_count > image.page_count:
        missing = counted(header.page_count - image.page_count, "page")
        said.append(f"the file is {missing} shorter than its header says")
    if image.unreadable_sectors:
        said.append(f"{counted(len(image.unreadable_sectors), 'sector')} could not be read")
    if exam.mixed:
        said.append(MIXED)
    if header.reserved not in (0, CHECKSUM_BYTES):
        said.append(
            f"pages reserve {header.reserved} bytes; if the app keeps checksums there, "
            "it must VACUUM with their verification off"
        )
    if exam.schema.damaged and not exam.schema.donor and exam.schema.catalog.entries:
        said.append("the schema was damaged, so a table, index, view or trigger may be missing")
    said += [f"the definition of {e.name} does not parse" for e in exam.schema.catalog.rejected]
    if exam.matched_by_order:
        names = ", ".join(exam.matched_by_order)
        said.append(f"check {names}: only their order told them from tables of the same shape")
    return said


def _runs(pages: Iterable[int], last: int) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for page in sorted({page for page in pages if 0 < page <= last}):
        first = runs.pop()[0] if runs and runs[-1][1] == page - 1 else page
        runs.append((first, page))
    return tuple(runs)


def page_map(exam: Examination, plan: Plan) -> PageMap:
    image, scans, loads = exam.image, exam.survey.scans.values(), plan.loads.values()
    holes = [hole.page for scan in scans for hole in scan.holes]
    claimed = image.header.page_count if image.header.back_sound else 0
    count = claimed if any(image.page_count < p <= claimed for p in holes) else image.page_count
    put_back = {stray.ref >> 20 for load in loads for stray in load.candidates}
    damaged = {*holes, *plan.torn, *(page for load in loads for page in load.scan.rejected_cells)}
    damaged |= set() if image.header.front_sound and image.header.back_sound else {1}
    runs = _runs(damaged, image.page_count)
    return PageMap(
        image.page_size,
        count,
        (*runs, (image.page_count + 1, count)) if count > image.page_count else runs,
        _runs(put_back - damaged, count),
        _runs(exam.freelist.pages - damaged, image.page_count),
    )
