"""Take sole charge of a store: no other storemend at work on it, and no app."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..errors import StoreBusyError, StoremendError
from ..fs import files, programs, system
from ..fs.access import require_writable
from ..fs.fileset import FileSet
from ..sql.reading import QUIT_THE_APP, require_plain_files
from ..sql.wal_guard import require_nothing_hidden
from ..text import command
from .repair_record import read_record


@contextmanager
def store_lock(store: FileSet) -> Iterator[None]:
    """The lock is on the folder, because the store's own name is about to change hands."""
    folder = store.main.parent
    with files.exclusively(folder, f"a store in {folder}"):
        if not read_record(store.main).swap:  # A restore's scratch file may be about to arrive.
            files.sweep(folder)
        yield


def _in_use(store: FileSet, by: object) -> StoreBusyError:
    return StoreBusyError(f"{store.main} is in use by {by}", QUIT_THE_APP)


def require_unused(store: FileSet, *, but_by_us: bool = False) -> None:
    users = system.processes_using(store.present()) if store.present() else []
    ours = (os.getpid(), 0) if but_by_us else ()  # Windows may not say who it is.
    if users := [user for user in users if user.pid not in ours]:
        raise _in_use(store, ", ".join(map(str, users)))


def require_one_name(store: FileSet) -> None:
    """A transcript has no sidecar, so another name for it just keeps the old bytes."""
    for path in () if ".jsonl" in store.main.suffixes else store.present():
        if path.is_file() and (links := path.stat().st_nlink) > 1:
            raise StoremendError(
                f"{path} is hard-linked under {links} names, and the others would keep the old "
                "file without its WAL",
                f"Find them with `{programs.finding_links(path)}` and remove them, or salvage a "
                "copy: "
                f"{command('storemend', 'salvage', store.main, '-o', 'salvaged.db')}",
            )


def require_fit_for_writing(store: FileSet, *, force: bool = False) -> None:
    """Before SQLite opens it read-write, which checkpoints and then deletes the WAL."""
    if store.suffix or (store.is_kept and _was_renamed_by_us(store)):
        raise StoremendError(
            f"{store.main} is a kept original, and stays as it is",
            "To add its history to the store that the app reads: "
            + command("storemend", "repair", store.original, "--from", store.main),
        )
    require_plain_files(store)
    require_writable(store.main.parent, store.names())
    require_unused(store)
    if not force:
        require_nothing_hidden(store)


def _was_renamed_by_us(kept: FileSet) -> bool:
    """A user may well give a salvage a name like `state.db.corrupt-1.saved`."""
    ours = [entry.files(kept.original).main for entry in read_record(kept.original).history]
    return kept.main in ours if kept.is_quarantine else bool(ours)


@contextmanager
def sqlite_exclusive_lock(store: FileSet) -> Iterator[None]:
    """Hold SQLite's own lock, so that an app which starts now waits.

    It also shows users that we may not see: those of another account or container.
    Nothing in the block may open the file, for closing it would drop the lock.
    """
    require_unused(store)
    with ExitStack() as stack:
        try:
            if store.main.is_file():
                stack.enter_context(system.keeping_apps_out(store.main))
        except system.InUseError as holder:
            raise _in_use(store, holder.args[0]) from None
        yield
