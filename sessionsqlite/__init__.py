"""OpenClaw's sessions, from legacy JSON and JSONL files into SQLite and back.

Each function returns a `Report`, whose `ok` is false if it met a blocking issue. It raises
`StoremendError` only if it could not start: nothing is selected, or the state is in use.
"""

from .modes import (
    Selection,
    compact_sessions,
    export_sessions,
    import_sessions,
    inspect_sessions,
    plan_import,
    recover_sessions,
    restore_sessions,
    validate_sessions,
)
from .report import Issue, Report, TargetReport

__all__ = [
    "Issue",
    "Report",
    "Selection",
    "TargetReport",
    "compact_sessions",
    "export_sessions",
    "import_sessions",
    "inspect_sessions",
    "plan_import",
    "recover_sessions",
    "restore_sessions",
    "validate_sessions",
]
