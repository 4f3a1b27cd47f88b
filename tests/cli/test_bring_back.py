"""Rows set aside go back into their tables on request, and replace nothing."""

from pathlib import Path

import pytest

from corpora.truth import Truth
from storemend.store import check_store
from tests.faults import FAULTS, steps_of, with_fault
from tests.stores import NUMBERS, all_rows, make, overwrite, query, zero_pages
from tests.support import contents, next_action, paste, storemend

TALK = """PRAGMA journal_mode=WAL; CREATE TABLE chat(id TEXT PRIMARY KEY);
    CREATE TABLE said(id INTEGER PRIMARY KEY, chat REFERENCES chat, body TEXT);
    CREATE VIRTUAL TABLE f USING fts5(body, content=said, content_rowid=id);
    CREATE TRIGGER feed AFTER INSERT ON said BEGIN
      INSERT INTO f(rowid, body) VALUES (new.id, new.body); END;"""


@pytest.fixture
def salvaged():
    """Its WAL broke before the commits of a conversation, whose rows were then set aside."""
    store = make("it's.db", TALK)
    commits = """INSERT INTO chat VALUES ('first'); PRAGMA user_version=1;
        INSERT INTO chat VALUES ('second'); INSERT INTO said VALUES (1, 'second', 'hello there')"""
    rows = all_rows(make(store, commits, keep_wal=True))
    overwrite(f"{store}-wal", 32 + 2 * 4120 + 500, b"!")
    result = storemend("salvage", store, "-o", "out's")
    (advice,) = [line for line in result.out.splitlines() if "bring-back" in line]
    return advice, rows


def test_the_printed_command_brings_rows_back_once_and_they_can_be_searched(salvaged):
    advice, rows = salvaged
    make("out's", "PRAGMA user_version=5", keep_wal=True)
    before = contents(Path.cwd())
    assert "would add 2 rows" in paste(f"{advice} --dry-run").out and contents(Path.cwd()) == before
    assert "added 2 rows" in paste(advice).out and all_rows("out's") == rows
    assert query("out's", "SELECT rowid FROM f('hello')") == [(1,)]
    assert "added 0 rows" in paste(advice).out and check_store("out's", deep=True).ok


def test_a_row_whose_key_the_app_has_used_again_is_left_out(salvaged):
    make("out's", "INSERT INTO said VALUES (1, 'first', 'newer')")
    done = storemend("bring-back", "out's.aside", "--into", "out's", "--json").json
    assert ("said", "key taken by another row") in {
        (g["table"], g["outcome"]) for g in done["groups"]
    }
    assert query("out's", "SELECT body FROM said") == [("newer",)]


def test_a_row_whose_parent_is_missing_is_left_out(salvaged):
    make("out's.aside", "DELETE FROM from_chat")
    result = storemend("bring-back", "out's.aside", "--into", "out's")
    assert "parent missing" in result.out and not query("out's", "SELECT * FROM said")


def test_a_partial_row_comes_only_when_asked_for():
    store = make(
        "store.db", "CREATE TABLE t(body); INSERT INTO t VALUES (printf('%.*c', 9000, 'x'))"
    )
    zero_pages(store, [Truth(store).trees["t"].spans[0][1][0] // 4096 + 1])
    storemend("salvage", store, "-o", "out")
    result = storemend("bring-back", "out.aside", "--into", "out")
    assert "added 0 rows" in result.out and paste(next_action(result)).code == 0
    assert query("out", "SELECT substr(body, 1, 3) FROM t") == [("xxx",)]


def test_rows_of_an_unknown_table_go_where_the_user_says():
    fill = f"{NUMBERS.format(200)} INSERT INTO a SELECT hex(randomblob(50)) FROM n"
    store = make("store.db", f"CREATE TABLE a(x TEXT); CREATE TABLE b(x TEXT); {fill}")
    rows = all_rows(store)
    zero_pages(store, [2, 3])
    storemend("salvage", store, "-o", "out")
    words = ("bring-back", "out.aside", "--into", "out")
    assert "rows_1_columns_1" in storemend(*words).out
    assert storemend(*words, "--table", "rows_1_columns_1", "c").code == 1
    assert (
        storemend(*words, "--table", "rows_1_columns_1", "a").code == 0 and all_rows("out") == rows
    )


def test_another_database_is_sent_to_merge():
    result = storemend("bring-back", make("old.db"), "--into", make("new.db"))
    assert result.code == 1 and paste(next_action(result)).code == 0


@pytest.mark.parametrize("fault", FAULTS[:2])
def test_a_fault_at_the_commit_adds_nothing_and_the_next_run_all(salvaged, fault):
    words, before = ("bring-back", "out's.aside", "--into"), all_rows("out's")
    for rehearsal in ("first", "second"):  # Only the first makes the folders of all backups.
        storemend("salvage", "it's.db", "-o", rehearsal)
        commit = [step[0] for step in steps_of(*words, rehearsal)].index("commit")
    with_fault(commit, fault, *words, "out's")
    assert all_rows("out's") == before
    assert storemend(*words, "out's").code == 0 and all_rows("out's") == salvaged[1]
