"""Copy out the commits that only a run's submodules and nested repositories have."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...store.fs import files
from ..git import trees
from ..git.git import Git, GitError, execute, opened
from ..git.linked import git_dir_of, repository_of
from ..reports import Commit
from . import commits
from .observing import source_of, working_folder
from .runs import Result, Run

_FETCH = (
    *("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"),
    *("--update-shallow", "--stdin"),
)


class Saved(NamedTuple):
    commits: list[Commit]
    failures: list[str]


def save_commits(git: Git, run: Run) -> Saved:
    """Into the source's copy of each or, where it has none, into a repository of ours."""
    result, saved = run.result, Saved([], [])
    if not result or not run.repository.is_dir():
        return saved
    inner = dict(_inner_repositories(git, run, result))
    source = source_of(run) if inner else None
    changes = trees.changes(git, trees.tree_of(git, result.base), result.tree) if inner else []
    named = {change.path: change.new.id for change in changes if change.new}
    for git_dir, path in inner.items():
        copy = git_dir_of(source.top / path) if source else None
        try:
            if tips := _own_tips(git_dir, named.get(path) if copy else None):
                target = repository_of(copy) if copy else _shelter(run, tips[0])
                saved.commits.extend(_fetch(run, git_dir, target, tips, named.get(path)))
        except GitError as error:
            saved.failures.append(f"The commits in {path} could not be saved: {error}")
    return saved


def modules_in(git_dir: Path) -> Iterator[Path]:
    """The git folders of the submodules that were checked out in a worktree."""
    for config in sorted(git_dir.glob("modules/**/config")):
        if config.is_file() and config.with_name("objects").is_dir():
            yield config.parent


def _inner_repositories(git: Git, run: Run, result: Result) -> Iterator[tuple[Path, str]]:
    """Each git folder, with its path in the worktree. One may outlive its files."""
    if own := run.own_git_dir:
        for git_dir in modules_in(own):
            name = git_dir.relative_to(own / "modules").as_posix()
            yield git_dir.resolve(), name.replace("/modules/", "/")
    folder = working_folder(run)
    paths = [*trees.submodules(git, result.tree), *result.nested]
    while folder and paths:
        path = paths.pop()
        found = git_dir_of(folder / path)
        if found and repository_of(found) == found and not (folder / path).is_symlink():
            yield found, path
            try:
                with opened(found, looking=True) as inner:
                    paths += [f"{path}/{name}" for name in trees.submodules(inner, "HEAD")]
            except GitError:
                continue  # It has no commit.


def _own_tips(git_dir: Path, named: str | None) -> list[str]:
    """The last commits of all that its remotes lack, and the one that the result names."""
    with opened(git_dir, looking=True) as inner:
        # Its own setting may name a working tree that is gone.
        inner = inner.at(git_dir, inner.scratch)
        words = ("--parents", "--ignore-missing", "HEAD", "--branches", "--reflog")
        log = inner.read("rev-list", *words, "--not", "--remotes", "--")
        lines = [line.split() for line in log.decode().splitlines()]
        parents = {parent for line in lines for parent in line[1:]}
        tips = [line[0] for line in lines if line[0] not in parents]
        return list({*tips, named}) if named and inner.resolve(f"{named}^{{commit}}") else tips


def _shelter(run: Run, commit: str) -> Path:
    algorithm = trees.algorithm_of(commit)
    shelter = run.repository / "storemend" / f"submodules-{algorithm}.git"
    files.step("git", shelter)
    words = ("init", "-q", "--bare", "--template=", f"--object-format={algorithm}")
    execute(run.repository, [*words, shelter])
    return shelter


def _fetch(
    run: Run, git_dir: Path, target: Path, tips: list[str], named: str | None
) -> list[Commit]:
    with opened(target, looking=False) as git:
        prefix = f"refs/storemend/submodule-commits/{run.id}"
        there = git.refs(prefix).values()
        new = [t for t in tips if not git.resolve(f"{t}^{{commit}}") or commits.unheld(git, [t])]
        wanted = [f"{tip}:{prefix}/{tip}\n" for tip in new if tip not in there]
        if wanted:
            wanted += [f"+{named}:refs/storemend/submodule/{run.id}\n"] * (named in new)
            allowed = ("-c", "protocol.file.allow=always", "-c", "protocol.version=2")
            git.write(*allowed, *_FETCH, git_dir, stdin=os.fsencode("".join(wanted)))
        return [commit for commit in commits.unheld(git, new) if commit.is_last]
