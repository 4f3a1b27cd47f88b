from corpora.stores import fresh_copy
from storemend.store import salvage_store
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
    assert (report.rows_saved, report.rows_set_aside, report.lossless) == (0, 300, False)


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
