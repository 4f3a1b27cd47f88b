import os
import subprocess
import sys
from pathlib import Path

from corpora.repositories import BonsaiRun, linked_worktree, write
from storemend import recovery
from storemend.recovery.commands.doctor import git_check
from tests.recovery.scenes import run


def test_runs_that_await_a_decision_are_a_note(source, home):
    assert git_check(source).notes == ()
    waiting = run(source, "echo 1 > new")
    recovery.discard_recovery(source, run(source, "true").id)
    BonsaiRun(source, home / ".bonsai", "theirs").finish({"new": "1"})
    linked_worktree(source, home / "linked")
    check = git_check(source)
    assert check.ok
    assert check.details["awaiting_decision"] == [waiting.id, "theirs"]
    assert [note.split(":")[0] for note in check.notes] == [
        "2 runs await a decision",
        "1 linked worktree may hold unmerged work",
    ]


def test_a_lack_of_git_fails_only_where_a_run_is_waiting(source, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.devnull)
        check = git_check(Path())
        assert check.ok and check.summary == "no run awaits a decision"
    run(source, "true")
    write(home, {"bin/git": "#!/bin/sh\necho git version 2.34.1\n"})
    (home / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "bin"))
    check = git_check(source)
    assert (check.ok, check.summary) == (False, "git 2.34.1 is too old")
    assert "Install git 2.38" in check.next_action


def test_with_no_runs_the_check_starts_no_git_and_leaves_the_package_unloaded(source, home):
    write(home, {"bin/git": f"#!/bin/sh\n: > {home}/started\n"})
    (home / "bin/git").chmod(0o755)
    script = (
        "import sys, pathlib; from storemend.recovery.commands.doctor import git_check;"
        "git_check(pathlib.Path()); print(*sorted(m for m in sys.modules if '.recovery.' in m))"
    )
    environment = os.environ | {"PATH": str(home / "bin")}
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=source, env=environment)
    modules = {name.rpartition(b".")[2] for name in loaded.split()}
    assert modules == {b"commands", b"doctor", b"layout"} and not (home / "started").exists()
