"""What the public functions return. `--json` prints these fields, so they may only grow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Size:
    files: int
    insertions: int
    deletions: int


@dataclass(frozen=True)
class FileChange:
    """One changed path. A binary file has no line counts."""

    path: str
    status: str
    old_path: str | None
    insertions: int | None
    deletions: int | None


@dataclass(frozen=True)
class Commit:
    """A commit that no branch holds."""

    id: str
    subject: str
    repository: Path
    is_last: bool
    """No other commit of its list builds on it."""


@dataclass(frozen=True)
class Recovery:
    """One run, or another tool's worktree."""

    id: str
    tool: str
    state: str
    path: Path | None
    source: Path | None
    created_at: str
    size: Size | None
    next_step: str | None
    command: tuple[str, ...]
    exit_code: int | None
    branch: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    recoveries: tuple[Recovery, ...]
    warnings: tuple[str, ...]
    """What could not be read, and so may be missing."""


@dataclass(frozen=True)
class Inspection:
    recovery: Recovery
    base: str | None
    base_kind: str
    changes: tuple[FileChange, ...]
    commits: tuple[str, ...]
    can_merge: bool
    can_merge_three_way: bool
    obstacles: tuple[str, ...]
    ignored: tuple[str, ...]
    nested_repositories: tuple[str, ...]
    patch: bytes | None
    missing: tuple[str, ...] = ()
    left_behind: tuple[Commit, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What a merge, keep or discard did, and where all else now is."""

    recovery: Recovery
    result_ref: str | None
    kept_at: Path | None
    ignored: tuple[str, ...]
    nested_repositories: tuple[str, ...]
    changes: tuple[FileChange, ...] = ()
    unmerged_submodules: tuple[str, ...] = ()
    originals_at: Path | None = None
    left_out: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    left_behind: tuple[Commit, ...] = ()
    submodule_commits: tuple[Commit, ...] = ()


@dataclass(frozen=True)
class Prunable:
    """What pruning one closed run removes."""

    id: str
    state: str
    folders: tuple[Path, ...]
    refs: tuple[str, ...]
    size_bytes: int
    ignored: tuple[str, ...]
    nested_repositories: tuple[str, ...]
    dropped_commits: tuple[Commit, ...] = ()
    left_behind: tuple[Commit, ...] = ()
    """These outlive the pruning."""


@dataclass(frozen=True)
class PrunePlan:
    runs: tuple[Prunable, ...]
    warnings: tuple[str, ...]
    """Closed runs that must stay, and what could not be read."""
