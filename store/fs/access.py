"""Whether the user may read and write a store, and the command that lets them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ..errors import StoremendError
from ..text import command
from . import files, programs, system
from .fileset import FileSet


def _barrier(barred: list[Path], condition: str) -> StoremendError | None:
    if not barred:
        return None
    if all(path.stat().st_uid == system.user_id() for path in barred):
        return StoremendError(f"{barred[0]} is {condition}", programs.allowing_access(barred))
    chown = command("sudo", "chown", str(system.user_id()), *barred)
    return StoremendError(f"{barred[0]} is another user's", chown)


def _lacking(paths: Iterable[Path], right: int) -> list[Path]:
    return [path for path in paths if not os.access(path, right) and os.access(path, os.F_OK)]


def barrier_to_reading(store: FileSet) -> StoremendError | None:
    folders = _lacking(store.main.parents, os.X_OK)
    return _barrier(folders or _lacking(store.names(), os.R_OK), "unreadable")


def barrier_to_writing(folder: Path, members: Iterable[Path] = ()) -> StoremendError | None:
    """SQLite needs the folder too, for its journal or WAL."""
    barred = _lacking((*members, folder), os.W_OK)
    if barred and system.is_mounted_read_only(folder):
        return StoremendError(
            f"{folder} is on a read-only file system", "Mount it for writing, or copy the folder."
        )
    return _barrier(barred, "read-only")


def require_writable(folder: Path, members: Iterable[Path] = ()) -> None:
    if barrier := barrier_to_writing(folder, members):
        raise barrier


def copy_access(model: Path, ours: Path) -> None:
    """Give a file of ours the mode, user and group of the one that it stands in for."""
    status = model.stat()
    try:
        files.set_access(ours, stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))
    except PermissionError as error:
        if status.st_uid == system.user_id():
            raise
        raise StoremendError(
            f"{model} is another user's, and only root can give its successor that owner",
            "Run the same command with sudo or, if the store should be yours, after: "
            + command("sudo", "chown", str(system.user_id()), model),
        ) from error
