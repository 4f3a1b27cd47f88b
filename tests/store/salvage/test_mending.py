"""What a repair gets from a salvage: the evidence, the output to mend, and several backups."""

import os
import shutil

import pytest

from corpora.truth import Truth
from storemend.store import check_store
from storemend.store.fs.fileset import FileSet
from storemend.store.progress import silent
from storemend.store.salvage.salvaging import Options, salvage_set
from storemend.store.sql.full_text import resync_full_text
from storemend.store.sql.mending import open_for_mending
from tests.stores import NUMBERS, all_rows, make, overwrite, query, zero_pages

TALK = """CREATE TABLE talk(id TEXT PRIMARY KEY, chat TEXT, at INTEGER, body TEXT) {};
    CREATE INDEX by_chat ON talk(chat, at + 0, at);"""
FILL = f"""{NUMBERS.format(900)} INSERT INTO talk
    SELECT printf('m%04d', i), 'c' || (i / 50), i, printf('said %d %.*c', i, 120, 'x') FROM n;"""
KINDS = ["", "WITHOUT ROWID"]


def salvage(store, mend=None, **options):
    output = store.with_name("out")
    return salvage_set(FileSet(store), output, silent, Options(mend=mend, **options))


def remnants(store, table="talk", **options):
    found = []
    salvage(store, lambda out: found.extend(out.evidence.remnants(table)), **options)
    return found


def ids(path):
    return {name for (name,) in query(path, "SELECT id FROM talk")}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("index_root_lost", [False, True])
def test_index_entries_tell_each_lost_row_and_no_deleted_one(tmp_path, kind, index_root_lost):
    store = make(tmp_path / "store.db", TALK.format(kind) + FILL)
    make(store, "PRAGMA secure_delete=OFF; DELETE FROM talk WHERE at % 7 = 0 OR at > 600")
    before, leaves = ids(store), Truth(store).trees["talk"].leaves
    roots = query(store, "SELECT rootpage FROM sqlite_schema WHERE type = 'index'")
    zero_pages(store, [*leaves[3:5], *(root for (root,) in roots if index_root_lost)])
    found = remnants(store, "TALK")
    lost = sorted(before - ids(tmp_path / "out"))
    expected = [{"id": n, "chat": f"c{int(n[1:]) // 50}", "at": int(n[1:])} for n in lost]
    assert len(lost) > 20 and len(found) >= len(lost) - 2 * index_root_lost
    assert all(any(r.values.items() <= row.items() for row in expected) for r in found)
    assert sum(r.values in expected for r in found) >= len(lost) - 2 * index_root_lost


def test_a_row_with_a_torn_chain_keeps_its_other_columns_and_the_start_of_its_text(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, role TEXT, body TEXT, at INTEGER);
        {NUMBERS.format(5)}
        INSERT INTO t SELECT i, 'user', printf('%.*c', 9000, 'é'), 700 + i FROM n""",
    )
    spans = Truth(store).trees["t"].spans
    zero_pages(store, [spans[1][2][0] // 4096 + 1])
    overwrite(store, (spans[3][2][0] // 4096) * 4096 + 1024, bytes(512))
    broken, overwritten = remnants(store, "t")
    assert broken.values == {"id": 2, "role": "user"}
    assert overwritten.values == {"id": 4, "role": "user", "at": 704}
    for remnant in (broken, overwritten):
        assert set(remnant.cut["body"]) == {"é"} and 2000 < len(remnant.cut["body"]) < 9000


def test_the_rows_that_an_old_leaf_lacks_are_told_by_its_index(tmp_path):
    store = make(tmp_path / "store.db", TALK.format("") + FILL)
    leaf = Truth(store).trees["talk"].leaves[-1]
    old = store.read_bytes()[(leaf - 1) * 4096 :][:4096]
    make(store, "INSERT INTO talk VALUES ('last', 'c', 901, 'words')")
    (remnant,) = remnants(overwrite(store, (leaf - 1) * 4096, old))
    assert remnant == (901, {"id": "last", "chat": "c", "at": 901}, {})


@pytest.mark.parametrize("short_by", [1, 5, 300, 700])
def test_what_the_end_of_a_file_cuts_off_is_never_called_whole(tmp_path, short_by):
    row = "INSERT INTO t VALUES (printf('%.*c', 900, 'x'), 1790000000123)"
    store = make(tmp_path / "store.db", f"CREATE TABLE t(body TEXT, at INTEGER); {row}; {row}")
    os.truncate(store, 8192 - short_by)
    (remnant,) = remnants(store, "t")
    assert "at" not in remnant.values
    assert {**remnant.values, **remnant.cut}["body"] == "x" * min(900, 906 - short_by)
    assert ("body" in remnant.cut) == (short_by > 6)


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_row_that_damage_took_may_be_lacking(tmp_path, kind):
    store = make(tmp_path / "store.db", TALK.format(kind) + FILL + "CREATE TABLE other(a)")
    make(store, "DELETE FROM talk WHERE at % 7 = 0")
    before, lacking = ids(store), set()
    zero_pages(store, Truth(store).trees["talk"].leaves[3:5])

    def ask(out):
        names = (f"m{n:04}" for n in range(1000))
        lacking.update(n for n in names if out.evidence.may_lack("talk", {"id": n, "at": -1}))
        assert out.evidence.damaged == {"talk"} and not out.evidence.may_lack("other", {"a": 1})
        assert not out.evidence.may_lack("talk", {"chat": "c17"})

    salvage(store, ask)
    assert lacking and lacking == before - ids(tmp_path / "out")


@pytest.mark.parametrize("kind", KINDS)
def test_backups_fill_newest_first_by_name_and_bring_no_deleted_row_back(tmp_path, kind):
    store = make(tmp_path / "store.db", TALK.format(kind) + FILL)
    older = shutil.copy(store, tmp_path / "older.db")
    make(store, "UPDATE talk SET body = 'SAID' || substr(body, 5) WHERE at % 2")
    newer = make(
        tmp_path / "newer.db",
        f"""CREATE TABLE talk(body, extra, at, chat, id PRIMARY KEY); ATTACH '{store}' AS s;
        INSERT INTO talk(rowid, body, at, chat, id) SELECT at, body, at, chat, id FROM s.talk
        WHERE at % 2""",
    )
    make(store, "DELETE FROM talk WHERE at % 7 = 0")
    rows = all_rows(store)
    zero_pages(store, Truth(store).trees["talk"].leaves[3:5])
    (tmp_path / "junk").write_text("no database" * 99)
    assert remnants(store, fill_from=[tmp_path / "junk", newer, older], lenient=True) == []
    assert all_rows(tmp_path / "out") == rows


def test_a_damaged_snapshot_gives_the_rows_that_it_still_has(tmp_path):
    store = make(tmp_path / "store.db", TALK.format("") + FILL)
    snapshot, leaves = shutil.copy(store, tmp_path / "old.db"), Truth(store).trees["talk"].leaves
    zero_pages(snapshot, leaves[3:4]), zero_pages(store, [leaves[3], leaves[9]])
    (table,) = salvage(store, fill_from=[snapshot]).tables
    assert 0 < table.filled_from_backup < table.lost


def test_the_children_of_a_deleted_parent_are_not_filled_in(tmp_path):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE chat(id INTEGER PRIMARY KEY); INSERT INTO chat VALUES (0), (1);
        CREATE TABLE said(chat REFERENCES chat, body);
        {NUMBERS.format(400)} INSERT INTO said SELECT i % 2, printf('%.*c', 99, 'x') FROM n""",
    )
    backup = shutil.copy(store, tmp_path / "backup.db")
    make(store, "DELETE FROM said WHERE chat = 1; DELETE FROM chat WHERE id = 1")
    rows = all_rows(store)
    zero_pages(store, Truth(store).trees["said"].leaves[2:4])
    assert all_rows(salvage(store, fill_from=[backup]).output) == rows


def test_of_several_donors_the_one_that_explains_the_rows_is_taken(tmp_path):
    store = make(tmp_path / "store.db", TALK.format("") + FILL)
    rows = all_rows(store)
    zero_pages(store, [1])
    older = make(tmp_path / "older.db", "CREATE TABLE talk(id TEXT PRIMARY KEY, body TEXT)")
    fresh = make(tmp_path / "fresh.db", TALK.format(""))
    report = salvage(store, schema_from=[older, fresh])
    assert report.schema_from == fresh and all_rows(report.output) == rows


def test_rows_that_a_repair_takes_out_are_kept_with_its_reason(tmp_path):
    store = make(tmp_path / "store.db", "PRAGMA journal_mode=WAL;" + TALK.format("") + FILL)

    def mend(out):
        with open_for_mending(out.path) as db:
            assert out.set_aside(db, "talk", "its chat is lost", "chat = ?", "c3") == 50

    report = salvage(store, mend)
    assert (report.rows_saved, report.rows_set_aside, report.lossless) == (850, 50, False)
    kept = "SELECT DISTINCT chat, storemend_reason, storemend_rowid = at FROM from_talk"
    assert query(report.aside, kept) == [("c3", "its chat is lost", 1)]
    assert query(report.output, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("content", ["", ", content=said, content_rowid=id"])
def test_a_full_text_table_follows_rows_that_came_and_went_without_triggers(tmp_path, content):
    indexed = "new.body" if content else "new.body || '; ' || new.tool"
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE said(id INTEGER PRIMARY KEY, body, tool); CREATE TABLE log(a);
        CREATE VIRTUAL TABLE search USING fts5(body {content});
        CREATE TRIGGER feed AFTER INSERT ON said BEGIN INSERT INTO log VALUES (1);
        INSERT INTO search(rowid, body) VALUES (new.id, {indexed}); END;
        INSERT INTO said VALUES (1, 'kept', 'grep'), (2, 'gone', 'grep')""",
    )
    with open_for_mending(store) as db:
        db.execute("DELETE FROM said WHERE id = 2; INSERT INTO said VALUES (3, 'back', 'sed')")
        resync_full_text(db, "search")
    words = "kept OR gone OR " + ("back" if content else "sed")
    assert query(store, f"SELECT rowid FROM search('{words}')") == [(1,), (3,)]
    assert query(store, "SELECT count(*) FROM log") == [(2,)] and check_store(store, deep=True).ok
