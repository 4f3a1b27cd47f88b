"""The doctor's check of git. It must be quick, so it starts git only if a run waits."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from ...store.checks import Check
from ...store.text import counted
from .. import layout

_SEE = "see `storemend recovery list --all`"


def git_check(folder: Path) -> Check:
    """Only the worktree commands need git, so its lack fails only where a run is waiting."""
    states = _states()
    waiting = sorted(name for name, state in states.items() if _awaits_decision(state))
    notes = []
    if waiting:
        verb = "awaits" if len(waiting) == 1 else "await"
        notes.append(f"{counted(len(waiting), 'run')} {verb} a decision: {_SEE}")
    if others := _other_worktrees(folder, states):
        notes.append(f"{counted(others, 'linked worktree')} may hold unmerged work: {_SEE}")
    installed, shortfall, summary, advice = None, None, "no run awaits a decision", None
    if waiting:
        from ..git import version

        shortfall = version.shortfall(installed := version.installed())
        summary, advice = shortfall or f"git {installed}", shortfall and version.INSTALL
    details = {"version": installed, "awaiting_decision": waiting}
    return Check("git", "Git", not shortfall, summary, advice, tuple(notes), details=details)


def _awaits_decision(state: str) -> bool:
    return state not in (*layout.FINISHED, "running")


def _states() -> dict[str, str]:
    """Of Bonsai's runs and of all that have a record of ours. Either side may close a run."""
    states = {}
    if os.path.exists(layout.bonsai_home()):
        from ..runs.bonsai import Database

        states = {point.id: point.state for point in Database.read().points.values()}
    with suppress(OSError):
        for folder in layout.run_folders():
            if _awaits_decision(states.get(folder.name, "")) and (state := _recorded(folder)):
                states[folder.name] = state
    return states


def _recorded(folder: Path) -> str | None:
    try:
        state = str(json.loads((folder / layout.RECORD).read_bytes())["state"])
        return "interrupted" if state == "running" and not layout.is_alive(folder) else state
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError):
        return "unreadable"


def _other_worktrees(folder: Path, known: dict[str, str]) -> int:
    """How many more the repository around a folder has, whether or not they hold work."""
    names = {*known, *map(layout.worktree_name, known)}
    with suppress(OSError):
        for top in (start := folder.resolve(), *start.parents):
            if os.path.exists(link := top / ".git"):
                if link.is_dir() and not (link / "worktrees").exists():
                    break
                from ..git import linked

                git_dir = linked.pointed_at(link) or link
                return sum(
                    found.path != top
                    and not (names and (found.git_dir.name in names or found.id in names))
                    for found in linked.registered(linked.repository_of(git_dir))
                )
    return 0
