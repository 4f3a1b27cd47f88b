"""Give a fresh store its old history, in one transaction."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import apsw

from ..backup.backups import create_backup
from ..custody.repair_record import Record, read_record
from ..custody.store_lock import require_fit_for_writing, require_unused, store_lock
from ..errors import StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.copies import sha256_of
from ..fs.fileset import FileSet, size_of
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql.connections import bounded, open_for_writing, rows
from ..sql.diagnosis import check_store
from ..sql.inserting import bindings
from ..sql.reading import reading
from ..text import command, identifier
from .matching import Match, Matcher
from .shapes import OtherVersionError, RivalRowsError, UnsureError, require_same_schema

_MERGED_BEFORE = "it was merged before"


@dataclass(frozen=True)
class MergedTable:
    name: str
    added: int
    already_there: int
    kept_new: int
    """Old rows left out, because the store has another version under the same key."""
    keys_shifted_by: int


@dataclass(frozen=True)
class Merge:
    source: Path
    into: Path
    dry_run: bool
    added: int
    tables: tuple[MergedTable, ...]
    backup: Path | None = None
    notes: tuple[str, ...] = ()


@isolated
@explained()
def merge_stores(
    salvaged: StrPath,
    /,
    *,
    into: StrPath,
    dry_run: bool = False,
    keep_new: bool = False,
    progress: Progress = silent,
) -> Merge:
    """Add the rows of `salvaged` that `into` lacks, or refuse with the reason."""
    source, live = FileSet.of(Path(salvaged)), FileSet.of(Path(into))
    os.stat(source.main)
    instead = command("storemend", "backup", "restore", live.main, "--from", source.main)
    if not live.main.exists():
        raise StoremendError(f"there is no store at {live.main} to merge into", instead)
    if source.main.samefile(live.main):
        raise StoremendError(f"{source.main} cannot be merged into itself", "Name two stores.")
    try:
        return _merge(source, live, dry_run, keep_new, progress)
    except UnsureError as why:
        way_on = f"Keep both files. To use the old history alone: {instead}"
        if isinstance(why, RivalRowsError):
            flags = ["--keep-new", *["--dry-run"] * dry_run]
            again = command("storemend", "merge", source.main, "--into", live.main, *flags)
            way_on = f"To keep the store's version of such rows, and add the rest: {again}"
        elif isinstance(why, OtherVersionError):
            way_on = (
                "Put the old history in place and start the app, which migrates it. Then merge "
                f"the store that this quarantines: {instead}"
            )
        raise StoremendError(f"nothing was merged: {why}", way_on) from why


def _merge(
    source: FileSet, live: FileSet, dry_run: bool, keep_new: bool, progress: Progress
) -> Merge:
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(store_lock(live))
            require_fit_for_writing(live)
        _require_healthy(source.main, live.main)
        record = read_record(live.main)
        # Some apps leave everything in the WAL, beside a main file that is always the same.
        digest = "+".join(sha256_of(path) for path in (source.main, source.wal) if size_of(path))
        old = stack.enter_context(reading(source.main))
        fingerprint = live.fingerprint()
        with reading(live.main) as new:
            require_same_schema(old, new)
            if receipt := _receipt_borne_out(record, digest, old, new, progress):
                report = Merge(source.main, live.main, dry_run, 0, (), notes=(_MERGED_BEFORE,))
            else:
                matcher = Matcher(old, new, keep_new)
                matcher.run(progress)
                report = _report(source.main, live.main, dry_run, matcher)
                there = sum(table.already_there for table in report.tables)
                receipt = {"sha256": digest, "already_there": there, "added": report.added}
        if dry_run:
            return report
        record.merged[source.main.name] = receipt
        if report.added:
            files.require_space(live.main.parent, 2 * source.size())
            backup = create_backup(live.main, reason="before a merge", progress=progress)
            report = replace(report, backup=backup.path)
            record.save()  # Should we be killed, the rows will tell whether the commit landed.
            with closing(open_for_writing(live.main)) as db:
                _write(db, old, matcher, live, fingerprint, progress)
        if not receipt.get("done"):
            receipt["done"] = True
            record.save()
    return report


def _require_healthy(source: Path, store: Path) -> None:
    for path in (source, store):
        diagnosis = check_store(path)
        if diagnosis.state == "corrupt" and path == source:
            rescue = FileSet.of(path).salvage_command()
            raise StoreCorruptError(f"{path} is {diagnosis.summary}", rescue)
        if not diagnosis.ok:
            raise StoremendError(f"{path}: {diagnosis.summary}", diagnosis.next_action or "")


def _receipt_borne_out(
    record: Record, digest: str, old: apsw.Connection, new: apsw.Connection, progress: Progress
) -> dict[str, Any] | None:
    """Rows that the app has changed or deleted since a merge must not come a second time."""
    receipts = [r for r in record.merged.values() if r.get("sha256") == digest]
    if not receipts:
        return None
    receipt, matcher = receipts[0], Matcher(old, new, keep_new=True)
    before, added = receipt.get("already_there"), receipt.get("added")
    if not (isinstance(before, int) and isinstance(added, int)):
        return None
    matcher.run(progress)
    arrived = sum(len(m.present) - m.kept_new for m in matcher.matches.values()) - before
    # The app makes a few of the old rows again by itself, so a few prove no merge.
    return receipt if arrived > (0 if receipt.get("done") else added // 2) else None


def _report(source: Path, store: Path, dry_run: bool, matcher: Matcher) -> Merge:
    tables = tuple(
        MergedTable(
            shape.name, m.added, len(m.present) - m.kept_new, m.kept_new, m.shift if m.added else 0
        )
        for shape, m in matcher.matches.items()
        if m.total
    )
    added = sum(table.added for table in tables)
    notes = list(matcher.notes)
    if any(table.kept_new for table in tables):
        notes.append(f"keep {source.name}: the rows left out are only there")
    return Merge(source, store, dry_run, added, tables, notes=tuple(notes))


def _write(
    db: apsw.Connection,
    old: apsw.Connection,
    matcher: Matcher,
    live: FileSet,
    fingerprint: list[object],
    progress: Progress,
) -> None:
    """Closing the connection rolls back whatever is not committed."""
    changed = live.fingerprint() != fingerprint
    db.execute("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA foreign_keys=OFF")
    db.execute("BEGIN IMMEDIATE")
    require_unused(live, but_by_us=True)
    if changed:
        raise StoremendError(f"{live.main} changed just now", "Quit the app, then try again.")
    counting = {table for table, _ in matcher.triggers.counters}
    # Rows that hold counts enter last, so that no trigger counts their children again.
    matches = list(reversed(matcher.matches.values()))
    matches.sort(key=lambda match: match.shape.name.lower() in counting)
    try:
        with matcher.triggers.acting(db):
            for match in matches:
                _add_rows(db, matcher, match, progress)
                _carry_sequence(db, old, match)
        for name in map(identifier, matcher.to_rebuild):
            with bounded(db):
                db.execute(f"INSERT INTO {name}({name}) VALUES ('rebuild')")
    except (apsw.ConstraintError, apsw.SQLError, apsw.MismatchError, apsw.InterruptError) as error:
        raise UnsureError(f"the store does not accept the old rows: {error}") from error
    files.step("commit", live.main)
    db.execute("COMMIT")


def _add_rows(db: apsw.Connection, matcher: Matcher, match: Match, progress: Progress) -> None:
    shape = match.shape
    target = f"{identifier(shape.name)}({', '.join(map(identifier, shape.columns))})"
    for position, row in enumerate(matcher.translated(shape) if match.added else ()):
        if position not in match.present:
            marks, bound = bindings(list(row.values()), matcher.encoding)
            db.execute(f"INSERT OR ABORT INTO {target} VALUES ({marks})", bound)
            progress(f"Adding to {shape.name}", position, match.total)


def _carry_sequence(db: apsw.Connection, old: apsw.Connection, match: Match) -> None:
    """The keys of lost rows stay spent, or a new row would adopt their orphans."""
    has_one = "SELECT 1 FROM sqlite_schema WHERE name='sqlite_sequence'"
    if match.added and rows(old, has_one) and rows(db, has_one):
        for (last,) in rows(old, "SELECT seq FROM sqlite_sequence WHERE name=?", match.shape.name):
            db.execute(
                "UPDATE sqlite_sequence SET seq = max(seq, ? + ?) WHERE name = ?",
                (last, match.shift, match.shape.name),
            )
