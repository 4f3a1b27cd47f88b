"""One test for each way in which worktree tools are known to lose work."""

import shutil

import pytest

from corpora.repositories import BonsaiRun, commit, git, linked_worktree, write
from storemend import recovery
from tests.recovery.scenes import (
    FILES,
    LINES,
    collect_garbage,
    listed,
    make_dirty,
    names_in,
    run,
    subjects,
)

CLOSERS = [recovery.merge_recovery, recovery.keep_recovery, recovery.discard_recovery]
HOOKS = (
    *("post-checkout", "post-index-change", "reference-transaction", "pre-commit", "post-merge"),
    *("post-commit", "pre-auto-gc", "fsmonitor-watchman"),
)


@pytest.mark.parametrize("close", CLOSERS)
def test_closing_keeps_ignored_outputs_nested_repositories_and_late_edits(source, close):
    ended = run(source, "mkdir build; echo model > build/weights; git clone -q . nested")
    write(ended.path, {"late.txt": "late\n"})
    outcome = close(source, ended.id)
    collect_garbage(source)
    assert (outcome.ignored, outcome.nested_repositories) == (("build/",), ("nested",))
    assert (outcome.kept_at / "build/weights").read_text() == "model\n"
    assert subjects(outcome.kept_at / "nested", "HEAD") == ["first"]
    assert git(source, "show", f"{outcome.result_ref}:late.txt") == "late"
    assert len(git(source, "worktree", "list").splitlines()) == 1


def test_closing_keeps_abandoned_commits_staged_versions_and_earlier_results(source):
    ended = run(
        source,
        """echo 1 > abandoned; git add -A; git commit -qm abandoned; git reset -q --hard HEAD^
        echo staged > a.txt; git add a.txt; echo later > a.txt; echo early > early.txt""",
    )
    (ended.path / "early.txt").unlink()
    recovery.discard_recovery(source, ended.id)
    collect_garbage(source)
    history = f"refs/storemend/recovery/{ended.id}/history"
    assert "abandoned" in subjects(source, history)
    assert git(source, "show", f"{history}:a.txt") == "staged"
    assert "+early" in git(source, "log", "-p", history)


def test_diff_apply_and_colour_settings_change_nothing(source):
    for setting in (
        *("diff.noprefix=true", "color.ui=always", "apply.whitespace=fix", "diff.external=false"),
        *("diff.context=0", "diff.mnemonicPrefix=true", "status.showUntrackedFiles=no"),
        *("diff.renames=copies", "status.showStash=true", "log.showSignature=true"),
        *("commit.gpgSign=true", "core.safecrlf=true", "diff.suppressBlankEmpty=true"),
        "diff.orderFile=missing",
    ):
        git(source, "config", *setting.split("="))
    ended = run(source, r"printf 'trailing  \n\n\n' >> a.txt; echo new > new.txt")
    patch = recovery.inspect_recovery(source, ended.id, patch=True).patch
    assert b"--- a/a.txt\n" in patch and b" line 19\n+trailing  \n" in patch
    recovery.merge_recovery(source, ended.id)
    assert (source / "a.txt").read_text() == f"{LINES}trailing  \n\n\n"
    assert (source / "new.txt").exists()


def test_a_force_added_ignored_file_is_in_the_baseline(source):
    write(source, {"forced.log": "one\n"})
    git(source, "add", "-f", "forced.log")
    recovery.merge_recovery(source, run(source, "echo two >> forced.log").id)
    assert (source / "forced.log").read_text() == "one\ntwo\n"


def test_keep_has_the_runs_own_commits_and_none_of_the_users_untracked_files(source):
    write(make_dirty(source), {"draft.txt": "draft\n"})
    ended = run(
        source,
        """echo 1 > one; git add one; git commit -qm one; echo 2 > two; git add two
        git commit -qm two; echo more >> draft.txt; echo 3 > three""",
    )
    own = git(ended.path, "rev-parse", "HEAD")
    outcome = recovery.keep_recovery(source, ended.id, "work")
    assert git(source, "rev-parse", "work^") == own
    assert names_in(source, "work") == {*FILES, "added.txt", "draft.txt", "one", "two", "three"}
    assert outcome.left_out == ("notes.txt",)


def test_keep_takes_untracked_files_out_of_commits_that_swept_them_in(source):
    write(source, {".env": "secret\n"})
    ended = run(source, "echo 1 > one; git add -A; git commit -qm one --author 'B <b@c>'")
    recovery.keep_recovery(source, ended.id, "work")
    assert git(source, "log", "--format=%an %s", "work").splitlines() == ["B one", "Ada first"]
    assert "secret" not in git(source, "log", "-p", "work")
    git(source, "checkout", "-q", "work")


def test_a_switch_to_a_branch_with_the_same_tree_is_refused(source):
    ended = run(source, "echo new > new.txt")
    git(source, "checkout", "-qb", "twin")
    with pytest.raises(recovery.MergeRefusedError, match="switched from main to twin"):
        recovery.merge_recovery(source, ended.id)


def test_no_hook_runs(source, home):
    write(source / ".git/hooks", dict.fromkeys(HOOKS, f"#!/bin/sh\necho $0 >> {home}/ran\n"))
    for hook in (source / ".git/hooks").iterdir():
        hook.chmod(0o755)
        git(source, "config", "--add", "hook.configured.event", hook.name)
    git(source, "config", "hook.configured.command", f"echo configured >> {home}/ran")
    git(source, "config", "core.fsmonitor", ".git/hooks/fsmonitor-watchman")
    ended = run(source, "echo new >> a.txt")
    recovery.inspect_recovery(source, ended.id)
    for close in CLOSERS:
        close(source, ended.id)
    recovery.prune_recoveries(source, [ended.id])
    assert not (home / "ran").exists()
    git(source, "branch", "by-the-user")
    assert (home / "ran").exists()


@pytest.mark.parametrize("lost", ["record", "refs", "record and refs"])
def test_a_crash_between_bonsais_steps_hides_nothing(source, home, lost):
    theirs = BonsaiRun(make_dirty(source), home / ".bonsai", "crashed")
    write(theirs.worktree, {"work.txt": "hours of it\n"})
    if "record" in lost:
        theirs.sql("DELETE FROM recovery_points")
    if "refs" in lost:
        git(source, "update-ref", "-d", f"{theirs.refs}/baseline")
    found = listed(source)["crashed"]
    assert (found.tool, found.state, found.size.files) == ("bonsai", "interrupted", 1)
    recovery.merge_recovery(source, "crashed")
    assert (source / "work.txt").exists()


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_text('{"format_v')])
def test_a_run_whose_record_is_lost_is_found_by_its_refs(source, damage):
    ended = run(make_dirty(source), "echo new > new.txt")
    damage(ended.path.with_name("record.json"))
    assert listed(source)[ended.id].size.files == 1
    recovery.merge_recovery(source, ended.id)
    assert (source / "new.txt").exists()
    assert listed(source)[ended.id].state == "merged"


def test_a_clean_up_by_git_does_not_take_a_run(source):
    ended = run(source, "echo new > new.txt")
    with pytest.raises(RuntimeError, match="locked"):
        git(source, "worktree", "remove", "--force", ended.path)


def test_work_that_its_tool_swept_away_is_found_in_what_git_still_has(source, home):
    folder = linked_worktree(source, home / ".codex/worktrees/ab12/project")
    commit(folder, {"done.txt": "committed\n"}, "agent's")
    write(folder, {"staged.txt": "staged\n"})
    git(folder, "add", "-A")
    shutil.rmtree(folder)
    (found,) = listed(source).values()
    recovery.keep_recovery(source, found.id, "rescued")
    assert names_in(source, "rescued") == {*FILES, "done.txt", "staged.txt"}
    assert "agent's" in subjects(source, "rescued")
