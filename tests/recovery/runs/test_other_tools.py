import shutil
from pathlib import Path

import pytest

from corpora.repositories import BonsaiRun, commit, git, linked_worktree, write
from storemend import recovery
from storemend.store.errors import StoreBusyError, StoremendError
from tests.recovery.scenes import FILES, LINES, listed, make_dirty, names_in, project, run, subjects
from tests.support import snapshot

PLACES = {
    "claude-code": ".claude-worktrees/project/brave-fox",
    "codex": ".codex/worktrees/ab12/project",
    "opencode": ".local/share/opencode/worktree/1f2e/calm-owl",
    "cursor": ".cursor/worktrees/project/xyz",
}


@pytest.fixture
def bonsai(source, home):
    return BonsaiRun(make_dirty(source), home / ".bonsai", "1766-42-0-ab")


def belongings(source, *folders):
    refs = git(source, "for-each-ref", "refs/bonsai", "refs/heads/theirs")
    return refs, [snapshot(folder) for folder in (source / ".git/worktrees", *folders)]


def test_bonsais_run_is_merged_kept_and_pruned_without_a_change_to_anything_of_its(bonsai, home):
    source = bonsai.finish({"new.txt": "new\n"}).source
    write(bonsai.worktree, {"late.txt": "late\n"})
    before = belongings(source, home / ".bonsai")
    assert listed(source)[bonsai.id].state == "ready"
    outcome = recovery.merge_recovery(source, "1766")
    assert [change.path for change in outcome.changes] == ["late.txt", "new.txt"]
    assert listed(source)[bonsai.id].state == "merged"
    recovery.keep_recovery(source, bonsai.id)
    recovery.prune_recoveries(source, [bonsai.id])
    assert belongings(source, home / ".bonsai") == before


def test_bonsais_guards_hold_with_force_added_files_and_nested_repositories(source, home):
    write(source, {"forced.log": "forced\n"})
    git(source, "add", "-f", "forced.log")
    project(name="project/nested")
    theirs = BonsaiRun(source, home / ".bonsai", "run").finish({"new.txt": "new\n"})
    assert recovery.inspect_recovery(source, theirs.id).can_merge
    git(source, "rm", "-q", "--cached", "a.txt")
    with pytest.raises(recovery.MergeRefusedError, match=r"index changed \(a\.txt\)"):
        recovery.merge_recovery(source, theirs.id)


def test_keep_puts_bonsais_commits_on_the_users_history(bonsai):
    commit(bonsai.worktree, {"one": "1\n"}, "one")
    source = bonsai.finish({"two": "2\n"}).source
    recovery.keep_recovery(source, bonsai.id, "work")
    assert subjects(source, "work")[1:] == ["one", "first"]
    assert names_in(source, "work") == {*FILES, "added.txt", "one", "two"}
    assert "notes.txt" not in names_in(source, "work^")


def test_a_bonsai_run_is_live_by_its_heartbeat_or_for_its_first_moments(bonsai, home):
    source = bonsai.source
    bonsai.beat(seconds_ago=1)
    assert listed(source)[bonsai.id].state == "running"
    for close in (recovery.merge_recovery, recovery.keep_recovery, recovery.discard_recovery):
        with pytest.raises(StoreBusyError, match="still live"):
            close(source, bonsai.id)
    bonsai.beat(seconds_ago=16)
    BonsaiRun(source, home / ".bonsai", "young", age=1)
    states = {name: found.state for name, found in listed(source).items()}
    assert states == {bonsai.id: "interrupted", "young": "running"}


def test_with_a_dead_database_and_no_folder_bonsais_refs_are_enough(bonsai, home):
    source = bonsai.finish({"new.txt": "new\n"}).source
    git(source, "worktree", "remove", "--force", bonsai.worktree)
    bonsai.database.write_bytes(b"not a database" * 999)
    listing = recovery.list_recoveries(source)
    assert [found.id for found in listing.recoveries] == [bonsai.id]
    assert "bonsai.db cannot be read" in listing.warnings[0]
    recovery.merge_recovery(source, bonsai.id)
    assert (source / "new.txt").exists()


def test_a_bonsai_row_with_nothing_behind_it_says_so(bonsai):
    source = bonsai.source
    git(source, "worktree", "remove", "--force", bonsai.worktree)
    git(source, "update-ref", "-d", f"{bonsai.refs}/baseline")
    with pytest.raises(StoremendError, match="has no result"):
        recovery.merge_recovery(source, bonsai.id)
    assert recovery.discard_recovery(source, bonsai.id).result_ref is None
    bonsai.sql("UPDATE recovery_points SET state = 'discarded'")
    recovery.prune_recoveries(source, [bonsai.id])
    assert not listed(source)


def test_all_finds_every_tools_worktrees_from_outside_any_repository(home):
    for tool, place in PLACES.items():
        write(linked_worktree(project(name=tool), home / place), {"work.txt": tool})
    BonsaiRun(project(name="bonsai"), home / ".bonsai", "run").finish({"work.txt": "1"})
    run(project(name="storemend"), "echo 1 > work.txt")
    found = listed(Path(), everywhere=True).values()
    assert sorted(r.tool for r in found) == sorted([*PLACES, "bonsai", "storemend"])
    assert all(r.source.name == r.tool and r.size.files == 1 for r in found)
    assert [r.tool for r in listed(Path("codex")).values()] == ["codex"]


def test_only_worktrees_with_work_are_listed(source, home):
    for name in ("clean", "dirty", "ahead", "merged", "staged"):
        linked_worktree(source, home / name, name)
    write(home / "dirty", {"new.txt": "new\n"})
    write(home / "staged", {"a.txt": "only in the index\n"})
    git(home / "staged", "add", "a.txt")
    write(home / "staged", {"a.txt": LINES})
    commit(home / "ahead", {"ahead.txt": "1\n"})
    commit(home / "merged", {"merged.txt": "1\n"})
    git(source, "merge", "-q", "merged")
    assert {found.path.name for found in listed(source).values()} == {"dirty", "ahead", "staged"}


def test_a_worktree_without_a_baseline_merges_from_the_merge_base(source):
    folder = linked_worktree(source, source / ".claude/worktrees/fix", "theirs")
    commit(folder, {"a.txt": f"{LINES}theirs\n"})
    write(folder, {"new.txt": "one\n"})
    write(source, {"a.txt": f"ours\n{LINES}"})
    git(source, "commit", "-qam", "ours")
    before = belongings(source, folder)
    found = recovery.inspect_recovery(source, "fix")
    assert (found.recovery.tool, found.base_kind) == ("claude-code", "merge base")
    assert found.base == git(source, "rev-parse", "HEAD^")
    recovery.merge_recovery(folder, found.recovery.id)
    assert (source / "a.txt").read_text() == f"ours\n{LINES}theirs\n"
    assert belongings(source, folder) == before
    assert listed(source)[found.recovery.id].state == "merged"

    write(folder, {"new.txt": "two\n"})
    assert listed(source)[found.recovery.id].state == "ready"
    recovery.merge_recovery(source, found.recovery.id)
    assert (source / "new.txt").read_text() == "two\n"


def test_a_discarded_worktree_can_be_had_back_after_its_tool_removes_it(source, home):
    folder = linked_worktree(source, home / "theirs")
    write(folder, {"new.txt": "new\n"})
    run_id = recovery.discard_recovery(source, "theirs").recovery.id
    git(source, "worktree", "remove", "--force", folder)
    recovery.keep_recovery(source, run_id, "work")
    assert "new.txt" in names_in(source, "work")


def test_one_broken_worktree_does_not_hide_the_others(source, home):
    for name in ("broken", "sound"):
        write(linked_worktree(source, home / name), {"new.txt": name})
    write(home / "broken", {".gitattributes": "* filter=failing\n"})
    git(source, "config", "filter.failing.required", "true")
    git(source, "config", "filter.failing.clean", "false")
    found = {r.path.name: r for r in listed(source).values()}
    assert "cannot be read" in found["broken"].notes[0]
    assert found["sound"].size.files == 1


def test_a_worktree_whose_repository_is_gone_is_pointed_out(source, home):
    folder = linked_worktree(source, home / PLACES["codex"])
    shutil.rmtree(source)
    assert str(folder) in recovery.list_recoveries(Path(), everywhere=True).warnings[0]


def test_an_ambiguous_or_unknown_id_is_refused(source, home):
    for name in ("run-1", "run-12"):
        BonsaiRun(source, home / ".bonsai", name)
    assert recovery.inspect_recovery(source, "run-1").recovery.id == "run-1"
    for prefix, reason in (("run", "run-1, run-12"), ("../x", "no run"), ("", "no run")):
        with pytest.raises(StoremendError, match=reason):
            recovery.discard_recovery(source, prefix)


def test_a_checkout_that_never_finished_deletes_nothing_from_the_source(source, home):
    git(source, "worktree", "add", "-q", "--detach", "--no-checkout", home / "unfinished")
    write(home / "unfinished", {"src/b.txt": "b\n"})
    assert listed(source) == {}
    assert recovery.merge_recovery(source, "unfinished").changes == ()
