import json
import shutil
from pathlib import Path

import pytest

from corpora.repositories import commit, git, write
from storemend import recovery
from storemend.store.errors import StoremendError
from tests.recovery.scenes import held, listed, names_in, run


def test_a_discarded_run_can_still_be_merged_after_its_folder_is_deleted(source):
    ended = run(source, "echo new > new.txt")
    shutil.rmtree(recovery.discard_recovery(source, ended.id).kept_at)
    recovery.merge_recovery(source, ended.id)
    assert (source / "new.txt").exists()


def test_git_still_works_in_a_kept_folder_and_its_branch_is_free(source):
    ended = run(source, "git checkout -qb agent; echo new > new.txt")
    kept = recovery.discard_recovery(source, ended.id).kept_at
    assert git(kept, "status", "--porcelain") == "?? new.txt"
    git(source, "checkout", "-q", "agent")


@pytest.mark.parametrize("name", ["main", "main/x", "--force", "a b", "HEAD", "", "a..b", "@{-1}"])
def test_keep_never_moves_a_branch_or_takes_a_bad_name(source, name):
    ended = run(source, "echo new > new.txt")
    before = git(source, "for-each-ref", "refs/heads")
    with pytest.raises(StoremendError, match=r"already exists|not a valid|cannot have both"):
        recovery.keep_recovery(source, ended.id, name)
    assert git(source, "for-each-ref", "refs/heads") == before
    assert listed(source)[ended.id].state == "ready"


def test_keep_works_without_a_git_identity(source):
    git(source, "config", "--remove-section", "user")
    outcome = recovery.keep_recovery(source, run(source, "echo new > new.txt").id)
    assert "new.txt" in names_in(source, outcome.recovery.branch)
    git(source, "fsck", "--strict")


def test_prune_removes_closed_runs_wholly_and_nothing_else(source):
    closed, waiting = run(source, "echo new >> a.txt; echo 1 > x.log"), run(source, "echo 2 > b")
    recovery.merge_recovery(source, closed.id)
    recovery.keep_recovery(source, closed.id, "work")
    (doomed,) = recovery.plan_prune(source).runs
    assert (doomed.id, doomed.ignored) == (closed.id, ("x.log",))
    with pytest.raises(StoremendError, match="not closed"):
        recovery.prune_recoveries(source, [waiting.id])
    before = held(source), held(waiting.path)
    recovery.prune_recoveries(source, [closed.id])
    assert not any(folder.exists() for folder in doomed.folders)
    assert closed.id not in git(source, "for-each-ref")
    assert list(listed(source)) == [waiting.id]
    assert (held(source), held(waiting.path)) == before
    assert "a.txt" in names_in(source, "work")


def test_a_worktree_inside_a_run_stays_listed_and_is_not_pruned(source):
    ended = run(source, "git worktree add -q --detach inner; echo work > inner/work.txt")
    kept = recovery.discard_recovery(source, ended.id).kept_at
    git(source, "worktree", "prune")
    assert kept / "inner" in [found.path for found in listed(source).values()]
    assert recovery.plan_prune(source).runs == ()


@pytest.mark.parametrize("work_on", [write, commit])
def test_work_done_in_a_kept_folder_is_never_pruned_unseen(source, work_on):
    ended = run(source, "echo new > new.txt")
    work_on(recovery.merge_recovery(source, ended.id).kept_at, {"after.txt": "after\n"})
    plan = recovery.plan_prune(source)
    assert plan.runs == () and "after it was closed: after.txt" in plan.warnings[0]
    with pytest.raises(StoremendError, match="after it was closed"):
        recovery.prune_recoveries(source, [ended.id])
    found = recovery.inspect_recovery(source, ended.id)
    assert (found.recovery.state, found.can_merge) == ("ready", True)
    assert [c.path for c in recovery.merge_recovery(source, ended.id).changes] == ["after.txt"]
    recovery.prune_recoveries(source, [ended.id])
    assert (source / "after.txt").read_text() == "after\n" and not listed(source)


def test_a_commit_made_in_a_kept_folder_holds_pruning_back_until_it_is_discarded(source):
    ended = run(source, "echo new > new.txt")
    commit(recovery.discard_recovery(source, ended.id).kept_at, {})
    assert "new commits" in recovery.plan_prune(source).warnings[0]
    recovery.discard_recovery(source, ended.id)
    assert len(recovery.plan_prune(source).runs) == 1


def test_prune_lists_a_kept_folder_as_it_is_now_and_minds_no_deletion(source):
    kept = recovery.discard_recovery(source, run(source, "echo new > new.txt").id).kept_at
    (kept / "new.txt").rename(kept / "new.log")
    (doomed,) = recovery.plan_prune(source).runs
    assert doomed.ignored == ("new.log",)


def test_a_file_saved_under_the_old_path_is_not_pruned_or_taken_for_the_result(source):
    ended = run(source, "echo new > new.txt")
    shutil.rmtree(recovery.discard_recovery(source, ended.id).kept_at)
    write(ended.path, {"saved.txt": "by an editor\n"})
    assert [c.path for c in recovery.merge_recovery(source, ended.id).changes] == ["new.txt"]
    assert str(ended.path) in recovery.plan_prune(source).warnings[0]
    shutil.rmtree(ended.path)
    recovery.prune_recoveries(source, [ended.id])


def test_keep_does_not_publish_the_command_line(source):
    outcome = recovery.keep_recovery(source, run(source, "KEY=secret; echo new > new.txt").id)
    assert "secret" not in git(source, "log", outcome.recovery.branch)


def test_a_record_of_a_later_version_is_left_alone(source):
    ended = run(source, "echo new > new.txt")
    record = ended.path.with_name("record.json")
    later = json.dumps(json.loads(record.read_text()) | {"format_version": 2})
    record.write_text(later)
    with pytest.raises(StoremendError, match="later storemend"):
        recovery.discard_recovery(source, ended.id)
    assert "later storemend" in recovery.list_recoveries(source).warnings[0]
    assert record.read_text() == later


def test_a_version_1_record_opens(home, monkeypatch):
    monkeypatch.setenv("STOREMEND_HOME", str(home))
    sample = Path(__file__).parents[1] / "record-version-1.json"
    folder = home / "recovery/0a1b2c3d"
    folder.mkdir(parents=True)
    shutil.copy(sample, folder / "record.json")
    found = listed(Path(), everywhere=True)["0a1b2c3d"]
    assert (found.state, found.command, found.size.files) == ("merged", ("make", "fix"), 2)


def test_every_public_name_resolves():
    assert all(getattr(recovery, name).__name__ == name for name in recovery.__all__)
