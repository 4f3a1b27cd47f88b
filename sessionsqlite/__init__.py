"""OpenClaw's sessions, from legacy JSON and JSONL files into SQLite and back."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Issue", "Report", "TargetReport", "run_migration"]

if TYPE_CHECKING:
    from .modes.running import run_migration
    from .report import Issue, Report, TargetReport
else:

    def __getattr__(name: str) -> object:
        """On first use, since every plain `doctor` imports this package for one small check."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = ".modes.running" if name == "run_migration" else ".report"
        return getattr(import_module(module, __name__), name)
