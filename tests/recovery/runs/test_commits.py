"""No commit of a run becomes unreachable unless the user was shown it."""

import shutil

import pytest

from corpora.repositories import commit, git, linked_worktree, write
from storemend import recovery
from storemend.store.errors import StoremendError
from tests.recovery.scenes import (
    FILES,
    listed,
    names_in,
    on_refs,
    paste_branches,
    project,
    run,
    subjects,
    sweep,
)
from tests.support import storemend

WORK = "echo 1 > new.txt; git add -A; git commit -qm precious"
CLASH = "echo run > a.txt; git commit -qam clash"
WAYS_TO_LEAVE = {
    "checkout": f"{WORK}; git checkout -q --detach main",
    "reset": f"{WORK}; git reset -q --hard HEAD^",
    "deleted branch": f"git switch -qc b; {WORK}; git switch -qd main; git branch -qD b",
    "rebase": f"{CLASH}; {WORK}; git rebase other || true",
    "rebase without a reflog": f"""{CLASH}; {WORK}; git rebase other || true
        rm "$(git rev-parse --git-dir)/logs/HEAD" """,
}
INNER = "git -c user.name=A -c user.email=a@b commit -q --allow-empty -m"
UPDATE = "git -c protocol.file.allow=always submodule update -q --init --recursive"


@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
def test_a_commit_left_behind_is_shown_and_outlives_pruning(source, way):
    git(source, "config", "core.logAllRefUpdates", "false")
    git(source, "switch", "-qc", "other")
    commit(source, {"a.txt": "other\n"})
    git(source, "switch", "-q", "main")
    ended = run(source, WAYS_TO_LEAVE[way])
    assert "left behind" in ended.notes[-1] and ended.notes == listed(source)[ended.id].notes
    for words in (["inspect", ended.id], ["keep", ended.id], ["prune", "--yes"]):
        printed = storemend("recovery", *words, cwd=source).out
        assert " precious\n" in printed
    assert "precious" in on_refs(source) and not listed(source)
    (branch,) = paste_branches(printed)
    assert git(source, "show", f"{branch}:new.txt") == "1"


def test_edits_that_a_stopped_rebase_had_stashed_outlive_pruning(source):
    stop = "git rebase --autostash --exec false HEAD^ || true"
    ended = run(source, f"{WORK}; echo unsaved > a.txt; {stop}")
    assert "middle of a rebase" in ended.notes[0]
    (stash, *_) = recovery.discard_recovery(source, ended.id).left_behind
    recovery.prune_recoveries(source, [ended.id])
    on_refs(source)
    assert git(source, "show", f"{stash.id}:a.txt") == "unsaved"


def test_prune_names_the_commits_that_go_and_drops_all_if_told_to(source):
    ended = run(source, f"{WAYS_TO_LEAVE['reset']}; {CLASH}")
    recovery.discard_recovery(source, ended.id)
    (doomed,) = recovery.plan_prune(source).runs
    assert [c.subject for c in doomed.dropped_commits + doomed.left_behind] == ["clash", "precious"]
    assert (
        "--yes --drop-commits" in storemend("recovery", "prune", "--drop-commits", cwd=source).err
    )
    printed = storemend("recovery", "prune", "--yes", "--drop-commits", cwd=source).out
    assert "go too" in printed and "precious" in printed and " stay" not in printed
    assert on_refs(source) == ["first"]


def test_a_commit_that_a_branch_holds_is_not_left_behind(source):
    ended = run(source, f"git switch -qc b; {WORK}; git switch -qd main")
    assert ended.notes == recovery.inspect_recovery(source, ended.id).left_behind == ()


@pytest.mark.parametrize("folder_too", [False, True])
def test_a_worktree_whose_branch_was_deleted_under_it_keeps_its_history(source, home, folder_too):
    folder = linked_worktree(source, home / "theirs", "task")
    tip = commit(folder, {"new.txt": "1\n"})
    git(source, "update-ref", "-d", "refs/heads/task")
    if folder_too:
        shutil.rmtree(folder)
    recovery.keep_recovery(source, "theirs", "work")
    assert git(source, "rev-parse", "work") == tip


def test_a_branch_begun_from_nothing_deletes_nothing(source, home):
    folder = linked_worktree(source, home / "pages")
    git(folder, "switch", "-q", "--orphan", "pages")
    write(folder, {"index.html": "1\n"})
    assert [c.status for c in recovery.merge_recovery(source, "pages").changes] == ["added"]


@pytest.fixture
def parent():
    library, top = project(name="library"), project()
    for outer, inner, path in ((library, project(name="deep"), "deep"), (top, library, "lib")):
        git(outer, "submodule", "add", "-q", inner, path)
        commit(outer, {})
    return top


@pytest.mark.parametrize(
    ("checked_out", "script"),
    [
        (True, f"cd lib; {INNER} precious; git checkout -q HEAD^"),
        (False, f"{UPDATE}; cd lib; {INNER} precious"),
        (False, f"{UPDATE}; cd lib/deep; {INNER} precious"),
        (False, f"{UPDATE}; (cd lib; {INNER} precious); git submodule deinit -q -f lib"),
        (True, f"git init -q nested; cd nested; {INNER} precious"),
    ],
)
def test_commits_in_inner_repositories_outlive_pruning(parent, checked_out, script):
    if not checked_out:
        git(parent, "submodule", "deinit", "-q", "--all")
        shutil.rmtree(parent / ".git/modules")
    ended = run(parent, script)
    printed = storemend("recovery", "keep", ended.id, cwd=parent).out
    (saved,) = recovery.discard_recovery(parent, ended.id).submodule_commits
    recovery.prune_recoveries(parent, [ended.id])
    assert "precious" in on_refs(saved.repository)
    (branch,) = paste_branches(printed)
    assert subjects(saved.repository, branch)[0] == "precious"


def test_a_submodules_commit_outlives_a_sweep_and_another_tools_clean_up(parent, home):
    ended = run(parent, f"cd lib; {INNER} ours")
    sweep(ended.path)
    recovery.keep_recovery(parent, ended.id, "work")
    assert names_in(parent, "work") == {*FILES, ".gitmodules", "lib"}
    assert subjects(parent / "lib", git(parent, "rev-parse", "work:lib"))[0] == "ours"
    folder = linked_worktree(parent, home / "theirs")
    git(folder, "submodule", "update", "-q", "--init")
    commit(folder / "lib", {}, "theirs")
    recovery.discard_recovery(parent, "theirs")
    git(parent, "worktree", "remove", "--force", folder)
    assert "theirs" in on_refs(parent / "lib")


def test_commits_that_cannot_be_saved_hold_pruning_back(source):
    ended = run(source, "git init -q nested; cd nested; echo 1 > f; git add f")
    commit(ended.path / "nested", {})
    blob = git(ended.path / "nested", "rev-parse", "HEAD:f")
    (ended.path / "nested/.git/objects" / blob[:2] / blob[2:]).unlink()
    assert "could not be saved" in recovery.discard_recovery(source, ended.id).recovery.notes[0]
    with pytest.raises(StoremendError, match="was not pruned"):
        recovery.prune_recoveries(source, [ended.id])
    recovery.prune_recoveries(source, [ended.id], drop_commits=True)
    assert not listed(source)
