"""Bonsai's runs, from its database and its refs. Nothing of Bonsai's is ever written."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

import apsw

from ..store.errors import StoremendError
from .git import Git
from .linked import home_of
from .runs import CLOSED, VALID_ID

TOOL = "bonsai"
REFS = "refs/bonsai/recovery"
_HEARTBEAT_MS, _GRACE_MS = 15_000, 30_000
_POINTS = """
    SELECT CAST(id AS TEXT), CAST(state AS TEXT), CAST(repository_path AS TEXT),
           CAST(worktree_path AS TEXT), CAST(source_index_tree AS TEXT), session_id,
           ifnull(CAST(created_at_ms AS INTEGER), 0), CAST(error AS TEXT)
    FROM recovery_points
"""
_BEATING = "SELECT 1 FROM sessions WHERE id = ? AND status = 'active' AND last_heartbeat_ms > ?"


class Point(NamedTuple):
    """A row of `recovery_points`, with its state in our words."""

    id: str
    state: str
    source: Path
    worktree: Path | None
    staged: str | None
    created: float
    error: str | None


def points(warnings: list[str]) -> dict[str, Point]:
    """The rows that can be read."""
    database = home_of("BONSAI_HOME", "~/.bonsai") / "bonsai.db"
    found: dict[str, Point] = {}
    now = int(time.time() * 1000)
    try:
        if not database.exists():
            return found
        from ..store.reading import reading

        with reading(database) as db:
            if not db.table_exists("main", "recovery_points"):
                return found
            for name, state, source, path, staged, session, born, error in db.execute(_POINTS):
                if not source or not VALID_ID.fullmatch(name or ""):
                    continue
                if state == "active":
                    beating = db.execute(_BEATING, (session, now - _HEARTBEAT_MS)).fetchall()
                    state = "running" if beating or now - born < _GRACE_MS else "interrupted"
                elif state not in (*CLOSED, "ready"):
                    state = "failed"
                worktree = Path(path).resolve() if path else None
                found[name] = Point(name, state, Path(source), worktree, staged, born / 1000, error)
    except (StoremendError, OSError, ValueError, apsw.Error) as error:
        warnings.append(
            f"{database} cannot be read ({error}), so Bonsai's runs are shown from its refs, "
            "which do not tell whether one is still live"
        )
    return found


def lost_baseline(git: Git, run_id: str) -> str | None:
    """Without its ref, the baseline is still in the history of the run's worktree."""
    subject = f"--grep=Bonsai recovery {run_id}: baseline"
    answer = git.call("rev-list", "-1", "--fixed-strings", subject, "HEAD", "--", accept=(0, 128))
    return answer.stdout.decode().strip() or None
