"""Compare and build trees and commits, at a cost that follows the change and not the project."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..reports import FileChange, Size
from .git import Git, fields, terminated

ABSENT, FOLDER, SYMLINK, SUBMODULE = "000000", "040000", "120000", "160000"
_DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_STATUSES = {"A": "added", "D": "deleted", "M": "modified", "R": "renamed", "T": "type changed"}
_MOST_FOLDERS_BY_NAME = 200
OUR_ADDRESS = "storemend@localhost"
KEPT = "Keep the uncommitted work of"
"""Starts the one commit of ours that is the user's work."""


class Entry(NamedTuple):
    mode: str
    id: str


Edits = Mapping[str, Entry | None]


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def is_submodule(self) -> bool:
        return any(side and side.mode == SUBMODULE for side in (self.old, self.new))


def entry(mode: str, name: str) -> Entry | None:
    return None if mode == ABSENT else Entry(mode, name)


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, innermost first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def algorithm_of(name: str) -> str:
    return "sha1" if len(name) == 40 else "sha256"


def object_id(kind: str, data: bytes, like: str) -> str:
    return hashlib.new(algorithm_of(like), f"{kind} {len(data)}\0".encode() + data).hexdigest()


def store(git: Git, kind: str, data: bytes) -> str:
    return git.write("hash-object", "-w", "-t", kind, "--stdin", stdin=data).decode().strip()


def tree_of(git: Git, commit: str | None) -> str:
    """A commit's tree; for no commit, the empty one."""
    if commit is None:
        return store(git, "tree", b"")
    return git.recall("rev-parse", "--verify", f"{commit}^{{tree}}").decode().strip()


def commit(git: Git, tree: str, parents: Iterable[str | None], message: str, by: str = "") -> str:
    by = by or f"storemend <{OUR_ADDRESS}> {int(time.time())} +0000"
    lineage = "".join(f"parent {parent}\n" for parent in dict.fromkeys(parents) if parent)
    text = f"tree {tree}\n{lineage}author {by}\ncommitter {by}\n\n{message}\n"
    return store(git, "commit", os.fsencode(text))


def parse_changes(raw: bytes) -> list[Change]:
    words = fields(raw)
    found = []
    for header, path in zip(words[::2], words[1::2], strict=True):
        old_mode, new_mode, old, new, status = header[1:].split()
        if status != "U":
            found.append(Change(path, entry(old_mode, old), entry(new_mode, new)))
    return found


def changes(git: Git, old: str, new: str) -> list[Change]:
    return [] if old == new else parse_changes(git.recall(*_DIFF, "-z", "--no-renames", old, new))


def described(git: Git, old: str, new: str) -> tuple[FileChange, ...]:
    """The difference as people read it: with renames, and lines counted."""
    if old == new:
        return ()
    words = iter(fields(git.read(*_DIFF, "-z", "-M", "--raw", "--numstat", old, new)))
    headers, counts = [], []
    for word in words:
        if word.startswith(":"):
            letter, path = word.split()[-1][0], next(words)
            renamed = letter == "R"
            headers.append((next(words) if renamed else path, letter, path if renamed else None))
        else:
            added, removed, path = word.split("\t", 2)
            counts.append((None, None) if added == "-" else (int(added), int(removed)))
            if not path:
                next(words), next(words)
    return tuple(
        FileChange(path, _STATUSES[letter], old_path, *lines)
        for (path, letter, old_path), lines in zip(headers, counts, strict=True)
    )


def size_of(files: Collection[FileChange]) -> Size:
    return Size(
        len(files), sum(f.insertions or 0 for f in files), sum(f.deletions or 0 for f in files)
    )


def patch(git: Git, old: str, new: str) -> bytes:
    return git.read(*_DIFF, "-M", "--patch", "--binary", "--no-color", old, new)


def listing(git: Git, tree: str, *words: str) -> dict[str, Entry]:
    found = {}
    for line in fields(
        git.recall("--literal-pathspecs", "ls-tree", "-z", "--full-tree", tree, *words)
    ):
        header, path = line.split("\t", 1)
        mode, _, name = header.split()
        found[path] = Entry(mode, name)
    return found


def folders_above(git: Git, tree: str, paths: Iterable[str]) -> dict[str, dict[str, Entry]]:
    """The content of every folder on the way to these paths. The top is ""."""
    folders = {folder for path in paths for folder in ancestors(path)}
    named = ["--", ".", *(f"./{folder}/" for folder in sorted(folders))]
    wanted = named if len(folders) <= _MOST_FOLDERS_BY_NAME else ["-r"]
    content: dict[str, dict[str, Entry]] = {folder: {} for folder in ("", *folders)}
    for path, found in listing(git, tree, "-t", *wanted).items():
        folder, _, name = path.rpartition("/")
        if folder in content:
            content[folder][name] = found
    return content


def submodules(git: Git, tree: str) -> list[str]:
    return [path for path, e in listing(git, tree, "-r", "-d").items() if e.mode == SUBMODULE]


def rules_folder(git: Git, tree: str, name: str, paths: Iterable[str]) -> Path:
    """A scratch folder with only the tree's files of that name which bear on these paths."""
    folder = git.scratch_path()
    folder.mkdir()
    for path, content in folders_above(git, tree, paths).items():
        if rules := content.get(name):
            (folder / path).mkdir(parents=True, exist_ok=True)
            (folder / path / name).write_bytes(git.read("cat-file", "blob", rules.id))
    return folder


def edited(git: Git, tree: str, edits: Edits) -> str:
    """A tree with some files set or removed.

    An index would do this too, but git would read and write all of it, twice.
    """
    if not edits:
        return tree
    content = folders_above(git, tree, edits)

    def put(path: str, new: Entry | None, *, is_folder: bool) -> None:
        folder, _, name = path.rpartition("/")
        old = content[folder].get(name)
        if new:
            content[folder][name] = new
        elif old and (old.mode == FOLDER) == is_folder:
            del content[folder][name]

    for path, new in edits.items():
        put(path, new, is_folder=False)
    written = []
    for folder in sorted(content, key=len, reverse=True):
        data = _serialised(content[folder])
        if folder:
            put(
                folder,
                Entry(FOLDER, object_id("tree", data, tree)) if data else None,
                is_folder=True,
            )
        written.append(git.scratch_path())
        written[-1].write_bytes(data)
    names = "".join(f"{path.name}\n" for path in written).encode()
    outside = git.at(git.repository)
    stored = outside.write("hash-object", "-w", "-t", "tree", "--stdin-paths", stdin=names)
    return stored.split()[-1].decode()


def _serialised(content: Mapping[str, Entry]) -> bytes:
    def order(name: str) -> bytes:
        return os.fsencode(f"{name}/" if content[name].mode == FOLDER else name)

    return b"".join(
        os.fsencode(f"{content[name].mode.lstrip('0')} {name}\0") + bytes.fromhex(content[name].id)
        for name in sorted(content, key=order)
    )


def index_of(git: Git, entries: Edits) -> Path:
    """A scratch index that holds only these entries."""
    index = git.scratch_path()
    if lines := terminated(f"{e.mode} {e.id}\t{path}" for path, e in entries.items() if e):
        git.read("update-index", "-z", "--index-info", stdin=lines, index=index)
    return index
