import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from storemend.store import create_backup, list_backups
from storemend.store.backup.backup_records import manifest_of
from storemend.store.backup.holdings import Holding, shrinkage
from storemend.store.backup.retention import Retention
from storemend.store.backup.unpacking import unpacked
from tests.odd_stores import chat, said
from tests.stores import make, overwrite
from tests.support import paste, storemend

STORE = Path("app/s.db")
SUNDAY = datetime(2026, 3, 1, 18)
TWICE_A_DAY = [SUNDAY - timedelta(hours=12 * n) for n in range(200)]


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (Retention(last=3), {0, 1, 2}),
        (Retention(daily=3), {0, 2, 4}),
        (Retention(weekly=3), {0, 14, 28}),
        (Retention(monthly=3), {0, 2, 58}),
        (Retention(last=2, daily=2, weekly=2), {0, 1, 2, 14}),
    ],
)
def test_the_newest_of_each_period_is_kept(rules, kept):
    assert rules.wanted(TWICE_A_DAY) == kept


def test_a_pause_of_months_does_not_use_up_the_days():
    assert Retention(daily=2).wanted([SUNDAY, *TWICE_A_DAY[180:]]) == {0, 1}


BIG, MARKS = Holding(1000, 10**6), "a b c d e f g h"


@pytest.mark.parametrize(
    ("old", "new", "shrank"),
    [
        ({"t": BIG}, {"t": Holding(600, 600_000)}, False),
        ({"t": BIG}, {"t": Holding(500, 10**7)}, True),
        ({"t": BIG}, {"t": Holding(1000, 1000)}, True),
        ({"t": BIG}, {}, True),
        ({"t": BIG, "queue": Holding(500, 9000)}, {"t": BIG}, False),
        ({"t": BIG, "session_locks": Holding(2, 90)}, {"t": BIG}, False),
        ({"logs": BIG, "messages": Holding(100, 9000)}, {"logs": BIG}, True),
        ({"t": BIG._replace(samples=MARKS)}, {"t": BIG._replace(samples="a b c x y")}, False),
        ({"t": BIG._replace(samples=MARKS)}, {"t": BIG._replace(samples="a x y z")}, True),
    ],
)
def test_what_counts_as_shrinking_sharply(old, new, shrank):
    assert bool(shrinkage(old, new)) == shrank


def in_backups():
    found = set()
    for backup in list_backups():
        with unpacked(backup.path, Path()) as plain:
            found |= said(plain)
    return found


def rewrite(backup, change):
    manifest = manifest_of(backup.path)
    manifest.write_text(json.dumps(change(json.loads(manifest.read_text()))))


def as_the_first_release_wrote_it(backup):
    rewrite(
        backup, lambda m: {k: v for k, v in m.items() if k not in ("holdings", "home", "roles")}
    )


WIPES = {
    "the file is cut to nothing": lambda: STORE.write_bytes(b""),
    "the rows go and the file keeps its size": lambda: make(STORE, "DELETE FROM messages"),
    "the texts are blanked": lambda: make(STORE, "UPDATE messages SET body = ''"),
    "more new messages come than there were": lambda: (STORE.unlink(), chat(STORE, 150, "x")),
    "another table grows meanwhile": lambda: make(
        STORE, "DELETE FROM messages; CREATE TABLE logs AS SELECT zeroblob(900000)"
    ),
}


@pytest.mark.parametrize("wipe", WIPES)
@pytest.mark.parametrize("flags", ["--keep 2", "--keep-daily 3 --incremental --to other"])
def test_the_last_backup_with_the_history_outlives_any_rotation(wipe, flags):
    history, words = said(chat(STORE)), ("backup", "create", STORE, *flags.split())
    storemend(*words)
    WIPES[wipe]()
    for day, messages in enumerate((2, 2, 400)):
        chat(STORE, messages, f"new {day}")
        out = storemend(*words).out
    assert history <= in_backups() and out.count("spared:") == out.count("deleted:") == 1
    storemend(*words, "--no-spare")
    assert not history & in_backups()


def test_the_advice_under_a_spared_backup_brings_the_history_back():
    history = said(chat(STORE))
    create_backup(STORE)
    STORE.unlink()
    new = said(chat(STORE, 2, "new"))
    assert paste(storemend("backup", "create", STORE, "--keep", 1).out.splitlines()[-1]).code == 0
    assert said(STORE) == history | new


def test_each_of_two_wipes_keeps_its_backup_also_from_the_first_release():
    history = set()
    for tag in "ab":
        history |= said(chat(STORE, tag=tag))
        as_the_first_release_wrote_it(create_backup(STORE))
        STORE.unlink()
        as_the_first_release_wrote_it(create_backup(chat(STORE, 1, "c")))
    create_backup(STORE, keep=1)
    assert history <= in_backups() and len(list_backups()) == 3


def test_a_damaged_backup_does_not_stand_in_for_the_good_one_before_it():
    good = create_backup(chat(STORE))
    overwrite(create_backup(chat(STORE, 1, "b")).path, 200, b"rot")
    create_backup(make(STORE, "DELETE FROM messages"), keep=2)
    assert good.path.exists()


def test_a_backup_that_the_user_has_renamed_is_neither_deleted_nor_taken_for_the_newest():
    old = create_backup(chat(STORE)).path
    manifest_of(old).rename(old.with_name("precious.json"))
    precious = old.rename(old.with_name("precious.db.zst"))
    new = create_backup(chat(STORE, 1, "b"), keep=1, incremental=True)
    assert [backup.path for backup in list_backups(STORE)] == [new.path, precious]


def test_ordinary_use_spares_nothing():
    chat(STORE, 300)
    for day in range(4):
        make(chat(STORE, 30, f"{day}"), f"DELETE FROM messages WHERE id % 7 = {day}; VACUUM")
        create_backup(STORE, keep=1)
        assert len(list_backups()) == 1
        assert "backup" not in str(storemend("doctor", STORE, "--json").json["checks"][0]["notes"])


def note_of(words):
    (line,) = [line for line in storemend("doctor", STORE).out.splitlines() if words in line]
    return line


@pytest.mark.parametrize("age", [lambda backup: None, as_the_first_release_wrote_it])
def test_the_doctor_says_when_a_store_holds_far_less_than_a_backup(age):
    history = said(chat(STORE, 600))
    age(create_backup(STORE))
    STORE.unlink()
    create_backup(chat(STORE, 2, "new"))
    assert paste(note_of("far less")).code == 0 and said(STORE) > history
    assert "far less" not in storemend("doctor", STORE).out


def test_restoring_the_backup_of_a_wiped_store_points_to_the_one_before():
    history = said(chat(STORE))
    create_backup(STORE)
    create_backup(make(STORE, "DELETE FROM messages"))
    (note,) = storemend("backup", "restore", STORE, "--json").json["notes"]
    assert paste(note).code == 0 and said(STORE) == history
    STORE.unlink()
    assert paste(note_of("a backup")).code == 0 and said(STORE) == history


def test_the_doctor_says_when_the_last_backup_is_old():
    backup = create_backup(chat(STORE))
    rewrite(backup, lambda m: m | {"created": (datetime.now() - timedelta(days=9.5)).isoformat()})
    assert paste(note_of("9 days old")).code == 0  # It finds the store unchanged, which counts.
    assert list_backups()[0].path == backup.path and "old" not in storemend("doctor", STORE).out


def test_the_doctor_says_when_the_last_backup_failed():
    words = ("backup", "create", chat(STORE), "--scheduled", "--to", "unplugged")
    assert "Connect the disk" in storemend(*words).out and not Path("unplugged").exists()
    assert paste(note_of("last backup")).code == 0
    assert "last backup" not in storemend("doctor", STORE).out and list_backups(STORE)
