"""A repository's linked worktrees, and the places where agent tools keep theirs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..layout import OURS, bonsai_home, home_of, runs_folder

PLAIN = "git"
"""The tool of a worktree that is in no agent's place."""
CLAUDES = ".claude/worktrees"
_DEEPEST = 3


class Worktree(NamedTuple):
    git_dir: Path
    path: Path

    @property
    def id(self) -> str:
        """Stable, and unique among all repositories."""
        import hashlib  # Slow to load, and `doctor` seldom needs it.

        return hashlib.sha256(os.fsencode(f"{self.git_dir}\0{self.path}")).hexdigest()[:8]

    @property
    def created(self) -> float:
        marks = (self.path / ".git", self.git_dir / "gitdir", self.path)
        return next((mark.stat().st_mtime for mark in marks if os.path.exists(mark)), 0)


def pointed_at(link: Path) -> Path | None:
    """The path in one of the one-line files by which git links a worktree."""
    try:
        target = os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").removesuffix("\n")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return Path(os.path.realpath(link.parent / target)) if target and "\0" not in target else None


def git_dir_of(top: Path) -> Path | None:
    """The git folder of a working tree, if that is still there."""
    git_dir = pointed_at(top / ".git") or top / ".git"
    return git_dir.resolve() if (git_dir / "HEAD").is_file() else None


def repository_of(git_dir: Path) -> Path:
    """The git folder that all worktrees of a repository share."""
    return pointed_at(git_dir / "commondir") or git_dir


def registered(repository: Path) -> list[Worktree]:
    """All that git knows of, those whose folder is gone too."""
    links = sorted(repository.glob("worktrees/*/gitdir"))
    return [Worktree(link.parent, path.parent) for link in links if (path := pointed_at(link))]


def tool_places() -> dict[Path, str]:
    return {
        runs_folder(): OURS,
        bonsai_home() / "worktrees": "bonsai",
        home_of("CODEX_HOME", "~/.codex") / "worktrees": "codex",
        home_of("XDG_DATA_HOME", "~/.local/share") / "opencode/worktree": "opencode",
        (Path.home() / CLAUDES).resolve(): "claude-code",
        home_of("CLAUDE_CONFIG_DIR", "~/.claude") / "worktrees": "claude-code",
        Path.home().resolve() / ".claude-worktrees": "claude-code",
        Path.home().resolve() / ".cursor/worktrees": "cursor",
    }


def tool_of(path: Path, places: dict[Path, str]) -> str:
    if f"/{CLAUDES}/" in path.as_posix():
        return "claude-code"
    return next((tool for place, tool in places.items() if path.is_relative_to(place)), PLAIN)


def worktrees_below(folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    if os.path.isfile(folder / ".git"):
        yield folder
    elif depth:
        for child in sorted(folder.glob("*/")):
            yield from worktrees_below(child, depth - 1)
