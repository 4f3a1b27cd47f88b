"""The commits of a run that none of the user's refs holds."""

from __future__ import annotations

from collections.abc import Iterable

from ..git import trees
from ..git.git import Git
from ..reports import Commit
from .runs import Result, Run

_USERS_REFS = ("--exclude=refs/storemend/*", "--exclude=refs/bonsai/*", "--glob=refs/*")


def unheld(git: Git, tips: Iterable[str | None], but: Iterable[str | None] = ()) -> list[Commit]:
    """Newest first, without the commits that storemend makes for its own books."""
    wanted = [*(f"{tip}\n" for tip in tips if tip), *(f"^{tip}\n" for tip in but if tip)]
    log = git.at(git.repository).read(
        *("rev-list", "--ignore-missing", "--topo-order", "--encoding=UTF-8", "--no-commit-header"),
        *("--format=%H%x00%P%x00%ce%x00%s", "--stdin", "--not", "HEAD", *_USERS_REFS, "--"),
        stdin="".join(wanted).encode(),
    )
    rows = [line.split("\0", 3) for line in log.decode(errors="replace").split("\n") if line]
    rows = [row for row in rows if row[2] != trees.OUR_ADDRESS or row[3].startswith(trees.KEPT)]
    parents = {parent for row in rows for parent in row[1].split()}
    return [
        Commit(name, subject, git.repository, name not in parents) for name, _, _, subject in rows
    ]


def left_behind(git: Git, run: Run, result: Result | None) -> tuple[Commit, ...]:
    """What the run committed and then moved away from, so that its result lacks it."""
    if not result:
        return ()
    earlier = (*run.result.visited, run.result.tip) if run.result else ()
    tips = (*result.visited, *earlier, run.ref("history"))
    return tuple(unheld(git, tips, but=(result.tip, *run.stood_on)))


def final(git: Git, run: Run) -> tuple[Commit, ...]:
    """The commits that led to the result, unless a branch has them."""
    return tuple(unheld(git, [run.result.tip], but=run.stood_on)) if run.result else ()
