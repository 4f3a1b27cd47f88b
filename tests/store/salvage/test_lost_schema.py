import pytest

from corpora.stores import fresh_copy
from corpora.truth import Truth
from storemend.store import salvage_store
from storemend.store.fileformat.records import INTEGER, NULL, TEXT
from storemend.store.salvage.survey.alignment import align
from tests.stores import NOTES, NUMBERS, all_rows, make, overwrite, query, realistic, zero_pages
from tests.support import next_action, paste, storemend

MANY_TABLES = "".join(f"CREATE TABLE t{n}(a /* {'.' * 300} */);" for n in range(40))


def test_stray_schema_pages_outlive_the_first_page(tmp_path):
    store = make(tmp_path / "store.db", MANY_TABLES + NOTES)
    rows = all_rows(store)
    zero_pages(store, [1])
    report = salvage_store(store, output=tmp_path / "out")
    assert report.schema == "recovered" and all_rows(report.output) == rows


def test_a_later_donor_with_other_roots_serves(tmp_path):
    store = make(tmp_path / "store.db")
    later = """CREATE TABLE newer(x INTEGER NOT NULL); PRAGMA user_version=8;
        CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT, pinned INT DEFAULT 7);
        CREATE INDEX by_body ON notes(body)"""
    zero_pages(store, [1])
    donor = make(tmp_path / "donor.db", later)
    report = salvage_store(store, output=tmp_path / "out", schema_from=donor)
    assert report.schema == "donor" and report.lossless
    totals = "SELECT count(*), sum(pinned), sum(body GLOB 'private*') FROM notes"
    assert query(report.output, totals) == [(400, 2800, 400)]


def test_the_stores_own_definition_beats_the_donors_column_order(tmp_path):
    store = make(
        tmp_path / "store.db",
        "CREATE TABLE t(a TEXT, b TEXT); INSERT INTO t VALUES ('a', 'b'); CREATE INDEX i ON t(b)",
    )
    overwrite(store, store.read_bytes().index(b"CREATE INDEX"), b"######")
    donor = make(tmp_path / "donor.db", "CREATE TABLE t(b TEXT, a TEXT); CREATE INDEX i ON t(b)")
    report = salvage_store(store, output=tmp_path / "out", schema_from=donor)
    assert query(report.output, "SELECT a, b FROM t INDEXED BY i WHERE b = 'b'") == [("a", "b")]


def test_a_donor_whose_columns_stand_in_another_order_shifts_no_field(tmp_path):
    rows = f"{NUMBERS.format(300)} INSERT INTO t SELECT 'words ' || i, i FROM n"
    store = make(tmp_path / "store.db", f"CREATE TABLE t(body TEXT, at INTEGER); {rows}")
    zero_pages(store, [1])
    donor = make(tmp_path / "donor.db", "CREATE TABLE t(at INTEGER, body TEXT)")
    report = salvage_store(store, output=tmp_path / "out", schema_from=donor)
    assert report.lossless and "told by their types" in report.notes[-1]
    assert query(report.output, "SELECT count(*) FROM t WHERE body = 'words ' || at") == [(300,)]


def test_a_donor_whose_order_cannot_be_told_fails_and_keeps_the_rows(tmp_path):
    rows = f"{NUMBERS.format(300)} INSERT INTO t SELECT 'words', i, 'model' FROM n"
    store = make("store.db", f"CREATE TABLE t(body TEXT, at INT NOT NULL, model TEXT); {rows}")
    zero_pages(store, [1])
    donor = make("donor.db", "CREATE TABLE t(body TEXT, model TEXT, at INT NOT NULL)")
    result = storemend("salvage", store, "-o", "out", "--schema-from", donor, "--json")
    assert (result.code, result.json["rows_saved"], result.json["rows_set_aside"]) == (1, 0, 300)


T, N, ANY_T, ANY_N = TEXT, INTEGER, TEXT | NULL, INTEGER | NULL


@pytest.mark.parametrize(
    ("stored", "donor", "required", "order"),
    [
        ([T, T], [T, ANY_N, ANY_T], {0}, [0, 2]),
        ([T, N, T], [T, ANY_T, N], {0, 2}, [0, 2, 1]),
        ([T, N, T], [ANY_T, ANY_T, N], {2}, None),
        ([T, NULL, N], [T, ANY_T, ANY_T, N], {0, 3}, [0, 1, 3]),
        ([T, T], [T, N], {0}, None),
    ],
)
def test_stored_columns_are_matched_only_if_one_way_fits(stored, donor, required, order):
    assert align(stored, donor, required) == order


LOST = {
    "its index is left": "DELETE FROM sqlite_schema WHERE name = 'notes'",
    "nothing names it": "DELETE FROM sqlite_schema WHERE tbl_name = 'notes'",
    "its own tables are left": "DELETE FROM sqlite_schema WHERE name = 'f'",
}


@pytest.mark.parametrize("how", LOST)
def test_a_definition_that_a_sound_schema_lacks_comes_from_the_donor(how):
    search = "CREATE VIRTUAL TABLE f USING fts5(t); INSERT INTO f VALUES ('found');"
    store = make("store.db", NOTES + search)
    rows, donor = (
        all_rows(store),
        make(fresh_copy(store, "donor.db"), "CREATE TABLE newer(a, b, c)"),
    )
    make(store, f"PRAGMA writable_schema=ON; {LOST[how]}")
    alone = salvage_store(store, output="alone")
    assert not alone.lossless and (alone.schema == "partial" or how == "nothing names it")
    report = salvage_store(store, output="out", schema_from=donor)
    assert report.lossless and all_rows("out") == rows
    assert query("out", "SELECT t FROM f('found')") == [("found",)]


def test_a_destroyed_leaf_of_the_schema_is_never_called_recovered():
    store = make("store.db", NOTES + MANY_TABLES)
    zero_pages(store, Truth(store).trees["sqlite_schema"].leaves[1:2])
    assert salvage_store(store, output="out").schema == "partial"


def test_indexes_are_told_from_a_table_without_rowid_by_the_rows_that_they_name():
    tables = "CREATE TABLE t(a TEXT, b TEXT); CREATE TABLE kv(k TEXT PRIMARY KEY, v) WITHOUT ROWID;"
    indexes = "CREATE INDEX by_a ON t(a); CREATE INDEX by_b ON t(b);"
    fill = f"{NUMBERS.format(30)} INSERT INTO t SELECT 'a' || i, 'b' || i FROM n;"
    store = make("store.db", f"{tables} {fill} INSERT INTO kv VALUES ('n', 3); ANALYZE; {indexes}")
    rows = all_rows(store)
    zero_pages(store, [1])
    salvage_store(store, output="out", schema_from=make("donor.db", tables + indexes))
    assert all_rows("out") == rows


def test_with_no_schema_the_rows_are_saved_by_shape(tmp_path):
    store = make(tmp_path / "store.db")
    zero_pages(store, [1])
    report = salvage_store(store, output=tmp_path / "out")
    assert report.schema == "none" and "repair" in report.next_action
    saved = "SELECT count(DISTINCT storemend_rowid), sum(c1 GLOB 'private*') FROM rows_2_columns_1"
    assert query(report.output, saved) == [(400, 400)]


def test_printed_commands_lead_from_a_lost_schema_to_the_history(tmp_path):
    store = realistic(tmp_path / "app/store.db")
    rows, fresh = all_rows(store), fresh_copy(store, tmp_path / "fresh.db")
    zero_pages(store, [1])
    result = storemend("doctor", "--repair", "--reinstate", store)
    assert result.code == 1 and not store.exists()
    fresh.rename(store)
    assert paste(next_action(result)).code == 0
    assert all_rows(store) == rows
