"""Bonsai's runs as its database has them. Nothing of Bonsai's is ever written."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apsw

from ...store.errors import StoreBusyError, StoremendError
from ..layout import CLOSED, VALID_ID, bonsai_home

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


class Database(NamedTuple):
    """The rows that could be read, and why there may be more."""

    points: dict[str, Point]
    warning: str | None = None
    busy: bool = False
    """Bonsai is at work in it, so any run without a result may be live."""

    @classmethod
    def read(cls) -> Database:
        path = bonsai_home() / "bonsai.db"
        points: dict[str, Point] = {}
        try:
            for point in _points(path) if path.exists() else ():
                points[point.id] = point
        except (StoreBusyError, apsw.BusyError) as error:
            warning = f"{path} is busy ({error}), so Bonsai's unfinished runs count as live"
            return cls(points, warning, busy=True)
        except (StoremendError, OSError, ValueError, apsw.Error) as error:
            warning = (
                f"{path} cannot be read ({error}), so Bonsai's runs are shown from its refs, "
                "which do not tell whether one is still live"
            )
            return cls(points, warning)
        return cls(points)


def _points(path: Path) -> Iterator[Point]:
    from ...store.sql.reading import reading

    with reading(path) as db:
        if not db.table_exists("main", "recovery_points"):
            return
        now = int(time.time() * 1000)
        for name, state, source, folder, staged, session, born, error in db.execute(_POINTS):
            if not source or not VALID_ID.fullmatch(name or ""):
                continue
            if state == "active":
                beating = db.execute(_BEATING, (session, now - _HEARTBEAT_MS)).fetchall()
                state = "running" if beating or now - born < _GRACE_MS else "interrupted"
            elif state not in (*CLOSED, "ready"):
                state = "failed"
            worktree = Path(folder) if folder else None
            yield Point(name, state, Path(source), worktree, staged, born / 1000, error)
