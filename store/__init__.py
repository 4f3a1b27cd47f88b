"""One SQLite file set: check it, salvage it, repair it, back it up.

Only the names in `__all__` are public. They are imported on first use, so that a host's check
at start-up does not pay for the salvage engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .checks import Check
from .errors import (
    NoSpaceError,
    NothingToSalvageError,
    StoreBusyError,
    StoreCorruptError,
    StoremendError,
)
from .sql.diagnosis import Diagnosis, check_store

if TYPE_CHECKING:
    from .backup.backup_records import Backup, list_backups
    from .backup.backups import create_backup, verify_backup
    from .merge.merging import Merge, merge_stores
    from .repair.compacting import Compaction, compact_store
    from .repair.repairing import Repair, reinstate_salvage, repair_store, undo_repair
    from .repair.restoring import Restoration, guarded_migration, restore_backup
    from .salvage.salvage_report import Salvage
    from .salvage.salvaging import salvage_store

_LAZY = {
    "backup.backup_records": ("Backup", "list_backups"),
    "backup.backups": ("create_backup", "verify_backup"),
    "repair.compacting": ("Compaction", "compact_store"),
    "merge.merging": ("Merge", "merge_stores"),
    "repair.repairing": ("Repair", "reinstate_salvage", "repair_store", "undo_repair"),
    "repair.restoring": ("Restoration", "guarded_migration", "restore_backup"),
    "salvage.salvage_report": ("Salvage",),
    "salvage.salvaging": ("salvage_store",),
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
