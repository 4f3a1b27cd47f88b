"""A file may hold more than SQLite shows: under an old WAL, or beyond the header's size."""

import ctypes
import random
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from storemend.store import StoreCorruptError, check_store, guarded_migration, list_backups
from storemend.store.fs.fileset import FileSet
from storemend.store.sql.outdated.overhang import Reach, Row, is_live
from storemend.store.sql.wal_guard import hidden_history
from tests.odd_stores import chat, opened, outdated_wal, said, stale_header, talk
from tests.stores import make, overwrite
from tests.support import contents, next_action, paste, storemend

STORE = Path("app/s.db")
MORE = "UPDATE messages SET body = body || '!' WHERE id = (SELECT max(id) FROM messages)"
ROOM = "CREATE TABLE room AS SELECT zeroblob(900000); DROP TABLE room"
OUTDATED = {
    "the file grew": {},
    "by one short message": {"after": 1},
    "after one commit": {"before": 1},
    "with small pages": {"settings": "PRAGMA page_size=512"},
    "with the largest pages": {"settings": "PRAGMA page_size=65536"},
    "under auto-vacuum": {"settings": "PRAGMA auto_vacuum=FULL"},
    "into its free pages": {"first": ROOM},
    "only by an edit": {"after": 0, "then": MORE},
    "and was vacuumed": {"then": "DELETE FROM messages WHERE id < 90; VACUUM"},
    "and was migrated": {"after": 0, "then": "ALTER TABLE messages ADD cost"},
    "and left WAL mode": {"after": 0, "then": f"PRAGMA journal_mode=DELETE; {MORE}"},
}


@pytest.mark.parametrize("how", OUTDATED)
def test_an_outdated_wal_is_noticed_and_a_repair_returns_what_it_hid(how):
    everything = outdated_wal(STORE, **OUTDATED[how])
    assert "older than the file" in hidden_history(FileSet.of(STORE))
    assert check_store(STORE).state == "corrupt"
    assert storemend("repair", STORE).code == 0 and said(STORE) == everything


def test_a_bad_frame_before_commits_that_the_file_has_taken_is_noticed():
    with opened(chat(STORE)) as db:
        talk(db, "b", 90)
        db.pragma("wal_checkpoint", "PASSIVE")
    assert not hidden_history(FileSet.of(STORE))
    overwrite(f"{STORE}-wal", 32 + 150 * 4120 + 99, b"rot")
    assert hidden_history(FileSet.of(STORE))


DOINGS = [
    MORE,
    "DELETE FROM messages WHERE id > (SELECT max(id) - 3 FROM messages)",
    "DELETE FROM messages WHERE id > (SELECT max(id) - 70 FROM messages)",
    "DELETE FROM messages WHERE id % 3 = 0",
    "VACUUM",
    "REINDEX",
    "PRAGMA incremental_vacuum",
    ROOM.replace("900000", "30000"),
    "UPDATE lease SET state = 'busy'; UPDATE lease SET state = 'idle'",
    "DELETE FROM todo; INSERT INTO todo VALUES (zeroblob(40)); INSERT INTO todo SELECT * FROM todo",
    "PRAGMA wal_checkpoint(PASSIVE)",
    "PRAGMA wal_checkpoint(PASSIVE)",
]


def cut_checkpoints(path, dice):
    """Copies of a store as a kill or a power cut during its checkpoint would leave it."""
    old, wal = path.read_bytes(), Path(f"{path}-wal").read_bytes()
    for name in ("whole", "cut"):
        Path(f"{name}.db").write_bytes(old), Path(f"{name}.db-wal").write_bytes(wal)
    new = make("whole.db", "PRAGMA wal_checkpoint(TRUNCATE)").read_bytes()
    yield Path("cut.db")
    reached = dice.randrange(len(new) // 4096 + 1) * 4096
    Path("cut.db").write_bytes(new[:reached] + old[reached:])
    yield Path("cut.db")
    Path("cut.db").write_bytes(new + old[len(new) :])
    yield Path("cut.db")


@pytest.mark.parametrize(
    "seed",
    [*range(8), 22, 330, *(pytest.param(n, marks=pytest.mark.soak) for n in range(400, 900))],
)
def test_no_moment_in_the_life_of_a_healthy_store_raises_an_alarm(seed):
    dice = random.Random(seed)
    chat(STORE, settings=f"PRAGMA auto_vacuum={seed % 3}", counted=seed % 2)
    make(STORE, "CREATE TABLE lease AS SELECT 'idle' AS state; CREATE TABLE todo(what)")
    with opened(STORE) as one, opened(STORE) as other, opened(STORE) as reader:
        for turn in range(25):
            db = dice.choice([one, one, other])
            db.pragma("secure_delete", seed % 4 > 1)
            if dice.random() < 0.15:
                reader.execute(
                    "END" if reader.in_transaction else "BEGIN; SELECT * FROM lease"
                ).fetchall()
            talk(db, f"t{turn}", dice.choice([0, 0, 1, 3, 30]))
            db.execute(doing := dice.choice(DOINGS)).fetchall()
            shutil.copytree("app", "copy", dirs_exist_ok=True, ignore=lambda *_: ["s.db-shm"])
            for state in cut_checkpoints(Path("copy/s.db"), dice):
                assert not hidden_history(FileSet.of(state)), (turn, doing)


@pytest.mark.parametrize("counted", [True, False])
def test_rows_beyond_the_size_in_the_header_are_noticed_and_repaired(counted):
    everything = stale_header(STORE, counted=counted)
    diagnosis = check_store(STORE)
    assert diagnosis.state == "corrupt" and "beyond the size" in diagnosis.problems[0]
    assert storemend("repair", STORE).code == 0 and said(STORE) >= everything


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("deleted", ["0", "id > 20", "id % 2", "1"])
def test_a_file_that_grows_in_chunks_is_healthy_also_after_a_vacuum(counted, deleted):
    chat(STORE, counted=counted)
    chunk = ctypes.c_int(2**20)
    with closing(apsw.Connection(str(STORE))) as db:
        db.file_control("main", apsw.SQLITE_FCNTL_CHUNK_SIZE, ctypes.addressof(chunk))
        talk(db, "b", 200)
        db.execute(
            f"PRAGMA wal_checkpoint; DELETE FROM messages WHERE {deleted}; VACUUM"
        ).fetchall()
    assert STORE.stat().st_size == 2**20 and check_store(STORE).state == "healthy"


@pytest.mark.parametrize(
    ("beyond", "tables", "live"),
    [
        ([Row(3, 51)], [Reach(3, 50)], True),
        ([Row(3, 50)], [Reach(3, 50)], False),
        ([Row(3, 40), Row(3, 60)], [Reach(3, 50)], False),  # A VACUUM moved the first.
        ([Row(2, 40)], [Reach(3, 50)], False),  # From before a column was added.
        ([Row(9, 1)], [Reach(3, 50)], True),  # Of a table that the old first page lacks.
        ([Row(3, None)], [Reach(3, 50)], False),  # An index.
        ([Row(3, None)], [Reach(3, None)], True),
    ],
)
def test_which_rows_beyond_the_end_are_live(beyond, tables, live):
    assert is_live(beyond, tables, 4096 * 10, 4096 * 31) == live
    assert not is_live(beyond, tables, 4096 * 10, 4096 * 32)


@pytest.mark.parametrize("state", [outdated_wal, stale_header])
@pytest.mark.parametrize(
    "words", ["compact", "backup create", "merge other.db --into", "backup restore new.db --from"]
)
def test_nothing_writes_to_or_snapshots_such_a_store(state, words):
    state(STORE), chat(Path("other.db"), tag="other")
    before = contents(STORE.parent)
    result = storemend(*words.split(), STORE)
    assert result.code == 1 and "would discard" in result.out + result.err
    assert contents(STORE.parent) == before and not list_backups()


def test_a_migration_is_not_begun_on_such_a_store():
    outdated_wal(STORE)
    with pytest.raises(StoreCorruptError), guarded_migration(STORE):
        pytest.fail("the block ran")


def test_the_advice_of_the_refusal_leads_to_all_of_the_history():
    everything = outdated_wal(STORE)
    assert paste(next_action(storemend("compact", STORE))).code == 0
    assert said(STORE) == everything


@pytest.mark.parametrize("words", ["compact", "backup create"])
def test_force_takes_the_store_as_sqlite_shows_it(words):
    everything = outdated_wal(STORE, before=60)
    shown = said(STORE)
    assert storemend(*words.split(), STORE, "--force").code == 0
    assert storemend("backup", "restore", "b.db", "--from", list_backups()[0].path).code == 0
    assert said("b.db") == shown < everything
