"""Who may change a state folder, and that looking changes nothing."""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import apsw
import pytest

from corpora.transcripts import conversation, jsonl
from storemend.sessionsqlite import run_migration
from storemend.store import StoreBusyError
from tests.faults import at_step, steps_of
from tests.sessionsqlite.scenes import State, become_nobody
from tests.support import IS_ROOT, NOBODY, STOREMEND, snapshot, storemend

CHANGING = ("import", "compact", "recover", "restore")
LOOKING = ("inspect", "dry-run", "validate", "export")
LOCK = "PRAGMA journal_mode=MEMORY; BEGIN EXCLUSIVE"


def short_hash(path):
    return hashlib.sha256(bytes(path)).hexdigest()[:8]


def locks(state):
    """As OpenClaw names them."""
    name = f"gateway-lifecycle.{short_hash(state.path / 'state/openclaw.sqlite')}.lock.sqlite"
    return (
        Path(f"/tmp/openclaw-state-locks-{os.geteuid()}", name),
        state.path / f"tmp/openclaw-{os.geteuid()}/gateway.state.lock.sqlite",
    )


@contextmanager
def another_process(database, sql):
    database.parent.mkdir(0o700, parents=True, exist_ok=True)
    script = "import apsw, sys; db = apsw.Connection(sys.argv[1]); list(db.execute(sys.argv[2]))"
    words = [sys.executable, "-c", f"{script}; print(flush=True); sys.stdin.read()", database, sql]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


def more_words(mode, tmp_path):
    return ("-o", tmp_path / "out") if mode == "export" else ()


@pytest.mark.posix
@pytest.mark.parametrize("which", [0, 1])
def test_the_new_gateway_keeps_out_changes_but_not_looks(imported, tmp_path, which):
    with another_process(locks(imported)[which], LOCK) as gateway:
        before = snapshot(imported.sessions.parent)
        for mode in CHANGING:
            error = imported.run(mode, code=2)
            assert f"(pid {gateway.pid})" in error["message"] and "stop" in error["nextAction"]
        for mode in LOOKING:
            imported.run(mode, *more_words(mode, tmp_path))
        assert snapshot(imported.sessions.parent) == before


@pytest.mark.posix
def test_the_old_gateway_is_known_by_its_pid_file(legacy, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    name = f"gateway.{short_hash(legacy.path / 'openclaw.json')}.lock"
    with another_process(tmp_path / f"openclaw-{os.geteuid()}" / "x", "") as gateway:
        (tmp_path / f"openclaw-{os.geteuid()}" / name).write_text(json.dumps({"pid": gateway.pid}))
        assert f"(pid {gateway.pid})" in legacy.run("import", code=2)["message"]
    legacy.run("import")  # The file of a Gateway that is gone holds nothing up.


@pytest.mark.posix
def test_the_old_gateway_is_known_by_its_open_database(legacy):
    with another_process(legacy.path / "state/openclaw.sqlite", "CREATE TABLE t (a)") as gateway:
        assert f"(pid {gateway.pid})" in legacy.run("import", code=2)["message"]


@pytest.mark.posix
def test_both_locks_are_held_from_the_manifest_to_the_last_step(legacy):
    import fcntl

    def probe(event, step):
        if event == "storemend.step":
            if (child := os.fork()) == 0:
                for path in locks(legacy):
                    try:
                        fcntl.lockf(path.open("r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB, 512, 1 << 30)
                    except OSError:
                        os.write(2, b"held\n")
                    else:
                        os.write(2, b"free\n")
                os._exit(0)
            os.waitpid(child, 0)

    legacy.at_version_23().run("restore")
    result = storemend(*legacy.words("import"), before=lambda: sys.addaudithook(probe))
    assert result.code == 0 and result.err.count("held") > 20 and "free" not in result.err


def test_of_two_imports_at_once_the_second_is_turned_away(legacy, tmp_path):
    def second(step):
        done = subprocess.run([STOREMEND, *legacy.words("import")], capture_output=True, text=True)
        print(done.returncode, f"(pid {os.getpid()})" in done.stderr, file=sys.stderr)

    steps = steps_of(*State(tmp_path / "twin").with_two_sessions().words("import"))
    commit = [step[0] for step in steps].index("commit")
    result = storemend(*legacy.words("import"), before=at_step(commit, second))
    assert (result.code, result.err) == (0, "2 True\n")
    assert len(legacy.texts()) == 7 and len(legacy.manifest_paths()) == 1


@pytest.mark.posix
def test_a_host_that_has_the_database_open_keeps_its_locks(imported):
    db = apsw.Connection(str(imported.database))
    with pytest.raises(StoreBusyError, match="open in this process"):
        run_migration("inspect", state_dir=imported.path)
    db.close()
    assert run_migration("inspect", state_dir=imported.path).targets[0].sqlite_entries == 2


@pytest.mark.posix
@pytest.mark.parametrize("mode", LOOKING)
@pytest.mark.parametrize("access", ["writable", "read-only, as another user"])
def test_looking_changes_nothing_even_beside_a_wal(public_state, mode, access):
    state, folder = public_state, public_state.path.parent
    state.with_two_sessions().at_version_23().run("import")
    with another_process(state.database, "INSERT INTO credentials VALUES ('new')") as crashing:
        crashing.kill()
    state.with_transcript(jsonl(conversation("s", word="secret s")))
    for path in locks(state):
        path.unlink()
    if access != "writable":
        for path in (state.path, *state.path.rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
    before = snapshot(state.path)
    assert any(name.endswith("-wal") for name in before)
    user = None if access == "writable" else become_nobody
    assert state.run(mode, *more_words(mode, folder), before=user)["sqliteEntries"] == 2
    assert snapshot(state.path) == before and not locks(state)[0].exists()


@pytest.mark.posix
@pytest.mark.skipif(not IS_ROOT, reason="only root can write as another user")
def test_under_sudo_the_files_belong_to_the_folders_owner(public_state):
    state = public_state.with_two_sessions()
    for path in (state.path, *state.path.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    state.run("import")
    assert {path.stat().st_uid for path in state.path.rglob("*")} == {NOBODY}
    state.run("restore", before=become_nobody)


def owner_file(state):
    digest = hashlib.sha256(bytes(state.path / "state/openclaw.sqlite")).hexdigest()
    locks(state)[1].parent.mkdir(parents=True, exist_ok=True)
    return locks(state)[1].with_name(f"state.{digest[:16]}.lock")


@pytest.mark.posix
@pytest.mark.parametrize("where", ["here", "in a container"])
def test_a_later_gateway_is_known_by_its_owner_file(legacy, tmp_path, where):
    space = {} if where == "here" else {"processNamespace": {"host": "elsewhere"}}
    with another_process(tmp_path / "x", "") as gateway:
        owner_file(legacy).write_text(json.dumps({"pid": gateway.pid} | space))
        holder = f"(pid {gateway.pid})" if where == "here" else "another container"
        assert holder in legacy.run("import", code=2)["message"]
    if space:
        legacy.run("import", code=2)
        os.utime(owner_file(legacy), (1, 1))
    legacy.run("import")
    assert not owner_file(legacy).exists()


def test_our_owner_file_says_enough_to_be_taken_over_after_a_kill(legacy):
    record = json.loads(owner_file(legacy.interrupt_import()).read_text())
    assert record["role"] == "sqlite-maintenance" and not Path(f"/proc/{record['pid']}").exists()
    assert f"pid:[{record['processNamespace']['pidNsInode']}]" == os.readlink("/proc/self/ns/pid")
    legacy.run("import")
