"""Save a run's result as a branch."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ...store.errors import StoremendError, explained
from ..git import trees
from ..git.git import Git
from ..reports import Outcome
from ..runs import records
from ..runs.capture import captured_result
from ..runs.runs import Result, Run
from .closing import claimed, close

_SIGNATURES = (b"gpgsig", b"mergetag")


@explained()
def keep_recovery(
    folder: Path, run_id: str, branch: str | None = None, *, with_deletions: bool = False
) -> Outcome:
    """Make a new branch of the run's commits and what it left uncommitted, and close the run."""
    with claimed(folder, run_id, with_deletions=with_deletions) as (git, run):
        result = captured_result(run)
        name = f"storemend/{run.id}" if branch is None else branch
        ref = _valid_ref(git, name)
        left_out = _untouched_untracked(git, run, result)
        tree = trees.edited(git, result.tree, dict.fromkeys([*left_out, *result.unversioned]))
        existing = git.resolve(ref)
        if not existing:
            tip = _branch_tip(git, run, result, tree, left_out)
            # Recorded first, so that a second try knows the branch for its own.
            run = records.save(replace(run, branch=name, branch_commit=tip))
            git.write("update-ref", "-m", f"storemend: keep {run.id}", ref, tip, "")
        elif existing != run.branch_commit or trees.tree_of(git, existing) != tree:
            raise StoremendError(
                f"a branch named {name} already exists",
                f"Choose another name: `{run.step('keep')} NAME`.",
            )
        return replace(close(git, run, "kept"), left_out=tuple(left_out))


def _valid_ref(git: Git, name: str) -> str:
    ref = f"refs/heads/{name}"
    reserved = name.startswith("-") or name in ("HEAD", "@") or "\0" in name
    if reserved or git.call("check-ref-format", ref, accept=(0, 1)).returncode:
        raise StoremendError(
            f"'{name}' is not a valid branch name",
            "Choose one without spaces, a leading dash, `..` or any of ~ ^ : ? * [ \\.",
        )
    for other in git.refs("refs/heads"):
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            raise StoremendError(
                f"git cannot have both {name} and the branch {other.removeprefix('refs/heads/')}",
                "Give another branch name after the id.",
            )
    return ref


def _untouched_untracked(git: Git, run: Run, result: Result) -> list[str]:
    """The user's untracked files that the run left as it found them."""
    if not (start := run.start):
        return []
    staged = start.staged and git.resolve(f"{start.staged}^{{tree}}")
    tracked = staged or trees.tree_of(git, start.head)
    touched = {change.path for change in trees.changes(git, start.baseline, result.tree)}
    untracked = (c.path for c in trees.changes(git, tracked, start.baseline) if not c.old)
    return [path for path in untracked if path not in touched]


def _branch_tip(git: Git, run: Run, result: Result, tree: str, left_out: list[str]) -> str:
    tip = _own_commits(git, run, result.tip, left_out) if result.tip else None
    if tip and trees.tree_of(git, tip) == tree:
        return tip
    asked = git.call("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT", accept=(0, 128))
    # Without the command: a branch gets pushed, and a command line may hold a prompt or a key.
    message = f"{trees.KEPT} {run.tool} run {run.id}"
    return trees.commit(git, tree, [tip], message, os.fsdecode(asked.stdout).strip())


def _own_commits(git: Git, run: Run, tip: str, left_out: list[str]) -> str | None:
    """The run's history on top of the user's. A commit keeps its id unless it has to change."""
    start = run.start
    if not start or not (left_out or start.scaffold):
        return tip
    renamed: dict[str, str | None] = {start.scaffold: start.head} if start.scaffold else {}
    earlier = [f"^{commit}" for commit in run.stood_on]
    for commit in git.read("rev-list", "--topo-order", "--reverse", tip, *earlier).decode().split():
        tree = trees.tree_of(git, commit)
        different = {change.path for change in trees.changes(git, start.baseline, tree)}
        swept_in = [path for path in left_out if path not in different]
        tree = trees.edited(git, tree, dict.fromkeys(swept_in))
        renamed[commit] = _rewritten(git, commit, tree, renamed)
    return renamed.get(tip, tip)


def _rewritten(git: Git, commit: str, tree: str, renamed: dict[str, str | None]) -> str:
    header, _, message = git.read("cat-file", "commit", commit).partition(b"\n\n")
    old = header.replace(b"\n ", b"\0").split(b"\n")  # A field may go on over several lines.
    new = [f"tree {tree}".encode()]
    for line in old[1:]:
        if not line.startswith(b"parent "):
            new.append(line)
        elif parent := renamed.get(name := line.split()[1].decode(), name):
            new.append(f"parent {parent}".encode())
    if new == old:
        return commit
    unsigned = b"\n".join(line for line in new if not line.startswith(_SIGNATURES))
    return trees.store(git, "commit", unsigned.replace(b"\0", b"\n ") + b"\n\n" + message)
