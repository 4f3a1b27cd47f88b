"""Apply a run's result to the source's working tree."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...store.errors import StoremendError, explained
from ...store.fs import files
from ..git import trees
from ..git.git import Git
from ..merge import applying
from ..merge.planning import Plan, plan
from ..reports import FileChange, Outcome
from ..runs import records, sweeps
from ..runs.capture import captured_result, set_refs
from ..runs.observing import source_of
from ..runs.runs import Merge, Result, Run
from ..wording import some
from .closing import claimed, close


class MergeRefusedError(StoremendError):
    """The merge would not be safe, and the source was left as it was."""


@explained()
def merge_recovery(
    folder: Path, run_id: str, *, three_way: bool = False, with_deletions: bool = False
) -> Outcome:
    """Apply a run's result to its source, verify it, and close the run. The index is left alone."""
    with claimed(folder, run_id, with_deletions=with_deletions) as (git, run):
        result = captured_result(run)
        checkout = source_of(run)
        if not checkout:
            raise MergeRefusedError(no_source(run), f"Save it as a branch: `{run.step('keep')}`.")
        if not with_deletions and (reason := sweeps.wipes_the_source(git, run, result)):
            raise MergeRefusedError(
                f"{run.id} was not merged: {reason}",
                f"A cleaner may have emptied its folder: see `{run.step('inspect')}`. "
                "Only if they were deleted on purpose, merge it with --with-deletions.",
            )
        source = git.at(checkout.git_dir, checkout.top)
        changes: tuple[FileChange, ...] = ()
        with files.exclusively(checkout.git_dir, str(checkout.top)):
            while True:  # Twice, if the run was edited after a merge of it stopped halfway.
                merge = _approved(source, run, result, three_way)
                if not merge.done:
                    run = _carry_out(source, run, merge)
                    changes += trees.described(git, merge.before, merge.after)
                if merge.result == result.tree:
                    break
        moved = trees.changes(git, trees.tree_of(git, result.base), result.tree)
        submodules = {*result.submodules, *(change.path for change in moved if change.is_submodule)}
        return replace(
            close(git, run, "merged"),
            changes=changes,
            unmerged_submodules=tuple(sorted(submodules)),
            originals_at=run.originals_at,
        )


def no_source(run: Run) -> str:
    if run.source:
        return f"{run.source} is no longer a working tree of the run's repository"
    return "the repository has no other working tree to merge into"


def choose(source: Git, run: Run, result: Result, three_way: bool) -> Plan:
    """The plan. Where a stopped merge cannot simply go on, `--three-way` starts anew."""
    chosen = plan(source, run, result)
    if three_way and run.half_merged and (chosen.drift or chosen.obstacles):
        return plan(source, run, result, afresh=True)
    return chosen


def _approved(source: Git, run: Run, result: Result, three_way: bool) -> Merge:
    chosen = choose(source, run, result, three_way)
    reasons = (() if three_way else chosen.drift) + chosen.obstacles
    if not reasons:
        return chosen.merge
    advice = f"Save the result as a branch with `{run.step('keep')}`"
    if run.half_merged and chosen.obstacles and not three_way:
        advice += (
            f", join both sides with `{run.step('merge', '--three-way')}`, "
            "or move those files away and merge again"
        )
    elif not chosen.obstacles:
        advice += f", or merge all the same with `{run.step('merge', '--three-way')}`"
    raise MergeRefusedError(f"{run.id} was not merged: {'; '.join(reasons)}", f"{advice}.")


def _carry_out(source: Git, run: Run, merge: Merge) -> Run:
    if merge != run.merge:
        earlier = source.resolve(run.ref("merge"))
        before = trees.commit(source, merge.before, [earlier], f"Source before merging {run.id}")
        after = trees.commit(source, merge.after, [before], f"Source after merging {run.id}")
        set_refs(source, run, {"merge": after})
        run = records.save(replace(run, merge=merge))
    if changes := applying.file_changes(source, merge.before, merge.after):
        shelf = _shelf(source, run)
        try:
            with explained():
                applying.apply(source, changes, merge.after, shelf)
        except StoremendError as error:
            so_far = f", and what it replaced is in {shelf}" if run.originals_at else ""
            cause = f"the merge is unfinished{so_far}: {error}"
            raise type(error)(cause, error.next_action) from error
        if wrong := [change.path for change in applying.pending(source, changes)]:
            raise StoremendError(
                f"after the merge, the source differs from the result in {some(wrong)}",
                f"Check their filters, and that nothing else writes to them. What was replaced is "
                f"in {shelf}, and `{run.step('keep')}` saves the result as a branch.",
            )
    return records.save(replace(run, merge=replace(merge, done=True)))


def _shelf(source: Git, run: Run) -> Path:
    assert source.work_tree
    inside, beside = run.merge_folders
    if source.repository.stat().st_dev == source.work_tree.stat().st_dev:
        return inside
    if not (beside / ".gitignore").exists():
        files.make_folder(beside)
        files.sweep(beside)
        files.write_new(beside / ".gitignore", b"*\n")
    return beside
