"""Fill a new worktree with the source's staged, unstaged and untracked state."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ...store.fs import files
from ..git import snapshots, trees
from ..git.git import Git, execute, locate, opened, terminated
from ..git.snapshots import Snapshot


def populate(source: Git, seen: Snapshot, target: Git) -> None:
    origin, folder = source.work_tree, target.work_tree
    assert origin and folder
    index = target.git_dir / "index"
    target.write("read-tree", "--reset", "-u", seen.staged, index=index)
    # Copied rather than checked out: these bytes exist nowhere else, and a filter may lose some.
    files.step("write", folder)
    for path in snapshots.present(folder, seen.status.unstaged):
        (folder / path).unlink()
    for path in seen.status.unstaged:
        _remove_if_hollow(folder, path)
    for path in snapshots.present(origin, seen.status.unstaged):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin / path, folder / path, follow_symlinks=False)
    if intended := terminated(seen.status.intended):
        words = ("add", "--force", "--intent-to-add", "--pathspec-from-file=-")
        target.write(
            "--literal-pathspecs", *words, "--pathspec-file-nul", stdin=intended, index=index
        )
    for path in trees.submodules(source, seen.tree):
        if (origin / path / ".git").exists():
            _clone(origin / path, folder / path)


def _remove_if_hollow(top: Path, path: str) -> None:
    """Drop the folders that deletions left empty: a file may need the name."""
    for folder in (path, *trees.ancestors(path)):
        try:
            os.rmdir(top / folder)
        except FileNotFoundError:
            continue
        except OSError:
            return


def _clone(origin: Path, folder: Path) -> None:
    """A submodule becomes a repository of its own, so that it is whole wherever it is moved."""
    checkout = locate(origin)
    files.step("git", folder)
    execute(origin, ["clone", "--quiet", "--no-checkout", "--template=", "--", origin, folder])
    with (
        opened(checkout.repository, looking=False) as git,
        opened(folder / ".git", looking=False) as clone,
    ):
        source = git.at(checkout.git_dir, origin)
        seen = snapshots.snapshot(source)
        wanted = f"{seen.staged}\n^{trees.tree_of(git, seen.status.head)}\n".encode()
        staged = source.read("pack-objects", "-q", "--revs", "--stdout", stdin=wanted)
        clone.write("unpack-objects", "-q", stdin=staged)
        if seen.status.head:
            clone.write("update-ref", "--no-deref", "HEAD", seen.status.head)
        populate(source, seen, clone.at(clone.git_dir, folder))
