"""What hosts and scripts rely on: the library beside an open store, checks, logs and output."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

from storemend import store as library
from storemend.store import check_store
from storemend.store.fs import system
from tests.stores import NOTES, all_rows, app_running, make, query, ruin_header, zero_pages
from tests.support import STOREMEND, storemend

PLUGIN = """
from storemend.store import Check
def provider(): return [Check("provider", "provider", True, "reachable")]
def sandbox(): raise RuntimeError("token sk-secret was refused")
"""


def run(*words, **environment):
    environment = os.environ | {"PYTHONUTF8": "1"} | environment
    return subprocess.run([STOREMEND, *words], env=environment, capture_output=True)


def test_a_host_adds_checks_and_one_that_raises_fails(tmp_path):
    (tmp_path / "host.py").write_text(PLUGIN)
    (info := tmp_path / "host-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: host\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[storemend.checks]\nprovider = host:provider\nsandbox = host:sandbox\ngone = gone:x\n"
    )
    done = run("doctor", PYTHONPATH=str(tmp_path))
    lines = done.stdout.decode()
    assert done.returncode == 1 and "✓ provider — reachable" in lines and "sk-secret" not in lines
    assert "✗ sandbox" in lines and "✗ gone" in lines and b"Traceback" not in done.stderr


def test_checking_leaves_the_hosts_own_lock_in_place(tmp_path):
    store = make(tmp_path / "store.db")
    with closing(apsw.Connection(str(store))) as db:
        db.execute("BEGIN IMMEDIATE")
        assert library.check_store(store).ok
        try_to_write = "db.set_busy_timeout(0); db.execute('BEGIN IMMEDIATE')"
        with app_running(store, then=f"sys.stderr.close(); {try_to_write}") as rival:
            assert rival.wait() != 0


@pytest.mark.parametrize("stays_open", [False, True])
def test_a_failed_migration_is_reversed_and_kept(tmp_path, stays_open):
    store = make(tmp_path / "store.db", f"PRAGMA journal_mode=WAL; {NOTES}")
    rows = all_rows(store)
    with pytest.raises(ZeroDivisionError), library.guarded_migration(store):
        db = apsw.Connection(str(store))
        db.execute("DELETE FROM notes WHERE id > 1")
        if not stays_open:
            db.close()
        raise ZeroDivisionError
    db.close()
    assert all_rows(store) == rows
    assert query(next(tmp_path.glob("store.db.corrupt-*")), "SELECT id FROM notes") == [(1,)]


def test_a_migration_stands_unless_it_leaves_damage(tmp_path):
    store = make(tmp_path / "store.db")
    with library.guarded_migration(store) as backup:
        make(store, "ALTER TABLE notes ADD COLUMN c DEFAULT 1")
    with pytest.raises(library.StoreCorruptError), library.guarded_migration(store):
        zero_pages(store, [5])
    assert backup.path.exists() and query(store, "SELECT sum(c) FROM notes") == [(400,)]


def test_changes_are_logged_without_content_and_ten_logs_are_kept(tmp_path, home):
    store = make(tmp_path / "store.db")
    for _ in range(11):
        storemend("backup", "create", store, "--keep", 1)
    result = storemend("doctor", "--repair", "-v", ruin_header(store))
    logs = sorted((system.data_folder() / "logs").iterdir())
    text = logs[-1].read_text()
    assert len(logs) == 10 and text == result.err
    assert f"rename {store} " in text and text.endswith("exit 0\n") and "private" not in text


def test_a_log_that_cannot_be_written_stops_no_repair(tmp_path, monkeypatch):
    monkeypatch.setenv("STOREMEND_HOME", "/dev/null/nowhere")
    assert storemend("doctor", "--repair", ruin_header(make(tmp_path / "store.db"))).code == 0


def test_output_survives_an_ascii_terminal_and_a_closed_pipe(tmp_path):
    store = make(tmp_path / "größe.db")
    done = run("doctor", store, PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and b"+ store integrity" in done.stdout
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([STOREMEND, "doctor", store], stdout=writer, stderr=subprocess.PIPE)
    assert done.stderr == b""


@pytest.mark.posix
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_is_for_terminals_that_want_it(no_color):
    ours, theirs = os.openpty()
    subprocess.run([STOREMEND, "doctor"], stdout=theirs, env=os.environ | {"NO_COLOR": no_color})
    assert (b"\x1b[" in os.read(ours, 9999)) == (not no_color)


def test_version_and_completion():
    assert run("--version").stdout.startswith(b"storemend, version ")
    completing = {"COMP_WORDS": "storemend doctor --app her", "COMP_CWORD": "3"}
    assert run(_STOREMEND_COMPLETE="bash_complete", **completing).stdout == b"plain,hermes\n"


def test_checks_in_threads_leave_the_hosts_hooks_to_the_host(monkeypatch):
    stores, hooked = [make(f"{n}.db", "CREATE TABLE t(a)") for n in range(4)], []
    monkeypatch.setattr(apsw, "connection_hooks", [hooked.append])

    def work(store):
        return [(check_store(store).ok, apsw.Connection(":memory:")) for _ in range(40)]

    with ThreadPoolExecutor(4) as pool:
        done = [pair for pairs in pool.map(work, stores) for pair in pairs]
    assert apsw.connection_hooks == [hooked.append] and all(ok for ok, _ in done)
    assert set(hooked) == {hosts for _, hosts in done}
