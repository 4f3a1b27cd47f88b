"""Put a backup in a store's place: on request, or when a host's migration fails."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..backup.backup_records import Backup, list_backups, read_backup
from ..backup.backups import create_backup
from ..backup.holdings import fuller_than
from ..backup.unpacking import unpack_verified
from ..custody.repair_record import Quarantine, read_record
from ..custody.store_lock import require_unused, store_lock
from ..custody.swapping import finish_swap, free_stamp, swap
from ..errors import StoreCorruptError, StoremendError, explained
from ..fs import files, system
from ..fs.access import copy_access, require_writable
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..merge.kinship import are_kin, columns_of
from ..progress import Progress, silent
from ..sql.checksums import seal
from ..sql.connections import open_for_writing
from ..sql.copying import overwrite, snapshot
from ..sql.diagnosis import check_store
from ..sql.reading import require_plain_files
from ..text import command


@dataclass(frozen=True)
class Restoration:
    path: Path
    backup: Path
    quarantined: tuple[Path, ...]
    skipped: tuple[str, ...]
    """Why each newer backup was passed over."""
    notes: tuple[str, ...] = ()


@isolated
@explained()
def restore_backup(
    path: StrPath,
    /,
    *,
    backup: StrPath | None = None,
    progress: Progress = silent,
    force: bool = False,
) -> Restoration:
    """Verify a backup, by default the newest good one, quarantine the store and replace it.

    `backup` may be a plain database, or a folder of backups. Without `force`, it must be a state
    of this store, and not another app's.
    """
    live = FileSet(Path(os.path.realpath(path)))
    store = live.main
    named = Path(backup).absolute() if backup else None
    listed = [] if named and not named.is_dir() else list_backups(store, folder=named)
    choices = [named] if named and not named.is_dir() else [b.path for b in listed]
    if not choices:
        elsewhere = command("storemend", "backup", "list", *(("--in", named) if named else ()))
        raise StoremendError(f"there is no backup of {store}", elsewhere)
    require_plain_files(live)
    require_writable(store.parent)
    files.make_folder(store.parent)
    with store_lock(live), files.scratch(store.parent) as plain:
        record = read_record(store)
        finish_swap(record)
        require_unused(live)
        chosen, skipped = _unpack_first_good(choices, plain, progress)
        if not force and not listed:
            _require_kin(live, chosen, plain)
        seal(plain)
        earlier = record.latest.files(store).present() if record.latest else []
        for model in (*live.present(), *earlier)[:1]:
            copy_access(model, plain)
        files.sync(plain)
        new = Quarantine(
            free_stamp(store, "corrupt"), by="restore", was_healthy=check_store(store).ok
        )
        history = list(record.history)
        if record.awaits_salvage:  # The user chose this way on, so that repair is over.
            history[-1] = replace(history[-1], by="restore")
        history += [new] if live.present() else []
        quarantined = swap(record, new.files(store).suffix, FileSet(plain), history)
    return Restoration(store, chosen, tuple(quarantined), skipped, _fuller(store, chosen, listed))


def _require_kin(live: FileSet, chosen: Path, plain: Path) -> None:
    store, made = live.main, read_backup(chosen)
    if made and made.store == store:
        return
    named_alike = FileSet.of(chosen).original == store
    if not are_kin(columns_of(store), columns_of(plain), named_alike=named_alike):
        raise StoremendError(
            f"{chosen} is another database than {store}: their tables have little in common. "
            "Only --force replaces a store with it",
            f"To see the store's own backups: {command('storemend', 'backup', 'list', store)}",
        )


def _fuller(store: Path, chosen: Path, listed: list[Backup]) -> tuple[str, ...]:
    """The newest backup may be of a store that had just been wiped."""
    for position, restored in enumerate(listed):
        if restored.path == chosen:
            for older, why in fuller_than(restored, listed[position + 1 :]):
                merge = command("storemend", "merge", older.path, "--into", store)
                return (f"the backup of {older.created[:10]} holds far more ({why}): {merge}",)
    return ()


def _unpack_first_good(
    choices: list[Path], plain: Path, progress: Progress
) -> tuple[Path, tuple[str, ...]]:
    skipped: list[str] = []
    for choice in choices:
        try:
            unpack_verified(choice, plain, progress)
        except StoreCorruptError as error:
            if len(choices) == 1:
                raise
            skipped.append(str(error))
        else:
            return choice, tuple(skipped)
    raise StoreCorruptError(
        f"all {len(choices)} backups are damaged", "Repair the store: storemend repair"
    )


@contextmanager
def guarded_migration(path: StrPath, /, *, progress: Progress = silent) -> Iterator[Backup | None]:
    """Snapshot a store. If the block raises or leaves it corrupt, put the snapshot back.

    What the block made of the store is kept in quarantine. With no store yet, yields None.
    """
    live = FileSet.of(Path(path))
    if not live.main.exists():
        yield None
        return
    backup = create_backup(live.main, reason="before a migration", progress=progress)
    fingerprint = live.fingerprint()
    try:
        yield backup
        if (diagnosis := check_store(live.main)).state == "corrupt":
            raise StoreCorruptError(
                f"the migration left {live.main} {diagnosis.summary}",
                "Tell the app's makers that its migration failed.",
            )
    except BaseException as failure:
        try:
            if live.fingerprint() != fingerprint:
                _put_back(live.main, backup=backup.path)
        except StoremendError as error:
            again = command("storemend", "backup", "restore", live.main, "--from", backup.path)
            failure.add_note(f"The store could not be put back ({error}). Run: {again}")
        raise


@isolated
@explained()
def _put_back(path: StrPath, /, *, backup: Path) -> None:
    store = Path(path)
    if not system.processes_using(FileSet(store).present()):
        restore_backup(store, backup=backup)
        return
    # Files cannot be renamed under an open connection, but SQLite can replace their contents.
    with store_lock(FileSet(store)), files.scratch(store.parent) as plain:
        unpack_verified(backup, plain, silent)
        with files.writing(Path(f"{store}.corrupt-{free_stamp(store, 'corrupt')}")) as failed:
            snapshot(store, failed, silent, force=True)
        with closing(open_for_writing(store)) as db:
            overwrite(db, store, plain, silent)
