"""A working tree's state as git trees, taken without touching its index."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from . import trees
from .git import Git, GitError, execute, fields, terminated
from .trees import SUBMODULE, Edits, Entry

_STATUS = (
    *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none"),
)
_MARKED = re.compile(rb"\0[a-zS] (\d+) (\w+) 0\t([^\0]+)")


@dataclass
class Status:
    """What `git status` says."""

    head: str | None = None
    branch: str = ""
    staged: dict[str, Entry | None] = field(default_factory=dict)
    unstaged: dict[str, Entry | None] = field(default_factory=dict)
    """Each file that differs from the index, with what the index has."""
    submodules: list[str] = field(default_factory=list)
    """Those that stand at another commit, or hold uncommitted work."""
    intended: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    status: Status
    staged: str
    tree: str
    """All that is on disk, but for ignored files and nested repositories."""


def snapshot(git: Git) -> Snapshot:
    assert git.work_tree
    status = _status(git)
    staged = trees.edited(git, trees.tree_of(git, status.head), status.staged)
    edits = on_disk(git, status.unstaged, store=True)
    for path in status.submodules:
        asked = ["rev-parse", "-q", "--verify", "HEAD"]
        if head := execute(git.work_tree / path, asked, accept=(0, 1)).stdout.decode().strip():
            edits[path] = Entry(SUBMODULE, head)
    return Snapshot(status, staged, trees.edited(git, staged, edits))


def _status_text(git: Git) -> bytes:
    try:
        return git.read(*_STATUS, index=git.git_dir / "index")
    except GitError as error:
        if "a git repository" not in error.message:
            raise
        # One submodule whose git folder is gone must not hide all the rest.
        return git.read(*_STATUS, "--ignore-submodules=dirty", index=git.git_dir / "index")


def _status(git: Git) -> Status:
    status = Status()
    for line in fields(_status_text(untouched(git))):
        kind, rest = line[0], line[2:]
        if rest.startswith("branch.oid ") and kind == "#":
            status.head = None if rest.endswith("(initial)") else rest.split(" ")[1]
        elif rest.startswith("branch.head ") and kind == "#":
            status.branch = rest.split(" ")[1]
        elif kind == "!":
            status.ignored.append(rest)
        elif kind == "?" and rest.endswith("/"):
            status.nested.append(rest[:-1])
        elif kind == "?":
            status.unstaged.setdefault(rest, None)
        elif kind == "u":
            _, _, _, our_mode, _, _, _, ours, _, path = rest.split(" ", 9)
            status.conflicts.append(path)
            status.unstaged[path] = trees.entry(our_mode, ours)
        elif kind == "1":
            _note_change(status, rest)
    return status


def _note_change(status: Status, line: str) -> None:
    letters, _, _, mode, disk_mode, _, name, path = line.split(" ", 7)
    if letters[0] != ".":
        status.staged[path] = trees.entry(mode, name)
    if letters[1] == "A":
        status.intended.append(path)
    if letters[1] != "." and disk_mode == SUBMODULE:
        status.submodules.append(path)
    elif letters[1] != ".":
        status.unstaged[path] = trees.entry(mode, name)


def overlooked_edits(git: Git) -> list[str]:
    """Changed files that `git status` hides, being marked assume-unchanged or skip-worktree."""
    git = untouched(git)
    assert git.work_tree
    listing = git.read("ls-files", "-v", "--stage", "--sparse", "-z", index=git.git_dir / "index")
    marked = {
        os.fsdecode(path): Entry(mode.decode(), name.decode())
        for mode, name, path in _MARKED.findall(b"\0" + listing)
    }
    indexed = {path: marked[path] for path in present(git.work_tree, marked)}
    found = on_disk(git, indexed, store=False)
    return [path for path in indexed if found[path] != indexed[path]]


def untouched(git: Git) -> Git:
    """Merely reading a split index touches its shared half, so a look reads a copy."""
    if not git.looking or not (halves := list(git.git_dir.glob("sharedindex.*"))):
        return git
    copy = stand_in(git)
    for path in (*halves, *(git.git_dir / name for name in ("HEAD", "index", "config.worktree"))):
        if path.exists():
            shutil.copy2(path, copy.git_dir)
    return copy


def stand_in(git: Git, head: str = "") -> Git:
    """The same working tree, under a scratch git folder of the same repository."""
    folder = git.scratch_path()
    folder.mkdir()
    (folder / "commondir").write_bytes(os.fsencode(git.repository) + b"\n")
    (folder / "HEAD").write_bytes(f"{head or 'ref: refs/heads/storemend-unborn'}\n".encode())
    return git.at(folder, git.work_tree)


def mode_of(path: Path) -> int:
    """`st_mode`, or 0 where there is nothing. What cannot be read is an error, not a deletion."""
    try:
        return path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def present(top: Path, paths: Iterable[str]) -> list[str]:
    """The paths that are files or symlinks, and not beyond a symlink."""

    @cache
    def is_folder(path: str) -> bool:
        return not path or (
            is_folder(path.rpartition("/")[0]) and stat.S_ISDIR(mode_of(top / path))
        )

    return [
        path
        for path in paths
        if is_folder(path.rpartition("/")[0])
        and stat.S_IFMT(mode_of(top / path)) in (stat.S_IFREG, stat.S_IFLNK)
    ]


def on_disk(git: Git, before: Edits, *, store: bool) -> dict[str, Entry | None]:
    """Hash files through their filters, as `git add` would over the entries `before`."""
    assert git.work_tree
    found: dict[str, Entry | None] = dict.fromkeys(before)
    if not (paths := present(git.work_tree, before)):
        return found
    # The old entry decides the mode where the disk has none, and whether CRLF is left alone.
    known = {path: old for path in paths if (old := before[path]) and old.mode != SUBMODULE}
    index = trees.index_of(git, known)
    if store:
        git.borrow(old.id for old in known.values())
    words = ("update-index", "--add", "--replace", *([] if store else ["--info-only"]))
    git.call(*words, "-z", "--stdin", stdin=terminated(paths), index=index, writes=store)
    for line in fields(git.read("ls-files", "--stage", "-z", index=index)):
        header, path = line.split("\t", 1)
        found[path] = Entry(*header.split()[:2])
    return found


def ignored_among(git: Git, paths: Iterable[str]) -> set[str]:
    words = ("check-ignore", "--no-index", "-z", "--stdin")
    answer = git.call(*words, stdin=terminated(f"./{path}" for path in paths), accept=(0, 1))
    return {path.removeprefix("./") for path in fields(answer.stdout)}
