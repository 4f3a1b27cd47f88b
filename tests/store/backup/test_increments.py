import os
import random
import shutil
from pathlib import Path

import pytest

from storemend.store import StoreCorruptError, create_backup, list_backups, verify_backup
from storemend.store.backup import packing, saving
from storemend.store.backup.backup_records import is_backup, manifest_of
from storemend.store.backup.unpacking import unpacked
from tests.odd_stores import chat, said
from tests.stores import make, overwrite
from tests.support import contents, storemend

STORE = Path("app/s.db")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a small store has several."""
    monkeypatch.setattr(packing, "BLOCK", 2**14)


def days(number, **options):
    """Back a growing store up so often. Returns each backup with what it must hold."""
    made = []
    for day in range(number):
        chat(STORE, 3 if day else 300, tag=f"day {day}")
        made.append((create_backup(STORE, incremental=True, **options), said(STORE)))
    return made


def held_by(path):
    try:
        with unpacked(path, Path()) as plain:
            return said(plain)
    except StoreCorruptError:
        return None


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_every_increment_gives_the_bytes_of_a_full_backup(page_size):
    dice, pairs = random.Random(page_size), []
    chat(STORE, 400, settings=f"PRAGMA page_size={page_size}")
    for day in range(9):
        chat(STORE, dice.choice([1, 5, 60]), tag=f"day {day}")
        make(STORE, f"DELETE FROM messages WHERE id % 9 = {day}" + "; VACUUM" * (day % 4 == 3))
        pairs.append((create_backup(STORE, incremental=True), create_backup(STORE, to="full")))
    assert sum(increment.incremental for increment, _ in pairs) >= 7
    for increment, full in pairs:
        with unpacked(increment.path, Path()) as one, unpacked(full.path, Path()) as other:
            assert one.read_bytes() == other.read_bytes()


def test_an_increment_is_listed_verified_restored_merged_and_checked_like_a_full_one():
    (full, _), (backup, history) = days(2)
    assert backup.compressed_bytes < full.compressed_bytes / 4 and is_backup(backup.path)
    assert "changes" in storemend("backup", "list").out
    assert [r["ok"] for r in storemend("backup", "verify", "--json").json["results"]] == [True] * 2
    before = contents(backup.path.parent)
    assert "good backup" in storemend("doctor", "--repair", backup.path).out
    assert storemend("doctor", "--repair", manifest_of(backup.path)).code == 1
    assert contents(backup.path.parent) == before and list_backups() == [backup, full]
    STORE.unlink()
    assert storemend("backup", "restore", STORE).code == 0 and said(STORE) == history
    make(STORE, "DELETE FROM messages")
    assert storemend("merge", backup.path, "--into", STORE).code == 0 and said(STORE) == history


def test_an_unchanged_store_adds_nothing_unless_its_backup_has_rotted():
    (_, (newest, history)) = days(2)
    before = contents(newest.path.parent)
    (result,) = storemend("backup", "create", "--incremental", STORE, "--json").json["results"]
    assert result["unchanged"] and contents(newest.path.parent) == before
    overwrite(newest.path, 120, b"rot")
    assert held_by(create_backup(STORE, incremental=True).path) == history


@pytest.mark.parametrize(("hit", "lost"), [(1, [1, 2, 3]), (3, [3]), (4, [4, 5, 6, 7, 8])])
@pytest.mark.parametrize("harm", [lambda p: overwrite(p, 120, b"rot"), Path.unlink])
def test_a_damaged_increment_costs_only_those_that_build_on_it(hit, lost, harm):
    made = days(9)
    harm(made[hit][0].path)
    for day, (backup, history) in enumerate(made):
        if backup.path.exists():
            assert held_by(backup.path) in ((None, history) if day in lost else (history,))
    assert not made[hit][0].path.exists() or held_by(made[hit][0].path) is None


@pytest.mark.parametrize(
    ("generation", "latest", "base"), [(3, 1, 2), (8, 20_000, 4), (8, 40_000, 7), (9, 1, 8)]
)
def test_changes_are_stored_twice_only_while_they_are_small(generation, latest, base):
    assert saving.base_generation(generation, latest, 10**6) == base


def test_a_manifest_with_an_impossible_number_counts_as_lost():
    ((backup, history),) = days(1)
    manifest = manifest_of(backup.path)
    manifest.write_text(manifest.read_text().replace('"bytes": ', '"bytes": Infinity, "was": '))
    assert list_backups() == [] and held_by(backup.path) == history


def test_a_lost_manifest_costs_no_backup():
    made = days(4)
    for backup, _ in made[:3]:
        manifest_of(backup.path).unlink()
    assert [held_by(backup.path) for backup, _ in made] == [history for _, history in made]


@pytest.mark.parametrize(
    "harm", [lambda p: overwrite(p, 300, b"rot"), lambda p: os.truncate(p, 99)]
)
def test_nothing_new_is_built_on_a_damaged_backup(harm):
    harm(days(2)[0][0].path)
    chat(STORE, 1, tag="later")
    assert "an earlier one is damaged" in storemend("backup", "create", "--incremental", STORE).out
    assert held_by(list_backups()[0].path) == said(STORE)


def test_an_increment_without_its_base_says_so():
    alone = shutil.copy(days(2)[1][0].path, "copy.zst")
    assert "not in its folder" in storemend("backup", "restore", "b.db", "--from", alone).err


def test_any_changed_byte_of_an_increment_is_noticed_or_harmless_even_with_no_manifest():
    backup, history = days(2)[1]
    manifest_of(backup.path).unlink()
    data, dice = backup.path.read_bytes(), random.Random(1)
    for at in (*range(0, 100, 2), *dice.sample(range(len(data)), 30)):
        backup.path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        assert held_by(backup.path) in (None, history), at
    for length in range(0, len(data), 37):
        backup.path.write_bytes(data[:length])
        assert held_by(backup.path) is None


@pytest.mark.parametrize("keep", [1, 3])
def test_deleting_old_backups_breaks_no_kept_one_and_frees_their_room(keep, monkeypatch):
    monkeypatch.setattr(saving, "_SERIES", 8)
    made = []
    for day in range(11):
        chat(STORE, 3 if day else 300, tag=f"day {day}")
        made.insert(0, (create_backup(STORE, incremental=True, keep=keep).path, said(STORE)))
        assert [(b.path, held_by(b.path)) for b in list_backups()] == made[:keep]
    assert len(list(made[0][0].parent.glob("*.[zb][sa]*"))) == 3
    verify_backup(made[0][0])


def test_a_store_that_has_changed_throughout_gets_a_full_backup():
    fill = "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT randomblob(300000)"
    assert not any(create_backup(make(STORE, fill), incremental=True).incremental for _ in "12")
