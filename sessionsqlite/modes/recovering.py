"""After a failed or interrupted run, or with a corrupt database: back to a known state."""

from __future__ import annotations

from collections.abc import Sequence

from ... import store
from ...store.errors import StoremendError
from ...store.fs import files
from ...store.progress import Progress
from ..archive.archives import Archives
from ..archive.manifest import read_manifests
from ..archive.putting_back import close_runs, put_back
from ..draft import Draft
from ..layout import runs_folder
from ..report import MigrationRun, Salvaged
from .failure_report import write_failure_report
from .validation import validate


def recover_all(drafts: Sequence[Draft], progress: Progress) -> MigrationRun | None:
    """The caller holds the lock. Returns the failure report, if anything had failed."""
    state = drafts[0].target.state
    files.sweep(runs_folder(state))
    failed: set[str] = set()
    for draft in drafts:
        with draft.guard("recover_failed"):
            failed |= _put_back_unfinished(draft, progress)
        with draft.guard("sqlite_corrupt_recovery_failed"):
            _repair(draft, progress)
        if draft.ok:
            with draft.guard("sqlite_read_failed"):
                validate(draft, progress, awaited=True)
    reports, run = [draft.finish() for draft in drafts], None
    if failed or any(report.corrupt_recovery for report in reports):
        with drafts[0].guard("recover_failed"):
            latest = next((m for m in read_manifests(state)[0][::-1] if m.run_id in failed), None)
            reason = "A run failed or was interrupted" if latest else "A database was corrupt"
            run = write_failure_report(state, latest, reason, reports)
            if latest:
                latest.save()
    # Last of all, so that a recovery that is itself interrupted is done again.
    for draft in drafts:
        faults = {issue.code for issue in (*drafts[0].issues, *draft.issues)}
        if draft.finish().restore and "recover_failed" not in faults:
            with draft.guard("recover_failed"):
                close_runs(Archives(Draft(draft.target), needed=False).unfinished, draft.target)
    return run


def _put_back_unfinished(draft: Draft, progress: Progress) -> set[str]:
    archives = Archives(Draft(draft.target), needed=False)  # Validation reports their faults.
    if runs := {manifest: archives.runs[manifest] for manifest in archives.unfinished}:
        put_back(runs, draft, progress, blocking=True)
    return {manifest.run_id for manifest in runs}


def _repair(draft: Draft, progress: Progress) -> None:
    """By the deep check, since a snapshot or an export finds damage that the quick one misses."""
    path = draft.target.database
    repair = store.repair_store(path, reinstate=True, deep=True, progress=progress)
    if repair.quarantined:
        original = repair.quarantined[0]
        done = Salvaged(repair.summary, original, repair.salvaged, repair.reinstated)
        draft.set(corrupt_recovery=done, next_action=repair.next_action)
    for note in repair.notes:
        draft.notice("salvage_advice", note, file=path)
    if not repair.ok:
        raise StoremendError(repair.summary, repair.next_action or draft.target.command("recover"))
