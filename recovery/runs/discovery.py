"""Find the repositories to look in, and the run that an id means."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...store.errors import StoremendError
from ..git import linked, misplaced
from ..git.git import Checkout, locate, opened, try_locate
from ..layout import CLOSED, VALID_ID
from ..wording import some
from . import bonsai, records, traces
from .runs import Run


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def discover(here: Checkout | None, *, everywhere: bool, dangling: bool) -> Found:
    """Every candidate, unmeasured: a linked worktree may yet prove to hold no work."""
    found = Found()
    recorded = records.load_all(found.warnings)
    database = bonsai.Database.read()
    points = database.points
    if database.warning:
        found.warnings.append(database.warning)
    places = {point.source for point in points.values() if point.state not in CLOSED}
    owners = {place: owner.repository for place in places if (owner := try_locate(place))}
    folders = [f for place in linked.tool_places() for f in linked.worktrees_below(place)]
    repositories = [here.repository] if here else []
    if everywhere:
        repositories += [run.repository for run in recorded.values()]
        repositories += [*owners.values(), *_repositories_of(folders, found.warnings)]
        found.warnings += [
            f"Bonsai has a run of {place}, which is no longer a repository"
            for place in sorted(places - owners.keys())
        ]
    runs: dict[str, Run] = {}
    for repository in dict.fromkeys(repositories):
        own_points = [p for p in points.values() if owners.get(p.source) == repository]
        try:
            if repository.is_dir():
                with opened(repository, looking=True) as git:
                    seen = traces.Traces(git, here, recorded, folders)
                    own = seen.runs(database, own_points)
                    runs = {run.id: run for run in own} | runs
                    if dangling:
                        runs = {run.id: run for run in seen.dangling(own, found.warnings)} | runs
        except (StoremendError, OSError) as error:
            found.warnings.append(f"{repository} cannot be read: {error}")
    for run in recorded.values():
        if everywhere or run.repository in repositories:
            runs.setdefault(run.id, run)
    found.runs = list(runs.values())
    return found


def find(prefix: str, folder: Path) -> Run:
    """The run that a prefix of an id, or a worktree's name, means. This repository's come first."""
    if VALID_ID.fullmatch(prefix):
        try:
            run = records.load(prefix)
        except records.DamagedRecordError:
            run = None
        if run and run.is_ours and run.repository.is_dir():
            return run
    here = _around(folder)
    # The search for dangling commits reads every object's header, so it comes last.
    for everywhere, dangling in ((False, False), (False, True), (True, False), (True, True)):
        found = discover(here, everywhere=everywhere, dangling=dangling)
        matches = (
            [run for run in found.runs if run.id == prefix]
            or [run for run in found.runs if prefix and run.id.startswith(prefix)]
            or [run for run in found.runs if run.worktree and run.worktree.name == prefix]
            or [
                run
                for run in found.runs
                if prefix.startswith(run.id[:10]) and _ends_at(run, prefix)
            ]
        )
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise StoremendError(
                f"'{prefix}' is ambiguous: it could mean {some(sorted(r.id for r in matches))}",
                "Give more of the id.",
            )
    raise StoremendError(
        "; ".join([f"no run has an id that starts with '{prefix}'", *found.warnings]),
        "See the ids with `storemend recovery list --all`.",
    )


def _ends_at(run: Run, commit: str) -> bool:
    return bool(run.result and run.result.tip and run.result.tip.startswith(commit))


def in_scope(folder: Path, *, everywhere: bool, dangling: bool = False) -> Found:
    here = _around(folder) or (None if everywhere else locate(folder))
    return discover(here, everywhere=everywhere, dangling=dangling)


def _around(folder: Path) -> Checkout | None:
    """The working tree that holds a folder. From a worktree that git cannot open, its project."""
    if here := try_locate(folder):
        return here
    for above in (start := folder.resolve(), *start.parents):
        if os.path.isfile(above / ".git"):
            repository = misplaced.repository_for(above)
            return try_locate(repository.parent if repository else above.parent)
    return None


def _repositories_of(folders: list[Path], warnings: list[str]) -> Iterator[Path]:
    for folder in folders:
        if checkout := try_locate(folder):
            yield checkout.repository
        elif repository := misplaced.repository_for(folder):
            yield repository
        elif misplaced.entry_named_by(folder):
            warnings.append(
                f"the repository of the worktree {folder} is gone; its files are still there. "
                "If the project was moved, run `storemend recovery list` in it"
            )
