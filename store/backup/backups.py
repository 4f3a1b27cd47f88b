"""Make backups that are known to be good, and prove that they still are."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql.catalog import Entry
from ..sql.donor import Donor
from . import last_run
from .backup_records import Backup, folder_of, list_backups
from .retention import Retention, Rotation, rotate
from .saving import Request, Saved, save, sweep
from .unpacking import read_back, verify_backup
from .unpacking import unpacked as unpacked


class Made(NamedTuple):
    saved: Saved
    rotation: Rotation


@isolated
def create_backup(
    path: StrPath,
    /,
    *,
    verify: bool = False,
    keep: int | None = None,
    reason: str = last_run.REQUESTED,
    progress: Progress = silent,
    incremental: bool = False,
    to: StrPath | None = None,
    keep_daily: int | None = None,
    keep_weekly: int | None = None,
    keep_monthly: int | None = None,
    spare: bool = True,
    force: bool = False,
) -> Backup:
    """Snapshot a store, also while it is written. Raises StoreCorruptError if it is damaged.

    `incremental` stores what changed, and returns the newest backup if nothing has. `to` is a
    folder in place of the usual one. `verify` reads the backup back. A `keep` does too, and then
    removes the backups there that no `keep` wants; with `spare`, never the last from before the
    history shrank sharply. `force` goes ahead without rows that SQLite cannot see.
    """
    place = None if to is None else Path(to).absolute()
    rules = Retention(keep, keep_daily, keep_weekly, keep_monthly, spare)
    request = Request(Path(path), place, reason, incremental, force, progress)
    return back_up(request, rules, verify=verify).saved.backup


@explained()
def back_up(request: Request, rules: Retention, *, verify: bool) -> Made:
    """Also leaves word of the outcome for the doctor, unless it is part of another command."""
    rules.require_valid()
    request = request._replace(store=FileSet.of(request.store).main)
    os.stat(request.store)
    routine = request.reason in last_run.ROUTINE
    try:
        with explained():
            made = _back_up(request, rules, verify)
    except StoremendError as error:
        with suppress(OSError):
            if routine:
                last_run.write(request.store, "failed", request.to, str(error))
        raise
    if routine or request.to:
        last_run.write(request.store, "unchanged" if made.saved.unchanged else "saved", request.to)
    return made


def _back_up(request: Request, rules: Retention, verify: bool) -> Made:
    folder = folder_of(request.store, request.to)
    if request.to and request.reason == last_run.SCHEDULED and not request.to.is_dir():
        why = f"{request.to} is not there, as if its disk were unplugged"
        raise StoremendError(why, "Connect the disk that holds it.")
    files.sweep(folder)
    files.require_space(folder, FileSet.of(request.store).size() * 3 // 2)
    files.make_folder(folder)
    with files.exclusively(folder, f"the backups of {request.store}"):
        sweep(folder)
        saved = save(request, folder)
        if verify:
            verify_backup(saved.backup.path, progress=request.progress)
        elif rules.deletes and not saved.unchanged:
            read_back(saved.backup.path, progress=request.progress)
        return Made(saved, rotate(folder, rules) if rules.deletes else Rotation([], []))


def newest_schema(store: Path) -> Donor | None:
    """That of the store's newest backup, which was checked when it was made."""
    try:
        for backup in list_backups(store)[:1]:
            facts = backup._manifest
            entries = [
                Entry(str(kind), str(name), str(table), int(root), sql and str(sql), True)
                for kind, name, table, root, sql in facts["schema"]
            ]
            versions = int(facts["user_version"]), int(facts["application_id"])
            return Donor(backup.path, entries, *versions, bool(facts["wal_mode"]))
    except (StoremendError, KeyError, TypeError, ValueError):
        pass  # A salvage goes ahead without a backup's help.
    return None
