"""A healthy file comes back exactly, and so does one whose header alone is ruined."""

from contextlib import closing

import apsw
import pytest

from storemend.store import salvage_store
from tests.stores import NUMBERS, all_rows, copy_opened, make, overwrite, query, ruin_header

EVERYTHING = f"""
PRAGMA user_version=-5; PRAGMA application_id=77;
CREATE TABLE plain(a, b TEXT, c REAL, d BLOB);
{NUMBERS.format(150)} INSERT INTO plain(rowid, a, b, c, d)
  SELECT (i - 75) * 999999999999, i, printf('%.*c', i * i % 5000, 'é'), i, zeroblob(i * 9) FROM n;
INSERT INTO plain(rowid, a, b) VALUES (9223372036854775807, 1e999, CAST(x'00d8ff00' AS TEXT)),
  (-9223372036854775808, x'', '');
ALTER TABLE plain ADD COLUMN added DEFAULT 'later';
CREATE INDEX by_expression ON plain(length(b) DESC, a) WHERE a > 3;
CREATE TABLE "odd ""name"" ;"(v TEXT, "key" TEXT COLLATE NOCASE, n INT,
  PRIMARY KEY (n DESC, "key")) STRICT, WITHOUT ROWID;
{NUMBERS.format(400)} INSERT INTO "odd ""name"" ;"
  SELECT printf('%.*c', i * 37 % 3000, 'v'), char(65 + i % 2 * 32 + i % 26) || i, i % 7 FROM n;
CREATE TABLE counted(id INTEGER PRIMARY KEY AUTOINCREMENT, twice AS (n * 2), n UNIQUE,
  kept AS (n + 1) STORED);
INSERT INTO counted(n) VALUES (1), (2), (3); DELETE FROM counted WHERE n = 3;
CREATE TABLE hidden(rowid, _rowid_, oid); INSERT INTO hidden VALUES (7, 8, 9);
CREATE TABLE empty(x); CREATE TABLE audit(x);
CREATE TRIGGER audits AFTER INSERT ON plain BEGIN INSERT INTO audit VALUES (1); END;
CREATE VIEW long AS SELECT '{"long " * 2000}' AS text;
CREATE VIRTUAL TABLE five USING fts5(t); INSERT INTO five VALUES ('one two'), ('three');
CREATE VIRTUAL TABLE four USING fts4(t); INSERT INTO four VALUES ('one two');
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (1, 2, 3);
ANALYZE;"""
SETTINGS = ("page_size", "encoding", "user_version", "application_id", "auto_vacuum")


def facts(path):
    with copy_opened(path) as db:
        assert db.pragma("integrity_check") == "ok"
        return (
            all_rows(path),
            [db.pragma(name) for name in SETTINGS],
            db.execute("SELECT type, name, tbl_name, sql FROM sqlite_schema").fetchall(),
            db.execute("SELECT rowid FROM plain").fetchall(),
            db.execute("SELECT * FROM sqlite_sequence, sqlite_stat1").fetchall(),
            db.execute("SELECT rowid FROM five('two')").fetchall(),
            path.read_bytes()[20],
        )


@pytest.mark.parametrize(
    "settings",
    [
        *(f"page_size={512 << n}" for n in range(8)),
        "encoding='UTF-16le'",
        "encoding='UTF-16be'",
        "auto_vacuum=FULL; PRAGMA page_size=512",
        "auto_vacuum=INCREMENTAL",
        "journal_mode=WAL",
    ],
)
@pytest.mark.parametrize("reserved", [0, 32])
def test_everything_comes_back(tmp_path, settings, reserved):
    def reserve(db):
        db.reserve_bytes("main", reserved)

    store = make(tmp_path / "store.db", f"PRAGMA {settings}; {EVERYTHING}", reserve)
    expected, mode = facts(store), query(store, "PRAGMA journal_mode")
    report = salvage_store(store, output=tmp_path / "out")
    assert report.verified and report.lossless and not report.aside and not report.rebuilt
    assert facts(tmp_path / "out") == expected
    assert query(tmp_path / "out", "PRAGMA journal_mode") == mode

    report = salvage_store(ruin_header(store), output=tmp_path / "again")
    assert report.lossless and not any("shorter" in note for note in report.notes)
    assert facts(tmp_path / "again") == expected

    report = salvage_store(overwrite(store, 0, bytes(100)), output=tmp_path / "third")
    assert all_rows(tmp_path / "third") == expected[0]
    assert any("user_version" in note for note in report.notes)


def test_a_database_without_tables_comes_back(tmp_path):
    store = make(tmp_path / "store.db", "PRAGMA user_version=3")
    assert salvage_store(store, output=tmp_path / "out").verified
    assert query(tmp_path / "out", "PRAGMA user_version") == [(3,)]


def test_values_that_look_like_damage_come_back(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(a, b); {NUMBERS.format(60)} INSERT INTO t SELECT * FROM (
        SELECT randomblob(i * 150), CAST(randomblob(i * 99) AS TEXT) FROM n UNION ALL
        SELECT CAST(printf('%.*c', i * 50, 'a') || zeroblob(2000) AS BLOB), zeroblob(900) FROM n
        UNION ALL SELECT printf('%.*c', i * 31, 'a') || CAST(zeroblob(1500) AS TEXT), 0 FROM n
        UNION ALL
        SELECT printf('%.*c', i * 512, 'b') || CAST(randomblob(1500) AS TEXT), 0 FROM n)""",
    )
    assert salvage_store(store, output=tmp_path / "out").lossless
    assert all_rows(tmp_path / "out") == all_rows(store)


def test_the_output_takes_further_writes(tmp_path):
    store = make(tmp_path / "store.db", f"PRAGMA auto_vacuum=FULL; {EVERYTHING}")
    salvage_store(store, output=tmp_path / "out")
    with closing(apsw.Connection(str(tmp_path / "out"))) as db:
        db.execute('DELETE FROM plain WHERE a % 3; DELETE FROM "odd ""name"" ;" WHERE n < 5')
        db.execute("DROP VIEW long; DROP TABLE empty; INSERT INTO counted(n) VALUES (4)")
        assert db.pragma("integrity_check") == "ok" and db.last_insert_rowid() == 4


@pytest.mark.soak
@pytest.mark.parametrize("auto_vacuum", ["FULL", "INCREMENTAL", "NONE"])
def test_the_lock_byte_page_is_passed_over(tmp_path, auto_vacuum):
    store = make(
        tmp_path / "store.db",
        f"""PRAGMA page_size=1024; PRAGMA auto_vacuum={auto_vacuum}; CREATE TABLE t(a);
        {NUMBERS.format(1100)} INSERT INTO t SELECT printf('%.*c', 1000000, 'x') FROM n""",
    )
    report = salvage_store(store, output=tmp_path / "out")
    assert report.verified and report.lossless and report.rows_saved == 1100
