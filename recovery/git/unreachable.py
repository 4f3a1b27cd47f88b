"""Read the commits that no ref reaches, and find the one nearest to a set of files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from . import trees
from .git import Git

_CANDIDATES = 200


class Details(NamedTuple):
    id: str
    tree: str
    parents: tuple[str, ...]
    author: bytes
    """With the time of writing, which amending and rebasing leave as it was."""
    committer: bytes
    """The address alone."""
    committed: int
    subject: str

    @property
    def is_ours(self) -> bool:
        ours = f"<{trees.OUR_ADDRESS}>".encode() in self.author
        return ours and not self.subject.startswith(trees.KEPT)


def lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def details(git: Git, commits: Iterable[str]) -> dict[str, Details]:
    """Read one by one, because git gives up a walk at a parent that was collected."""
    raw, at, found = git.read("cat-file", "--batch", stdin=lines(commits)), 0, {}
    while at < len(raw):
        name, kind, *size = raw[at : (at := raw.index(b"\n", at) + 1)].split()
        text = raw[at : (at := at + int(size[0]) + 1)] if size else b""
        header, _, message = text.partition(b"\n\n")
        people = re.search(rb"^author (.*)\ncommitter (.*)> (\d+) ", header, re.MULTILINE)
        if kind == b"commit" and people:
            tree, *parents = re.findall(r"(?m)^(?:tree|parent) (\w+)$", header.decode("latin-1"))
            subject = message.partition(b"\n")[0].decode(errors="replace")
            commit, address = name.decode(), people[2].rpartition(b"<")[2]
            found[commit] = Details(
                commit, tree, tuple(parents), people[1], address, int(people[3]), subject
            )
    return found


def all_commits(git: Git) -> set[str]:
    everything = ("--batch-all-objects", "--unordered", "--buffer")
    listing = git.read("cat-file", *everything, "--batch-check=%(objecttype) %(objectname)")
    return {found[1].decode() for found in re.finditer(rb"commit (\w+)", listing)}


def written(git: Git, commit: str) -> int:
    """Tells apart commits of the same second, until they are packed."""
    try:
        return os.stat(git.repository / "objects" / commit[:2] / commit[2:]).st_mtime_ns
    except FileNotFoundError:
        return 0


def nearest(git: Git, tree: str, *, since: float, also: Iterable[str]) -> str | None:
    """The commit that differs least from a tree, of the latest and of those around `since`.

    A tie goes to the older, so that a merge shows a conflict rather than undoes a change.
    """
    walk = ("rev-list", f"-{_CANDIDATES}", "--topo-order", "--ignore-missing", "HEAD")
    refs = ("--branches", "--remotes", "--tags", "--stdin")
    starts = lines(also)
    names = git.read(*walk, *refs, stdin=starts).decode().split()
    names += git.read(*walk, f"--min-age={int(since)}", *refs, stdin=starts).decode().split()
    known = details(git, dict.fromkeys(names))
    if not known:
        return None
    pairs = lines(dict.fromkeys(f"{commit.tree} {tree}" for commit in known.values()))
    differing: Counter[str] = Counter()
    for line in git.read("diff-tree", "--stdin", "-r", "--no-renames", stdin=pairs).splitlines():
        if not line.startswith(b":"):
            current = line.split()[0].decode()
        differing[current] += line.startswith(b":")
    least = min(differing[commit.tree] for commit in known.values())

    def lines_changed(commit: Details) -> int:
        size = trees.size_of(trees.described(git, commit.tree, tree))
        return size.insertions + size.deletions

    tied = [commit for commit in known.values() if differing[commit.tree] == least]
    return min(reversed(tied), key=lines_changed).id
