"""One SQLite file set: check it, salvage it, repair it, back it up."""

from .checks import Check
from .diagnosis import Diagnosis, check_store
from .errors import NoSpaceError, StoreBusyError, StoreCorruptError, StoremendError

__all__ = [
    "Check",
    "Diagnosis",
    "NoSpaceError",
    "StoreBusyError",
    "StoreCorruptError",
    "StoremendError",
    "check_store",
]
