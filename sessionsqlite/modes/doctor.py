"""The doctor's check that no legacy store awaits migration, and that no run is unfinished."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...store.checks import Check
from ...store.errors import StoremendError, explained
from ...store.progress import Progress, silent
from ...store.text import counted
from ..layout import Target, all_targets, default_state
from ..legacy.legacy_files import awaits_import

if TYPE_CHECKING:
    from ..report import TargetReport

_ID, _TITLE = "session-migration", "OpenClaw session migration"
_LISTED = 5


def migration_checks(*, fix: bool, progress: Progress = silent) -> list[Check]:
    """A check for each agent with work to do, or else one that passes. Looks, unless `fix`."""
    try:
        with explained():
            return _checks(fix, progress)
    except StoremendError as error:
        return [Check(_ID, _TITLE, False, str(error), error.next_action)]


def _checks(fix: bool, progress: Progress) -> list[Check]:
    state = default_state()
    if not (targets := all_targets(state)):
        return []
    from ..archive.manifest import read_manifests, unfinished

    manifests, faults = read_manifests(state)
    due = {t: "a migration run is unfinished" for t in targets if unfinished(manifests, t)}
    due = {t: "legacy sessions await migration" for t in targets if awaits_import(t)} | due
    if not due:
        notes = tuple(f"{path} cannot be used: {fault}" for path, fault in faults)
        return [Check(_ID, _TITLE, True, "no legacy sessions await migration", notes=notes)]
    if not fix:
        return [_pending(target, why) for target, why in due.items()]
    from .running import run_migration

    report = run_migration("import", state_dir=state, all_agents=True, progress=progress)
    return [_outcome(done, t) for t, done in zip(targets, report.targets, strict=True) if t in due]


def _pending(target: Target, why: str) -> Check:
    details = {"agent": target.agent, "path": target.index}
    return Check(
        _ID, f"{_TITLE} ({target.agent})", False, why, target.command("import"), details=details
    )


def _outcome(done: TargetReport, target: Target) -> Check:
    title, details = f"{_TITLE} ({target.agent})", {"agent": target.agent, "path": target.index}
    if blocking := next((issue for issue in done.issues if issue.blocking), None):
        summary = f"{blocking.file}: {blocking.message}" if blocking.file else blocking.message
        return Check(_ID, title, False, summary, blocking.next_action, details=details)
    notes = [f"{i.session_key or i.file}: {i.message}" for i in done.issues[:_LISTED]]
    if len(done.issues) > _LISTED:
        notes.append(
            f"For all {len(done.issues):,} warnings: {target.command('validate', '--json')}"
        )
    entries = counted(done.imported_entries, "entry", "entries")
    events = counted(done.imported_transcript_events, "event")
    summary = f"imported {entries} and {events} into {done.sqlite_path}"
    return Check(_ID, title, True, summary, notes=tuple(notes), details=details)
