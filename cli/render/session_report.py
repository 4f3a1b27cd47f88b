"""A migration report, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from ...sessionsqlite import Issue, Report, TargetReport
from ...store.text import counted, size
from .output import heading, say

_LISTED = 10
"""Issues of one code. `--json` has the rest."""
_Facts = Iterator[tuple[str, str]]


def show(report: Report) -> None:
    for target in report.targets:
        heading(f"{report.mode}: agent {target.agent_id}")
        for label, fact in (("Database", _database(target)), *_FACTS[report.mode](target)):
            say(f"  {label:<10} {fact}")
        if target.backup_path:
            say(f"  {'Snapshot':<10} {target.backup_path}")
        _show_issues(target.notices, ("·", ""))
        _show_issues(tuple(i for i in target.issues if not i.blocking), ("!", "yellow"))
        _show_issues(tuple(i for i in target.issues if i.blocking), ("✗", "red"))
        if target.ok:
            warnings = f", with {counted(len(target.issues), 'warning')}" if target.issues else ""
            say("  ", ("✓", "green"), f" {_verdict(report.mode, target)}{warnings}")
            if target.next_action:
                say(f"    → {target.next_action}")
    if run := report.migration_run:
        if run.manifest_path and run.manifest_path.exists():
            say(f"Manifest: {run.manifest_path}")
        if run.failure_report_markdown_path:
            say(f"Failure report: {run.failure_report_markdown_path}")
    for note in report.notes:
        say(note)


def _show_issues(issues: tuple[Issue, ...], mark: tuple[str, str]) -> None:
    seen: Counter[str] = Counter()
    next_actions: dict[str, None] = {}
    for issue in issues:
        seen[issue.code] += 1
        if seen[issue.code] <= _LISTED:
            place = ":".join(str(part) for part in (issue.file, issue.line, issue.column) if part)
            where = place or issue.session_key
            say("  ", mark, f" {where}: " if where else " ", f"{issue.message} [{issue.code}]")
            next_actions |= {issue.next_action: None} if issue.next_action else {}
    for code, number in seen.items():
        if number > _LISTED:
            say("  ", mark, f" and {number - _LISTED:,} more [{code}]; --json lists them")
    for next_action in next_actions:
        say(f"    → {next_action}")


def _database(target: TargetReport) -> str:
    version = target.schema_version_before
    if target.schema_version_after is None:
        state = " (none)" if target.ok and not target.sqlite_path.exists() else ""
        return f"{target.sqlite_path}{state if version is None else f' (schema {version})'}"
    return f"{target.sqlite_path} (schema {version or 'none'} → {target.schema_version_after})"


def _history(entries: int, events: int) -> str:
    return f"{counted(entries, 'entry', 'entries')}, {counted(events, 'event')}"


def _legacy(target: TargetReport) -> _Facts:
    if target.legacy_files:
        entries = counted(target.legacy_entries, "entry", "entries")
        files = f"{counted(target.legacy_files, 'file')}, {size(target.legacy_bytes)}"
        yield "Legacy", f"{target.store_path.parent} ({entries}, {files})"


def _inspected(target: TargetReport) -> _Facts:
    if (stats := target.db_stats) and stats.integrity_check:
        yield "Holds", _history(target.sqlite_entries, stats.transcript_events)
        yield "Size", f"{size(stats.db_size_bytes)}, and {size(stats.wal_size_bytes)} of WAL"
        yield "Integrity", stats.integrity_check
    yield from _legacy(target)
    for run in target.runs or ():
        yield (
            "Run",
            f"{run.started_at} {run.status}, {counted(run.archived_files, 'file')} archived",
        )


def _rehearsed(target: TargetReport) -> _Facts:
    yield from _legacy(target)
    if target.would_archive_files:
        events = target.would_import_transcript_events or 0
        yield "Would add", _history(target.would_import_entries or 0, events)
        yield "Would move", f"{counted(len(target.would_archive_files), 'file')} to the archive"


def _validated(target: TargetReport) -> _Facts:
    if target.legacy_files:
        yield "Matching", _history(target.validated_entries, target.validated_transcript_events)


def _imported(target: TargetReport) -> _Facts:
    yield from _legacy(target)
    if (
        (target.ok and target.legacy_files)
        or target.imported_entries
        or target.imported_transcript_events
    ):
        yield "Added", _history(target.imported_entries, target.imported_transcript_events)
    if not target.ok:
        yield "Originals", "all kept, unchanged"
    archived = target.archived_transcript_files + target.archived_unreferenced_jsonl_files
    if archived := archived + target.archived_legacy_store_files:
        yield "Archived", f"{counted(len(archived), 'file')} in {archived[0].parent}"


def _compacted(target: TargetReport) -> _Facts:
    if (done := target.compact) and not done.skipped:
        before = done.db_size_before_bytes + done.wal_size_before_bytes
        yield (
            "Size",
            f"{size(before)} → {size(done.db_size_after_bytes + done.wal_size_after_bytes)}",
        )
        yield "Reclaimed", size(done.reclaimed_bytes)


def _restored(target: TargetReport) -> _Facts:
    if (done := target.restore) and done.manifest_paths:
        there = f"; {len(done.skipped_files):,} needed no move" if done.skipped_files else ""
        yield (
            "Put back",
            f"{counted(len(done.restored_files), 'file')} in {target.store_path.parent}{there}",
        )
    if only := target.sqlite_only:
        new = counted(only.sessions, "whole session")
        yield "Left", f"{counted(only.events, 'event')} and {new} exist only in SQLite"


def _recovered(target: TargetReport) -> _Facts:
    if salvage := target.corrupt_recovery:
        yield "Repair", salvage.summary
        if salvage.quarantined_path:
            yield "Original", str(salvage.quarantined_path)
    yield from _restored(target)
    yield from _validated(target)


def _exported(target: TargetReport) -> _Facts:
    if done := target.export:
        yield (
            "Wrote",
            f"{_history(done.entries, done.transcript_events)} to {done.store_path.parent}",
        )


def _verdict(mode: str, target: TargetReport) -> str:
    idle = "No legacy files to import"
    did, done, otherwise = {
        "inspect": (target.next_action, "A migration is still to do", idle),
        "dry-run": (target.legacy_files, "Ready to import; nothing was changed", idle),
        "validate": (
            target.legacy_files,
            "SQLite holds all that can be read in the legacy files",
            "No legacy files, so nothing was compared",
        ),
        "import": (
            target.legacy_files,
            "Imported and verified",
            "Ready for OpenClaw 2026.10 and later" if target.backup_path else idle,
        ),
        "compact": (
            target.backup_path,
            "Compacted; intact before and after",
            "No database to compact",
        ),
        "recover": (
            target.restore or target.corrupt_recovery,
            "Recovered",
            "No unfinished run and no corrupt database",
        ),
        "restore": (
            target.restore and target.restore.restored_files,
            "Restored",
            "Nothing to restore",
        ),
        "export": (target.export, "Exported", "Nothing to export"),
    }[mode]
    return done if did else otherwise


_FACTS: dict[str, Callable[[TargetReport], _Facts]] = {
    "inspect": _inspected,
    "dry-run": _rehearsed,
    "validate": _validated,
    "import": _imported,
    "compact": _compacted,
    "recover": _recovered,
    "restore": _restored,
    "export": _exported,
}
