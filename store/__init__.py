"""One SQLite file set: check it, salvage it, repair it, back it up.

Only the names in `__all__` are public. They are imported on first use, so that a host's check
at start-up does not pay for the salvage engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .checks import Check
from .diagnosis import Diagnosis, check_store
from .errors import (
    NoSpaceError,
    NothingToSalvageError,
    StoreBusyError,
    StoreCorruptError,
    StoremendError,
)

if TYPE_CHECKING:
    from .backup_records import Backup, list_backups
    from .backups import create_backup, verify_backup
    from .compacting import Compaction, compact_store
    from .merging import Merge, merge_stores
    from .repairing import Repair, reinstate_salvage, repair_store, undo_repair
    from .restoring import Restoration, guarded_migration, restore_backup
    from .salvage_report import Salvage
    from .salvaging import salvage_store

_LAZY = {
    "backup_records": ("Backup", "list_backups"),
    "backups": ("create_backup", "verify_backup"),
    "compacting": ("Compaction", "compact_store"),
    "merging": ("Merge", "merge_stores"),
    "repairing": ("Repair", "reinstate_salvage", "repair_store", "undo_repair"),
    "restoring": ("Restoration", "guarded_migration", "restore_backup"),
    "salvage_report": ("Salvage",),
    "salvaging": ("salvage_store",),
}

__all__ = [
    "Backup",
    "Check",
    "Compaction",
    "Diagnosis",
    "Merge",
    "NoSpaceError",
    "NothingToSalvageError",
    "Repair",
    "Restoration",
    "Salvage",
    "StoreBusyError",
    "StoreCorruptError",
    "StoremendError",
    "check_store",
    "compact_store",
    "create_backup",
    "guarded_migration",
    "list_backups",
    "merge_stores",
    "reinstate_salvage",
    "repair_store",
    "restore_backup",
    "salvage_store",
    "undo_repair",
    "verify_backup",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
