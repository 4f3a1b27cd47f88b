"""List and inspect runs. Nothing here writes outside a temporary folder."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...store.errors import StoremendError, explained
from ..git import trees
from ..git.concurrency import Crew
from ..git.git import Git, opened, require_git
from ..git.linked import PLAIN
from ..layout import CLOSED
from ..reports import Inspection, Listing, Recovery
from ..runs import commits, discovery, sweeps
from ..runs.capture import captured_result
from ..runs.describing import describe
from ..runs.observing import measured, observe, source_of
from ..runs.runs import Result, Run
from .closing import require_repository
from .merging import choose, no_source


@explained()
def list_recoveries(folder: Path, *, everywhere: bool = False) -> Listing:
    """The runs of the repository that holds `folder`: open ones first, then newest first."""
    require_git()
    found = discovery.in_scope(folder, everywhere=everywhere, dangling=True)
    runs = sorted(found.runs, key=lambda run: -run.created)
    with ExitStack() as stack:
        crew = Crew()
        gits = {
            path: stack.enter_context(opened(path, looking=True, crew=crew))
            for path in {run.repository for run in runs}
        }
        seen = [s for s in crew.map(lambda run: _listed(gits[run.repository], run), runs) if s]
    # A folder that git has lost track of may stand on a commit that dangles.
    in_folders = {(found.source, tip) for found, tip in seen if found.path}
    listed = [
        found
        for found, tip in seen
        if not _is_dangling(found) or (found.source, tip) not in in_folders
    ]
    listed.sort(key=lambda recovery: recovery.state in CLOSED)
    return Listing(tuple(listed), tuple(found.warnings))


def _is_dangling(found: Recovery) -> bool:
    return (found.tool, found.path, found.state) == (PLAIN, None, "ready")


def _listed(git: Git, run: Run) -> tuple[Recovery, str | None] | None:
    """The report and its last commit. None for a worktree that holds no work."""
    settled = run.state not in ("running", "interrupted") and (run.is_ours or run.state == "ready")
    try:
        with explained():
            if not run.repository.is_dir() or run.state == "pruning":
                result = run.result
            elif run.result and run.start and settled:
                result = measured(git, run, run.result)
            else:
                result = observe(git, run, briefly=True)
            left = commits.left_behind(git, run, result) if _has_moved(run, result) else ()
    except StoremendError as error:
        return describe(replace(run, notes=(*run.notes, f"It cannot be read: {error}")), None), None
    if result and not run.start and not run.result and not _holds_work(git, result):
        return None
    return describe(run, result, left), result.tip if result else None


def _has_moved(run: Run, result: Result | None) -> bool:
    """Spares a listing one call of git for each run that has made at most one commit."""
    if not (result and run.start and run.repository.is_dir()):
        return False
    return not set(result.visited) <= {result.tip, *run.stood_on}


def _holds_work(git: Git, result: Result) -> bool:
    if result.tip != result.base or result.inner_repositories:
        return True
    return bool(result.size and result.size.files) or result.staged not in (None, result.tree)


@explained()
def inspect_recovery(
    folder: Path, run_id: str, *, patch: bool = False, with_deletions: bool = False
) -> Inspection:
    """What a run changed, as of now, and whether a merge would succeed."""
    require_git()
    run = discovery.find(run_id, folder)
    require_repository(run)
    with opened(run.repository, looking=True) as git:
        result = captured_result(
            replace(run, result=observe(git, run, with_deletions=with_deletions))
        )
        base = trees.tree_of(git, result.base)
        plain, three_way = _obstacles(git, run, result)
        if not with_deletions and (wipe := sweeps.wipes_the_source(git, run, result)):
            plain, three_way = (wipe, *plain), (wipe, *three_way)
        return Inspection(
            describe(run, result),
            base=result.base,
            base_kind="baseline" if run.start else "merge base",
            changes=trees.described(git, base, result.tree),
            commits=_commits(git, run, result),
            can_merge=not plain,
            can_merge_three_way=not three_way,
            obstacles=tuple(dict.fromkeys((*plain, *three_way))),
            ignored=result.ignored,
            nested_repositories=result.inner_repositories,
            patch=trees.patch(git, base, result.tree) if patch else None,
            missing=result.missing,
            left_behind=commits.left_behind(git, run, result),
        )


def _obstacles(git: Git, run: Run, result: Result) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What stops a plain merge, and what stops a three-way one."""
    checkout = source_of(run)
    if run.state == "running" or not checkout:
        reason = ("the run is still live" if checkout else no_source(run),)
        return reason, reason
    source = git.at(checkout.git_dir, checkout.top)
    plain = choose(source, run, result, three_way=False)
    forced = choose(source, run, result, three_way=True) if run.half_merged else plain
    return plain.drift + plain.obstacles, forced.obstacles


def _commits(git: Git, run: Run, result: Result) -> tuple[str, ...]:
    if not result.tip:
        return ()
    earlier = [f"^{c}" for c in (result.base, run.start and run.start.scaffold) if c]
    log = git.read("rev-list", "--oneline", "--encoding=UTF-8", result.tip, *earlier, "--")
    return tuple(line.decode(errors="replace") for line in log.split(b"\n") if line)
