"""Where the things of a run are, and its states. Light to import, because `doctor` needs it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..store.fs import system

OURS = "storemend"
OUR_REFS = "refs/storemend/recovery"
LEFT_BEHIND = "refs/storemend/left-behind"
RECORD, ALIVE, PRUNING = "record.json", "alive", "pruning"
VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,96}")
CLOSED = ("merged", "kept", "discarded")
FINISHED = (*CLOSED, "pruning")


def runs_folder() -> Path:
    return system.data_folder().resolve() / "recovery"


def home_of(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()


def bonsai_home() -> Path:
    return home_of("BONSAI_HOME", "~/.bonsai")


def run_folders() -> list[Path]:
    root = runs_folder()
    return sorted(p for p in root.iterdir() if VALID_ID.fullmatch(p.name)) if root.is_dir() else []


def worktree_name(run_id: str) -> str:
    return f"{OURS}-{run_id}"


def worktree_of(run_id: str) -> Path:
    return runs_folder() / run_id / worktree_name(run_id)


def is_alive(folder: Path) -> bool:
    try:
        with system.held(folder / ALIVE, shared=True):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
