"""Piece a repository's runs together from records, Bonsai's rows, refs and worktrees."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..git import linked, misplaced, reflogs
from ..git.git import Checkout, Git, try_locate
from ..git.linked import Worktree
from ..layout import CLOSED, OUR_REFS, OURS, VALID_ID, is_alive, worktree_name, worktree_of
from ..wording import some
from . import bonsai, dangling
from .records import with_record
from .runs import Result, Run, Start

_REF_FORMAT = "--format=%(refname) %(objectname) %(tree) %(committerdate:unix) %(parent)"
_FROM_REFS = "Its record is lost or in another data folder, so it is shown from its refs."
_UNLISTED = "Git no longer lists this worktree, so it is compared with the commit nearest to it."
_FETCHED = "Its committer is not known to work here, so it may be a branch that you fetched."
_LOCKED = "Its tool has locked it, and may still be working in it."


class _Commit(NamedTuple):
    id: str
    tree: str
    time: float
    parents: list[str]


class Traces:
    """One repository. A run claims its worktree, and each that is left is a run by itself."""

    def __init__(
        self, git: Git, here: Checkout | None, recorded: dict[str, Run], folders: list[Path]
    ) -> None:
        self.git, self.recorded, self.places = git, recorded, linked.tool_places()
        repository = git.repository
        main = try_locate(repository.parent if repository.name == ".git" else repository)
        self.top = main.top if main else None
        self.folders = [*folders, *(misplaced.folders_around(main.top) if main else ())]
        registered = linked.registered(repository)
        listed = {found.path for found in registered}
        self.folders = [
            f for f in dict.fromkeys(map(Path.resolve, self.folders)) if f not in listed
        ]
        self.worktrees = {
            found.git_dir.name: misplaced.relocated(found, self.top, self.folders)
            for found in registered
        }
        # The user's own working tree is the source: never an agent's, even if they stand in it.
        self.sources = [
            checkout.top
            for checkout in (here, main)
            if checkout and checkout.repository == repository
            if checkout is main or linked.tool_of(checkout.top, self.places) == linked.PLAIN
        ]

    def runs(self, database: bonsai.Database, points: Iterable[bonsai.Point]) -> list[Run]:
        runs = [*self._bonsais(database, points), *self._ours(), *self._unclaimed()]
        runs += self._unlisted({run.worktree for run in runs})
        return [*runs, *self._only_recorded({run.id for run in runs})]

    def dangling(self, runs: list[Run], warnings: list[str]) -> Iterator[Run]:
        """Runs for the commits that none of these runs shows."""
        shown = [run.ref("history") for run in runs if run.start]
        for run in runs:
            if run.start and run.own_git_dir:
                shown += [move.new for move in reflogs.moves(run.own_git_dir / "logs/HEAD")]
        search = dangling.Search(self.git, shown)
        # A copy of a repository has the same commits, and runs of its own.
        ending = hashlib.sha256(os.fsencode(self.git.repository)).hexdigest()[:4]
        for tip, versions, seems_fetched in search.work():
            run = self._new(f"{tip.id[:10]}-{ending}", linked.PLAIN, tip.committed, None)
            note = (
                f'No branch holds its last commit, "{tip.subject}", so git will delete it in time.'
            )
            result = Result(tip.tree, tip.id, visited=(tip.id, *versions))
            notes = (note, _FETCHED) if seems_fetched else (note,)
            yield with_record(replace(run, result=result, notes=notes), self.recorded.get(run.id))
        if search.broken:
            names = some([f'{tip.id[:10]} "{tip.subject}"' for tip in search.broken])
            warnings.append(f"in {self.git.repository}, git has deleted what came before {names}")

    def _new(self, run_id: str, tool: str, created: float, worktree: Worktree | None) -> Run:
        git_dir, path = worktree or (None, None)
        source = next((top for top in self.sources if top != path), None)
        return Run(run_id, tool, "ready", created, self.git.repository, source, path, git_dir)

    def _from_refs(self, run_id: str, tool: str, refs: dict[str, _Commit], name: str) -> Run:
        worktree = self.worktrees.pop(name, None)
        baseline, result = refs.get("baseline"), refs.get("result")
        first = baseline or result
        created = first.time if first else worktree.created if worktree else 0
        run = replace(self._new(run_id, tool, created, worktree), state="interrupted")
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

    def _bonsais(self, database: bonsai.Database, points: Iterable[bonsai.Point]) -> Iterator[Run]:
        refs = _refs_by_run(self.git, bonsai.REFS)
        ids = [*refs, *(point.id for point in points if point.state not in CLOSED)]
        for name, worktree in self.worktrees.items():
            tool = linked.tool_of(worktree.path, self.places)
            ids += [name] if tool == bonsai.TOOL and VALID_ID.fullmatch(name) else []
        for run_id in dict.fromkeys(ids):
            run = self._from_refs(run_id, bonsai.TOOL, refs.get(run_id, {}), run_id)
            yield with_record(_as_bonsai_has_it(self.git, run, database), self.recorded.get(run_id))

    def _ours(self) -> Iterator[Run]:
        refs = _refs_by_run(self.git, OUR_REFS)
        for run_id in dict.fromkeys([*refs, *self.recorded]):
            record, name = self.recorded.get(run_id), worktree_name(run_id)
            if record and record.is_ours and record.repository == self.git.repository:
                self.worktrees.pop(name, None)
                yield record
            elif "baseline" in refs.get(run_id, ()) and (not record or record.tool == OURS):
                run = self._from_refs(run_id, OURS, refs[run_id], name)
                run = replace(run, worktree=run.worktree or worktree_of(run_id))
                if run.worktree and is_alive(run.worktree.parent):
                    run = replace(run, state="running")
                yield with_record(replace(run, notes=(_FROM_REFS,)), record)

    def _unclaimed(self) -> Iterator[Run]:
        for found in self.worktrees.values():
            run = self._new(found.id, linked.tool_of(found.path, self.places), found.created, found)
            if (found.git_dir / "locked").exists():
                run = replace(run, notes=(_LOCKED,))
            yield with_record(run, self.recorded.get(run.id))

    def _unlisted(self, claimed: set[Path | None]) -> Iterator[Run]:
        for folder in self.folders:
            tool = linked.tool_of(folder, self.places)
            found = misplaced.unregistered(self.git.repository, self.top, folder)
            if found and folder not in claimed and folder != self.top and tool != OURS:
                # Another worktree may have been given its entry's name since.
                run = replace(self._new(found.id, tool, found.created, found), git_dir=None)
                yield with_record(replace(run, notes=(_UNLISTED,)), self.recorded.get(run.id))

    def _only_recorded(self, found: set[str]) -> Iterator[Run]:
        """Other tools' runs of which just our capture is left, also in a renamed project."""
        repository = self.git.repository
        for run in self.recorded.values():
            if run.id in found or run.tool == OURS:
                continue
            if run.repository == repository:
                yield replace(run, git_dir=None)
            elif not run.repository.is_dir() and self.git.resolve(run.ref("result")):
                source = next(iter(self.sources), None)
                yield replace(run, repository=repository, source=source, git_dir=None)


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
