"""Keep a store's files on another disk, when its own has no room for two of them.

A file is removed here only after its copy there was synced, read back and found equal.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..errors import StoremendError
from ..fs import files
from ..fs.copies import copy_verified, sha256_of
from ..fs.fileset import ENDINGS, FileSet
from ..progress import Progress
from ..text import command, size
from .repair_record import Quarantine, Record
from .swapping import swap

_MOUNTS = ("Volumes/*", "media/*/*", "run/media/*/*", "mnt/*")


def folder_name(store: Path) -> str:
    """One for each store, since many have the same name."""
    return f"storemend-{hashlib.sha256(os.fsencode(store)).hexdigest()[:8]}"


def folder_for(store: Path, chosen: Path) -> Path:
    files.make_folder(folder := Path(os.path.realpath(chosen), folder_name(store)))
    return folder


def copy_set(source: FileSet, target: FileSet, progress: Progress) -> None:
    for ending in ENDINGS:
        if source.member(ending).exists() and not target.member(ending).exists():
            copy_verified(source.member(ending), target.member(ending), progress)


def move_out(
    record: Record, history: list[Quarantine], entry: Quarantine, progress: Progress
) -> None:
    """Quarantine the live store in the entry's folder. Should we stop, it counts as unrepaired."""
    live, there = FileSet(record.store), entry.files(record.store)
    copy_set(live, there, progress)
    unfinished = replace(entry, reinstated=False, hopeless=False, usable=False, awaits_app=True)
    swap(record, there.suffix, None, [*history, unfinished], descends=True)
    finish_moving(record, progress)


def finish_moving(record: Record, progress: Progress) -> None:
    if (last := record.latest) and last.folder and not last.undone:
        there = last.files(record.store)
        files.sweep(there.main.parent)
        remove_copied(FileSet(record.store, there.suffix), there, progress)


def remove_copied(here: FileSet, there: FileSet, progress: Progress) -> None:
    endings = [ending for ending in ENDINGS if here.member(ending).exists()]
    for ours, copy in ((here.member(ending), there.member(ending)) for ending in endings):
        if (
            not copy.exists()
            or copy.samefile(ours)
            or sha256_of(ours, progress) != sha256_of(copy, progress)
        ):
            raise StoremendError(
                f"{copy} is no true copy of {ours}, so that stays",
                f"Move {copy.parent} away, then run the same command again.",
            )
    for ending in endings:
        files.remove_own(here.member(ending))


@contextmanager
def brought(finished: Path, folder: Path, progress: Progress) -> Iterator[Path]:
    """A verified copy, as a scratch file in the store's folder."""
    with files.scratch(folder) as copy:
        copy.unlink()
        copy_verified(finished, copy, progress)
        yield copy


def way_to_room(store: FileSet, *options: str | Path) -> str:
    """Names a folder that has the room, if this machine has one that outlasts a restart."""
    needed = 5 * store.size() // 2
    disks = (found for mounts in _MOUNTS for found in sorted(Path(Path.cwd().anchor).glob(mounts)))
    for folder in (Path.home(), *disks):
        with suppress(OSError):
            if os.access(folder, os.W_OK) and folder.is_dir() and files.free_space(folder) > needed:
                to = "--to", folder / "storemend"
                repair = command("storemend", "repair", store.main, *options, *to)
                return f"Free some space and try again, or work on another disk: {repair}"
    return (
        "Free some space and try again. Or connect a disk with "
        f"{size(needed)} free, and name a folder on it with the repair's --to."
    )
