"""SQL and names in a store are data."""

import os

import pytest

from tests.stores import NOTES, make, query, zero_pages
from tests.support import storemend

FOR_EVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def crafted(folder, sql):
    def insert(db):
        db.execute(f"{NOTES} CREATE TABLE x(a); PRAGMA writable_schema=ON")
        db.execute("UPDATE sqlite_schema SET sql = ? WHERE name = 'x'", (sql,))

    return make(folder / "store.db", "", insert)


@pytest.mark.parametrize(
    "sql",
    [
        "ATTACH 'planted' AS p",
        "CREATE TABLE x(a); ATTACH 'planted' AS p; CREATE TABLE p.t(a)",
        "CREATE TABLE x(a); VACUUM INTO 'planted'",
        "CREATE VIRTUAL TABLE x USING fts5(a); VACUUM INTO 'planted'",
        f"CREATE TABLE x AS {FOR_EVER} SELECT i FROM n",
        "CREATE TABLE x(a CHECK (load_extension('planted')))",
        "CREATE TEMP TABLE x(a)",
        "CREATE TABLE temp.x(a)",
    ],
)
def test_a_schema_cannot_act(tmp_path, sql):
    store = crafted(tmp_path, sql)
    storemend("doctor", "--deep", store, cwd=tmp_path)
    assert storemend("salvage", store, "-o", "out", cwd=tmp_path).code == 0
    assert not any("planted" in name for name in os.listdir(tmp_path))
    assert query(tmp_path / "out", "SELECT count(*) FROM notes") == [(400,)]


def test_an_endless_view_under_a_full_text_index_is_stopped(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE VIEW v AS {FOR_EVER} SELECT i AS id, 'x' AS t FROM n WHERE i < 0;
        CREATE VIRTUAL TABLE f USING fts5(t, content=v, content_rowid=id)""",
    )
    assert "not compared" in storemend("doctor", "--deep", store).out
    assert "could not be rebuilt" in storemend("salvage", store, "-o", "out").out


def test_names_put_no_control_code_on_the_terminal(tmp_path):
    store = make(tmp_path / "store.db", NOTES.replace("notes", '"a\x1b]0;x\x07\nb"'))
    zero_pages(store, [5, 6, 9])
    for words in (["doctor", "--deep"], ["salvage", "-o", "out"], ["doctor", "--repair", "-v"]):
        result = storemend(*words, store)
        assert not set("\x1b\x07") & set(result.out + result.err)
    assert "a\\x1b]0;x\\x07\\nb" in result.out
