"""What every mode returns. In JSON the names are camelCase, as in OpenClaw's own reports."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPORT_VERSION = 1
_SUMMED = (
    *("archived_legacy_store_files", "archived_transcript_files"),
    *("archived_unreferenced_jsonl_files", "unreferenced_jsonl_files", "issues"),
    *("legacy_entries", "sqlite_entries", "imported_entries", "imported_transcript_events"),
    *("validated_entries", "validated_transcript_events"),
)


@dataclass(frozen=True)
class Issue:
    """Something found or changed. It never holds the text of a conversation."""

    code: str
    message: str
    blocking: bool = False
    kind: str | None = None
    session_key: str | None = None
    file: Path | None = None
    line: int | None = None
    column: int | None = None
    next_action: str | None = None


@dataclass(frozen=True)
class SessionSize:
    session_id: str
    events: int
    row_bytes: int


@dataclass(frozen=True)
class DatabaseStats:
    db_size_bytes: int
    wal_size_bytes: int
    integrity_check: str | None = None
    sessions: int = 0
    transcript_events: int = 0
    total_transcript_row_bytes: int = 0
    largest_sessions: tuple[SessionSize, ...] = ()


@dataclass(frozen=True)
class PastRun:
    run_id: str
    manifest_path: Path
    started_at: str
    status: str
    archived_files: int


@dataclass(frozen=True)
class Compacted:
    skipped: bool
    db_size_before_bytes: int = 0
    db_size_after_bytes: int = 0
    wal_size_before_bytes: int = 0
    wal_size_after_bytes: int = 0
    freelist_before_pages: int = 0
    freelist_after_pages: int = 0
    page_size_bytes: int = 0
    reclaimed_bytes: int = 0


@dataclass(frozen=True)
class Conflict:
    source_path: Path
    archive_path: Path
    reason: str


@dataclass(frozen=True)
class Restored:
    manifest_paths: tuple[Path, ...] = ()
    restored_files: tuple[Path, ...] = ()
    skipped_files: tuple[Path, ...] = ()
    conflicts: tuple[Conflict, ...] = ()


@dataclass(frozen=True)
class SqliteOnly:
    """History that the legacy files lack: whole sessions, and events in all."""

    sessions: int
    events: int


@dataclass(frozen=True)
class Salvaged:
    summary: str
    quarantined_path: Path | None
    salvaged_path: Path | None
    reinstated: bool


@dataclass(frozen=True)
class Exported:
    store_path: Path
    entries: int
    transcript_events: int
    files: tuple[Path, ...]


@dataclass(frozen=True)
class TargetReport:
    """One agent's store."""

    agent_id: str
    store_path: Path
    sqlite_path: Path
    issues: tuple[Issue, ...] = ()
    notices: tuple[Issue, ...] = ()
    """Changes and facts that are no fault."""
    legacy_entries: int = 0
    legacy_files: int = 0
    legacy_bytes: int = 0
    referenced_transcript_files: int = 0
    unreferenced_jsonl_files: tuple[Path, ...] = ()
    sqlite_entries: int = 0
    imported_entries: int = 0
    imported_transcript_events: int = 0
    validated_entries: int = 0
    validated_transcript_events: int = 0
    archived_transcript_files: tuple[Path, ...] = ()
    archived_unreferenced_jsonl_files: tuple[Path, ...] = ()
    archived_legacy_store_files: tuple[Path, ...] = ()
    schema_version_before: int | None = None
    schema_version_after: int | None = None
    would_import_entries: int | None = None
    would_import_transcript_events: int | None = None
    would_archive_files: tuple[Path, ...] | None = None
    backup_path: Path | None = None
    db_stats: DatabaseStats | None = None
    runs: tuple[PastRun, ...] | None = None
    compact: Compacted | None = None
    restore: Restored | None = None
    sqlite_only: SqliteOnly | None = None
    corrupt_recovery: Salvaged | None = None
    export: Exported | None = None
    next_action: str | None = None

    @property
    def ok(self) -> bool:
        return not any(issue.blocking for issue in self.issues)


@dataclass(frozen=True)
class MigrationRun:
    run_id: str
    manifest_path: Path | None
    failure_report_json_path: Path | None = None
    failure_report_markdown_path: Path | None = None


@dataclass(frozen=True)
class Report:
    mode: str
    state_dir: Path
    targets: tuple[TargetReport, ...]
    migration_run: MigrationRun | None = None
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """No blocking issue. There may be warnings."""
        return all(target.ok for target in self.targets)

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        totals = {"targets": len(self.targets)}
        for name in _SUMMED:
            values = [getattr(target, name) for target in self.targets]
            totals[_camel(name)] = sum(v if isinstance(v, int) else len(v) for v in values)
        totals["reclaimedBytes"] = sum(t.compact.reclaimed_bytes for t in self.targets if t.compact)
        return {"reportVersion": REPORT_VERSION, "ok": self.ok, **as_json(self), "totals": totals}


def as_json(value: Any) -> Any:
    """Fields that are None are left out."""
    if dataclasses.is_dataclass(value):
        return {_camel(name): as_json(v) for name, v in vars(value).items() if v is not None}
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
