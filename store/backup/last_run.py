"""How the last backup of a store ended, and where its backups went.

It lies apart from them, because their disk may be the one that is missing.
"""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ..fs import files, system

FORMAT_VERSION = 1
REQUESTED, SCHEDULED = ROUTINE = ("requested", "scheduled")
"""The reasons of backups that are made for their own sake."""


class LastRun(NamedTuple):
    time: datetime
    outcome: str
    """`saved`, `unchanged` or `failed`."""
    cause: str
    to: Path | None
    places: list[Path]
    """Every `to` that ever got a backup."""


def name_for(store: Path) -> str:
    """Stores of many workspaces share one name, so this has a hash of the path."""
    return f"{store.name[:60]}-{hashlib.sha256(os.fsencode(store)).hexdigest()[:12]}"


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _folder() -> Path:
    return system.data_folder() / "backup-runs"


def _read(path: Path) -> LastRun | None:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        run = json.loads(path.read_bytes())
        if run["format_version"] == FORMAT_VERSION:
            to, known = Path(run["to"]) if run["to"] else None, list(map(Path, run["places"]))
            return LastRun(parse_time(run["time"]), run["outcome"], run["cause"], to, known)
    return None


def read(store: Path) -> LastRun | None:
    return _read(_folder() / f"{name_for(store)}.json")


def places(store: Path | None) -> list[Path]:
    runs = [read(store)] if store else map(_read, sorted(_folder().glob("*.json")))
    return [place for run in runs if run for place in run.places]


def write(store: Path, outcome: str, to: Path | None, cause: str = "") -> None:
    known = [*places(store), *([to] if to and outcome != "failed" else [])]
    run = {
        "format_version": FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(),
        "outcome": outcome,
        "cause": cause,
        "to": to and str(to),
        "places": list(dict.fromkeys(map(str, known))),
    }
    files.make_folder(_folder())
    files.sweep(_folder())
    files.write_record(_folder() / f"{name_for(store)}.json", json.dumps(run, indent=2).encode())
