"""What is known of a run, and where its things are. A run's record is these fields as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ..layout import OUR_REFS, OURS, runs_folder, worktree_of
from ..reports import Size
from ..wording import next_command


@dataclass(frozen=True)
class Start:
    """The source as the run found it. What another tool did not record is None."""

    baseline: str
    head: str | None
    branch: str | None = None
    staged: str | None = None
    scaffold: str | None = None
    """A commit that the worktree stood on, but that is no part of the user's history."""


@dataclass(frozen=True)
class Result:
    """The run's end state."""

    tree: str
    tip: str | None
    staged: str | None = None
    visited: tuple[str, ...] = ()
    """Every commit that the worktree's HEAD has been at."""
    base: str | None = None
    size: Size | None = None
    ignored: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    unversioned: tuple[str, ...] = ()
    """Files of the baseline that are still there, but that the run told git to ignore."""
    unindexed: bool = False
    """Read from the files alone, because git's record of the worktree is lost or damaged."""
    commit: str | None = None
    """Set once it is captured."""
    missing: tuple[str, ...] = field(default=(), compare=False)
    """Files of `tree` that have vanished from the folder. Found by each look, and not stored."""

    @property
    def inner_repositories(self) -> tuple[str, ...]:
        return tuple(sorted({*self.nested, *self.submodules}))


@dataclass(frozen=True)
class Merge:
    """The intent to take the source from one tree to another, written before the first rename."""

    before: str
    after: str
    result: str
    head: str | None
    branch: str
    done: bool = False


@dataclass(frozen=True)
class Run:
    id: str
    tool: str
    state: str
    created: float
    repository: Path
    source: Path | None
    worktree: Path | None
    git_dir: Path | None
    start: Start | None = None
    began: bool = True
    """False until the worktree is complete: the files that it lacks till then are no deletions."""
    command: tuple[str, ...] = ()
    exit_code: int | None = None
    result: Result | None = None
    merge: Merge | None = None
    branch: str | None = None
    branch_commit: str | None = None
    set_aside: bool = False
    """True once closing has made the worktree a working checkout at `kept_folder`."""
    notes: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return runs_folder() / self.id

    @property
    def is_ours(self) -> bool:
        """Whether we made the worktree, and so may move it."""
        return self.tool == OURS and self.worktree == worktree_of(self.id)

    @property
    def kept_folder(self) -> Path:
        return self.folder / "kept"

    @property
    def kept_git_dir(self) -> Path:
        # As deep as `worktrees/<name>`, so that its relative links still hold.
        return self.repository / "storemend" / self.id

    @property
    def stood_on(self) -> list[str]:
        """The commits that were there before the run."""
        return [c for c in (self.start.head, self.start.scaffold) if c] if self.start else []

    @property
    def own_git_dir(self) -> Path | None:
        return self.kept_git_dir if self.set_aside else self.git_dir

    @property
    def merge_folders(self) -> tuple[Path, ...]:
        """Where a merge shelves files: in the repository or, across disks, in the source."""
        inside = self.repository / "storemend" / f"{self.id}.merge"
        return (inside, self.source / f".storemend-merge-{self.id}") if self.source else (inside,)

    @property
    def originals_at(self) -> Path | None:
        """The folder with the source's files that a merge has replaced, if there are any."""
        for shelf in self.merge_folders:
            if any(path.is_symlink() or path.is_file() for path in shelf.glob("*/originals/**/*")):
                return shelf
        return None

    @property
    def half_merged(self) -> bool:
        return self.merge is not None and not self.merge.done

    def ref(self, name: str) -> str:
        return f"{OUR_REFS}/{self.id}/{name}"

    def step(self, verb: str, *words: str) -> str:
        return next_command(verb, self.id, *words)
