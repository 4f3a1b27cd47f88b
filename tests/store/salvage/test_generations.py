"""Valid pages of different ages: the newest rows come back, and the report owns up."""

from functools import cache
from pathlib import Path

import pytest

from corpora.generations import MIXES, Life, mixed, score
from corpora.stores import SHAPES
from corpora.truth import Truth
from storemend.store import salvage_store
from tests.odd_stores import chat, outdated_wal, said, stale_header
from tests.store.test_hidden_history import OUTDATED
from tests.stores import NUMBERS, make, overwrite, query

life_of = cache(Life)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 9))]
)
@pytest.mark.parametrize("kind", MIXES)
@pytest.mark.parametrize("shape", SHAPES)
def test_one_kind_of_incident(shape, kind, seed):
    life = life_of(shape, seed)
    files = mixed(life, kind, seed)
    report = salvage_store(files.write("store.db"), output="out")
    counts = score(life, files, "out")
    assert report.verified and counts["missed"] <= 0.02 * counts["surviving"], counts
    assert counts["wrong"] <= 2 and not (report.lossless and counts["missed"] + counts["wrong"])
    if all(table.lost is not None for table in report.tables):
        assert report.rows_set_aside + sum(t.lost for t in report.tables) >= counts["missed"]


@pytest.mark.parametrize("how", OUTDATED)
def test_an_outdated_wal_is_left_out_and_nobody_is_told_to_force_it(how):
    everything = outdated_wal(Path("store.db"), **OUTDATED[how])
    report = salvage_store("store.db", output="out")
    assert said("out") == everything and "older than the database" in report.wal.left_out
    assert report.lossless and not report.next_action


@pytest.mark.parametrize("counted", [True, False])
def test_rows_beyond_an_old_front_come_back(counted):
    on_the_disk = stale_header(Path("store.db"), counted=counted)
    report = salvage_store("store.db", output="out")
    assert said("out") == on_the_disk and not report.lossless
    assert "different ages" in report.notes[0]


def test_what_a_vacuum_left_past_the_end_neither_replaces_a_row_nor_comes_back():
    before = chat(Path("store.db"), 600).read_bytes()
    changes = (
        "DELETE FROM messages WHERE id % 2 OR id > 560; UPDATE messages SET body = 'new ' || body"
    )
    left = said(store := make("store.db", f"{changes}; VACUUM"))
    store.write_bytes(store.read_bytes() + before[store.stat().st_size :])
    salvage_store(store, output="out")
    assert said("out") == left


def test_a_leaf_that_went_back_is_a_loss_that_its_index_counts():
    store = chat(Path("store.db"), 101)
    leaf = Truth(store).trees["messages"].leaves[-1]
    old = store.read_bytes()[(leaf - 1) * 4096 :][:4096]
    make(store, "INSERT INTO messages(chat, body) VALUES ('b', 'one'), ('b', 'two')")
    report = salvage_store(overwrite(store, (leaf - 1) * 4096, old), output="out")
    (table,) = report.tables
    assert (report.lossless, table.rows_saved, table.lost) == (False, 101, 2)
    assert [(keys.after, keys.before) for keys in table.lost_ranges] == [((101,), (104,))]


def test_the_last_rows_stay_deleted_when_only_an_index_page_is_old():
    store = make(chat(Path("store.db"), 300), "PRAGMA secure_delete=OFF")
    root = Truth(store).trees["by_chat"].root
    make(store, "PRAGMA secure_delete=OFF; DELETE FROM messages WHERE id > 200")
    old = store.read_bytes()[(root - 1) * 4096 :][:4096]
    left = said(make(store, "DELETE FROM messages WHERE id = 7"))
    salvage_store(overwrite(store, (root - 1) * 4096, old), output="out")
    assert said("out") == left


def test_an_old_cell_is_not_joined_to_a_newer_overflow_page():
    store = make(
        "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, body TEXT, at REAL); CREATE INDEX i ON t(id + 0);
        {NUMBERS.format(9)} INSERT INTO t SELECT i, printf('%.*c', 4300, 'x'), i + 0.1 FROM n""",
    )
    leaf = Truth(store).trees["t"].leaves[-1]
    old = store.read_bytes()[(leaf - 1) * 4096 :][:4096]
    make(store, "INSERT INTO t VALUES (10, '', 0)")
    make(store, "UPDATE t SET body = body || printf('%.*c', 99, 'y') WHERE id = 9;" * 2)
    report = salvage_store(overwrite(store, (leaf - 1) * 4096, old), output="out")
    assert query("out", "SELECT max(id) FROM t") == [(8,)]
    assert query(report.aside, "SELECT id FROM from_t") == [(9,)]


def test_an_old_leaf_with_as_many_rows_as_the_new_one_is_not_called_lossless():
    store = chat(Path("store.db"), 101)
    leaf = Truth(store).trees["messages"].leaves[2]
    old = store.read_bytes()[(leaf - 1) * 4096 :][:4096]
    make(store, "UPDATE messages SET chat = 'b'")
    assert not salvage_store(overwrite(store, (leaf - 1) * 4096, old), output="out").lossless
