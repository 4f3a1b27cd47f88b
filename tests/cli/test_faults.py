"""Stop each command that changes a store at each of its steps, in each way."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from corpora.truth import Truth
from storemend.store import list_backups
from storemend.store.backup.unpacking import reads_back
from tests.faults import FAULTS, assert_durable_order, at_step, steps_of, with_fault
from tests.stores import NOTES, NUMBERS, all_rows, app_running, make, query, ruin_header, zero_pages
from tests.support import STOREMEND, as_nobody, contents, snapshot, storemend

STORE = "app/store.db"


def with_wal(path=STORE, note="in the WAL"):
    make(path, f"PRAGMA journal_mode=WAL; {NOTES}")
    return make(path, f"UPDATE notes SET body = '{note}' WHERE id = 1", keep_wal=True)


def damaged():
    make(STORE, f"PRAGMA journal_mode=WAL; {NOTES} INSERT INTO notes VALUES (0, zeroblob(9000))")
    zero_pages(STORE, [Truth(STORE).trees["notes"].spans[0][1][0] // 4096 + 1])
    make(STORE, "PRAGMA user_version=2", keep_wal=True)


def repaired():
    damaged()
    storemend("doctor", "--repair", STORE)
    with_wal(note="since the repair")


def started_afresh():
    ruin_header(make(f"{STORE}.corrupt-1", NOTES.replace("private", "older")))
    with_wal()


def repaired_elsewhere():
    damaged()
    storemend("repair", STORE, "--to", "app/disk")


def backed_up():
    storemend("backup", "create", with_wal())
    make(STORE, "DELETE FROM notes WHERE id > 9", keep_wal=True)


def with_increments():
    """The next backup makes one increment useless, and leaves two files as its bases."""
    for day in range(3):
        make(with_wal() if not day else STORE, f"PRAGMA user_version={day + 1}", keep_wal=True)
        storemend("backup", "create", STORE, "--incremental", "--to", "disk")
    make(STORE, "DELETE FROM notes WHERE id = 9", keep_wal=True)


def two_stores():
    make("old.db", NOTES.replace("private", "older"))
    with_wal()


def broken_config():
    os.environ["OPENCLAW_STATE_DIR"] = "app"
    Path("app").mkdir()
    Path("app/openclaw.json").write_text("{")
    Path("app/openclaw.json.bak").write_text("{}")


class Scene(NamedTuple):
    prepare: object
    words: str
    in_place: bool = False
    """SQLite changes the store itself, so it is the rows that must last, and not the bytes."""


SCENES = {
    "repair": Scene(damaged, f"repair {STORE}"),
    "repair after a fresh start": Scene(started_afresh, f"repair {STORE}"),
    "repair elsewhere": Scene(damaged, f"repair {STORE} --to app/disk"),
    "undo from elsewhere": Scene(repaired_elsewhere, f"undo {STORE}"),
    "doctor": Scene(damaged, f"doctor --repair --reinstate {STORE}"),
    "reinstate": Scene(repaired, f"reinstate {STORE}"),
    "undo": Scene(repaired, f"undo {STORE}"),
    "salvage": Scene(damaged, f"salvage {STORE} -o app/out.db"),
    "backup": Scene(backed_up, f"backup create {STORE} --keep 1"),
    "increment": Scene(with_increments, f"backup create {STORE} --incremental --keep 1 --to disk"),
    "restore": Scene(backed_up, f"backup restore {STORE}"),
    "compact": Scene(backed_up, f"compact {STORE}", in_place=True),
    "merge": Scene(two_stores, f"merge old.db --into {STORE}", in_place=True),
    "config": Scene(broken_config, "doctor --repair --app openclaw"),
}


def outcome():
    """What the user has at the end, whatever lies aside."""
    if Path("app/openclaw.json.bak").exists():
        return Path("app/openclaw.json").read_text()
    result = "app/out.db" if Path("app/out.db").exists() else STORE
    newest = storemend("backup", "verify", STORE).code
    return (
        query(result, "SELECT * FROM notes WHERE id"),
        query(result, "PRAGMA user_version"),
        newest,
        [backup.sha256 for backup in list_backups(STORE) if backup.spared or backup.incremental],
    )


def users_bytes():
    kept = (path for path in Path("app").rglob("[!.]*") if path.is_file())
    return {path.read_bytes() for path in kept}


@pytest.fixture
def rewind(tmp_path, monkeypatch):
    """Returns a function that notes the scene, and then one that brings it back."""
    scene, saved = tmp_path / "scene", tmp_path / "saved"
    scene.mkdir()
    monkeypatch.chdir(scene)
    monkeypatch.setenv("STOREMEND_HOME", str(scene / "data"))
    monkeypatch.setenv("OPENCLAW_STATE_DIR", "absent")

    def back():
        if not saved.exists():
            shutil.copytree(scene, saved)
        for path in scene.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(saved, scene, dirs_exist_ok=True)

    return back


def runs_of(name, fault):
    """`make test` kills a plain repair at every step, and samples what the soak does whole."""
    if (name, fault) == ("repair", "kill"):
        return [pytest.param(name, fault, 1)]
    longest = name.startswith(("repair ", "undo "))
    whole = pytest.param(name, fault, 1, marks=pytest.mark.soak)
    sampled = fault == "kill" or (fault == "ENOSPC" and not longest)
    return [pytest.param(name, fault, 5 if longest else 3), whole] if sampled else [whole]


@pytest.mark.parametrize(
    ("name", "fault", "every"),
    [run for name in SCENES for fault in FAULTS for run in runs_of(name, fault)],
)
def test_a_fault_at_any_step_loses_nothing_and_the_next_run_finishes(rewind, name, fault, every):
    prepare, words, in_place = SCENES[name]
    prepare()
    rewind()
    original, rows = users_bytes(), in_place and all_rows(STORE)
    steps = steps_of(*words.split())
    assert_durable_order(steps)
    expected, final_rows = outcome(), in_place and all_rows(STORE)
    for number, step in list(enumerate(steps))[::every]:
        rewind()
        with_fault(number, fault, *words.split())
        assert all_rows(STORE) in (rows, final_rows) if in_place else original <= users_bytes(), (
            step
        )
        assert Path(STORE).exists() or not Path(f"{STORE}-wal").exists(), step
        assert all(reads_back(backup.path) for backup in list_backups(STORE)), step
        again = storemend(*words.split())
        assert again.code == 0 or (name == "salvage" and "exists" in again.err), (step, again)
        assert outcome() == expected, step
        assert not list(Path().rglob(".storemend-partial-*")) or name == "salvage", step


def test_a_failed_rename_rolls_the_whole_set_back(rewind):
    damaged()
    rewind()
    before = sorted(os.listdir("app"))
    steps = steps_of("doctor", "--repair", STORE)
    for number in [n for n, step in enumerate(steps) if step[0] == "rename"][:3]:
        rewind()
        assert with_fault(number, "EACCES", "doctor", "--repair", STORE).code == 1
        assert sorted(os.listdir("app")) == before


def test_an_app_that_starts_at_any_step_of_a_repair_loses_nothing(rewind):
    damaged()
    rewind()
    script = """import apsw; db = apsw.Connection("app/store.db")
db.execute("PRAGMA journal_mode=WAL; CREATE TABLE started(x)").fetchall(); open("wrote", "w")"""

    def start_app(step):
        subprocess.run([sys.executable, "-c", script], capture_output=True)

    words = ("doctor", "--repair", "--reinstate", STORE)
    steps = steps_of(*words)
    for number, step in enumerate(steps):
        if step[0] in ("rename", "write", "chmod"):
            rewind()
            storemend(*words, before=at_step(number, start_app))
            if storemend(*words).code or query(STORE, "PRAGMA user_version") != [(2,)]:
                assert storemend("reinstate", STORE).code == 0, step
            assert query(STORE, "SELECT count(*) FROM notes WHERE id") == [(400,)], step
            assert query(STORE, "PRAGMA user_version") == [(2,)], step
            assert not Path("wrote").exists() or any(
                b"started(x)" in d for d in contents(Path("app"))
            )


@pytest.mark.parametrize(
    "words",
    [
        "doctor",
        f"doctor --deep --json {STORE} app/broken.db",
        "doctor --lint app",
        f"backup list {STORE}",
        "history list app",
        f"history search private {STORE}",
        "repair --dry-run app/old.db",
        f"merge app/old.db --into {STORE} --dry-run",
    ],
)
def test_looking_works_on_a_read_only_folder_and_changes_nothing(public_folder, words):
    with_wal(), make("app/old.db"), ruin_header(make("app/broken.db"))
    before = snapshot(public_folder)
    as_owner = storemend(*words.split())
    Path("app").chmod(0o555)
    result = storemend(*words.split(), before=as_nobody)
    Path("app").chmod(0o755)
    assert "could not be checked" not in result.out and "denied" not in result.out + result.err
    assert result.out.count("corrupt") == as_owner.out.count("corrupt")
    assert snapshot(public_folder) == before


WRITING = """
db.execute("PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=20").fetchall()
while True:
    db.execute("INSERT INTO notes(body) SELECT hex(randomblob(900)) FROM notes LIMIT 9")
    db.execute("DELETE FROM notes WHERE id IN (SELECT id FROM notes ORDER BY random() LIMIT 9)")
    time.sleep(0.001)"""


@pytest.mark.parametrize("runs", [15, pytest.param(200, marks=pytest.mark.soak)])
@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_busy_writer_is_neither_called_corrupt_nor_harmed(tmp_path, mode, runs):
    store = make(tmp_path / "store.db", f"PRAGMA journal_mode={mode}; {NOTES}")
    with app_running(store, then=WRITING) as app:
        states = [
            storemend("doctor", store, "--json").json["checks"][0]["state"] for _ in range(runs)
        ]
        assert app.poll() is None
    # Under a rollback journal, a check gives up rather than make the writer wait.
    assert set(states) - ({"inconclusive"} if mode == "DELETE" else set()) == {"healthy"}
    assert query(store, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.posix
@pytest.mark.parametrize("words", ["salvage s.db -o out", "backup create s.db", "compact s.db"])
def test_ctrl_c_leaves_no_temporary_file(home, words):
    rows = NUMBERS.format(300_000) + " INSERT INTO t SELECT hex(randomblob(30)) FROM n"
    before = make("s.db", f"CREATE TABLE t(a); {rows}; CREATE INDEX i ON t(a)").read_bytes()

    def unfinished():
        return [path for top in (Path(), home) for path in top.rglob(".storemend-partial-*")]

    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [STOREMEND, *words.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=interruptible) as running:
        while running.poll() is None and not any(os.path.getsize(path) for path in unfinished()):
            time.sleep(0.005)
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130 and b"interrupted" in running.stderr.read()
    assert not unfinished() and Path("s.db").read_bytes() == before


def test_a_killed_restore_whose_copy_is_swept_never_parts_a_store_from_its_wal(rewind):
    backed_up()
    rewind()
    rows, words = all_rows(STORE), ("backup", "restore", STORE)
    for number in [n for n, step in enumerate(steps_of(*words)) if step[0] == "rename"]:
        rewind()
        with_fault(number, "kill", *words)
        for scratch in Path("app").glob(".storemend-partial-*"):
            scratch.unlink()
        storemend("undo", STORE)
        assert all_rows(STORE) == rows
