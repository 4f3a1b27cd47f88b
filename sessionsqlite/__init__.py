"""OpenClaw's sessions, from legacy JSON and JSONL files into SQLite and back.

Each function returns a `Report`, whose `ok` is false if it met a blocking issue. It raises
`StoremendError` only if it could not start: nothing is selected, or the state is in use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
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
else:

    def __getattr__(name: str) -> object:
        """On first use, since every plain `doctor` imports this package for one small check."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = ".report" if name in ("Issue", "Report", "TargetReport") else ".modes"
        return getattr(import_module(module, __name__), name)
