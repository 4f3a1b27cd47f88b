"""Free the space of closed runs. This is the only code that deletes anything a run made."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...store.errors import StoreBusyError, StoremendError, explained
from ...store.fs import files
from ..git import linked, trees
from ..git.git import GitError, opened, require_git
from ..layout import ALIVE, FINISHED, LEFT_BEHIND, PRUNING, RECORD, run_folders
from ..reports import Prunable, PrunePlan
from ..runs import commits, discovery, records, submodules
from ..runs.capture import set_refs
from ..runs.observing import observe
from ..runs.runs import Result, Run
from ..wording import some


@explained()
def plan_prune(
    folder: Path,
    run_ids: Sequence[str] = (),
    *,
    everywhere: bool = False,
    drop_commits: bool = False,
) -> PrunePlan:
    """What pruning would remove: of the named runs, or else of all closed ones. Only looks."""
    require_git()
    if run_ids:
        named = {run.id: run for run in (discovery.find(name, folder) for name in run_ids)}
        return PrunePlan(
            tuple(_prunable(_cleared(run), drop_commits) for run in named.values()), ()
        )
    found = discovery.in_scope(folder, everywhere=everywhere)
    doomed = []
    for run in filter(_is_closed, found.runs):
        try:
            doomed.append(_prunable(_cleared(run), drop_commits))
        except StoremendError as error:
            found.warnings.append(f"{error}. {error.next_action}")
    return PrunePlan(tuple(doomed), tuple(found.warnings))


@explained()
def prune_recoveries(folder: Path, run_ids: Sequence[str], *, drop_commits: bool = False) -> None:
    """Delete, for good, what is kept of these closed runs, but not the commits they left behind."""
    for run_id in run_ids:
        run = discovery.find(run_id, folder)
        _require_closed(run)  # Before the lock, which would make a folder for it.
        with records.locked(run) as recorded:
            run = _cleared(records.with_record(run, recorded))
            if run.state != "pruning":
                if not drop_commits and run.repository.is_dir():
                    _spare_commits(run)
                files.create(run.folder / PRUNING)  # Empty, so that a full disk has room for it.
                files.sync_folder(run.folder)
            erase(run)
    for leftover in run_folders():
        _remove_if_unused(leftover)


def _spare_commits(run: Run) -> None:
    """Closing a run is a decision on its result, and these commits are not in that."""
    with opened(run.repository, looking=False) as git:
        if failures := submodules.save_commits(git, run).failures:
            raise StoremendError(
                f"run {run.id} was not pruned. {' '.join(failures)}",
                f"Take what you need from {run.kept_folder}, then prune it with --drop-commits.",
            )
        for commit in commits.left_behind(git, run, run.result):
            if commit.is_last:
                git.write("update-ref", f"{LEFT_BEHIND}/{run.id}/{commit.id}", commit.id)


def _is_closed(run: Run) -> bool:
    return run.state in FINISHED and (run.folder / RECORD).exists()


def _require_closed(run: Run) -> None:
    if not _is_closed(run):
        raise StoremendError(
            f"run {run.id} is not closed", f"Merge or keep it, or run `{run.step('discard')}`."
        )


def _cleared(run: Run) -> Run:
    """The run as it is now, provided that it holds nothing which its user has not decided on."""
    _require_closed(run)
    if run.half_merged:
        raise StoremendError(
            f"run {run.id} is half merged",
            f"Finish with `{run.step('merge')}`. Or take your own files back from "
            f"{run.originals_at or run.merge_folders[0]}, delete it, and discard the run again.",
        )
    for inner in linked.registered(run.repository):
        if inner.path.is_relative_to(run.kept_folder) and inner.path.exists():
            raise StoremendError(
                f"the folder of run {run.id} holds another worktree, {inner.path}",
                "Move or remove that one with `git worktree`, then prune again.",
            )
    if run.state == "pruning" or not run.set_aside:
        return run
    if run.worktree and run.worktree.exists():
        raise StoremendError(
            f"something wrote to {run.worktree} after run {run.id} was closed",
            "Take what you need from that folder and delete it, then prune again.",
        )
    return replace(run, result=_without_new_work(run)) if run.repository.is_dir() else run


def _without_new_work(run: Run) -> Result | None:
    """A shell or an editor that was in the worktree has moved with it to the kept folder."""
    with opened(run.repository, looking=True) as git:
        try:
            then, now = run.result, observe(git, run)
        except GitError as error:
            raise GitError(
                f"the folder of run {run.id} cannot be checked for new work: {error}",
                f"Take what you need from {run.kept_folder} and delete it, then prune again.",
            ) from error
        if not then or not now:
            return now
        new = [change.path for change in trees.changes(git, then.tree, now.tree) if change.new]
    if new or not set(now.visited) <= set(then.visited):
        raise StoremendError(
            f"run {run.id} has work from after it was closed: {some(new) or 'new commits'}",
            f"See it with `{run.step('inspect')}`, then merge, keep or discard it again.",
        )
    return now


def _folders(run: Run) -> list[Path]:
    unfinished = [run.git_dir] if run.git_dir and not run.began else []
    kept = [run.kept_git_dir] if run.is_ours else []
    return [p for p in (*run.merge_folders, *kept, *unfinished, run.folder) if p.exists()]


def _prunable(run: Run, drop_commits: bool) -> Prunable:
    folders = _folders(run)
    size = sum(details.st_size for top in folders for _, details in _below(top))
    result = run.result if run.is_ours else None
    unseen = (result.ignored, result.inner_repositories) if result else ((), ())
    doomed = Prunable(run.id, run.state, tuple(folders), (), size, *unseen)
    if not run.repository.is_dir():
        return doomed
    with opened(run.repository, looking=True) as git:
        final, left = commits.final(git, run), commits.left_behind(git, run, run.result)
        dropped, left = (final + left, ()) if drop_commits else (final, left)
        refs = tuple(git.refs(run.ref("")))
    return replace(doomed, refs=refs, dropped_commits=dropped, left_behind=left)


def _below(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each entry, before it is entered."""
    details = top.lstat()
    yield top, details
    if stat.S_ISDIR(details.st_mode):
        with suppress(PermissionError, FileNotFoundError):
            for child in top.iterdir():
                yield from _below(child)


def erase(run: Run) -> None:
    """Files go first, for git needs room to delete refs. The record goes last."""
    last = (run.folder / RECORD, run.folder / PRUNING)
    for path in (*sorted(run.folder.glob("*")), *_folders(run)):
        if path not in (*last, run.folder):
            _remove(path)
    if run.repository.is_dir():
        with opened(run.repository, looking=False) as git:
            if refs := git.refs(run.ref("")):
                set_refs(git, run, {ref.removeprefix(run.ref("")): None for ref in refs})
    for path in (*last, run.folder):
        if path.exists():
            _remove(path)


def _remove(top: Path) -> None:
    try:
        files.remove_own(top)
    except PermissionError:
        # Some tools make their caches read-only.
        sealed = False
        for path, details in _below(top) if os.path.lexists(top) else ():
            if stat.S_ISDIR(details.st_mode) and ~details.st_mode & stat.S_IRWXU:
                files.set_access(path, stat.S_IRWXU, (details.st_uid, details.st_gid))
                sealed = True
        if not sealed:
            raise
        files.remove_own(top)


def _remove_if_unused(folder: Path) -> None:
    """A command that was killed can leave a folder with no record and nothing else in it."""
    with suppress(StoreBusyError, FileNotFoundError), files.exclusively(folder, folder.name):
        files.sweep(folder)
        if folder.is_dir() and set(os.listdir(folder)) <= {ALIVE, PRUNING}:
            files.remove_own(folder)
