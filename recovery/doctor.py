"""The doctor's check of git. With no sign of a run, it imports next to nothing."""

from __future__ import annotations

import os
from pathlib import Path

from ..store import system
from ..store.checks import Check
from ..store.errors import StoremendError
from ..store.text import counted
from . import version

_SEE = "`storemend recovery list --all`"


def git_check(folder: Path) -> Check:
    """Only the worktree commands need git, so its lack fails only where a run is waiting."""
    installed = version.installed()
    shortfall = version.shortfall(installed)
    waiting, others = _open_runs(folder, with_git=not shortfall) if _any_sign(folder) else ([], 0)
    notes = []
    if waiting:
        verb = "awaits" if len(waiting) == 1 else "await"
        notes.append(f"{counted(len(waiting), 'run')} {verb} a decision: see {_SEE}")
    if others:
        notes.append(f"{counted(others, 'linked worktree')} may hold unmerged work: see {_SEE}")
    details = {"version": installed, "awaiting_decision": waiting}
    if shortfall and waiting:
        return Check("git", "Git", False, shortfall, version.INSTALL, tuple(notes), details=details)
    summary = (
        f"{shortfall}; only `storemend recovery` needs it" if shortfall else f"git {installed}"
    )
    return Check("git", "Git", True, summary, notes=tuple(notes), details=details)


def _any_sign(folder: Path) -> bool:
    bonsai = Path(os.environ.get("BONSAI_HOME") or "~/.bonsai").expanduser()
    places = [system.data_folder() / "recovery", bonsai / "worktrees"]
    folder = folder.absolute()
    for git_dir in (parent / ".git" for parent in (folder, *folder.parents)):
        if os.path.isfile(git_dir):
            return True
        if os.path.isdir(git_dir):
            places += [git_dir / "worktrees", git_dir / "refs/bonsai"]
            break
    return any(os.access(place, os.R_OK) and any(place.glob("*")) for place in places)


def _open_runs(folder: Path, *, with_git: bool) -> tuple[list[str], int]:
    """The ids that await a decision, and how many other worktrees there are, unexamined."""
    from . import discovery, records
    from .git import try_locate
    from .runs import CLOSED

    try:
        runs = records.load_all([])
        if with_git:
            runs |= {
                run.id: run for run in discovery.discover(try_locate(folder), everywhere=False).runs
            }
    except (StoremendError, OSError):
        return [], 0
    undecided = [run for run in runs.values() if run.state not in (*CLOSED, "running", "pruning")]
    waiting = sorted(run.id for run in undecided if run.start)
    return waiting, len(undecided) - len(waiting)
