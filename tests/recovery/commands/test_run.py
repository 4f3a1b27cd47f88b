import os
import shutil
from pathlib import Path

import pytest

from corpora.repositories import commit, git, repository, write
from storemend import recovery
from storemend.store.errors import StoremendError
from tests.recovery.scenes import FILES, held, listed, make_dirty, names_in, project, run, subjects


def test_the_worktree_has_the_sources_state_and_the_source_is_not_changed(source):
    make_dirty(source)
    (source / "a.txt").unlink()
    write(source, {"planned.txt": "soon\n"})
    git(source, "add", "--intent-to-add", "planned.txt")
    before = held(source), (source / ".git/index").read_bytes()
    copy = run(source, "true").path
    assert git(copy, "status", "--porcelain") == git(source, "status", "--porcelain")
    assert git(copy, "diff", "--cached") == git(source, "diff", "--cached")
    assert git(copy, "rev-parse", "HEAD") == git(source, "rev-parse", "HEAD")
    assert git(copy, "branch", "--show-current") == ""
    assert held(copy) == {name: file for name, file in before[0].items() if name != "mine.log"}
    assert (held(source), (source / ".git/index").read_bytes()) == before


def test_a_start_from_a_subfolder_runs_there_and_merges_from_anywhere(source):
    (source / "src/empty").mkdir()
    ended = run(source / "src/empty", "echo here > made.txt")
    recovery.merge_recovery(Path.home(), ended.id)
    assert (source / "src/empty/made.txt").read_text() == "here\n"


@pytest.mark.parametrize("script", ["echo new > b", "echo new > b; git add -A; git commit -qm own"])
def test_a_repository_with_no_commit(script):
    source = project(None)
    write(source, {"staged": "1\n", "untracked": "2\n"})
    git(source, "add", "staged")
    ended = run(source, script)
    recovery.keep_recovery(source, ended.id, "work")
    assert names_in(source, "work") == {"staged", "b"}
    assert len(subjects(source, "work")) == 1
    recovery.merge_recovery(source, ended.id)
    assert git(source, "status", "--porcelain") == "A  staged\n?? b\n?? untracked"


def test_a_sha256_repository():
    source = repository(Path("new").absolute(), {"d/a": "a\n"}, "--object-format=sha256")
    recovery.merge_recovery(source, run(source, "echo b > d/b").id)
    assert (source / "d/b").read_text() == "b\n"


def test_a_sparse_checkout_stays_sparse_and_loses_nothing():
    source = project({"in/a": "a\n", "out/b": "b\n"})
    git(source, "sparse-checkout", "set", "--sparse-index", "in")
    write(source, {"out/mine": "mine\n"})
    outcome = recovery.merge_recovery(source, run(source, "test ! -e out/b; echo 2 > in/a").id)
    assert [change.path for change in outcome.changes] == ["in/a"]
    assert set(held(source)) == {"in/a", "out/mine"}


def test_outside_git_is_refused():
    with pytest.raises(StoremendError, match="not inside the working tree"):
        run(Path(), "true")


def test_a_conflict_is_refused_at_the_start_and_at_the_merge(source):
    ended = run(source, "echo new > new.txt")
    git(source, "checkout", "-qb", "other")
    commit(source, {"a.txt": "other\n"})
    git(source, "checkout", "-q", "main")
    commit(source, {"a.txt": "main\n"})
    with pytest.raises(RuntimeError):
        git(source, "merge", "other")
    with pytest.raises(StoremendError, match=r"unresolved conflicts in a\.txt"):
        run(source, "true")
    with pytest.raises(recovery.MergeRefusedError, match="the source has unresolved conflicts"):
        recovery.merge_recovery(source, ended.id, three_way=True)
    git(source, "merge", "--abort")
    stuck = run(source, "git merge -q other || true")
    with pytest.raises(recovery.MergeRefusedError, match="the run has unresolved conflicts"):
        recovery.merge_recovery(source, stuck.id)


def test_a_data_folder_inside_the_repository_must_be_ignored(source, monkeypatch):
    monkeypatch.setenv("STOREMEND_HOME", str(source / "data"))
    with pytest.raises(StoremendError, match="inside the repository"):
        run(source, "true")
    monkeypatch.setenv("STOREMEND_HOME", str(source / "build"))
    assert run(source, "echo 1 > new").size.files == 1


def test_a_folder_that_is_gone_still_merges_what_was_captured_or_staged_later(source):
    ended = run(make_dirty(source), "echo captured > new.txt")
    write(ended.path, {"late.txt": "staged later\n"})
    git(ended.path, "add", "late.txt")
    shutil.rmtree(ended.path)
    assert "folder is gone" in listed(source)[ended.id].notes[0]
    outcome = recovery.merge_recovery(source, ended.id)
    assert [change.path for change in outcome.changes] == ["late.txt", "new.txt"]
    assert (source / "src/b.txt").read_text() == "unstaged\n"
    assert len(git(source, "worktree", "list").splitlines()) == 1


def test_a_folder_that_git_has_forgotten_is_still_read(source):
    ended = run(source, "echo 1 > new.txt")
    shutil.rmtree(source / ".git/worktrees")
    write(ended.path, {"late.txt": "late\n"})
    outcome = recovery.merge_recovery(source, ended.id)
    assert [change.path for change in outcome.changes] == ["late.txt", "new.txt"]


def test_a_moved_repository_finds_its_runs(source):
    ended = run(source, "echo 1 > new.txt")
    moved = source.rename(Path.home() / "moved")
    with pytest.raises(StoremendError, match="is gone") as refusal:
        recovery.merge_recovery(Path.home(), ended.id)
    assert str(ended.path) in refusal.value.next_action
    recovery.merge_recovery(moved, ended.id)
    assert (moved / "new.txt").exists()


def test_a_moved_data_folder_keeps_its_runs(source, monkeypatch):
    ended = run(source, "echo 1 > new.txt")
    write(ended.path, {"late.txt": "late\n"})
    monkeypatch.setenv("STOREMEND_HOME", str(ended.path.parents[2].rename(Path.home() / "moved")))
    assert len(recovery.merge_recovery(source, ended.id).changes) == 2


def test_the_run_of_a_deleted_repository_can_be_closed_and_pruned(source):
    ended = run(source, "echo 1 > new.txt")
    shutil.rmtree(source)
    assert (recovery.discard_recovery(Path(), ended.id).kept_at / "new.txt").exists()
    recovery.prune_recoveries(Path(), [ended.id])
    assert not listed(Path(), everywhere=True)


def test_inherited_git_variables_reach_neither_our_git_nor_the_commands(source, monkeypatch):
    other = project(name="other")
    before = git(other, "count-objects"), held(other)
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(other))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(other / ".git/objects"))
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", "false")
    monkeypatch.setenv("GIT_DIFF_OPTS", "--unified=0")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "The agent")
    ended = run(source, "echo new >> a.txt; git commit -qam own")
    assert b" line 19\n+new\n" in recovery.inspect_recovery(source, ended.id, patch=True).patch
    recovery.keep_recovery(source, ended.id, "work")
    assert git(source, "log", "-1", "--format=%an", "work") == "The agent"
    assert (git(other, "count-objects"), held(other)) == before


@pytest.fixture
def with_submodule(source):
    library = project({"lib.txt": "lib\n"}, "library")
    git(source, "submodule", "add", "-q", library, "vendor/lib")
    commit(source, {})
    return source


SUBMODULE_COMMIT = (
    "cd vendor/lib; echo 2 > lib.txt; git -c user.name=A -c user.email=a@b commit -qam inner"
)


def test_a_submodule_is_there_with_its_uncommitted_work(with_submodule):
    inner = with_submodule / "vendor/lib"
    write(inner, {"staged.txt": "staged\n"})
    git(inner, "add", "staged.txt")
    write(inner, {"lib.txt": "edited\n"})
    ended = run(with_submodule, "true")
    assert ended.size.files == 0
    assert held(ended.path) == held(with_submodule)
    assert git(ended.path / "vendor/lib", "status", "-s") == git(inner, "status", "-s")


def test_a_submodules_commit_is_named_as_unmerged_and_outlives_pruning(with_submodule):
    source = with_submodule
    ended = run(source, f"echo new > new.txt; {SUBMODULE_COMMIT}")
    outcome = recovery.merge_recovery(source, ended.id)
    assert outcome.unmerged_submodules == ("vendor/lib",)
    assert git(source, "status", "--porcelain") == "?? new.txt"
    recovery.keep_recovery(source, ended.id, "work")
    recovery.prune_recoveries(source, [ended.id])
    wanted = git(source, "rev-parse", "work:vendor/lib")
    assert subjects(source / "vendor/lib", wanted) == ["inner", "first"]


def test_a_submodule_that_the_run_checked_out_keeps_its_history(with_submodule):
    git(with_submodule, "submodule", "deinit", "-q", "--all")
    update = "git -c protocol.file.allow=always submodule update -q --init"
    ended = run(with_submodule, f"{update}; {SUBMODULE_COMMIT}")
    kept = recovery.discard_recovery(with_submodule, ended.id).kept_at
    assert subjects(kept / "vendor/lib", "HEAD") == ["inner", "first"]
    assert git(kept / "vendor/lib", "status", "--porcelain") == ""


def test_without_git_the_way_on_is_to_install_it(source, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(StoremendError, match="git is not installed"):
        recovery.list_recoveries(source)


def test_a_folder_swept_empty_after_the_capture_deletes_nothing_from_the_source():
    source = project({"a.txt": "a\n"})
    ended = run(source, "echo new > new.txt")
    for name in ("a.txt", "new.txt"):
        (ended.path / name).unlink()
    recovery.merge_recovery(source, ended.id)
    assert set(held(source)) == {"a.txt", "new.txt"}


def test_a_run_may_delete_the_last_file():
    source = project({"a.txt": "a\n"})
    recovery.merge_recovery(source, run(source, "rm a.txt").id)
    assert held(source) == {}


def test_output_that_git_does_not_see_and_late_edits_are_pointed_out(source):
    ended = run(source, "echo 1 > report.log; git init -q inner")
    assert ended.notes == ("Git sees no change, but its folder holds report.log, inner.",)
    (ended.path / "a.txt").unlink()
    (note,) = recovery.inspect_recovery(source, ended.id).recovery.notes
    assert "changed since it was captured" in note


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_is_named(source, mark):
    ended = run(source, f"git update-index {mark} a.txt src/b.txt; echo 1 >> a.txt")
    assert ended.notes == ("Git sees no change, but its folder holds a.txt.",)


@pytest.mark.parametrize("folder_is_gone", [False, True])
@pytest.mark.parametrize(
    ("name", "damage"), [("HEAD", "empty"), ("index", "empty"), ("index", "missing")]
)
def test_a_worktree_whose_git_files_a_crash_ruined_is_still_kept(
    source, name, damage, folder_is_gone
):
    ended = run(source, "echo 1 > first.txt")
    commit(ended.path, {"second.txt": "2\n"}, "late")
    ruined = source / ".git/worktrees" / ended.path.name / name
    ruined.write_bytes(b"") if damage == "empty" else ruined.unlink()
    if folder_is_gone:
        shutil.rmtree(ended.path)
    assert "lost or damaged" in recovery.inspect_recovery(source, ended.id).recovery.notes[-1]
    branch = recovery.keep_recovery(source, ended.id).recovery.branch
    assert subjects(source, branch) == ["late", "first"]
    assert names_in(source, branch) == {*FILES, "first.txt", "second.txt"}
    recovery.prune_recoveries(source, [ended.id])
