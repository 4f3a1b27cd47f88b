"""Read, write and lock the records of runs."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...store.errors import StoremendError
from ...store.fs import files
from ..layout import (
    FINISHED,
    OURS,
    PRUNING,
    RECORD,
    is_alive,
    run_folders,
    runs_folder,
    worktree_of,
)
from ..reports import Size
from .runs import Merge, Result, Run, Start

FORMAT_VERSION = 1
_PATHS = ("repository", "source", "worktree", "git_dir")


class DamagedRecordError(StoremendError):
    """The record cannot be parsed. The run's refs and worktree still tell most of it."""


def save(run: Run) -> Run:
    document = {"format_version": FORMAT_VERSION, **asdict(run)}
    del document["notes"]
    if run.result:
        del document["result"]["missing"]
    if run.is_ours:
        document["worktree"] = None  # Implied, so that the data folder can be moved.
    files.write_record(run.folder / RECORD, json.dumps(document, indent=1, default=str).encode())
    return run


def load(run_id: str) -> Run | None:
    path = runs_folder() / run_id / RECORD
    try:
        document = json.loads(path.read_bytes())
        if document.pop("format_version") > FORMAT_VERSION:
            raise StoremendError(f"{path} was written by a later storemend", "Upgrade storemend.")
        run = _parsed(document | {"id": run_id})
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DamagedRecordError(
            f"{path} is damaged", "Run `storemend recovery list` in the run's repository."
        ) from None
    if (run.folder / PRUNING).exists():
        return replace(run, state="pruning")
    if run.state == "running" and not is_alive(run.folder):
        return replace(run, state="interrupted")
    return run


def _parsed(document: dict[str, Any]) -> Run:
    def built(kind: Any, values: dict[str, Any] | None) -> Any:
        if values is None:
            return None
        return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})

    if document["result"]:
        document["result"]["size"] = built(Size, document["result"]["size"])
    for name, kind in (("start", Start), ("result", Result), ("merge", Merge)):
        document[name] = built(kind, document[name])
    for name in _PATHS:
        document[name] = document[name] and Path(document[name])
    if document["tool"] == OURS and not document["worktree"]:
        document["worktree"] = worktree_of(document["id"])
    run: Run = built(Run, document | {"created": float(document["created"])})
    return run


def load_all(warnings: list[str]) -> dict[str, Run]:
    found = {}
    for folder in run_folders():
        try:
            if run := load(folder.name):
                found[run.id] = run
        except (StoremendError, OSError) as error:
            warnings.append(str(error))
    return found


def with_record(run: Run, recorded: Run | None) -> Run:
    """A run as it was found, with what we have done to it so far."""
    if recorded is None:
        return run
    if recorded.is_ours:
        if recorded.repository.is_dir():
            return recorded
        return replace(recorded, repository=run.repository, source=run.source, git_dir=run.git_dir)
    settled = recorded.state in FINISHED
    return replace(
        run,
        state=recorded.state if settled and run.state != "running" else run.state,
        source=recorded.source if recorded.merge else run.source,
        notes=() if settled and not run.worktree and not run.start else run.notes,
        start=run.start or recorded.start,
        result=recorded.result or run.result,
        merge=recorded.merge,
        branch=recorded.branch,
        branch_commit=recorded.branch_commit,
    )


@contextmanager
def locked(run: Run) -> Iterator[Run | None]:
    """Keep other commands off a run, and yield its record as it is now."""
    files.make_folder(run.folder)
    with files.exclusively(run.folder, run.id):
        files.sweep(run.folder)
        try:
            recorded = load(run.id)
        except DamagedRecordError:
            recorded = None
            files.move(run.folder / RECORD, run.folder / f"record.damaged-{time.time_ns()}")
        yield recorded
