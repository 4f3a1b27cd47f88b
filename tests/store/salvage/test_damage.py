"""Every row that survives comes back, and no other, under seeded damage."""

import os
import random
from itertools import product

import pytest

from corpora.damage import KINDS, damaged
from corpora.stores import SHAPES, fresh_copy
from corpora.truth import Truth
from storemend.store import NothingToSalvageError, check_store, salvage_store
from tests.stores import NOTES, NUMBERS, all_rows, make, overwrite, query, realistic, zero_pages


def salvaged(tmp_path, shape, kinds, seed, sessions=20):
    store = realistic(tmp_path / "store.db", shape, sessions, seed)
    truth, donor = Truth(store), fresh_copy(store, tmp_path / "donor.db")
    store.write_bytes(data := damaged(truth, *kinds, seed=seed))
    report = salvage_store(store, output=tmp_path / "out", schema_from=donor)
    score = truth.score(data, tmp_path / "out")
    assert report.verified and not score.flaws
    assert not report.lossless or report.rows_saved >= sum(map(len, truth.rows.values()))
    return score


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_one_kind_of_damage(tmp_path, shape, kind):
    score = salvaged(tmp_path, shape, [kind], seed=1)
    assert score.recall >= 0.995 and score.wrong == 0


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(n, marks=pytest.mark.soak) for n in range(16, 400))]
)
def test_several_kinds_at_once(tmp_path, seed):
    """A torn page's last deleted row looks live once its index is gone too, so one may slip in."""
    dice = random.Random(seed)
    score = salvaged(tmp_path, dice.choice(list(SHAPES)), dice.sample(list(KINDS), 3), seed % 3)
    assert score.wrong <= 2
    aside = tmp_path / "out.aside"
    set_aside = sum(map(len, all_rows(aside).values())) if aside.exists() else 0
    assert score.recovered + set_aside >= 0.99 * score.surviving


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.soak) for n in range(40, 2000))]
)
def test_random_bytes_anywhere_give_a_sound_database(tmp_path, seed):
    dice = random.Random(seed)
    store = realistic(tmp_path / "store.db", dice.choice(list(SHAPES)), sessions=5)
    pages = store.stat().st_size // 4096
    for _ in range(dice.choice((1, 5, 60))):
        page = dice.randrange(min(pages, dice.choice((12, pages))))
        within = dice.choice((dice.randrange(24), dice.randrange(4096), 4095 - dice.randrange(200)))
        overwrite(store, page * 4096 + within, dice.randbytes(dice.choice((1, 1, 2, 4, 40))))
    diagnosis = check_store(store, deep=True)
    assert diagnosis.state != "inconclusive" or "storemend salvage" in diagnosis.next_action
    try:
        report = salvage_store(store, output=tmp_path / "out")
    except NothingToSalvageError:
        pytest.fail("most rows are still there")
    assert report.verified
    assert report.left_to_app or check_store(tmp_path / "out", deep=True).state == "healthy"


@pytest.mark.parametrize(
    "masks", [(128, 1), pytest.param((2, 4, 8, 16, 32, 64, 255), marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("width", [60, 600, 6000])
def test_a_flipped_bit_before_a_row_s_text_costs_no_row_untold(tmp_path, width, masks):
    """No index lists the rows, so only the salvage's own count can show that one is gone."""
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, body TEXT); {NUMBERS.format(150)}
        INSERT INTO t SELECT 300 + i, printf('row %03d %.*c', i, {width}, 'x') FROM n""",
    )
    healthy = store.read_bytes()
    text = healthy.index(b"row 075")
    for at, mask in product(range(text - 8, text), masks):
        store.write_bytes(healthy)
        overwrite(store, at, bytes([healthy[at] ^ mask]))
        report = salvage_store(store, output=tmp_path / f"{at}-{mask}")
        (table,) = report.tables
        assert report.verified and not (report.lossless and table.rows_saved < 150), (at, mask)
        if table.lost is not None:
            assert table.rows_saved + report.rows_set_aside + table.lost >= 150, (at, mask)


def test_a_row_with_a_broken_chain_is_set_aside_with_its_page_and_reason(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, body TEXT);
        {NUMBERS.format(5)} INSERT INTO t SELECT i, printf('%.*c', 20000, 'x') FROM n""",
    )
    spans = Truth(store).trees["t"].spans
    zero_pages(store, [spans[1][2][0] // 4096 + 1, spans[3][-1][0] // 4096 + 1])
    report = salvage_store(store, output=tmp_path / "out")
    assert query(report.output, "SELECT id FROM t") == [(1,), (3,), (5,)]
    assert query(report.output, "SELECT name FROM sqlite_schema") == [("t",)]
    kept = "SELECT id, storemend_page, storemend_reason, substr(body, 1, 3) FROM from_t"
    assert query(report.aside, kept) == [
        (2, spans[1][0][0] // 4096 + 1, "its overflow chain is broken", "xxx"),
        (4, spans[3][0][0] // 4096 + 1, "part of it is overwritten with zeros or noise", "xxx"),
    ]


def test_deleted_rows_stay_deleted_when_root_and_freelist_are_both_lost(tmp_path):
    store = make(tmp_path / "store.db")
    make(store, "PRAGMA secure_delete=OFF; DELETE FROM notes WHERE id BETWEEN 100 AND 300")
    rows, trunk = all_rows(store), int.from_bytes(store.read_bytes()[32:36])
    zero_pages(store, [Truth(store).trees["notes"].root, trunk])
    salvage_store(store, output=tmp_path / "out")
    assert all_rows(tmp_path / "out") == rows


def test_an_older_copy_of_a_page_never_replaces_the_newer(tmp_path):
    store = make(tmp_path / "store.db")
    leaves = Truth(store).trees["notes"].leaves
    old_page = store.read_bytes()[(leaves[2] - 1) * 4096 :][:4096]
    make(store, "UPDATE notes SET body = replace(body, 'private', 'revised')")
    tree = Truth(store).trees["notes"]
    overwrite(store, (tree.leaves[9] - 1) * 4096, old_page)
    zero_pages(store, [tree.root])
    salvage_store(store, output=tmp_path / "out")
    ((saved, old),) = query(tmp_path / "out", "SELECT count(*), sum(body GLOB 'priv*') FROM notes")
    assert saved > 370 and old == 0


def test_twins_that_nothing_tells_apart_are_set_aside(tmp_path):
    fill = NUMBERS.format(200) + " INSERT INTO {} SELECT hex(randomblob(50)) FROM n;"
    tables = "CREATE TABLE a(x TEXT); CREATE TABLE b(x TEXT);"
    store = make(tmp_path / "store.db", tables + fill.format("a") + fill.format("b"))
    zero_pages(store, [2, 3])
    report = salvage_store(store, output=tmp_path / "out")
    assert (report.rows_saved, report.rows_set_aside) == (0, 400)
    reasons = query(report.aside, "SELECT DISTINCT storemend_reason FROM rows_1_columns_1")
    assert reasons == [("it could belong to any of a, b",)]


def test_a_row_that_breaks_a_constraint_costs_no_other(tmp_path):
    store = realistic(tmp_path / "store.db")
    before = all_rows(store)["messages"]
    make(store, "PRAGMA ignore_check_constraints=ON; UPDATE messages SET role='x' WHERE id = 5")
    report = salvage_store(store, output=tmp_path / "out")
    assert report.verified and all_rows(report.output)["messages"] == before[:4] + before[5:]
    ((id_, reason),) = query(report.aside, "SELECT id, storemend_reason FROM from_messages")
    assert id_ == 5 and "CHECK" in reason


@pytest.mark.posix
def test_an_unreadable_sector_is_a_lost_page(tmp_path, monkeypatch):
    store = make(tmp_path / "store.db")
    bad, pread = (Truth(store).trees["notes"].leaves[3] - 1) * 4096 + 2048, os.pread

    def failing(descriptor, size, start):
        if start <= bad < start + size:
            raise OSError(5, "Input/output error")
        return pread(descriptor, size, start)

    monkeypatch.setattr("storemend.store.fileformat.image.read_at", failing)
    report = salvage_store(store, output=tmp_path / "out")
    assert 395 <= report.rows_saved < 400 and "1 sector could not be read" in report.notes


def test_zeros_in_a_binary_value_are_found_and_its_table_is_told_from_an_untyped_one(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE vectors(id INTEGER PRIMARY KEY, v BLOB); CREATE TABLE loose(a, b);
        {NUMBERS.format(60)} INSERT INTO vectors SELECT i, randomblob(6000) FROM n;
        {NUMBERS.format(900)} INSERT INTO loose SELECT i, i FROM n""",
    )
    zero_pages(store, [2, 3, Truth(store).trees["vectors"].spans[7][-1][0] // 4096 + 1])
    report = salvage_store(store, output=tmp_path / "out")
    assert {table.name: table.rows_saved for table in report.tables} == {
        "vectors": 59,
        "loose": 900,
    }
    assert query(report.aside, "SELECT id FROM from_vectors") == [(8,)]


def test_numbers_that_look_like_a_freeblock_hide_no_rows(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"CREATE TABLE t(a); {NUMBERS.format(3000)} INSERT INTO t SELECT (1 << 40) + i FROM n",
    )
    truth = Truth(store)
    for leaf in truth.trees["t"].leaves:
        overwrite(store, (leaf - 1) * 4096, bytes(512))
    salvage_store(store, output=tmp_path / "out")
    score = truth.score(store.read_bytes(), tmp_path / "out")
    assert (score.recall, score.wrong) == (1, 0)


def test_without_index_or_freelist_unbroken_rowids_tell_live_pages_from_freed(tmp_path):
    store = make(tmp_path / "store.db", NOTES + "DROP INDEX by_body; VACUUM")
    make(store, "PRAGMA secure_delete=OFF; DELETE FROM notes WHERE id BETWEEN 130 AND 290")
    truth, trunk = Truth(store), int.from_bytes(store.read_bytes()[32:36])
    zero_pages(store, [truth.trees["notes"].root, trunk])
    report = salvage_store(store, output=tmp_path / "out")
    assert query(report.output, "SELECT count(*), max(id) FROM notes") == [(129, 129)]
    assert query(report.aside, "SELECT count(DISTINCT id) FROM from_notes WHERE id > 290") == [
        (110,)
    ]


@pytest.mark.parametrize("thief", ["first", "second"])
def test_a_page_that_two_tables_reach_goes_to_the_one_whose_index_lists_it(tmp_path, thief):
    table = "CREATE TABLE {0}(t UNIQUE); {1} INSERT INTO {0} SELECT hex(randomblob(40)) FROM n;"
    tables = (table.format(name, NUMBERS.format(200)) for name in ("first", "second"))
    store = make(tmp_path / "store.db", "".join(tables))
    rows, trees = all_rows(store), Truth(store).trees
    victim = trees["second" if thief == "first" else "first"]
    overwrite(store, (trees[thief].root - 1) * 4096 + 8, victim.leaves[-1].to_bytes(4))
    report = salvage_store(store, output=tmp_path / "out")
    assert report.lossless and all_rows(report.output) == rows


def test_a_narrower_tables_leaf_is_not_taken_for_rows_that_an_index_lists_by_chance():
    store = make(
        "store.db",
        f"""CREATE TABLE tags(chat, name); INSERT INTO tags VALUES (0, 'urgent');
        CREATE TABLE said(chat, body, sent); CREATE INDEX by_chat ON said(chat);
        {NUMBERS.format(300)} INSERT INTO said SELECT i / 50, printf('%.*c', 90, 'x'), i FROM n""",
    )
    trees = Truth(store).trees
    overwrite(store, (trees["said"].leaves[0] - 1) * 4096, store.read_bytes()[4096:8192])
    report = salvage_store(store, output="out")
    said = next(table for table in report.tables if table.name == "said")
    assert query("out", "SELECT count(*), count(sent) FROM said") == [(300 - said.lost,) * 2]


def test_long_rows_with_an_index_on_the_rowid_alone_outlive_their_root():
    store = make(
        "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, body); CREATE INDEX by_id ON t(id);
        {NUMBERS.format(40)} INSERT INTO t SELECT i, printf('%.*c', 5000, 'x') FROM n""",
    )
    zero_pages(store, [2])
    assert salvage_store(store, output="out").rows_saved == 40
