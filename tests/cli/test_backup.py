import json
import os
from pathlib import Path

import pytest
import zstandard

from corpora.truth import Truth
from storemend.store import StoremendError, create_backup, list_backups, restore_backup
from tests.stores import (
    NOTES,
    NUMBERS,
    all_rows,
    app_running,
    make,
    overwrite,
    query,
    realistic,
    ruin_header,
)
from tests.support import (
    NOBODY,
    as_nobody,
    contents,
    has_mode,
    next_action,
    paste,
    snapshot,
    storemend,
)

TRANSFERS = """
while True:
    db.execute("BEGIN IMMEDIATE; UPDATE a SET n = n - 1; UPDATE b SET n = n + 1; COMMIT")
    time.sleep(0.0005)"""
COMING_AND_GOING = (
    TRANSFERS
    + """
    db.close(); db = apsw.Connection(sys.argv[1]); db.set_busy_timeout(5000)"""
)


def test_a_backup_is_private_plain_zstd_and_holds_the_wal(tmp_path, monkeypatch):
    monkeypatch.setenv("STOREMEND_HOME", str(tmp_path / "kept"))
    store = realistic(tmp_path / "app/store.db", in_wal=True)
    before = snapshot(store.parent)
    assert storemend("backup", "create", store, "--verify").code == 0
    assert snapshot(store.parent) == before
    (backup,) = storemend("backup", "list", "--json").json["backups"]
    packed = Path(backup["path"])
    assert all(has_mode(p, 0o700 if p.is_dir() else 0o600) for p in (tmp_path / "kept").rglob("*"))
    assert tmp_path / "kept" in packed.parents
    Path("plain").write_bytes(zstandard.decompress(packed.read_bytes()))
    assert all_rows("plain") == all_rows(store)
    assert packed.name in storemend("backup", "list", store).out


@pytest.mark.parametrize(
    ("mode", "writer"),
    [
        *((mode, TRANSFERS) for mode in ("WAL", "DELETE", "TRUNCATE", "PERSIST", "MEMORY", "OFF")),
        *((mode, COMING_AND_GOING) for mode in ("WAL", "DELETE")),
    ],
    ids=lambda value: value if value.isupper() else len(value),
)
def test_a_store_that_is_being_written_gives_a_consistent_backup(tmp_path, mode, writer):
    tables = "CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n"
    store = make(tmp_path / "store.db", f"{NOTES} {tables}; CREATE TABLE c AS SELECT zeroblob(4e6)")
    with app_running(store, f"PRAGMA journal_mode={mode}; PRAGMA synchronous=OFF", writer) as app:
        for _ in range(3):
            assert (result := storemend("backup", "create", store)).code == 0, result.out
        assert app.poll() is None
    totals = set()
    for backup in list_backups(store):
        Path("plain").write_bytes(zstandard.decompress(backup.path.read_bytes()))
        totals.update(query("plain", "SELECT a.n + b.n, b.n FROM a, b"))
    assert len(totals) > 1 and {total for total, _ in totals} == {0}


def test_a_corrupt_store_is_not_saved_and_costs_no_good_backup(tmp_path):
    store = make(tmp_path / "store.db")
    for _ in range(3):
        storemend("backup", "create", store, "--keep", 2)
    good = list_backups(store)
    assert len(good) == 2 and len(os.listdir(good[0].path.parent)) == 4
    overwrite(store, Truth(store).trees["notes"].spans[9][0][1] - 1, b"y")  # Escapes quick_check.
    result = storemend("backup", "create", store, "--keep", 1)
    assert result.code == 1 and "corrupt" in result.out and list_backups(store) == good


def test_restore_passes_over_a_damaged_backup_and_quarantines_the_store(tmp_path):
    store = realistic(tmp_path / "app/store.db", in_wal=True)
    rows = all_rows(store)
    storemend("backup", "create", store)
    make(store, "DELETE FROM messages", keep_wal=True).chmod(0o640)
    storemend("backup", "create", store)
    newest = overwrite(list_backups(store)[0].path, 200, b"rot")
    assert [r["ok"] for r in storemend("backup", "verify", "--json").json["results"]] == [
        False,
        True,
    ]
    before = contents(store.parent)
    assert storemend("backup", "restore", store, "--from", newest).code == 1
    result = storemend("backup", "restore", store)
    assert result.code == 0 and "passed over" in result.out
    assert all_rows(store) == rows and before <= contents(store.parent)
    assert has_mode(store, 0o640)
    assert storemend("undo", store).code == 0 and not all_rows(store)["messages"]


def test_restore_refuses_a_store_in_use(tmp_path):
    store = make(tmp_path / "store.db")
    storemend("backup", "create", store)
    with app_running(store):
        assert "in use" in storemend("backup", "restore", store).err
    assert os.listdir(tmp_path) == ["store.db"]


def test_a_backup_of_format_version_1_is_read(tmp_path):
    store = make(tmp_path / "store.db")
    storemend("backup", "create", store)
    (manifest,) = list_backups(store)[0].path.parent.glob("*.json")
    assert json.loads(manifest.read_text()).keys() >= {
        *("format_version", "created", "store", "reason", "bytes", "sha256", "compressed_bytes"),
        *("compressed_sha256", "unfinished_migration", "user_version", "application_id"),
        *("wal_mode", "schema"),
    }
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert "later version" in storemend("backup", "verify").out


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_compaction_reclaims_space_and_keeps_every_rowid(tmp_path, mode):
    store = make(
        tmp_path / "store.db",
        f"""PRAGMA journal_mode={mode}; CREATE TABLE t(a); {NUMBERS.format(500)}
        INSERT INTO t SELECT zeroblob(4000) FROM n; DELETE FROM t WHERE rowid % 100""",
        keep_wal=True,
    )
    done = storemend("compact", store, "--json").json
    assert done["reclaimed_bytes"] > 1_900_000 and done["bytes_after"] == store.stat().st_size
    assert query(store, "SELECT sum(rowid) FROM t") == [(1500,)]
    assert query(store, "PRAGMA journal_mode") == [(mode.lower(),)]
    assert [str(backup.path) for backup in list_backups(store)] == [done["backup"]]


def test_compaction_refuses_a_damaged_store(tmp_path):
    store = ruin_header(make(tmp_path / "store.db"))
    before = contents(tmp_path)
    result = storemend("compact", store)
    assert result.code == 1 and "storemend repair" in result.err and contents(tmp_path) == before


def test_ctrl_c_while_compressing_is_not_hidden_by_zstd():
    def interrupt(stage, done, total):
        if stage == "Compressing":
            raise KeyboardInterrupt

    store = make("s.db", "CREATE TABLE t AS SELECT zeroblob(3000000)")
    with pytest.raises(KeyboardInterrupt):
        create_backup(store, progress=interrupt)
    assert not list_backups(store)


def test_a_folder_is_never_taken_for_the_store_to_restore():
    store = make("app/s.db")
    result = storemend("backup", "restore", "app", "--from", make("other.db"))
    assert result.code == 1 and "is a folder" in result.err
    with pytest.raises(StoremendError, match="not a regular file"):
        restore_backup("app", backup="other.db")
    assert store.is_file()


def test_a_store_out_of_reach_does_not_stop_the_backups_of_the_others(public_folder):
    barred = make(public_folder / ".hermes/state.db").parent
    make(public_folder / ".bonsai/bonsai.db")
    os.chown(public_folder, NOBODY if os.getuid() == 0 else -1, -1)
    barred.chmod(0)
    results = storemend("backup", "create", "--json", before=as_nobody).json["results"]
    barred.chmod(0o700)
    assert [Path(r["path"]).name for r in results if r["ok"]] == ["bonsai.db"] and len(results) > 1


def test_a_read_only_store_is_not_blamed_on_the_disk(public_folder):
    store = make(public_folder / "s.db")
    for path in (store, public_folder):
        os.chown(path, NOBODY if os.getuid() == 0 else -1, -1)
    store.chmod(0o444)
    result = storemend("compact", store, before=as_nobody)
    assert "is read-only" in result.err and paste(next_action(result)).code == 0
    assert storemend("compact", store, before=as_nobody).code == 0


def test_commits_behind_a_ruined_wal_header_are_never_discarded():
    store = make("s.db", f"PRAGMA journal_mode=WAL; {NOTES}")
    make(store, "INSERT INTO notes VALUES (900, 'a'); INSERT INTO notes VALUES (901, 'b')", None, 1)
    rows = all_rows(store)
    overwrite("s.db-wal", 0, bytes(32))
    before = snapshot(Path())
    for words in (["compact"], ["merge", make(Path.home() / "old.db"), "--into"]):
        refused = storemend(*words, store)
        assert refused.code == 1 and snapshot(Path()) == before
    (note,) = [line for line in storemend("doctor", store).out.splitlines() if "discard" in line]
    assert paste(note).code == 0 and all_rows(store) == rows


def test_a_negative_number_to_keep_removes_nothing():
    made = [create_backup(make("s.db"))]
    with pytest.raises(StoremendError):
        create_backup("s.db", keep=-1)
    assert list_backups("s.db") == made


def test_the_copy_that_a_killed_verification_left_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / ".storemend-partial-99999999-0").touch()
    create_backup(make("s.db"), verify=True)
    assert not os.listdir(tmp_path)


def test_a_store_cut_to_nothing_leads_to_its_backup():
    rows = all_rows(store := make("s.db"))
    create_backup(store)
    store.write_bytes(b"")
    result = storemend("doctor", store)
    (note,) = [line for line in result.out.splitlines() if "a backup" in line]
    assert "ok (empty)" in result.out and paste(note).code == 0 and all_rows(store) == rows


def test_a_folder_names_the_same_stores_for_every_backup_command():
    make("app/s.db")
    assert paste(storemend("backup", "list", "app").out).code == 0
    assert len(storemend("backup", "list", "app", "--json").json["backups"]) == 1
    assert storemend("backup", "verify", "app").code == 0
