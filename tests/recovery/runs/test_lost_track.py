"""Work in folders that git has lost track of."""

import shutil
from pathlib import Path

import pytest

from corpora.repositories import commit, git, linked_worktree, write
from storemend import recovery
from tests.recovery.scenes import LINES, held, listed, project, subjects

PLACES = ["project/.claude/worktrees/t", "project/.worktrees/t", "t", "~/.codex/worktrees/ab/t"]


def worktree(source, place):
    folder = linked_worktree(source, Path(place).expanduser().absolute(), "task")
    commit(folder, {"done.txt": "1\n"}, "agent's")
    write(folder, {"new.txt": "2\n", "a.txt": f"{LINES}agent\n"})
    return folder


def merges_and_keeps(source):
    """With a source that has moved on, none of which may be undone."""
    write(source, {"a.txt": f"user\n{LINES}", "later.txt": "3\n"})
    git(source, "add", "a.txt", "later.txt")
    git(source, "commit", "-qm", "later")
    (found,) = listed(source).values()
    assert recovery.inspect_recovery(source, found.id).can_merge
    changes = recovery.merge_recovery(source, found.id).changes
    assert [change.path for change in changes] == ["a.txt", "done.txt", "new.txt"]
    assert (source / "a.txt").read_text() == f"user\n{LINES}agent\n"
    recovery.keep_recovery(source, found.id, "work")
    assert subjects(source, "work")[1:] == ["agent's", "first"]
    assert [found.state for found in listed(source).values()] == ["kept"]


@pytest.mark.parametrize("place", [*PLACES, "project/odd/place/t"])
def test_the_project_folder_was_renamed(source, place):
    worktree(source, place)
    merges_and_keeps(source.rename(source.with_name("renamed")))


def test_the_folder_above_project_and_worktree_was_renamed():
    worktree(project(name="code/project"), "code/trees/t")
    merges_and_keeps(Path("code").rename("renamed").absolute() / "project")


@pytest.mark.parametrize("place", PLACES)
def test_gits_entry_is_gone(source, place):
    folder = worktree(source, place)
    shutil.rmtree(source / ".git/worktrees")
    before = held(folder)
    assert [found.path for found in listed(folder).values()] == [folder]
    merges_and_keeps(source)
    assert held(folder) == before


def test_entry_branch_and_link_are_gone_and_the_project_was_renamed(source):
    (worktree(source, PLACES[0]) / ".git").unlink()
    git(source, "worktree", "prune")
    git(source, "branch", "-qD", "task")
    merges_and_keeps(source.rename(source.with_name("renamed")))


def test_another_worktree_has_taken_the_entrys_name(source, home):
    old = worktree(source, PLACES[3])
    shutil.rmtree(source / ".git/worktrees")
    write(linked_worktree(source, home / ".codex/worktrees/cd/t"), {"other.txt": "1\n"})
    sizes = {r.path.parent.name: r.size.files for r in listed(home, everywhere=True).values()}
    assert sizes == {old.parent.name: 3, "cd": 1}


def test_a_folder_without_work_or_of_another_project_is_not_listed(source):
    linked_worktree(source, source / ".claude/worktrees/idle")
    write(linked_worktree(project(name="other"), Path("beside").absolute()), {"new.txt": "1\n"})
    shutil.rmtree(source / ".git/worktrees")
    shutil.rmtree("other")
    commit(source, {".gitignore": ".claude\n"})
    assert listed(source) == {}


@pytest.mark.parametrize(
    "place", ["~/.claude/worktrees/t", "~/.claude/worktrees/p/t", "~/c/worktrees/t"]
)
def test_claudes_worktrees_in_the_home_are_found_from_anywhere(source, home, place, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "c"))
    folder = worktree(source, place)
    renamed = source.rename(source.with_name("renamed"))
    (found,) = listed(home, everywhere=True).values()
    assert (found.tool, found.path, found.source) == ("claude-code", folder, renamed)
    recovery.merge_recovery(home, "t")
    assert (renamed / "new.txt").exists()


def test_a_closed_run_follows_its_renamed_project(source, home):
    folder = worktree(source, "~/t")
    run_id = recovery.discard_recovery(source, "t").recovery.id
    git(source, "worktree", "remove", "--force", folder)
    renamed = source.rename(source.with_name("renamed"))
    recovery.merge_recovery(renamed, run_id)
    assert (renamed / "new.txt").exists()
