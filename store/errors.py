"""Every error says what went wrong and what to do next."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from .fs import system


class StoremendError(Exception):
    """The base of all errors: `str(error)` is the cause, `next_action` the way on."""

    def __init__(self, message: str, next_action: str) -> None:
        super().__init__(message, next_action)
        self.message = message
        self.next_action = next_action

    def __str__(self) -> str:
        return self.message


class StoreBusyError(StoremendError):
    """Another process has the store open, locked or changing."""


class OtherCommandError(StoreBusyError):
    """Another storemend command is at work there."""


class StoreCorruptError(StoremendError):
    """The work needs a healthy store, and this one is damaged."""


class NothingToSalvageError(StoremendError):
    """No row of a database is left in the file, if it ever was one."""


class NoSpaceError(StoremendError):
    """The disk cannot hold what would be written."""


FREE_SPACE = "Free some disk space, then run the same command again."
QUIT_THE_APP = "Quit the app that uses the store, then run the same command again."
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_CHECK_ACCESS = "Check the owner and permissions, then run the same command again."
_CHECK_DISK = "The disk may be failing: copy the folder to another disk and run the command there."
_NEXT_ACTIONS = {
    errno.EACCES: _CHECK_ACCESS,
    errno.EPERM: _CHECK_ACCESS,
    errno.EROFS: "Copy the files to a writable disk and run the command there.",
    errno.EIO: _CHECK_DISK,
    errno.ENOENT: "Check the path, then run the command again.",
    errno.EEXIST: "Choose another name, or move that file away: nothing is ever overwritten.",
}


def explain(error: OSError | apsw.Error) -> StoremendError:
    """A failure of the system or of SQLite, as one of ours."""
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        if isinstance(error.filename, str | bytes | os.PathLike):
            cause = f"{os.fsdecode(error.filename)}: {cause}"
        if error.errno in NO_SPACE:
            return NoSpaceError(cause, FREE_SPACE)
        if system.is_held_open(error):
            return StoreBusyError(f"{os.fsdecode(error.filename)} is in use", QUIT_THE_APP)
        fallback = "Remove the cause, then run the same command again."
        return StoremendError(cause, _NEXT_ACTIONS.get(error.errno or 0, fallback))
    cause = f"SQLite: {error}"
    if isinstance(error, apsw.FullError):
        return NoSpaceError(cause, FREE_SPACE)
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        return StoreBusyError(cause, "Quit the app that uses the store, then try again.")
    if isinstance(error, apsw.CorruptError | apsw.NotADBError):
        return StoreCorruptError(cause, "Run `storemend doctor` on the store.")
    if isinstance(error, apsw.IOError):
        return StoremendError(cause, _CHECK_DISK)
    if isinstance(error, apsw.CantOpenError | apsw.ReadOnlyError | apsw.PermissionsError):
        return StoremendError(cause, _CHECK_ACCESS)
    return StoremendError(cause, "Run `storemend doctor --deep` on the store.")


@contextmanager
def explained() -> Iterator[None]:
    """Wraps a public function, as `@explained()`, so that it raises only our errors."""
    try:
        yield
    except (OSError, apsw.Error) as error:
        raise explain(error) from error
