"""Virtual tables, and what only a store's own app can supply."""

import sqlite3
from contextlib import closing

import apsw
import pytest

from corpora.truth import Truth
from storemend.store import check_store, salvage_store
from tests.stores import NUMBERS, make, query, ruin_header, zero_pages

WORDS = NUMBERS.format(900) + " INSERT INTO {} SELECT 'word' || i || ' common text' FROM n"


def lose_a_leaf(store, name):
    leaves = Truth(store).trees[name].leaves
    zero_pages(store, [leaves[len(leaves) // 2]])


@pytest.mark.parametrize(
    ("module", "shadow"),
    [
        ("fts5", "data"),
        ("fts5", "content"),
        ("fts5", "config"),
        ("fts4", "segdir"),
        ("fts3", "content"),
    ],
)
def test_an_index_that_stores_its_text_is_rebuilt_from_it(tmp_path, module, shadow):
    create = f"CREATE VIRTUAL TABLE f USING {module}(t);"
    store = make(tmp_path / "store.db", create + WORDS.format("f"))
    lose_a_leaf(store, f"f_{shadow}")
    report = salvage_store(store, output=tmp_path / "out")
    assert report.rebuilt == ("f",) and (report.rows_saved == 900) == (shadow != "content")
    found = query(report.output, "SELECT count(*) FROM f WHERE f MATCH 'common'")
    assert found == [(report.rows_saved,)] and check_store(report.output, deep=True).ok


def test_a_damaged_index_without_text_is_emptied_and_left_to_the_app(tmp_path):
    create = "CREATE VIRTUAL TABLE f USING fts5(t, content='');"
    store = make(tmp_path / "store.db", create + WORDS.format("f"))
    lose_a_leaf(store, "f_data")
    report = salvage_store(store, output=tmp_path / "out")
    assert "the app must fill it again" in report.left_to_app[0]
    assert check_store(report.output, deep=True).ok


def test_an_rtree_is_rebuilt_from_its_surviving_nodes(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE VIRTUAL TABLE r USING rtree(id, low, high, +name);
        {NUMBERS.format(900)} INSERT INTO r SELECT i, i, i + 1, 'n' || i FROM n""",
    )
    lose_a_leaf(store, "r_node")
    report = salvage_store(store, output=tmp_path / "out")
    ((count, right),) = query(
        report.output, "SELECT count(*), sum(name = 'n' || (low + 0 | 0)) FROM r"
    )
    assert 600 < count == right < 900 and check_store(report.output, deep=True).ok


@pytest.mark.parametrize("using", ["vec0(embedding float[4])", "fts5(t, tokenize=jieba)"])
def test_a_virtual_table_that_needs_an_extension_is_carried_over(tmp_path, using):
    definition = f"CREATE VIRTUAL TABLE v USING {using}"
    store = make(
        tmp_path / "store.db",
        f"""CREATE VIRTUAL TABLE v USING fts5(t); {WORDS.format("v")}; PRAGMA writable_schema=ON;
        UPDATE sqlite_schema SET sql = '{definition}' WHERE name = 'v'""",
    )
    blocks = query(store, "SELECT * FROM v_data")
    assert check_store(store, deep=True).ok
    report = salvage_store(ruin_header(store), output=tmp_path / "out")
    assert report.verified and "carried over" in report.left_to_app[0]
    assert query(report.output, "SELECT * FROM v_data") == blocks
    assert query(report.output, "SELECT sql FROM sqlite_schema WHERE name = 'v'") == [(definition,)]


def the_apps_own(db):
    db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
    db.create_scalar_function("shout", str.upper, deterministic=True)


@pytest.mark.parametrize("lost", [None, "t", "keyed"])
def test_the_apps_own_collation_and_function_are_carried_over(tmp_path, lost):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(a TEXT CHECK (shout(a) != a)); CREATE INDEX loud ON t(shout(a));
        CREATE UNIQUE INDEX reversed ON t(a COLLATE backwards); {WORDS.format("t")};
        CREATE TABLE keyed(k COLLATE backwards PRIMARY KEY) WITHOUT ROWID;
        {WORDS.format("keyed")}""",
        the_apps_own,
    )
    assert check_store(store, deep=True).ok
    if lost:
        with closing(apsw.Connection(str(store))) as db:
            the_apps_own(db)
            leaf = f"SELECT pageno FROM dbstat WHERE name = '{lost}' AND pagetype = 'leaf'"
            zero_pages(store, db.execute(leaf).fetchall()[2])
    report = salvage_store(store, output=tmp_path / "out")
    assert report.verified and report.rows_saved > 1600 and report.lossless == (not lost)
    assert len(report.left_to_app) == (2 if lost == "t" else 0)
    with closing(apsw.Connection(str(report.output))) as db:
        the_apps_own(db)
        db.execute("REINDEX t" if lost == "t" else "")
        assert db.pragma("integrity_check") == "ok"


def test_a_rebuild_keeps_the_apps_settings(tmp_path):
    create = "CREATE VIRTUAL TABLE f USING fts5(t); INSERT INTO f(f, rank) VALUES ('automerge', 8);"
    store = make(tmp_path / "store.db", create + WORDS.format("f"))
    lose_a_leaf(store, "f_data")
    report = salvage_store(store, output=tmp_path / "out")
    assert query(report.output, "SELECT * FROM f_config") == [("automerge", 8), ("version", 4)]


def by_an_older_sqlite(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.executescript(sql) if ";" in sql else db.execute(sql).fetchall()


@pytest.mark.skipif(sqlite3.sqlite_version_info >= (3, 48), reason="needs an older SQLite")
@pytest.mark.parametrize("content", ["", ", content=said"])
def test_a_trigram_index_stays_as_the_apps_older_sqlite_wants_it(tmp_path, content):
    store, compare = tmp_path / "store.db", "INSERT INTO f(f, rank) VALUES ('integrity-check', 1)"
    by_an_older_sqlite(
        store,
        f"""CREATE TABLE said(t); {WORDS.format("said")};
        INSERT INTO said VALUES (char(0) || 'json:an image'), ('before' || char(0) || 'after');
        CREATE VIRTUAL TABLE f USING fts5(t, tokenize=trigram {content});
        INSERT INTO f(rowid, t) SELECT rowid, t FROM said""",
    )
    assert check_store(store).ok and check_store(store, deep=True).ok
    assert not salvage_store(store, output=tmp_path / "copy").rebuilt
    for name in (store, tmp_path / "copy"):  # A salvage of a salvage must know it too.
        lose_a_leaf(name, "f_data")
        assert not check_store(name).ok
        report = salvage_store(name, output=f"{name}.out")
        assert report.rebuilt == ("f",) and by_an_older_sqlite(report.output, compare) == []


def test_a_trigram_index_that_lacks_a_row_is_still_called_corrupt(tmp_path):
    store = make(
        tmp_path / "store.db",
        """CREATE VIRTUAL TABLE f USING fts5(t, tokenize=trigram);
        INSERT INTO f VALUES ('some' || char(0) || 'words'); UPDATE f_content SET c0 = 'others'""",
    )
    assert check_store(store).state == "corrupt"


def test_a_deep_check_names_text_that_no_app_can_decode(tmp_path):
    store = make(
        tmp_path / "store.db",
        """CREATE TABLE prompts(a, b, c);
        INSERT INTO prompts VALUES (x'ff', CAST(x'e29c' AS TEXT), 'é')""",
    )
    (note,) = check_store(store, deep=True).notes
    assert "prompts holds text that is not valid UTF-8, in b;" in note
