"""What the paths given to a backup command really are, for they are easily mixed up."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ..apps import discovery
from ..apps.known import APPS
from ..errors import StoremendError
from ..fileformat.sniff import MAGIC, ONLY_ZEROS, what_it_seems
from ..fs.names import DATABASE_ENDINGS, parse
from ..text import command
from ..transcripts.finding import is_transcript
from . import last_run, origins
from .backup_records import Backup, backup_files, files_in, is_backup, manifest_of, read_backup

CONNECT = "Connect the disk that holds it, then run the same command again."


def backup_meant(path: Path) -> Path:
    """A manifest stands for its backup, whose name starts alike."""
    beside = files_in(path.parent) if path.suffix == ".json" else []
    return next((backup for backup in beside if manifest_of(backup) == path), path)


def backups_named(paths: Sequence[Path], folder: Path | None) -> list[Path]:
    """A store stands for its backups, and a folder for its stores and the backups in it."""
    found = [] if paths else backup_files(None, folder)
    for path in (backup_meant(path.absolute()) for path in paths):
        if path.suffix == ".zst" or is_backup(path):
            found.append(path)
            continue
        found += (b for f in discovery.chosen([path], ()) for b in backup_files(f.path, folder))
        found += backup_files(None, path) if path.is_dir() and not folder else []
    return list(dict.fromkeys(found))


def out_of_reach(paths: Sequence[Path], folder: Path | None) -> list[Path]:
    """The places that should hold backups and do not. An unplugged disk may leave its folder."""
    if folder:
        return [] if folder.exists() else [folder]
    stores = [Path(os.path.realpath(f.path)) for f in discovery.chosen(paths, ())] if paths else []
    places = chain(*map(last_run.places, stores)) if paths else last_run.places(None)
    return [
        place
        for place in dict.fromkeys(places)
        if not (os.access(place, os.R_OK) and backup_files(None, place))
    ]


def require_store(path: Path) -> None:
    """Refuse a file that is plainly something else. A store may be missing, or ruined."""
    path = Path(os.path.realpath(path))
    with suppress(OSError):  # The command itself says why it cannot be read.
        if not _is_known_as_a_store(path):
            _refuse_what_it_is(path)


def _is_known_as_a_store(path: Path) -> bool:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return True
    return bool(discovery.placed(discovery.Found(path)).app or backup_files(path))


def _refuse_what_it_is(path: Path) -> None:
    name = parse(path.name)
    owner = path.with_name(name.store)
    if name.ending and (owner.suffix in DATABASE_ENDINGS or owner.is_file()):
        raise StoremendError(f"{path} is only a part of a store", f"Name the store: {owner}")
    if not path.is_file():
        return
    if is_transcript(path):
        raise StoremendError(
            f"{path} is a JSONL transcript, and backups hold only SQLite stores",
            "To keep it safe, copy it like any other file.",
        )
    if made := read_backup(backup := backup_meant(path)):
        origin = origins.Origin.recorded_in(made._manifest)
        here = next(filter(None, (origins.place_here(origin, a) for a in APPS.values())), None)
        restore = command("storemend", "backup", "restore", here or made.store, "--from", backup)
        raise StoremendError(f"{path} is a backup, not a store", f"To restore it: {restore}")
    with path.open("rb") as file:
        seems = path.stat().st_size and what_it_seems(file)
    if seems and seems != ONLY_ZEROS and path.suffix not in DATABASE_ENDINGS:
        raise StoremendError(
            f"{path} is no SQLite store: it {seems}", "To see your stores: storemend doctor"
        )


def require_restorable(store: Path, backup: Path | None, *, force: bool) -> None:
    """A restore would put a database in the place of whatever it is given."""
    if store.is_dir():
        inside = [found.path for found in discovery.chosen([store], ())]
        source = ("--from", backup) if backup else ()
        raise StoremendError(
            f"{store} is a folder, and a restore replaces one store",
            f"Name it: {command('storemend', 'backup', 'restore', inside[0], *source)}"
            if len(inside) == 1
            else f"To see which have backups: {command('storemend', 'backup', 'list', store)}",
        )
    real = Path(os.path.realpath(store))
    if backup and Path(os.path.realpath(backup)) == real and not is_backup(real):
        raise StoremendError(
            f"{store} cannot be restored from itself",
            f"To see its backups: {command('storemend', 'backup', 'list', store)}",
        )
    made = read_backup(backup) if backup else None
    if not force and (not made or made.store != real):
        require_store(store)
    if made and not force:
        _require_same_app(real, made)


def _require_same_app(store: Path, backup: Backup) -> None:
    """A store that is gone or ruined has no tables to compare with the backup's."""
    ours = origins.apps_in(origins.roles_of(store))
    theirs = origins.apps_in(origins.Origin.recorded_in(backup._manifest).roles)
    if ours and theirs and ours.isdisjoint(theirs):
        raise StoremendError(
            f"{backup.path} is a backup of {APPS[min(theirs)]}, and {store} belongs to "
            f"{APPS[min(ours)]}. Only --force replaces a store with it",
            f"To see the store's own backups: {command('storemend', 'backup', 'list', store)}",
        )
