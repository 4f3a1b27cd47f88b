"""Give a fresh store its old history, in one transaction."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import apsw

from ..apps.unknown import UNKNOWN
from ..backup.backups import create_backup
from ..custody.repair_record import Record, read_record
from ..custody.store_lock import require_fit_for_writing, require_unused, store_lock
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.copies import sha256_of
from ..fs.fileset import FileSet, size_of
from ..fs.isolation import StrPath, isolated
from ..history.naming import the_one_named
from ..history.opening import Opened, opened
from ..progress import Progress, silent
from ..sql.connections import open_for_writing
from ..sql.diagnosis import check_store
from ..sql.reading import reading
from ..text import command, counted, identifier
from .adding import add_rows
from .choosing import all_but_the_deleted, one_conversation
from .kinship import require_kin, require_rows_placed
from .matching import Matcher
from .shapes import (
    ForeignError,
    OtherVersionError,
    RivalRowsError,
    UnsureError,
    require_same_schema,
)

_MERGED_BEFORE = "it was merged before; what was deleted since comes back only with --conversation"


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
    conversation: str | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Merge:
    """Add the rows of `salvaged` that `into` lacks, or refuse with the reason.

    `salvaged` may be damaged, or a backup. `conversation` is the start of the only id to add.
    `force` goes on even if SQLite will discard history that is hidden in the files of `into`.
    """
    source, live = FileSet.of(Path(salvaged)), FileSet.of(Path(into))
    os.stat(source.main)
    if source.main.is_dir():
        listing = command("storemend", "history", "list", source.main)
        raise StoremendError(f"{source.main} is a folder", f"Name one of its files: {listing}")
    instead = command("storemend", "backup", "restore", live.main, "--from", source.main)
    if not live.main.exists():
        raise StoremendError(
            f"there is no store at {live.main} to merge into",
            f"Check the path. To make a store there: {instead}",
        )
    if source.main.samefile(live.main):
        raise StoremendError(f"{source.main} cannot be merged into itself", "Name two stores.")
    try:
        return _merge(source, live, dry_run, keep_new, conversation, force, progress)
    except UnsureError as why:
        way_on = f"Keep both files. To use the old history alone: {instead}"
        if isinstance(why, RivalRowsError):
            flags = ["--keep-new", *["--dry-run"] * dry_run]
            again = command("storemend", "merge", source.main, "--into", live.main, *flags)
            way_on = f"To keep the store's version of such rows, and add the rest: {again}"
        elif isinstance(why, ForeignError):
            listing = command("storemend", "history", "list", source.main)
            way_on = f"Check that these are the right files. To see what it holds: {listing}"
        elif isinstance(why, OtherVersionError):
            across = command("storemend", "repair", live.main, "--from", source.main)
            way_on = f"To add all its history across the app's upgrade: {across}"
        raise StoremendError(f"nothing was merged: {why}", way_on) from why


def _merge(
    source: FileSet,
    live: FileSet,
    dry_run: bool,
    keep_new: bool,
    conversation: str | None,
    force: bool,
    progress: Progress,
) -> Merge:
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(store_lock(live))
            require_fit_for_writing(live, force=force)
        diagnosis = check_store(live.main)
        if not diagnosis.ok and not (force and diagnosis.decided_by == "files"):
            raise StoremendError(f"{live.main}: {diagnosis.summary}", diagnosis.next_action or "")
        record = read_record(live.main)
        folder = None if dry_run else live.main.parent
        old = stack.enter_context(opened(source.main, progress, into=live.main, folder=folder))
        require_rows_placed(old)
        # Some apps leave everything in the WAL, beside a main file that is always the same.
        digest = "+".join(sha256_of(path) for path in (source.main, source.wal) if size_of(path))
        fingerprint, notes = live.fingerprint(), _losses(source.main, old)
        with reading(live.main) as new:
            _require_fitting(old, new, live.main, upgraded=conversation is not None)
            if conversation is None and (
                receipt := _receipt_borne_out(record, digest, old, new, progress)
            ):
                report = Merge(source.main, live.main, dry_run, 0, (), notes=(_MERGED_BEFORE,))
            else:
                matcher = _matcher(old, new, keep_new, conversation)
                matcher.run(progress)
                report = _report(source.main, live.main, dry_run, matcher, notes)
                there = sum(table.already_there for table in report.tables)
                receipt = {"sha256": digest, "already_there": there, "added": report.added}
        if dry_run:
            return report
        if conversation is None:
            record.merged[source.main.name] = receipt
        if report.added:
            files.require_space(live.main.parent, 2 * FileSet.of(old.plain).size())
            backup = create_backup(
                live.main, reason="before a merge", force=force, progress=progress
            )
            report = replace(report, backup=backup.path)
            record.save()  # Should we be killed, the rows will tell whether the commit landed.
            with closing(open_for_writing(live.main)) as db:
                _write(db, matcher, live, fingerprint, progress)
        if conversation is None and not receipt.get("done"):
            receipt["done"] = True
            record.save()
    return report


def _require_fitting(old: Opened, new: apsw.Connection, store: Path, *, upgraded: bool) -> None:
    try:
        require_same_schema(old.tables.db, new, old.app, upgraded=upgraded)
    except UnsureError:
        require_kin(old, UNKNOWN, store, store, beside=False)  # The truer reason, if it holds.
        raise


def _losses(source: Path, old: Opened) -> list[str]:
    if not old.salvage:
        return []
    return [f"{source.name} is damaged, so its salvage was merged: {old.salvage.summary}"]


def _matcher(
    old: Opened, new: apsw.Connection, keep_new: bool, conversation: str | None
) -> Matcher:
    if conversation is None:
        return Matcher(old.tables, new, old.app, keep_new, all_but_the_deleted(old.tables, old.app))
    if not old.app.name and (key := old.app.conversation_key(old.tables)):
        ids = [
            str(value)
            for value in old.tables.values(f"SELECT {identifier(key[1])} FROM {identifier(key[0])}")
        ]
    else:
        ids = [heading.id for heading in old.app.headings(old.tables)] if old.app.name else []
    chosen = one_conversation(old.tables, old.app, the_one_named(conversation, ids))
    return Matcher(old.tables, new, old.app, True, chosen)


def _receipt_borne_out(
    record: Record, digest: str, old: Opened, new: apsw.Connection, progress: Progress
) -> dict[str, Any] | None:
    """Rows that the app has changed or deleted since a merge must not come a second time."""
    receipts = [r for r in record.merged.values() if r.get("sha256") == digest]
    if not receipts:
        return None
    receipt, matcher = receipts[0], _matcher(old, new, True, None)
    before, added = receipt.get("already_there"), receipt.get("added")
    if not (isinstance(before, int) and isinstance(added, int)):
        return None
    matcher.run(progress)
    arrived = sum(len(m.present) - m.kept_new for m in matcher.matches.values()) - before
    # The app makes a few of the old rows again by itself, so a few prove no merge.
    return receipt if arrived > (0 if receipt.get("done") else added // 2) else None


def _report(source: Path, store: Path, dry_run: bool, matcher: Matcher, notes: list[str]) -> Merge:
    tables = tuple(
        MergedTable(
            shape.name, m.added, len(m.present) - m.kept_new, m.kept_new, m.shift if m.added else 0
        )
        for shape, m in matcher.matches.items()
        if m.total
    )
    added = sum(table.added for table in tables)
    notes = [*notes, *matcher.notes]
    if matcher.renamed:
        renamed = counted(len(matcher.renamed), "old conversation")
        notes.append(f"{renamed} got a new id, because the store has another under the old one")
    if any(table.kept_new for table in tables):
        notes.append(f"keep {source.name}: the rows left out are only there")
    return Merge(source, store, dry_run, added, tables, notes=tuple(notes))


def _write(
    db: apsw.Connection,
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
    add_rows(db, matcher, progress)
    files.step("commit", live.main)
    db.execute("COMMIT")
