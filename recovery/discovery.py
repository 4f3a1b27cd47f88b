"""Find runs: from our records, Bonsai's database, either's refs, and git's list of worktrees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ..store.errors import StoremendError
from . import bonsai, linked, records
from .git import Checkout, Git, locate, opened, try_locate
from .layout import CLOSED, FINISHED, OUR_REFS, OURS, VALID_ID, is_alive, worktree_name, worktree_of
from .linked import Worktree, pointed_at
from .runs import Result, Run, Start
from .wording import some

_REF_FORMAT = "--format=%(refname) %(objectname) %(tree) %(committerdate:unix) %(parent)"


class _Commit(NamedTuple):
    id: str
    tree: str
    time: float
    parents: list[str]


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
                    for run in _runs_of(git, here, recorded, database, own_points):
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
        start=run.start or recorded.start,
        result=recorded.result or run.result,
        merge=recorded.merge,
        branch=recorded.branch,
        branch_commit=recorded.branch_commit,
    )


def _with_tool_worktrees(warnings: list[str]) -> Iterator[Path]:
    for place in linked.tool_places():
        for folder in linked.worktrees_below(place):
            if checkout := try_locate(folder):
                yield checkout.repository
            elif (git_dir := pointed_at(folder / ".git")) and git_dir.parent.name == "worktrees":
                warnings.append(f"git cannot open the worktree {folder}; its files are still there")
                if main := try_locate(git_dir.parents[2]):
                    yield main.repository


def _runs_of(
    git: Git,
    here: Checkout | None,
    recorded: dict[str, Run],
    database: bonsai.Database,
    own_points: Iterable[bonsai.Point],
) -> Iterator[Run]:
    repository = git.repository
    main = try_locate(repository.parent if repository.name == ".git" else repository)
    worktrees = {worktree.git_dir.name: worktree for worktree in linked.registered(repository)}
    places = linked.tool_places()
    # The user's own working tree is the source: never an agent's, even if they stand in it.
    candidates = [
        checkout.top
        for checkout in (here, main)
        if checkout and checkout.repository == repository
        if checkout is main or linked.tool_of(checkout.top, places) == linked.PLAIN
    ]

    def new(run_id: str, tool: str, created: float, worktree: Worktree | None) -> Run:
        git_dir, path = worktree or (None, None)
        source = next((top for top in candidates if top != path), None)
        return Run(run_id, tool, "ready", created, repository, source, path, git_dir)

    def from_refs(run_id: str, tool: str, refs: dict[str, _Commit], name: str) -> Run:
        worktree = worktrees.pop(name, None)
        baseline, result = refs.get("baseline"), refs.get("result")
        first = baseline or result
        created = first.time if first else worktree.created if worktree else 0
        run = replace(new(run_id, tool, created, worktree), state="interrupted")
        if baseline:
            scaffold = baseline.id if tool == bonsai.TOOL else None
            head = next(iter(baseline.parents), None)
            run = replace(run, start=Start(baseline.id, head, scaffold=scaffold))
        if result:
            tip = next(iter(result.parents[::-1]), None)
            if tool == OURS and run.start and tip == run.start.baseline:
                tip = run.start.head
            run = replace(run, state="ready", result=Result(result.tree, tip))
        return run

    bonsai_refs = _refs_by_run(git, bonsai.REFS)
    bonsai_ids = [*bonsai_refs, *(point.id for point in own_points if point.state not in CLOSED)]
    bonsai_ids += [
        name
        for name, worktree in worktrees.items()
        if linked.tool_of(worktree.path, places) == bonsai.TOOL and VALID_ID.fullmatch(name)
    ]
    for run_id in dict.fromkeys(bonsai_ids):
        run = from_refs(run_id, bonsai.TOOL, bonsai_refs.get(run_id, {}), run_id)
        yield with_record(_as_bonsai_has_it(git, run, database), recorded.get(run_id))

    our_refs = _refs_by_run(git, OUR_REFS)
    for run_id in dict.fromkeys([*our_refs, *recorded]):
        record, name = recorded.get(run_id), worktree_name(run_id)
        if record and record.tool != OURS:
            continue
        if record and record.is_ours and record.repository == repository:
            worktrees.pop(name, None)
            yield record
        elif "baseline" in our_refs.get(run_id, ()):
            run = from_refs(run_id, OURS, our_refs[run_id], name)
            run = replace(run, worktree=run.worktree or worktree_of(run_id))
            if run.worktree and is_alive(run.worktree.parent):
                run = replace(run, state="running")
            note = "Its record is lost or in another data folder, so it is shown from its refs."
            yield with_record(replace(run, notes=(note,)), record)

    for worktree in worktrees.values():
        run = new(worktree.id, linked.tool_of(worktree.path, places), worktree.created, worktree)
        if (worktree.git_dir / "locked").exists():
            run = replace(run, notes=("Its tool has locked it, and may still be working in it.",))
        yield with_record(run, recorded.get(run.id))


def _refs_by_run(git: Git, root: str) -> dict[str, dict[str, _Commit]]:
    found: dict[str, dict[str, _Commit]] = defaultdict(dict)
    for line in git.read("for-each-ref", _REF_FORMAT, root).splitlines():
        ref, commit, *rest = (word.decode(errors="replace") for word in line.split())
        run_id, _, name = ref.removeprefix(f"{root}/").partition("/")
        if rest and VALID_ID.fullmatch(run_id):
            found[run_id][name] = _Commit(commit, rest[0], float(rest[1]), rest[2:])
    return dict(found)


def _as_bonsai_has_it(git: Git, run: Run, database: bonsai.Database) -> Run:
    if not run.start:
        baseline = run.result and run.result.tip
        if not baseline and run.git_dir:
            baseline = _lost_baseline(git.at(run.git_dir), run.id)
        if baseline:
            run = replace(
                run, start=Start(baseline, git.resolve(f"{baseline}^"), None, None, baseline)
            )
    if not (point := database.points.get(run.id)):
        return replace(run, state="running") if database.busy and not run.result else run
    return replace(
        run,
        state=point.state,
        created=point.created,
        source=point.source,
        worktree=run.worktree or (point.worktree and point.worktree.resolve()),
        start=run.start and replace(run.start, staged=point.staged),
        notes=(f"Bonsai says: {point.error}",) if point.error else (),
    )


def _lost_baseline(git: Git, run_id: str) -> str | None:
    """Without its ref, Bonsai's baseline is still in the history of the run's worktree."""
    subject = f"--grep=Bonsai recovery {run_id}: baseline"
    answer = git.call("rev-list", "-1", "--fixed-strings", subject, "HEAD", "--", accept=(0, 128))
    return answer.stdout.decode().strip() or None
