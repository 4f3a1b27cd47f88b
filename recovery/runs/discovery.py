"""Find the repositories to look in, and the run that an id means."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...store.errors import StoremendError
from ..git import linked
from ..git.git import Checkout, locate, opened, try_locate
from ..git.linked import pointed_at
from ..layout import CLOSED, VALID_ID
from ..wording import some
from . import bonsai, records, traces
from .runs import Run


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def discover(here: Checkout | None, *, everywhere: bool) -> Found:
    """Every candidate, unmeasured: a linked worktree may yet prove to hold no work."""
    found = Found()
    recorded = records.load_all(found.warnings)
    database = bonsai.Database.read()
    points = database.points
    if database.warning:
        found.warnings.append(database.warning)
    places = {point.source for point in points.values() if point.state not in CLOSED}
    owners = {place: owner.repository for place in places if (owner := try_locate(place))}
    repositories = [here.repository] if here else []
    if everywhere:
        repositories += [run.repository for run in recorded.values()]
        repositories += [*owners.values(), *_with_tool_worktrees(found.warnings)]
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
                    for run in traces.Traces(git, here, recorded).runs(database, own_points):
                        runs.setdefault(run.id, run)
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
    here = try_locate(folder)
    for everywhere in (False, True):
        found = discover(here, everywhere=everywhere)
        matches = (
            [run for run in found.runs if run.id == prefix]
            or [run for run in found.runs if prefix and run.id.startswith(prefix)]
            or [run for run in found.runs if run.worktree and run.worktree.name == prefix]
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


def in_scope(folder: Path, *, everywhere: bool) -> Found:
    return discover(try_locate(folder) if everywhere else locate(folder), everywhere=everywhere)


def _with_tool_worktrees(warnings: list[str]) -> Iterator[Path]:
    for place in linked.tool_places():
        for folder in linked.worktrees_below(place):
            if checkout := try_locate(folder):
                yield checkout.repository
            elif (git_dir := pointed_at(folder / ".git")) and git_dir.parent.name == "worktrees":
                warnings.append(f"git cannot open the worktree {folder}; its files are still there")
                if main := try_locate(git_dir.parents[2]):
                    yield main.repository
