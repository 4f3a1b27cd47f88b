"""Keep what a run has made reachable, under refs of our own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...store.errors import StoremendError
from ...store.fs import files
from ..git import trees
from ..git.git import Git
from . import records
from .observing import observe
from .runs import Result, Run


def capture(git: Git, run: Run, *, with_deletions: bool = False) -> Run:
    """Commit the run's result as of now, and record it. No earlier capture is let go."""
    result, last = observe(git, run, with_deletions=with_deletions), run.result
    if result is None:
        return run
    refs = git.refs(run.ref(""))
    if last and last.commit and last.commit == refs.get(run.ref("result")):
        result = replace(result, commit=last.commit)
        if _essence(result) == _essence(last):
            run = replace(run, result=result)
            return run if result == last else records.save(run)
    own_tip = None if run.start and result.tip == run.start.head else result.tip
    commit = trees.commit(git, result.tree, [result.base, own_tip], f"Result of run {run.id}")
    earlier = [refs.get(run.ref(name)) for name in ("history", "result")]
    history = trees.commit(
        git,
        result.staged or result.tree,
        [*earlier, *result.visited],
        f"Index, earlier results and abandoned commits of run {run.id}",
    )
    set_refs(git, run, {"result": commit, "history": history})
    return records.save(replace(run, result=replace(result, commit=commit)))


def _essence(result: Result) -> tuple[object, ...]:
    return result.tree, result.tip, result.staged, result.visited


def captured_result(run: Run) -> Result:
    if run.result is None:
        raise StoremendError(nothing_left(run), f"Close it with `{run.step('discard')}`.")
    return run.result


def nothing_left(run: Run) -> str:
    if not run.began:
        return f"run {run.id} was stopped before its command began, so it has no result"
    return f"run {run.id} has no result: its folder is gone, and git holds nothing of it"


def set_refs(git: Git, run: Run, targets: Mapping[str, str | None]) -> None:
    """Set or delete refs of a run. The caller holds its lock, so any lock of git's is stale."""
    lines = ""
    for name, target in targets.items():
        if (stale := git.repository / f"{run.ref(name)}.lock").exists():
            files.remove_own(stale)
        lines += f"update {run.ref(name)} {target}\n" if target else f"delete {run.ref(name)}\n"
    git.write("update-ref", "--stdin", stdin=lines.encode())
