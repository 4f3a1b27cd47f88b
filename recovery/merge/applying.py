"""Take a working tree from one tree to another by renames alone, so that it can be resumed.

New files are written and synced on a shelf. Old ones are moved to it, and stay there.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from ...store.errors import StoremendError
from ...store.fs import files, system
from ..git import snapshots, trees
from ..git.git import Git, failure, terminated
from ..git.snapshots import mode_of
from ..git.trees import Change, Entry
from ..wording import some

ATTRIBUTES = ".gitattributes"


def file_changes(git: Git, before: str, after: str) -> list[Change]:
    return [change for change in trees.changes(git, before, after) if not change.is_submodule]


def differing(git: Git, wanted: trees.Edits) -> set[str]:
    """The paths where the disk has something else, found by reading the files."""
    assert git.work_tree
    found = snapshots.on_disk(git, wanted, store=False)
    return {
        path
        for path, entry in wanted.items()
        if found[path] != entry and not _is_verbatim(git.work_tree / path, found[path], entry)
    }


def _is_verbatim(path: Path, found: Entry | None, wanted: Entry | None) -> bool:
    """A file committed before its filter was set no longer hashes to itself."""
    if not found or not wanted or found.mode != wanted.mode or found.mode == trees.SYMLINK:
        return False
    return trees.object_id("blob", path.read_bytes(), wanted.id) == wanted.id


def pending(git: Git, changes: Sequence[Change]) -> list[Change]:
    unfinished = differing(git, {change.path: change.new for change in changes})
    return [change for change in changes if change.path in unfinished]


def in_the_way(git: Git, changes: Sequence[Change], *, resuming: bool) -> list[str]:
    """Whatever `git status` does not show, but the pending changes would displace."""
    top = git.work_tree
    assert top
    unexpected = differing(git, {change.path: change.old for change in changes})
    leaving = set(snapshots.present(top, (change.path for change in changes)))
    blocked = unexpected & leaving if resuming else unexpected
    for path in (change.path for change in changes if change.new and change.path not in leaving):
        for folder in reversed(list(trees.ancestors(path))):
            mode = mode_of(top / folder)
            if not mode or folder in leaving:
                break
            if not stat.S_ISDIR(mode) or mode_of(top / folder / ".git"):
                blocked.add(folder)
                break
        else:
            blocked.update(set(_all_but_folders(top, path)) - leaving)
    return sorted(blocked)


def _all_but_folders(top: Path, path: str) -> Iterator[str]:
    if stat.S_ISDIR(mode := mode_of(top / path)):
        for name in os.listdir(top / path):
            yield from _all_but_folders(top, f"{path}/{name}")
    elif mode:
        yield path


def apply(git: Git, changes: Sequence[Change], after: str, shelf: Path) -> None:
    """Carry out those of the changes that are pending. `shelf` is on the working tree's disk."""
    top = git.work_tree
    assert top
    for abandoned in shelf.glob("*/new"):
        files.remove_own(abandoned)
    attempt = shelf / next(name for name in map(str, count(1)) if not (shelf / name).exists())
    new, old = attempt / "new", attempt / "originals"
    todo = pending(git, changes)
    arriving = {change.path: change.new for change in todo if change.new}
    leaving = snapshots.present(top, (change.path for change in todo))
    files.make_folder(new)
    try:
        _write_new(git, arriving, after, new, changes)
        for path in arriving.keys() & set(leaving):
            _inherit_access(top / path, new / path)
        for folder in {(old / path).parent for path in leaving}:
            files.make_folder(folder)
        _refuse_if_edited(git, todo)
        # Attributes leave last and arrive first: a file is always hashed under its own.
        files.move_all((top / path, old / path) for path in sorted(leaving, key=_is_attributes))
        gone = [change.path for change in changes if not change.new]
        hollow = _hollow_folders(top, gone, arriving)
        files.move_all((top / path, attempt / f"empty-{n}") for n, path in enumerate(hollow))
        ordered = sorted(arriving, key=_is_attributes, reverse=True)
        roots = dict.fromkeys(_first_missing(top, path) for path in ordered)
        files.move_all((new / path, top / path) for path in roots)
    except BaseException:
        with suppress(OSError):
            files.remove_own(new)
        raise
    files.remove_own(new)


def _refuse_if_edited(git: Git, changes: Sequence[Change]) -> None:
    """Writing the new files takes time, in which an editor may have saved over an old one."""
    if edited := in_the_way(git, changes, resuming=True):
        raise StoremendError(
            f"something else changed {some(edited)} meanwhile",
            "Run the merge again with `--three-way`, which keeps both changes.",
        )


def _is_attributes(path: str) -> bool:
    return path.rpartition("/")[2] == ATTRIBUTES


def _write_new(
    git: Git, arriving: dict[str, Entry], after: str, folder: Path, changes: Iterable[Change]
) -> None:
    """Have git write the files, through their filters and line-ending rules."""
    if not arriving:
        return
    paths = terminated(arriving)
    if any(_is_attributes(change.path) for change in changes):
        # git prefers the attributes on disk, which are the old ones: show it only the new.
        above = trees.folders_above(git, after, arriving)
        rules = {f"{p}/{ATTRIBUTES}".lstrip("/"): c.get(ATTRIBUTES) for p, c in above.items()}
        writer, index, prefix = (
            git.at(git.git_dir, folder),
            trees.index_of(git, rules | arriving),
            "",
        )
    else:
        writer, index, prefix = git, trees.index_of(git, arriving), f"{folder}/"
    words = ("checkout-index", f"--prefix={prefix}", "-z", "--stdin")
    complaint = writer.call(*words, stdin=paths, index=index, writes=True).stderr
    if b"error: " in complaint:  # git goes on without a filter that fails, unless it is required.
        raise failure("checkout-index", complaint)
    for path in arriving:
        if not (folder / path).is_symlink():
            files.sync(folder / path)
    for inner in {inner for path in arriving for inner in trees.ancestors(path)}:
        files.sync_folder(folder / inner)


def _inherit_access(old: Path, new: Path) -> None:
    """git knows only the executable bit, but a private file must stay private."""
    was, now = old.lstat(), new.lstat()
    if not stat.S_ISREG(was.st_mode) or not stat.S_ISREG(now.st_mode):
        return
    mode = stat.S_IMODE(was.st_mode) & 0o777
    if (mode ^ now.st_mode) & stat.S_IXUSR:
        mode = mode | (mode & 0o444) >> 2 if now.st_mode & stat.S_IXUSR else mode & 0o666
    owner = (was.st_uid if system.user_id() == 0 else now.st_uid, was.st_gid)
    if (mode, owner) != (stat.S_IMODE(now.st_mode), (now.st_uid, now.st_gid)):
        files.set_access(new, mode, owner)


def _hollow_folders(top: Path, gone: Iterable[str], arriving: Iterable[str]) -> list[str]:
    """The outermost folders that deletions have emptied, or whose name a file needs."""
    hollow = {path for path in arriving if _is_real_folder(top, path)}
    needed = {folder for path in arriving for folder in trees.ancestors(path)}
    emptied = {folder for path in gone for folder in trees.ancestors(path)} - needed
    for folder in sorted(emptied, key=len, reverse=True):
        if not _is_real_folder(top, folder) or Path.cwd().is_relative_to(top / folder):
            continue
        if all(f"{folder}/{name}" in hollow for name in os.listdir(top / folder)):
            hollow.add(folder)
    return sorted(path for path in hollow if hollow.isdisjoint(trees.ancestors(path)))


def _is_real_folder(top: Path, path: str) -> bool:
    return all(stat.S_ISDIR(mode_of(top / part)) for part in (path, *trees.ancestors(path)))


def _first_missing(top: Path, path: str) -> str:
    """A new folder is moved in whole, with the mode that git gave it."""
    missing = [folder for folder in trees.ancestors(path) if not mode_of(top / folder)]
    return missing[-1] if missing else path
