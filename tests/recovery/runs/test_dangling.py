"""Work that is only in commits which no branch holds."""

import shutil

import pytest

from corpora import repositories
from corpora.repositories import commit, git, linked_worktree, write
from storemend import recovery
from tests.recovery.scenes import LINES, listed, on_refs, run


@pytest.fixture
def folder(source, home):
    return linked_worktree(source, home / "theirs", "task")


def remove(source, folder):
    git(source, "worktree", "remove", "--force", folder)
    git(source, "branch", "-qD", "task")


def amend(folder, files, *options):
    write(folder, files)
    git(folder, "commit", "-qa", "--amend", *(options or ["--no-edit"]))
    return git(folder, "rev-parse", "HEAD")


def tips(source):
    return {run_id[:10] for run_id in listed(source)}


@pytest.mark.parametrize("packed", [False, True])
def test_removed_work_is_one_run_like_any_other(source, folder, packed):
    commit(folder, {"one.txt": "1\n"}, "one")
    tip = commit(folder, {"two.txt": "2\n"}, "two")
    remove(source, folder)
    if packed:
        git(source, "gc", "-q", "--cruft")
    commit(source, {"a.txt": "moved on\n"})
    (found,) = listed(source).values()
    assert found.id[:10] == tip[:10] and found.size.files == 2 and '"two"' in found.notes[0]
    assert len(recovery.inspect_recovery(source, tip).commits) == 2
    assert len(recovery.merge_recovery(source, tip[:7]).changes) == 2
    assert listed(source)[found.id].state == "merged"
    recovery.keep_recovery(source, found.id, "work")
    assert git(source, "rev-parse", "work") == tip
    recovery.prune_recoveries(source, [found.id])
    assert not listed(source)


def test_a_reused_worktree_shows_its_earlier_work_beside_its_present(source, folder):
    earlier = commit(folder, {"one.txt": "1\n"}, "earlier")
    git(folder, "checkout", "-qB", "task", "main")
    commit(folder, {"one.txt": "2\n"}, "present")
    assert len(listed(source)) == 2
    recovery.keep_recovery(source, "theirs", "present")
    recovery.keep_recovery(source, earlier[:7], "earlier")
    assert git(source, "rev-parse", "earlier") == earlier


def test_of_many_amended_versions_only_the_last_is_listed_and_none_is_lost(source, folder):
    versions = [commit(folder, {"one.txt": "0\n"})]
    versions += [amend(folder, {"one.txt": f"{n}\n"}, "-m", f"try {n}") for n in range(1, 6)]
    assert [found.path for found in listed(source).values()] == [folder]
    remove(source, folder)
    assert tips(source) == {versions[-1][:10]}
    outcome = recovery.keep_recovery(source, versions[-1])
    assert {left.id for left in outcome.left_behind} == set(versions[:-1])
    assert len(listed(source)) == 1


def test_everyday_git_leaves_nothing_to_list(source, folder):
    commit(source, {"mine.txt": "1\n"}, "mine")
    amend(source, {"mine.txt": "2\n"}, "--reset-author", "-m", "reworded")
    for verb in ("pop", "drop"):
        write(source, {"a.txt": f"{verb}\n", f"{verb}.txt": "1\n"})
        git(source, "stash", "-qu")
        git(source, "stash", verb)
    commit(folder, {"one.txt": "1\n"}, "one")
    commit(folder, {"one.txt": "2\n"}, "two")
    git(folder, "rebase", "-q", "main")
    git(source, "merge", "-q", "--squash", "task")
    git(source, "commit", "-qm", "squashed")
    commit(source, {"one.txt": "3\n"}, "later")
    remove(source, folder)
    assert listed(source) == {}


def test_a_commit_that_a_rebase_dropped_is_listed(source, folder):
    dropped = commit(folder, {"one.txt": "1\n"}, "one")
    commit(folder, {"two.txt": "2\n"}, "two")
    git(folder, "rebase", "-q", "--onto", "main", dropped)
    assert {r.id[:10] for r in listed(source).values() if not r.path} == {dropped[:10]}


def test_what_was_pruned_stays_away_but_the_branch_that_it_began_on_does_not(source):
    git(source, "switch", "-qc", "feature")
    tip = commit(source, {"a.txt": f"{LINES}feature\n"})
    ended = run(source, "echo 1 > new; git add new; git commit -qm pruned")
    recovery.prune_recoveries(source, [recovery.discard_recovery(source, ended.id).recovery.id])
    git(source, "switch", "-q", "main")
    git(source, "branch", "-qD", "feature")
    assert tips(source) == {tip[:10]}


def test_a_copy_of_the_project_has_runs_of_its_own(source, folder):
    tip = commit(folder, {"one.txt": "1\n"}, "one")
    remove(source, folder)
    copy = shutil.copytree(source, source.with_name("copy"))
    recovery.discard_recovery(source, tip)
    assert [found.state for found in listed(copy).values()] == ["ready"]
    assert "one" in on_refs(source)


def test_a_commit_whose_parent_was_collected_is_named_and_hides_no_other(source, folder):
    parent = commit(folder, {"one.txt": "1\n"}, "one")
    broken = commit(folder, {"two.txt": "2\n"}, "two")
    git(folder, "reset", "-q", "--hard", "main")
    whole = commit(folder, {"three.txt": "3\n"}, "three")
    remove(source, folder)
    (source / ".git/objects" / parent[:2] / parent[2:]).unlink()
    assert tips(source) == {whole[:10]}
    assert broken[:10] in recovery.list_recoveries(source).warnings[0]


@pytest.mark.parametrize("head", ["", "ref: refs/heads/gone\n", "1" * 40])
def test_a_worktree_with_a_damaged_head_hides_nothing_and_is_listed_once(source, folder, head):
    earlier = commit(folder, {"one.txt": "1\n"}, "earlier")
    git(folder, "checkout", "-q", "--detach", "main")
    commit(folder, {"two.txt": "2\n"}, "present")
    git(source, "branch", "-qD", "task")
    (source / ".git/worktrees/theirs/HEAD").write_text(head)
    listing = recovery.list_recoveries(source)
    assert {r.path or r.id[:10] for r in listing.recoveries} == {folder, earlier[:10]}
    assert not listing.warnings and all(r.size.files == 1 for r in listing.recoveries)


@pytest.fixture
def colleague(source, home, monkeypatch):
    """Commits on the branch `theirs` of a remote, under another address."""
    remote = home / "remote"
    git(source, "clone", "-q", source, remote)
    git(remote, "switch", "-qc", "theirs")
    git(source, "remote", "add", "origin", remote)

    def commit_as_bob(files, folder=remote):
        with monkeypatch.context() as patch:
            patch.setitem(repositories._IDENTITY, "GIT_COMMITTER_EMAIL", "bob@example.com")
            return commit(folder, files, "by Bob")

    return commit_as_bob


def seems_fetched(source):
    return any("fetched" in note for run in listed(source).values() for note in run.notes)


def delete_on_remote(source, home):
    git(home / "remote", "switch", "-q", "main")
    git(home / "remote", "branch", "-qD", "theirs")
    git(source, "fetch", "-q", "--prune")


@pytest.mark.parametrize("forced", [False, True])
def test_a_fetched_branch_that_is_gone_is_marked_as_such(source, home, colleague, forced):
    tip = colleague({"one.txt": "1\n"})
    git(source, "fetch", "-q")
    if forced:
        git(home / "remote", "reset", "-q", "--hard", "main")
        git(source, "fetch", "-q")
    else:
        delete_on_remote(source, home)
    (found,) = listed(source).values()
    assert "a branch that you fetched" in found.notes[1]
    recovery.keep_recovery(source, found.id, "work")
    assert git(source, "rev-parse", "work") == tip


def test_own_work_on_a_fetched_branch_is_listed(source, home, folder, colleague):
    colleague({"one.txt": "1\n"})
    git(source, "fetch", "-q")
    git(folder, "reset", "-q", "--hard", "origin/theirs")
    tip = commit(folder, {"two.txt": "2\n"})
    remove(source, folder)
    delete_on_remote(source, home)
    shutil.rmtree(source / ".git/logs")
    assert tips(source) == {tip[:10]} and not seems_fetched(source)


@pytest.mark.parametrize("sign", ["a reflog", "no remote"])
def test_an_agent_with_an_address_of_its_own_is_no_colleague(source, folder, colleague, sign):
    tip = colleague({"one.txt": "1\n"}, folder)
    if sign == "a reflog":
        git(folder, "reset", "-q", "--hard", "main")
        git(source, "worktree", "remove", folder)
    else:
        remove(source, folder)
        git(source, "remote", "remove", "origin")
    assert tips(source) == {tip[:10]} and not seems_fetched(source)


def test_an_agent_that_looks_like_a_colleague_is_listed(source, folder, colleague):
    tip = colleague({"one.txt": "1\n"}, folder)
    remove(source, folder)
    assert tips(source) == {tip[:10]}
