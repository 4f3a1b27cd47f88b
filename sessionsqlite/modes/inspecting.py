"""Counts and sizes, without reading the conversations."""

from __future__ import annotations

from ... import store
from ...store.fs.fileset import FileSet, size_of
from ..agentdb.database import looking_at, require_healthy
from ..archive.archives import Archives
from ..archive.manifest import Manifest
from ..draft import Draft
from ..layout import Target
from ..legacy.inventory import take_inventory
from ..legacy.legacy_files import live_files
from ..report import DatabaseStats, PastRun

_LARGEST = 5


def inspect(draft: Draft) -> None:
    target, archives = draft.target, Archives(draft, needed=False)
    draft.set(runs=tuple(_past_run(manifest, target) for manifest in archives.runs))
    with draft.guard("store_unreadable"):
        inventory = take_inventory(live_files(target), draft)
        inventory.describe(draft)
        if inventory.originals or archives.unfinished:
            draft.set(next_action=target.command("import"))
    describe_database(draft)


def _past_run(manifest: Manifest, target: Target) -> PastRun:
    moved = len((manifest.record_of(target) or {}).get("completedMoves", ()))
    started = str(manifest.document.get("startedAt", ""))
    return PastRun(manifest.run_id, manifest.path, started, manifest.status(target), moved)


def describe_database(draft: Draft) -> None:
    target = draft.target
    sizes = size_of(target.database), size_of(FileSet(target.database).wal)
    draft.set(db_stats=DatabaseStats(*sizes))
    if not target.database.exists():
        require_healthy(target)
        return
    diagnosis = store.check_store(target.database)
    verdict = "ok" if diagnosis.ok else diagnosis.state
    draft.set(db_stats=DatabaseStats(*sizes, verdict))
    if diagnosis.state == "corrupt":
        draft.block(
            "sqlite_corrupt", diagnosis.summary, target.command("recover"), file=target.database
        )
        return
    with looking_at(target) as database:
        sessions = database.sizes()
        stats = DatabaseStats(
            *sizes,
            integrity_check=verdict,
            sessions=len(database.session_ids()),
            transcript_events=sum(session.events for session in sessions),
            total_transcript_row_bytes=sum(session.row_bytes for session in sessions),
            largest_sessions=tuple(sessions[:_LARGEST]),
        )
        draft.set(db_stats=stats)
        database.describe(draft)
