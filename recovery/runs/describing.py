"""Turn a run into its public report: its state, next step and what else to know."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from ...store.text import counted
from ..git import reflogs
from ..layout import CLOSED, FINISHED
from ..reports import Commit, Recovery
from ..wording import some
from .runs import Result, Run

_LAST_DATE = 253_402_300_799


def describe(run: Run, result: Result | None, left_behind: Sequence[Commit] = ()) -> Recovery:
    state = _state(run, result)
    kept = run.is_ours and os.path.exists(run.kept_folder)
    path = run.kept_folder if kept else run.worktree
    created = datetime.fromtimestamp(min(max(run.created, 0), _LAST_DATE), UTC)
    gone = not path or not os.path.exists(path)
    return Recovery(
        id=run.id,
        tool=run.tool,
        state=state,
        path=path,
        source=run.source,
        created_at=created.isoformat(timespec="seconds"),
        size=result.size if result else None,
        next_step=_next_step(run, state, result),
        command=run.command,
        exit_code=run.exit_code,
        branch=run.branch,
        notes=(*run.notes, *_notes(run, result, gone=gone), *_omissions(run, result, left_behind)),
    )


def _state(run: Run, result: Result | None) -> str:
    if run.half_merged and run.state not in (*CLOSED, "running"):
        return "interrupted"
    closed_at = run.result
    if run.state in CLOSED and result and closed_at and result.tree != closed_at.tree:
        return "ready"  # Someone has worked on in its folder.
    return run.state


def _next_step(run: Run, state: str, result: Result | None) -> str | None:
    if state == "running":
        return None
    if run.half_merged:
        return run.step("merge")
    if state in FINISHED:
        return run.step("prune") if run.is_ours or state == "pruning" else None
    if not run.began:
        return run.step("discard")
    has_work = result and result.size and result.size.files
    return run.step("merge" if state == "ready" and run.start and has_work else "inspect")


def _omissions(run: Run, result: Result | None, left_behind: Sequence[Commit]) -> list[str]:
    """Where the result is not simply what the folder holds, or not all that the run made."""
    notes = []
    if result and result.missing:
        notes.append(
            f"Its folder lacks {counted(len(result.missing), 'file')} ({some(result.missing)}), "
            "and nothing shows that the run deleted any, so the result has them as last seen. "
            "Only if they were deleted on purpose, merge or keep it with --with-deletions."
        )
    if run.own_git_dir and reflogs.is_rebasing(run.own_git_dir):
        notes.append("It is in the middle of a rebase: its result lacks what is not yet replayed.")
    if left_behind:
        notes.append(
            f"It left behind {counted(len(left_behind), 'commit')} that its result lacks: "
            f"see `{run.step('inspect')}`."
        )
    return notes


def _notes(run: Run, result: Result | None, *, gone: bool) -> list[str]:
    notes = []
    if not os.path.exists(run.repository):
        notes.append(
            f"Its repository, {run.repository}, is gone. "
            "If it was moved, run `storemend recovery list` there."
        )
    if not run.began and run.state != "running":
        notes.append("It was stopped before its command began.")
    elif gone and (run.worktree or run.start) and run.began and run.state not in FINISHED:
        notes.append("Its folder is gone: only what was captured, committed or staged is left.")
    if run.half_merged:
        notes.append(f"A merge stopped halfway; `{run.step('merge')}` finishes it.")
        if shelf := run.originals_at:
            notes.append(f"The files that it has moved out of the source are in {shelf}.")
    if result and run.result and result.tree != run.result.tree:
        notes.append("Its folder has changed since it was captured; this is what it holds now.")
    unseen = (*result.ignored, *result.inner_repositories) if result else ()
    if unseen and result and result.size and not result.size.files and not gone:
        notes.append(f"Git sees no change, but its folder holds {some(unseen)}.")
    if result and result.unindexed and run.git_dir:
        notes.append("Git's index of it is lost or damaged, so what was only staged is not known.")
    if result and result.conflicts:
        notes.append(f"It has unresolved conflicts in {some(result.conflicts)}.")
    return notes
