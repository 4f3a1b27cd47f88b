"""Merge three trees in memory."""

from __future__ import annotations

from . import trees
from .git import Git, failure, fields


def three_way(git: Git, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, and the paths that conflict."""
    if ours in (base, theirs):
        return theirs, []
    changed = [*trees.changes(git, base, ours), *trees.changes(git, base, theirs)]
    if git.looking:
        sides = (side for change in changed for side in (change.old, change.new) if side)
        folders = (
            f for t in (base, ours, theirs) for f in trees.listing(git, t, "-r", "-d").values()
        )
        needed = [e.id for e in (*sides, *folders) if e.mode != trees.SUBMODULE]
        git.borrow([base, ours, theirs, *needed])
    # Merge drivers write beside themselves, so git runs in a folder with only the attributes.
    folder = trees.rules_folder(git, ours, ".gitattributes", (change.path for change in changed))
    root = trees.commit(git, base, [], "base")
    tips = [trees.commit(git, tree, [root], "side") for tree in (ours, theirs)]
    words = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages")
    answer = git.at(git.git_dir, folder).call(*words, *tips, accept=(0, 1), writes=True)
    if not answer.stdout:
        raise failure("merge-tree", answer.stderr)
    tree, *conflicts = fields(answer.stdout)
    return tree, (conflicts or ["a renamed folder"]) if answer.returncode else []
