"""A repository's linked worktrees, and the places where agent tools keep theirs."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .git import pointed_at

_DEEPEST = 3


class Worktree(NamedTuple):
    git_dir: Path
    path: Path

    @property
    def id(self) -> str:
        """Stable, and unique among all repositories."""
        return hashlib.sha256(os.fsencode(f"{self.git_dir}\0{self.path}")).hexdigest()[:8]

    @property
    def created(self) -> float:
        return (self.git_dir / "gitdir").stat().st_mtime


def registered(repository: Path) -> list[Worktree]:
    """All that git knows of, those whose folder is gone too."""
    links = sorted(repository.glob("worktrees/*/gitdir"))
    return [Worktree(link.parent, path.parent) for link in links if (path := pointed_at(link))]


def home_of(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()


def tool_places() -> dict[Path, str]:
    return {
        home_of("BONSAI_HOME", "~/.bonsai") / "worktrees": "bonsai",
        home_of("CODEX_HOME", "~/.codex") / "worktrees": "codex",
        home_of("XDG_DATA_HOME", "~/.local/share") / "opencode/worktree": "opencode",
        Path.home().resolve() / ".claude-worktrees": "claude-code",
        Path.home().resolve() / ".cursor/worktrees": "cursor",
    }


def tool_of(path: Path, places: dict[Path, str]) -> str:
    if "/.claude/worktrees/" in str(path):
        return "claude-code"
    return next((tool for place, tool in places.items() if path.is_relative_to(place)), "git")


def worktrees_below(folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    if os.path.isfile(folder / ".git"):
        yield folder
    elif depth:
        for child in sorted(folder.glob("*/")):
            yield from worktrees_below(child, depth - 1)
