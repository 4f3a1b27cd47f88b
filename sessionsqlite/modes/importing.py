"""Import and its dry run.

The order of writes: the manifest; the database, in one transaction or as a new file; a reading
back; the planned moves; the transcripts; the index; the manifest's end. So until the index has
moved the import is still to do, and whatever has moved is in SQLite.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

from ... import store
from ...store.custody.store_lock import store_lock
from ...store.fs import files
from ...store.fs.fileset import FileSet, size_of
from ...store.fs.safe_names import is_plain_name
from ...store.jsonl.jsontext import Object
from ...store.progress import Progress
from ...store.sql import connections
from ..agentdb import schemas
from ..agentdb.committing import opened_to_add
from ..agentdb.database import Database, looking_at, require_healthy
from ..agentdb.merging import Merge, meter
from ..agentdb.shared import add_deletion_journal
from ..agentdb.writer import Receipts, Rehearsal, Writer
from ..archive.archives import Archives
from ..archive.manifest import OPENCLAW_WARNINGS, Manifest, now, planned_move
from ..archive.putting_back import close_runs, put_back
from ..draft import Draft, RefusedError
from ..layout import Target, runs_folder
from ..legacy.inventory import Inventory, take_inventory
from ..legacy.legacy_files import live_files
from ..legacy.originals import Original
from ..report import Compacted, MigrationRun, as_json
from .failure_report import write_failure_report

_FAILED = "sqlite_import_failed"
_PAGE_SIZE = 16_384  # A quarter of the writes that the default takes for events of some KB.


def rehearse(draft: Draft, progress: Progress) -> None:
    target = draft.target
    target.require_contained()
    legacy = Archives(draft, needed=False).files_to_import()
    require_healthy(target)
    with looking_at(target) as database:
        inventory = _survey(legacy, database, draft)
        merge = Merge(database, Rehearsal(), draft)
        merge.run(inventory, meter(progress, "Reading", inventory))
        version, is_refused = schemas.version_to_write(database), schemas.is_refused(database)
    moving = [file for file, *_ in _to_archive(inventory, draft) if _is_local(file, target)]
    draft.set(
        validated_entries=draft.finish().legacy_entries,
        validated_transcript_events=merge.read_events,
        would_import_entries=merge.added_entries,
        would_import_transcript_events=merge.added_events,
        would_archive_files=tuple(target.sessions / file.name for file in moving),
    )
    if moving or is_refused:
        draft.set(
            schema_version_after=version,
            next_action=target.command("import"),
        )


def _survey(legacy: dict[str, Path], database: Database, draft: Draft) -> Inventory:
    database.describe(draft)
    draft.set(schema_version_after=database.version)
    inventory = take_inventory(legacy, draft, database.main_key)
    inventory.describe(draft)
    if inventory.originals:
        schemas.require_writable(database)
    return inventory


def import_all(drafts: Sequence[Draft], progress: Progress) -> MigrationRun | None:
    """The caller holds the lock. There is no run, and no manifest, if there is nothing to do."""
    state = drafts[0].target.state
    files.sweep(runs_folder(state))
    manifest = Manifest.begin(state)
    started: list[tuple[Draft, Object]] = []
    for draft in drafts:
        with draft.guard(_FAILED), _in_sole_charge(draft.target):
            inventory = _prepare(draft, progress)
            if inventory.originals:
                record = manifest.add_target(draft.target)
                started.append((draft, record))
                manifest.save()
                _import_one(inventory, draft, manifest, record, progress)
            elif schemas.is_stranded(draft.target):
                _write(inventory, draft, progress)
    if not started:
        return None
    run = MigrationRun(manifest.run_id, manifest.path)
    for draft, record in started:
        record["issues"] = [
            as_json(issue)
            for issue in draft.issues
            if issue.blocking or issue.code in OPENCLAW_WARNINGS
        ]
    if all(draft.ok for draft, _ in started):
        with started[-1][0].guard(_FAILED):
            manifest.document["completedAt"] = now()
            manifest.save()
        return run
    # The disk that failed the import may fail this too; the run then reads as interrupted.
    with suppress(OSError):
        manifest.document["failedAt"] = now()
        reports = [draft.finish() for draft, _ in started]
        run = write_failure_report(state, manifest, "The import failed", reports)
        manifest.save()
    return run


def _in_sole_charge(target: Target) -> AbstractContextManager[None]:
    """Keeps out a repair or a backup's restore, and removes what a killed run left."""
    return (
        store_lock(FileSet(target.database)) if target.database.parent.is_dir() else nullcontext()
    )


def _prepare(draft: Draft, progress: Progress) -> Inventory:
    """An unfinished run is undone and done again, which adds only what it had not."""
    target, archives = draft.target, Archives(draft, needed=False)
    if archives.unfinished:
        put_back(
            {run: archives.runs[run] for run in archives.unfinished},
            draft,
            progress,
            blocking=False,
        )
        close_runs(archives.unfinished, target)
        draft.notice("run_resumed", "an earlier run was unfinished, and is done again")
    require_healthy(target)
    with looking_at(target) as database:
        return _survey(live_files(target), database, draft)


def _write(inventory: Inventory, draft: Draft, progress: Progress) -> None:
    write = _add_to_database if draft.target.database.exists() else _make_database
    write(inventory, draft, progress)
    if draft.finish().schema_version_after in schemas.OUR_SCHEMAS:
        add_deletion_journal(draft)
        draft.set(next_action="Have OpenClaw upgrade the database: openclaw doctor --fix")


def _import_one(
    inventory: Inventory, draft: Draft, manifest: Manifest, record: Object, progress: Progress
) -> None:
    target = draft.target
    _write(inventory, draft, progress)
    moves = _plan_moves(inventory, draft)
    for file in inventory.originals:
        if file.has_changed():
            next_action = "Stop the program that writes to it, then run the same command again."
            raise RefusedError(
                "source_changed", "it changed during the import", next_action, file=file.path
            )
    record |= {"validationBeforeArchive": "passed", "plannedMoves": moves}
    manifest.save()
    files.make_folder(target.archive)
    for last in (False, True):
        batch = [move for move in moves if (move["kind"] == "legacy-store") == last]
        files.move_all((Path(move["sourcePath"]), Path(move["archivePath"])) for move in batch)
        record["completedMoves"] += batch
    record["completedAt"] = now()

    def archived(*kinds: str) -> tuple[Path, ...]:
        return tuple(Path(move["archivePath"]) for move in moves if move["kind"] in kinds)

    draft.set(
        archived_transcript_files=archived("transcript", "trajectory"),
        archived_unreferenced_jsonl_files=archived("unreferenced-jsonl"),
        archived_legacy_store_files=archived("legacy-store"),
        unreferenced_jsonl_files=(),
    )


def _make_database(inventory: Inventory, draft: Draft, progress: Progress) -> None:
    """Built in a scratch file, so it needs no journal: it is named once whole and verified."""
    path = draft.target.database
    files.require_space(path.parent, inventory.transcript_bytes)
    files.make_folder(path.parent)
    with files.writing(path) as scratch:
        with opened_to_add(scratch, inventory.transcript_bytes) as db:
            db.pragma("page_size", _PAGE_SIZE)
            db.pragma("cache_size", 128)  # Or it would keep as many pages as of the smaller size.
            db.pragma("journal_mode", "off")
            db.pragma("synchronous", "off")
            merge, receipts = _fill(Database(db, draft.target), inventory, draft, progress)
            files.step("commit", scratch)
            db.execute("COMMIT")
        totals = _read_back(scratch, receipts, draft, progress)
    _count(draft, merge, totals)


def _add_to_database(inventory: Inventory, draft: Draft, progress: Progress) -> None:
    path = draft.target.database
    if path.stat().st_size:
        backup = store.create_backup(path, reason="before an import", progress=progress)
        draft.set(backup_path=backup.path)
    with opened_to_add(path, inventory.transcript_bytes) as db:
        db.pragma("synchronous", "extra")
        db.pragma("fullfsync", True)
        merge, receipts = _fill(Database(db, draft.target), inventory, draft, progress)
        receipts.verify(Database(db, draft.target))
        files.step("commit", path)
        db.execute("COMMIT")
    _count(draft, merge, _read_back(path, receipts, draft, progress))


def _fill(
    database: Database, inventory: Inventory, draft: Draft, progress: Progress
) -> tuple[Merge, Receipts]:
    """Leaves its transaction open."""
    database.db.execute("BEGIN IMMEDIATE")
    if database.version in (None, schemas.FIRST_SCHEMA):
        schemas.add_first_tables(database)
        database = Database(database.db, draft.target)
    writer = Writer(database)
    merge = Merge(database, writer, draft)
    merge.run(inventory, meter(progress, "Importing", inventory))
    return merge, writer.receipts


def _read_back(
    path: Path, receipts: Receipts, draft: Draft, progress: Progress
) -> tuple[int, int | None]:
    """On a new connection, so from the file. Returns the number of entries, and the version."""
    progress("Verifying", 0, 0)
    with closing(connections.open_for_writing(path)) as db:
        database = Database(db, draft.target)
        receipts.verify(database)
        return len(database.entry_keys()), database.version


def _count(draft: Draft, merge: Merge, totals: tuple[int, int | None]) -> None:
    draft.set(
        imported_entries=merge.added_entries,
        imported_transcript_events=merge.added_events,
        validated_entries=draft.finish().legacy_entries,
        validated_transcript_events=merge.read_events,
        sqlite_entries=totals[0],
        schema_version_after=totals[1],
        compact=_not_compacted(draft.target),
    )


def _not_compacted(target: Target) -> Compacted:
    """OpenClaw's import ends with a compaction, and scripts read its sizes."""
    main, wal = size_of(target.database), size_of(FileSet(target.database).wal)
    return Compacted(True, main, main, wal, wal)


def _to_archive(inventory: Inventory, draft: Draft) -> list[tuple[Original, str, str | None, str]]:
    """Each original with its kind, its session's key and OpenClaw's word for why it is kept."""
    unknown = "unimported-or-unknown-history"
    found: dict[Original, tuple[str, str | None, str]] = {}
    for session in inventory.sessions:
        if file := session.transcript:
            reason = "verified-import-original" if session.indexed else "indexed-historical-primary"
            found.setdefault(file, ("transcript", session.key, unknown if file.damaged else reason))
    found |= {file: ("trajectory", key, unknown) for file, key in inventory.trajectories}
    found |= dict.fromkeys(inventory.others, ("unreferenced-jsonl", None, "unreferenced-history"))
    if inventory.index:
        reason = unknown if draft.issues else "verified-index-import"
        found[inventory.index] = ("legacy-store", None, reason)
    return [(file, *facts) for file, facts in found.items()]


def _is_local(file: Original, target: Target) -> bool:
    return file.path.parent in (target.sessions, target.archive)


def _plan_moves(inventory: Inventory, draft: Draft) -> list[Object]:
    target, stamp = draft.target, time.time_ns() // 1_000_000
    taken = set(os.listdir(target.archive)) if target.archive.is_dir() else set()
    moves: list[Object] = []
    for file, kind, key, reason in _to_archive(inventory, draft):
        if file.path.parent == target.sessions:
            prefix = key or ("legacy-store" if kind == "legacy-store" else "archive-tier")
            start = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{prefix[:80]}.{file.name[:140]}")
            start, at = start if is_plain_name(f"{start}.x") else f"_{start}", stamp
            while (name := f"{start}.imported-{at}") in taken:
                at += 1
            taken.add(name)
            moves.append(planned_move(file, target.archive / name, kind, key, reason))
    if inventory.index:
        needed = [move["sourcePath"] for move in moves if move["kind"] == "transcript"]
        moves[-1]["artifact"]["dependencies"] = needed
    return moves
