"""Free the space of closed runs. This is the only code that deletes anything a run made."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..store import files
from ..store.errors import StoreBusyError, StoremendError, explained
from . import discovery, linked, records
from .capture import set_refs
from .git import opened, require_git
from .layout import ALIVE, FINISHED, RECORD, run_folders
from .reports import Prunable
from .runs import Run


@explained()
def find_prunable(
    folder: Path, run_ids: Sequence[str] = (), *, everywhere: bool = False
) -> tuple[Prunable, ...]:
    """What pruning would remove: of the named runs, or else of all closed ones. Only looks."""
    require_git()
    if run_ids:
        runs = list({run.id: run for run in (discovery.find(n, folder) for n in run_ids)}.values())
        for run in runs:
            _require_prunable(run)
    else:
        runs = discovery.in_scope(folder, everywhere=everywhere).runs
    return tuple(_prunable(run) for run in runs if not _reason_to_stay(run))


@explained()
def prune_recoveries(folder: Path, run_ids: Sequence[str]) -> None:
    """Delete, for good, all that is kept of these closed runs."""
    for run_id in run_ids:
        run = discovery.find(run_id, folder)
        _require_prunable(run)
        with records.locked(run) as recorded:
            run = discovery.with_record(run, recorded)
            _require_prunable(run)
            erase(records.save(replace(run, state="pruning")))
    for leftover in run_folders():
        _remove_if_unused(leftover)


def _reason_to_stay(run: Run) -> tuple[str, str] | None:
    if run.state not in FINISHED or not (run.folder / RECORD).exists():
        return f"run {run.id} is not closed", f"Merge or keep it, or run `{run.step('discard')}`."
    if run.half_merged:
        return f"run {run.id} is half merged", f"Finish with `{run.step('merge')}`."
    for inner in linked.registered(run.repository):
        if inner.path.is_relative_to(run.kept_folder) and inner.path.exists():
            return (
                f"the folder of run {run.id} holds another worktree, {inner.path}",
                "Move or remove that one with `git worktree`, then prune again.",
            )
    return None


def _require_prunable(run: Run) -> None:
    if reason := _reason_to_stay(run):
        raise StoremendError(*reason)


def _folders(run: Run) -> list[Path]:
    """In the order of removal: the folder with the record goes last."""
    unfinished = [run.git_dir] if run.git_dir and not run.began else []
    kept = [run.kept_git_dir] if run.is_ours else []
    return [p for p in (*run.merge_folders, *kept, *unfinished, run.folder) if p.exists()]


def _refs(run: Run) -> list[str]:
    if not run.repository.is_dir():
        return []
    with opened(run.repository, looking=True) as git:
        return list(git.refs(run.ref("")))


def _prunable(run: Run) -> Prunable:
    folders = _folders(run)
    size = sum(details.st_size for top in folders for _, details in _below(top))
    result = run.result if run.is_ours else None
    return Prunable(
        run.id,
        run.state,
        tuple(folders),
        tuple(_refs(run)),
        size,
        result.ignored if result else (),
        (*result.nested, *result.submodules) if result else (),
    )


def _below(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each entry, before it is entered."""
    details = top.lstat()
    yield top, details
    if stat.S_ISDIR(details.st_mode):
        with suppress(PermissionError, FileNotFoundError):
            for child in top.iterdir():
                yield from _below(child)


def erase(run: Run) -> None:
    if refs := _refs(run):
        with opened(run.repository, looking=False) as git:
            set_refs(git, run, {ref.removeprefix(run.ref("")): None for ref in refs})
    for folder in _folders(run):
        if folder == run.folder:
            for path in sorted(folder.iterdir(), key=lambda path: path.name == RECORD):
                _remove(path)
        _remove(folder)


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
    """A command that was killed before it wrote a record leaves a folder with nothing in it."""
    with suppress(StoreBusyError, FileNotFoundError), records.exclusively(folder, folder.name):
        files.sweep(folder)
        if folder.is_dir() and set(os.listdir(folder)) <= {ALIVE}:
            files.remove_own(folder)
