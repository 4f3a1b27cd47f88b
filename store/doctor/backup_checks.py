"""What the doctor says of a store's backups, and of a backup that is named to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import apsw

from ..apps.discovery import Found
from ..apps.known import APPS
from ..checks import Check
from ..errors import StoremendError
from ..fs import system
from ..fs.fileset import FileSet, size_of
from ..sql.reading import reading
from ..text import command, counted, size

if TYPE_CHECKING:
    from ..backup.backup_records import Backup

_OLD = timedelta(days=7)


def check_of_a_backup(path: Path) -> Check:
    from ..backup.unpacking import verify_backup

    try:
        verify_backup(path)
    except StoremendError as error:
        return Check("backup", "backup", False, str(error), error.next_action, path=path)
    return Check("backup", "backup", True, "a good backup", path=path)


def _any_backups() -> bool:
    """Without them the doctor imports less, and starts sooner."""
    return any(system.data_folder().glob("backup*"))


def left_only_in_backups(stores: list[Found], app_names: Sequence[str]) -> list[Found]:
    """The stores of apps that have none now, as after a deletion or on a new machine."""
    if not _any_backups():
        return []
    from ..backup import backup_records, origins

    absent = set(app_names or APPS) - {found.app for found in stores}
    places: dict[Path, str] = {}
    with suppress(OSError):
        oldest = {path.parent: path for path in backup_records.backup_files(None)}
        for backup in filter(None, map(backup_records.read_backup, oldest.values())):
            origin = origins.Origin.recorded_in(backup._manifest)
            places |= {p: app for app in absent if (p := origins.place_here(origin, APPS[app]))}
    return [Found(path, app) for path, app in sorted(places.items())]


def notes_on_backups(store: FileSet) -> Iterator[str]:
    """For a store that is healthy, empty or gone."""
    if not _any_backups():
        return
    from ..backup.backup_records import list_backups

    with suppress(StoremendError, apsw.Error):  # A busy writer: the advice can wait.
        backups = list_backups(store.main)
        if store.size():
            yield from _last_run(store, backups)
            yield from _shrinkage(store, backups)
        elif backups:
            best = _before_any_loss(backups)
            restore = command("storemend", "backup", "restore", store.main, "--from", best.path)
            yield f"there is a backup of it from {best.created[:10]}: {restore}"


def _before_any_loss(backups: list[Backup]) -> Backup:
    from ..backup.holdings import fuller_than

    return next(fuller_than(backups[0], backups[1:]), (backups[0], ""))[0]


def _last_run(store: FileSet, backups: list[Backup]) -> Iterator[str]:
    from ..backup import last_run

    run = last_run.read(store.main)
    elsewhere = ("--to", run.to) if run and run.to else ()
    again = command("storemend", "backup", "create", "--incremental", store.main, *elsewhere)
    if run and run.outcome == "failed":
        yield f"its last backup, on {run.time:%Y-%m-%d}, failed ({run.cause}): {again}"
        return
    times = [last_run.parse_time(backup.created) for backup in backups[:1]]
    # An unchanged store gets no new file, and another disk may be unplugged.
    times += [run.time] if run and (run.outcome == "unchanged" or run.to) else []
    if times and (run or any(backup.reason in last_run.ROUTINE for backup in backups)):
        written = max(p.stat().st_mtime for p in (store.main, store.wal) if size_of(p))
        if (age := datetime.now(UTC) - max(times)) > _OLD and written > max(times).timestamp():
            yield f"its last backup is {counted(age.days, 'day')} old: {again}"


def _shrinkage(store: FileSet, backups: list[Backup]) -> Iterator[str]:
    """Any backup counts: after a wipe, the daily ones soon hold as little as the store."""
    from ..backup import holdings

    if not backups:
        return
    with reading(store.main, may_delay_writer=False) as db:
        recorded = [(backup, holdings.recorded_in(backup._manifest)) for backup in backups]
        tables = {name for _, held in recorded for name in holdings.weighty(held or {})}
        rows = {name: holdings.count_rows(db, name) for name in tables}
        used = (db.pragma("page_count") - db.pragma("freelist_count")) * db.pragma("page_size")
    for backup, held in recorded:
        loss = holdings.fewer_rows(held or {}, rows)
        # The first release recorded only a size, of which a compaction frees much.
        content = backup.bytes // 2 if held is None else sum(h.bytes for h in held.values())
        if 2 * used < content and (held or "compaction" not in backup.reason):
            loss = loss or f"it uses {size(used)}, and used {size(backup.bytes)}"
        if loss:
            merge = command("storemend", "merge", backup.path, "--into", store.main)
            yield (
                f"it holds far less than its backup of {backup.created[:10]} ({loss}). "
                f"Unless you deleted that history: {merge}"
            )
            return
