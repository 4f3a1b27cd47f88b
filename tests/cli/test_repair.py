import errno
import os
import stat
import subprocess
import time
from pathlib import Path

import pytest

from storemend.store.fs import files, system
from tests.stores import all_rows, app_running, make, query, realistic, ruin_header
from tests.support import (
    IS_ROOT,
    NOBODY,
    as_nobody,
    contents,
    has_mode,
    next_action,
    paste,
    snapshot,
    storemend,
)

NOW = 1769472000


def at_a_fixed_time():
    time.time = lambda: NOW


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


@pytest.fixture
def broken(tmp_path):
    """A store with a ruined header, and history that is only in its WAL."""
    store = realistic(tmp_path / "app/store.db")
    make(store, "UPDATE messages SET sent = 1.5 WHERE id < 9", keep_wal=True)
    rows = all_rows(store)
    ruin_header(store)
    return store, rows


def test_a_healthy_store_stays_untouched(tmp_path):
    store = make(tmp_path / "store.db")
    before = snapshot(tmp_path)
    result = storemend("doctor", "--fix", store)
    assert result.code == 0 and "nothing to do" in result.out
    assert snapshot(tmp_path) == before


def test_the_set_is_quarantined_and_its_wal_salvaged(broken):
    store, rows = broken
    before = contents(store.parent)
    result = storemend("doctor", "--repair", store, before=at_a_fixed_time)
    assert result.code == 0
    assert visible(store.parent) == [
        f"store.db-shm.corrupt-{NOW}",
        f"store.db-wal.corrupt-{NOW}",
        f"store.db.corrupt-{NOW}",
        f"store.db.salvaged-{NOW}",
    ]
    salvaged = Path(f"{store}.salvaged-{NOW}")
    assert has_mode(salvaged, 0o600)
    assert before <= contents(store.parent) and all_rows(salvaged) == rows
    assert "salvaged history waits" in storemend("doctor", store).out

    inode = salvaged.stat().st_ino
    assert paste(next_action(result)).code == 0
    assert store.stat().st_ino == inode


def test_a_taken_name_moves_the_whole_set_to_the_next_number(broken):
    store, _ = broken
    for name in (f"{store}-journal.corrupt-{NOW}", f"{store}.salvaged-{NOW}.2"):
        Path(name).write_text("earlier")
    storemend("doctor", "--repair", store, before=at_a_fixed_time)
    assert sum(name.endswith(f"-{NOW}.3") for name in visible(store.parent)) == 4


@pytest.mark.posix
def test_reinstating_gives_the_original_owner_and_mode(broken):
    store, rows = broken
    store.chmod(0o640)
    owner = NOBODY if os.getuid() == 0 else os.getuid()
    os.chown(store, owner, -1)
    assert storemend("doctor", "--repair", "--reinstate", store).code == 0
    assert (stat.S_IMODE(store.stat().st_mode), store.stat().st_uid) == (0o640, owner)
    assert all_rows(store) == rows and query(store, "PRAGMA journal_mode") == [("wal",)]
    assert storemend("doctor", "--deep", store).code == 0


def test_reinstating_later_keeps_what_the_app_has_saved_since(broken):
    store, rows = broken
    storemend("doctor", "--repair", store)
    realistic(store, sessions=5, seed=2, in_wal=True)
    since = len(all_rows(store)["messages"])
    result = storemend("reinstate", store)
    assert result.code == 0 and all_rows(store) == rows
    assert paste(next_action(result)).code == 0
    assert len(all_rows(store)["messages"]) == len(rows["messages"]) + since


def test_a_salvage_that_was_spoilt_since_is_not_reinstated(broken):
    store, _ = broken
    storemend("doctor", "--repair", store)
    ruin_header(next(store.parent.glob("*.salvaged-*")))
    for words in (["reinstate"], ["doctor", "--repair", "--reinstate"]):
        result = storemend(*words, store)
        assert result.code == 1 and "verification" in result.out + result.err
        assert not store.exists()


def test_undo_brings_back_the_set_and_moves_the_present_store_aside(broken):
    store, rows = broken
    before = {name: (store.parent / name).read_bytes() for name in visible(store.parent)}
    storemend("doctor", "--repair", "--reinstate", store)
    assert storemend("undo", store).code == 0
    assert {name: (store.parent / name).read_bytes() for name in before} == before
    assert all_rows(next(store.parent.glob("store.db.undone-*"))) == rows
    assert "nothing more to do" in storemend("undo", store).out


def test_plain_mv_undoes_it_too(broken):
    store, rows = broken
    storemend("doctor", "--repair", store)
    for path in store.parent.glob("*.corrupt-*"):
        path.rename(str(path).rpartition(".corrupt-")[0])
    assert storemend("undo", store).code == 1
    assert storemend("doctor", "--repair", "--reinstate", store).code == 0
    assert all_rows(store) == rows


@pytest.mark.posix
def test_a_store_in_use_is_refused_by_the_name_of_its_user(tmp_path):
    store = ruin_header(make(tmp_path / "store.db"))
    with app_running(store) as app:
        result = storemend("doctor", "--repair", store)
    assert result.code == 1 and "in use by python" in result.out and f"pid {app.pid}" in result.out
    assert os.listdir(tmp_path) == ["store.db"]


def test_two_repairs_cannot_race(broken):
    store, _ = broken
    with system.held(store.parent):
        result = storemend("doctor", "--repair", store)
    assert result.code == 1 and "another storemend" in result.out and store.exists()


@pytest.mark.posix
def test_a_symlinked_store_is_repaired_where_it_lives(broken, tmp_path):
    store, rows = broken
    (link := tmp_path / "link.db").symlink_to(store)
    assert storemend("doctor", "--repair", link).code == 0
    assert storemend("reinstate", link).code == 0
    assert link.is_symlink() and all_rows(store) == rows
    assert visible(tmp_path) == ["app", "link.db"]


def test_a_hard_linked_store_is_refused(broken, tmp_path):
    store, _ = broken
    os.link(store, tmp_path / "other-name")
    before = snapshot(store.parent)
    result = storemend("doctor", "--repair", store)
    assert result.code == 1 and "hard-linked" in result.out
    assert snapshot(store.parent) == before


def test_with_nothing_to_salvage_the_quarantine_stands(tmp_path):
    (store := tmp_path / "store.db").write_bytes(bytes(40960))
    result = storemend("doctor", "--repair", "--reinstate", store)
    assert result.code == 1 and "nothing can be salvaged" in result.out and "zeros" in result.out
    assert [name.partition("-")[0] for name in visible(tmp_path)] == ["store.db.corrupt"]
    assert storemend("doctor", store).code == 0


def test_on_a_full_disk_the_store_stays_unless_forced(broken):
    def nearly_full():
        files.free_space = lambda folder: 100_000

    store, rows = broken
    before = snapshot(store.parent)
    result = storemend("doctor", "--repair", "--reinstate", store, before=nearly_full)
    assert result.code == 1 and "MB is needed" in result.out and snapshot(store.parent) == before
    forced = storemend("doctor", "--repair", "--force", store, before=nearly_full)
    assert forced.code == 1 and not store.exists()
    unfinished = storemend("doctor", store)
    assert "did not finish" in unfinished.out and paste(next_action(unfinished)).code == 0
    assert all_rows(store) == rows and storemend("doctor", store).code == 0


def test_sidecars_without_their_database_are_quarantined(broken):
    store, _ = broken
    store.unlink()
    result = storemend("doctor", store)
    assert result.code == 1 and "missing beside store.db-wal" in result.out
    paste(next_action(result))
    assert not Path(f"{store}-wal").exists() and list(store.parent.glob("store.db-wal.corrupt-*"))


def test_a_record_cannot_lead_out_of_its_folder(broken, tmp_path):
    store, _ = broken
    (victim := tmp_path / "victim").write_text("mine")
    (store.parent / ".store.db.storemend.json").write_text(
        '{"format_version": 1, "history": [], "merged": {}, "swap": {"away": ".x", "leaving": [],'
        ' "arriving": {"": "../victim", "-wal": "gone"}, "history_before": []}}'
    )
    result = storemend("doctor", "--repair", store)
    assert result.code == 1 and "is damaged" in result.out and victim.exists()


def test_a_quarantine_is_salvaged_and_never_parted_from_its_wal(broken):
    store, rows = broken
    for name in visible(store.parent):
        store.with_name(name).rename(store.with_name(f"{name}.corrupt-5"))
    before = snapshot(store.parent)
    refused = storemend("doctor", "--repair", f"{store}.corrupt-5")
    assert refused.code == 1 and snapshot(store.parent) == before
    assert next_action(storemend("doctor", f"{store}.corrupt-5")) == next_action(refused)
    assert paste(next_action(refused)).code == 0 and all_rows(f"{store}.salvaged-5") == rows


def test_a_folder_that_cannot_be_written_is_named_with_its_remedy(public_folder):
    store = ruin_header(make(public_folder / "app/s.db"))
    for path in (store, store.parent):
        os.chown(path, NOBODY if os.getuid() == 0 else -1, -1)
    store.parent.chmod(0o555)
    result = storemend("doctor", "--repair", store, before=as_nobody)
    assert "app is read-only" in result.out and paste(next_action(result)).code == 0
    assert storemend("doctor", "--repair", store, before=as_nobody).code == 0


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
def test_the_user_can_undo_a_repair_made_with_sudo(public_folder):
    store = ruin_header(make(public_folder / "app/s.db"))
    before = store.read_bytes()
    for path in (store, store.parent):
        os.chown(path, NOBODY, NOBODY)
    assert storemend("doctor", "--repair", "--reinstate", store).code == 0
    assert storemend("undo", store, before=as_nobody).code == 0 and store.read_bytes() == before


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
def test_an_owner_that_cannot_be_given_is_explained(public_folder):
    store = ruin_header(make(public_folder / "app/s.db"))
    os.chown(store.parent, NOBODY, NOBODY)
    result = storemend("doctor", "--repair", "--reinstate", store, before=as_nobody)
    assert result.code == 1 and "only root" in result.out
    subprocess.run(["bash", "-c", next_action(result).rpartition("sudo ")[2]], check=True)
    assert storemend("reinstate", store, before=as_nobody).code == 0


def test_a_disk_without_room_for_the_record_is_named_and_the_store_stays(broken):
    def full():
        def refuse(path, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        Path.write_bytes = refuse

    store, _ = broken
    before = visible(store.parent)
    result = storemend("doctor", "--repair", store, before=full)
    assert f"{store.parent}: No space" in result.out and "--to" in next_action(result)
    assert visible(store.parent) == before


def test_the_advice_on_a_full_disk_repairs_through_another_folder(broken):
    store, rows = broken

    def full():
        files.free_space = lambda folder: 4096 if folder == store.parent else 10**9

    stopped = storemend("doctor", "--repair", store, before=full)
    assert paste(next_action(stopped)).code == 0 and visible(store.parent) == [store.name]
    assert storemend("doctor", store).code == 0 and all_rows(store) == rows


def test_a_record_of_format_version_1_is_read(tmp_path):
    """It was written by a run that was killed while it reinstated."""
    store = tmp_path / "store.db"
    ruin_header(make(f"{store}.corrupt-5"))
    make(f"{store}.salvaged-5")
    make(f"{store}.replaced-6", "CREATE TABLE fresh(a)")
    entry = """{"stamp": "5", "by": "repair", "outcome": "saved 400 rows", "usable": true,
        "publishing": false, "hopeless": false, "reinstated": %s, "undone": false,
        "was_healthy": false}"""
    (tmp_path / ".store.db.storemend.json").write_text(
        f"""{{"format_version": 1, "history": [{entry % "true"}], "merged": {{}},
        "swap": {{"away": ".replaced-6", "leaving": [""], "arriving": {{"": "store.db.salvaged-5"}},
        "history_before": [{entry % "false"}]}}}}"""
    )
    assert storemend("reinstate", store).code == 0
    assert query(store, "SELECT count(*) FROM notes") == [(400,)]
    assert storemend("undo", store).code == 0 and storemend("doctor", store).code == 1
