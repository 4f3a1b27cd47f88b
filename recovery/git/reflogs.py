"""Where a worktree's HEAD has been, and what else only its own git folder remembers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .git import Git

_LINE = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\t\n]*\t?(.*)", re.MULTILINE)
_ADDRESS = re.compile(rb"^[^<\t\n]*<([^>\n]*)>", re.MULTILINE)
_OF_A_STOPPED_REBASE = ("rebase-*/orig-head", "rebase-*/autostash", "MERGE_AUTOSTASH")
_PRIVATE_REFS = ("refs/worktree", "refs/bisect", "refs/rewritten")


class Move(NamedTuple):
    old: str
    new: str
    reason: bytes


def moves(log: Path) -> list[Move]:
    """Oldest first. Read directly, because git will not read the log of a HEAD that is broken."""
    lines = _LINE.findall(log.read_bytes()) if log.is_file() else []
    return [Move(old.decode(), new.decode(), reason) for old, new, reason in lines]


def addresses(git: Git) -> set[bytes]:
    """Of all who are known to have used git in this repository."""
    logs = (
        *git.repository.glob("logs/**/*"),
        *git.repository.glob("worktrees/*/logs/HEAD"),
    )
    said = [log.read_bytes() for log in logs if log.is_file()]
    said.append(git.call("var", "GIT_COMMITTER_IDENT", accept=(0, 128)).stdout)
    return {address.lower() for text in said for address in _ADDRESS.findall(text)}


def existing(git: Git, commits: Iterable[str]) -> list[str]:
    names = "".join(f"{name}\n" for name in dict.fromkeys(commits))
    words = ("rev-list", "--no-walk=unsorted", "--ignore-missing", "--stdin")
    return git.read(*words, stdin=names.encode()).decode().split() if names else []


def heads(inside: Git) -> list[str]:
    """Newest first."""
    if logged := moves(inside.git_dir / "logs/HEAD")[::-1]:
        outside = inside.at(inside.repository)
        return existing(outside, (commit for move in logged for commit in (move.new, move.old)))
    log = inside.call("rev-list", "--walk-reflogs", "HEAD", "--", accept=(0, 128))  # A reftable.
    return list(dict.fromkeys(log.stdout.decode().split()))


def visited(inside: Git) -> tuple[str, ...]:
    """Every commit that the worktree would take with it."""
    places = (*_OF_A_STOPPED_REBASE, *(f"{refs}/**/*" for refs in _PRIVATE_REFS))
    notes = (path for place in places for path in inside.git_dir.glob(place) if path.is_file())
    named = re.findall(r"\b[0-9a-f]{40,64}\b", " ".join(p.read_text("latin-1") for p in notes))
    return tuple(dict.fromkeys([*heads(inside), *existing(inside.at(inside.repository), named)]))


def is_rebasing(git_dir: Path) -> bool:
    return any(git_dir.glob(_OF_A_STOPPED_REBASE[0]))
