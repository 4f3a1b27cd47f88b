"""Every change to a file or folder goes through here, so the safety rules are written once.

Nothing of the user's is deleted or overwritten, and a name appears only after its data is on
disk. Each change first announces itself as an audit event, where a test can fail or kill it.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from ..errors import FREE_SPACE, NO_SPACE, NoSpaceError, OtherCommandError
from ..text import size
from . import system

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
_SCRATCH = re.compile(r"\.storemend-partial-(\d+)-\d+(-journal|-wal|-shm|\.aside)?")
_scratch_numbers = count()


def step(action: str, *paths: Path) -> None:
    """Announce a change. Code that commits through SQLite or git calls this too."""
    sys.audit("storemend.step", action, *map(str, paths))


def make_folder(path: Path) -> None:
    """Create a private folder and its missing parents, durably."""
    if path.is_dir():
        return
    make_folder(path.parent)
    step("mkdir", path)
    path.mkdir(PRIVATE_FOLDER, exist_ok=True)
    sync_folder(path.parent)


def create(path: Path) -> None:
    """A new empty file, private from its first byte."""
    step("create", path)
    os.close(system.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE))


def sync(path: Path) -> None:
    """Force a file's data to disk. Not for a database that this process has open."""
    step("sync", path)
    system.flush(path)


def sync_folder(path: Path) -> None:
    step("sync-folder", path)
    try:
        system.flush(path)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise


def move(source: Path, target: Path) -> None:
    """Rename durably. Raises FileExistsError rather than replace."""
    move_all([(source, target)])


def move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """Rename many files, in no durable order, and sync each folder once."""
    folders: dict[Path, None] = {}
    for source, target in moves:
        step("rename", source, target)
        system.rename_without_replacing(source, target)
        folders |= dict.fromkeys((target.parent, source.parent))
    for folder in folders:
        sync_folder(folder)


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """A new private file of ours, removed at the end unless it was moved away."""
    path = folder / f".storemend-partial-{os.getpid()}-{next(_scratch_numbers)}"
    _remove_scratch(path)  # A dead process may have had our pid.
    try:
        create(path)
        yield path
    except OSError as error:
        if error.filename in (path, str(path)) or (error.errno in NO_SPACE and not error.filename):
            error.filename = str(folder)  # The user knows the folder, and not our name in it.
        raise
    finally:
        _remove_scratch(path)


def _remove_scratch(path: Path) -> None:
    for ending in ("", "-journal", "-wal", "-shm", ".aside"):
        with suppress(OSError):
            system.delete(f"{path}{ending}")


@contextmanager
def exclusively(folder: Path, what: str) -> Iterator[None]:
    """Keep other storemend commands off a folder, or say that one is at work on `what`."""
    with ExitStack() as stack:
        try:
            stack.enter_context(system.held(folder))
        except BlockingIOError:
            raise OtherCommandError(
                f"another storemend command is working on {what}",
                "Let it finish, then run the same command again.",
            ) from None
        yield


def sweep(folder: Path) -> None:
    """Remove the scratch files that a killed run left in a folder."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if (match := _SCRATCH.fullmatch(name)) and not system.is_running(int(match[1])):
                with suppress(OSError):  # It may be another user's.
                    if not _is_awaited(folder, name):
                        system.delete(folder / name)


def _is_awaited(folder: Path, name: str) -> bool:
    """Whether the stopped swap of any file in the folder has yet to put it in place."""
    records = folder.glob(".*.storemend.json")
    return any(f'"{name}"'.encode() in record.read_bytes() for record in records)


def publish(finished: Path, target: Path) -> None:
    """Give a finished scratch file its name, which must be free."""
    sync(finished)
    move(finished, target)


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """Yield a scratch file to fill; if the block succeeds, publish it as `target`."""
    with scratch(target.parent) as aside:
        step("write", aside)
        yield aside
        publish(aside, target)


def write_new(target: Path, data: bytes) -> None:
    with writing(target) as aside:
        aside.write_bytes(data)


def write_record(target: Path, data: bytes) -> None:
    """Create or atomically update a record that storemend itself keeps."""
    with scratch(target.parent) as aside:
        step("write", aside)
        aside.write_bytes(data)
        sync(aside)
        step("replace", aside, target)
        system.replace(aside, target)
    sync_folder(target.parent)


def remove_own(path: Path) -> None:
    """Delete a file or folder that storemend made, on the user's request or to finish a run."""
    step("remove", path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, onerror=_delete_after_all)
    else:
        with suppress(FileNotFoundError):
            system.delete(path)
    sync_folder(path.parent)


def _delete_after_all(failed: object, path: str, why: tuple[object, BaseException, object]) -> None:
    if failed is not os.unlink or not os.path.isfile(path):
        raise why[1]
    system.delete(path)


def set_access(path: Path, mode: int, owner: tuple[int, int]) -> None:
    """Give a file of ours the mode, user and group of the one that it stands in for."""
    step("chmod", path)
    now = path.stat()
    if owner != (now.st_uid, now.st_gid):
        try:
            system.set_owner(path, *owner)
        except PermissionError:
            if owner[0] != now.st_uid:
                raise
            mode &= ~0o070  # A group that we cannot set must not hand its rights to ours.
    path.chmod(mode)


def free_space(folder: Path) -> int:
    """Bytes free where `folder` is, or would be."""
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def require_space(folder: Path, needed: int, next_action: str = FREE_SPACE) -> None:
    if (free := free_space(folder)) < needed:
        raise NoSpaceError(
            f"{folder} has {size(free)} free, and about {size(needed)} is needed", next_action
        )
