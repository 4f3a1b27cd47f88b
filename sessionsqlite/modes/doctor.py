"""The doctor's check that no legacy store awaits migration, and that no run is unfinished."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ...store.apps.services import Services
from ...store.checks import Check
from ...store.errors import StoremendError, explained
from ...store.progress import Progress, silent
from ...store.text import counted
from ..layout import Target, all_targets, default_state, shared_database
from ..legacy.legacy_files import awaits_import

if TYPE_CHECKING:
    from ..report import TargetReport

_ID, _TITLE = "session-migration", "OpenClaw session migration"
_LISTED = 5
_STRANDED = "OpenClaw 2026.10 and later refuse the version 1 database of an earlier import"


def migration_checks(
    *, fix: bool, progress: Progress = silent, services: Services | None = None
) -> list[Check]:
    """A check for each agent with work to do, or else one that passes. Looks, unless `fix`."""
    try:
        with explained():
            return _checks(fix, progress, services or Services())
    except StoremendError as error:
        return [Check(_ID, _TITLE, False, str(error), error.next_action)]


def _checks(fix: bool, progress: Progress, services: Services) -> list[Check]:
    state = default_state()
    if not (targets := all_targets(state)):
        return []
    from ..agentdb.schemas import is_stranded
    from ..archive.manifest import read_manifests, unfinished

    manifests, faults = read_manifests(state)
    due = {t: "a migration run is unfinished" for t in targets if unfinished(manifests, t)}
    due = {t: "legacy sessions await migration" for t in targets if awaits_import(t)} | due
    due = {t: _STRANDED for t in targets if is_stranded(t)} | due
    if not due:
        notes = tuple(f"{path} cannot be used: {fault}" for path, fault in faults)
        return [Check(_ID, _TITLE, True, "no legacy sessions await migration", notes=notes)]
    if not fix:
        return [_check(target, False, why, target.command("import")) for target, why in due.items()]
    from .running import run_migration

    work = partial(run_migration, "import", state_dir=state, all_agents=True, progress=progress)
    report = services.attempt(shared_database(state), work)
    return [_outcome(done, t) for t, done in zip(targets, report.targets, strict=True) if t in due]


def _check(target: Target, ok: bool, summary: str, next_action: str | None) -> Check:
    title, details = f"{_TITLE} ({target.agent})", {"agent": target.agent}
    return Check(_ID, title, ok, summary, next_action, details=details, path=target.index)


def _outcome(done: TargetReport, target: Target) -> Check:
    if blocking := next((issue for issue in done.issues if issue.blocking), None):
        summary = f"{blocking.file}: {blocking.message}" if blocking.file else blocking.message
        return _check(target, False, summary, blocking.next_action)
    notes = [f"{i.session_key or i.file}: {i.message}" for i in done.issues[:_LISTED]]
    if len(done.issues) > _LISTED:
        notes.append(
            f"For all {len(done.issues):,} warnings: {target.command('validate', '--json')}"
        )
    before, after = done.schema_version_before, done.schema_version_after
    notes.append(f"schema version {'none' if before is None else before} → {after}")
    notes += filter(None, [done.next_action])
    entries = counted(done.imported_entries, "entry", "entries")
    events = counted(done.imported_transcript_events, "event")
    check = _check(target, True, f"imported {entries} and {events} into {done.sqlite_path}", None)
    versions = {"schema_version_before": before, "schema_version_after": after}
    return replace(check, notes=tuple(notes), details={**check.details, **versions})
