"""What a cleaner took from a worktree is no deletion of the run's."""

import shutil

import pytest

from corpora.repositories import BonsaiRun, commit, git, linked_worktree, write
from storemend import recovery
from storemend.recovery.runs.sweeps import is_sweep
from tests.recovery.scenes import FILES, held, listed, make_dirty, names_in, project, run, sweep
from tests.support import storemend

MANY = {f"{folder}/{n}.txt": f"{folder} {n}\n" for folder in "xyz" for n in range(6)}


@pytest.mark.parametrize(
    ("missing", "total", "damaged", "expected"),
    [
        (1, 4, False, False),
        (1, 1, False, True),
        (2, 8, False, True),
        (4, 1000, False, False),
        (5, 1000, False, True),
        (1, 1000, True, True),
    ],
)
def test_what_counts_as_a_sweep(missing, total, damaged, expected):
    assert is_sweep(missing=missing, total=total, damaged=damaged) == expected


@pytest.mark.parametrize("spare", [(), (".git",), ("new.txt",), (".git", "a.txt", "new.txt")])
def test_a_swept_run_is_merged_and_kept_from_its_capture(source, spare):
    ended = run(make_dirty(source), "echo new > new.txt; rm added.txt")
    expected = held(ended.path) | {"mine.log": (b"ignored\n", False)}
    sweep(ended.path, spare)
    outcome = recovery.merge_recovery(source, ended.id)
    assert held(source) == expected
    assert "notes.txt" in outcome.missing and "--with-deletions" in outcome.recovery.notes[0]
    recovery.keep_recovery(source, ended.id, "work")
    assert names_in(source, "work") == {*FILES, "new.txt"}
    recovery.prune_recoveries(source, [ended.id])


def test_a_run_swept_before_its_capture_deletes_nothing(source):
    before = held(make_dirty(source))
    recovery.merge_recovery(source, run(source, "find . -type f -delete").id)
    assert held(source) == before


@pytest.mark.parametrize("tool", ["storemend", "bonsai"])
def test_a_capture_of_an_emptied_folder_is_merged_only_by_someone_who_means_it(source, home, tool):
    before = held(make_dirty(source))
    if tool == "bonsai":
        theirs = BonsaiRun(source, home / ".bonsai", "run")
        sweep(theirs.worktree, (".git",))
        run_id = theirs.finish({"new.txt": "new\n"}).id
    else:
        run_id = run(source, "find . -type f ! -name .git -delete; echo new > new.txt").id
    assert not recovery.inspect_recovery(source, run_id).can_merge_three_way
    with pytest.raises(recovery.MergeRefusedError, match="would delete 5 of the 5 files"):
        recovery.merge_recovery(source, run_id, three_way=True)
    assert held(source) == before
    recovery.merge_recovery(source, run_id, with_deletions=True)
    assert set(held(source)) == {"new.txt", "mine.log"}


def test_a_run_may_replace_every_file_if_it_stages_that(source):
    recovery.merge_recovery(source, run(source, "git rm -qr .; echo 1 > new; git add new").id)
    assert set(held(source)) == {"new"}


@pytest.mark.parametrize("finished", [True, False])
def test_a_swept_run_of_bonsais_deletes_nothing(source, home, finished):
    theirs = BonsaiRun(make_dirty(source), home / ".bonsai", "run")
    before = held(source)
    theirs.finish({"new.txt": "new\n"}) if finished else write(
        theirs.worktree, {"new.txt": "new\n"}
    )
    sweep(theirs.worktree, (".git",) if finished else (".git", "new.txt"))
    recovery.merge_recovery(source, "run")
    assert held(source) == before | {"new.txt": (b"new\n", False)}


def test_another_tools_swept_worktree_gives_what_was_committed_staged_or_is_left(source, home):
    folder = linked_worktree(source, home / "theirs")
    sweep(linked_worktree(source, home / "idle"), (".git",))
    commit(folder, {"committed.txt": "1\n"})
    write(folder, {"staged.txt": "2\n", "left.txt": "3\n"})
    git(folder, "add", "staged.txt")
    expected = held(folder)
    sweep(folder, (".git", "left.txt"))
    assert [found.path for found in listed(source).values()] == [folder]
    recovery.merge_recovery(source, "theirs")
    assert held(source) == expected


@pytest.mark.parametrize("left", [{}, {"new.txt": "1\n"}])
def test_an_empty_index_is_no_order_to_delete_everything(source, home, left):
    git(source, "worktree", "add", "-q", "--detach", "--no-checkout", home / "theirs")
    git(home / "theirs", "read-tree", "--empty")
    write(home / "theirs", left)
    assert [c.path for c in recovery.merge_recovery(source, "theirs").changes] == list(left)


def test_outputs_whose_ignore_rules_were_swept_stay_off_the_branch(source):
    ended = run(source, "echo new > new.txt; echo secret > key.log")
    sweep(ended.path, (".git", "key.log"))
    assert recovery.keep_recovery(source, ended.id, "work").ignored == ("key.log",)
    assert names_in(source, "work") == {*FILES, "new.txt"}


def test_the_only_copy_of_a_users_file_never_goes_on_a_guess():
    source = project(MANY)
    write(source, {"notes.txt": "mine\n"})
    ended = run(source, "true")
    for name in ("notes.txt", "x/0.txt"):
        (ended.path / name).unlink()
    outcome = recovery.merge_recovery(source, ended.id)
    assert ([c.path for c in outcome.changes], outcome.missing) == (["x/0.txt"], ("notes.txt",))


def test_a_mass_deletion_is_merged_if_it_was_captured_staged_or_a_rename(home):
    source = project(MANY)
    recovery.merge_recovery(source, run(source, "rm -r x").id)
    folder = linked_worktree(source, home / "theirs")
    git(folder, "rm", "-qr", "y")
    (folder / "z").rename(folder / "moved")
    assert recovery.merge_recovery(source, "theirs").missing == ()
    assert set(held(source)) == {f"moved/{n}.txt" for n in range(6)}


def test_someone_who_means_the_deletions_can_have_them(home):
    source = project(MANY)
    shutil.rmtree(linked_worktree(source, home / "theirs") / "x")

    def command(*words):
        return storemend("recovery", *words, cwd=source)

    assert "lacks 6 files" in command("merge", "theirs").out and (source / "x").exists()
    shown = command("inspect", "theirs", "--with-deletions").out
    assert "deleted" in shown and shown.endswith("--with-deletions\n")
    assert command("merge", "theirs", "--with-deletions").code == 0
    assert command("keep", "theirs", "work").code == 0
    assert set(held(source)) == names_in(source, "work") == {n for n in MANY if n[0] != "x"}
