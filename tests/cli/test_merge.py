import pytest

from storemend.store import check_store, list_backups
from tests.stores import all_rows, make, query, realistic, ruin_header
from tests.support import contents, next_action, paste, snapshot, storemend

THREADS = """
CREATE TABLE project(id INTEGER PRIMARY KEY, path TEXT UNIQUE, created_at, threads DEFAULT 0);
CREATE TABLE thread(id INTEGER PRIMARY KEY, project REFERENCES project, title);
CREATE TABLE post(id INTEGER PRIMARY KEY, thread REFERENCES thread, reply_to REFERENCES post, body);
CREATE TABLE pinned(post INTEGER PRIMARY KEY REFERENCES post);
CREATE TABLE audit(what);
CREATE TABLE schema_version(version, applied_at);
CREATE VIRTUAL TABLE found USING fts5(body);
CREATE TRIGGER counts AFTER INSERT ON thread BEGIN
  UPDATE project SET threads = threads + 1, created_at = 'touched' WHERE id = new.project;
  INSERT INTO audit VALUES (new.title); END;
CREATE TRIGGER indexes AFTER INSERT ON post BEGIN
  INSERT INTO found(rowid, body) VALUES (new.id, new.body); END;
INSERT INTO schema_version VALUES (3, '{name}');
INSERT INTO project(id, path) VALUES ({project}, '/work');
INSERT INTO thread VALUES (1, {project}, '{name}');
UPDATE project SET created_at = '{name}';
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {posts})
INSERT INTO post SELECT i, 1, nullif(i - 1, 0), '{name} ' || i FROM n;
INSERT INTO pinned VALUES (2);"""


@pytest.fixture
def pair(tmp_path):
    old = make(tmp_path / "old/store.db", THREADS.format(name="old", posts=4, project=5))
    return old, make(tmp_path / "new/store.db", THREADS.format(name="new", posts=2, project=1))


def test_colliding_keys_move_along_foreign_keys_and_keep_their_order(pair):
    old, new = pair
    assert storemend("merge", old, "--into", new).code == 0
    assert query(
        new,
        """SELECT title, post.body, earlier.body, post.id IN pinned FROM post
        JOIN thread ON thread.id = post.thread JOIN project ON project.id = project
        LEFT JOIN post AS earlier ON earlier.id = post.reply_to ORDER BY post.id""",
    ) == [
        ("new", "new 1", None, 0),
        ("new", "new 2", "new 1", 1),
        ("old", "old 1", None, 0),
        ("old", "old 2", "old 1", 1),
        ("old", "old 3", "old 2", 0),
        ("old", "old 4", "old 3", 0),
    ]
    assert query(new, "SELECT * FROM project") == [(1, "/work", "new", 2)]
    assert query(new, "SELECT * FROM audit, schema_version") == [
        ("new", 3, "new"),
        ("old", 3, "new"),
    ]
    assert query(new, "SELECT count(*) FROM found('old') JOIN post ON id = found.rowid") == [(4,)]
    assert len(list_backups(new)) == 1


@pytest.mark.parametrize("shape", ["chat", "parts"])
def test_a_realistic_store_gets_all_its_history_once(tmp_path, shape):
    old, new = realistic(tmp_path / "old", shape), realistic(tmp_path / "new", shape, 5, seed=2)
    theirs, ours = all_rows(old), all_rows(new)
    assert storemend("merge", old, "--into", new).code == 0
    merged = all_rows(new)
    for table, rows in merged.items():
        assert rows[: len(ours[table])] == ours[table] and len(rows) == len(
            ours[table] + theirs[table]
        )
    assert merged.get("sessions", []) == ours.get("sessions", []) + theirs.get("sessions", [])
    diagnosis = check_store(new, deep=True)
    assert diagnosis.ok and not diagnosis.notes
    (tmp_path / ".new.storemend.json").unlink()
    assert storemend("merge", old, "--into", new, "--json").json["added"] == 0


def test_rows_changed_since_a_merge_do_not_come_again(pair):
    old, new = pair
    storemend("merge", old, "--into", new)
    make(new, "UPDATE thread SET title = 'renamed'; DELETE FROM post WHERE body = 'old 4'")
    rows = all_rows(new)
    assert storemend("merge", old, "--into", new).code == 0 and all_rows(new) == rows


def test_a_merge_that_was_reversed_can_be_made_again(pair):
    old, new = pair
    added = storemend("merge", old, "--into", new, "--json").json["added"]
    storemend("backup", "restore", new)
    assert storemend("merge", old, "--into", new, "--json").json["added"] == added > 0


def test_a_dry_run_counts_and_changes_nothing(pair, tmp_path, home):
    old, new = pair
    before = snapshot(tmp_path), snapshot(home)
    planned = storemend("merge", old, "--into", new, "--dry-run", "--json").json
    assert (snapshot(tmp_path), snapshot(home)) == before
    assert storemend("merge", old, "--into", new, "--json").json["tables"] == planned["tables"]


@pytest.mark.parametrize(
    ("in_old", "in_new", "why"),
    [
        ("UPDATE schema_version SET version = 2", "", "schema version 2"),
        ("PRAGMA user_version=1", "PRAGMA user_version=2", "user_version 1"),
        ("", "ALTER TABLE post ADD COLUMN cost", "post.cost"),
        ("CREATE TABLE tag AS SELECT 1 AS post_id", "CREATE TABLE tag(post_id INT)", "tag.post_id"),
        (
            "CREATE TABLE kv(k TEXT PRIMARY KEY, v); INSERT INTO kv VALUES ('k', 1)",
            "CREATE TABLE kv(k TEXT PRIMARY KEY, v); INSERT INTO kv VALUES ('k', 2)",
            "--keep-new",
        ),
        ("", "CREATE UNIQUE INDEX one ON thread(length(title))", "does not accept"),
    ],
)
def test_what_is_unsure_is_refused_with_the_reason(pair, in_old, in_new, why):
    old, new = make(pair[0], in_old), make(pair[1], in_new)
    before = contents(new.parent)
    result = storemend("merge", old, "--into", new)
    assert result.code == 1 and why in result.err and before <= contents(new.parent)
    if why == "--keep-new":
        assert "left out are only there" in paste(next_action(result)).out
        assert query(new, "SELECT v FROM kv") == [(2,)]
    elif "upgrade" in next_action(result):
        assert paste(next_action(result)).code == 0
        assert {*query(new, "SELECT title FROM thread")} == {("old",), ("new",)}
    else:
        assert paste(next_action(result)).code == 0 and all_rows(new) == all_rows(old)


SEARCH = """CREATE TABLE lines(id INTEGER PRIMARY KEY, author);
CREATE VIRTUAL TABLE {index} USING fts5(body);
INSERT INTO lines VALUES (1, '{name}'), (2, '{name} too');
INSERT INTO {index}(rowid, body) SELECT id, 'by ' || author FROM lines;"""
DELETING = """CREATE TRIGGER gone AFTER DELETE ON lines BEGIN
  DELETE FROM search WHERE rowid = OLD.id; END"""


def test_a_full_text_table_that_the_app_fills_follows_the_key_in_its_trigger():
    old, new = (make(n, SEARCH.format(name=n, index="search") + DELETING) for n in ("old", "new"))
    assert storemend("merge", old, "--into", new).code == 0
    assert query(new, "SELECT id, author, body FROM lines JOIN search ON search.rowid = id") == [
        (1, "new", "by new"),
        (2, "new too", "by new too"),
        (3, "old", "by old"),
        (4, "old too", "by old too"),
    ]


def test_keys_do_not_move_away_from_a_full_text_table_that_cannot_follow():
    old, new = (make(n, SEARCH.format(name=n, index="lines_fts")) for n in ("old", "new"))
    result = storemend("merge", old, "--into", new, "--keep-new")
    assert result.code == 1 and "lines_fts.rowid" in result.err


def test_an_empty_table_that_the_app_has_not_made_yet_is_no_obstacle(pair):
    old, new = make(pair[0], "CREATE TABLE later(a)"), pair[1]
    assert storemend("merge", old, "--into", new, "--json").json["added"] == 7


def test_with_no_store_yet_the_next_action_puts_the_salvage_in_place(pair):
    old, new = pair
    new.unlink()
    assert paste(next_action(storemend("merge", old, "--into", new))).code == 0
    assert all_rows(new) == all_rows(old)


def test_the_doctor_notes_waiting_history_until_a_merge_has_landed(pair):
    old, new = pair
    old = old.rename(f"{new}.salvaged-1")
    make(new, "CREATE UNIQUE INDEX one ON thread(length(title))")
    assert storemend("merge", old, "--into", new).code == 1
    assert "history waits" in storemend("doctor", new).out
    # One old row that the app makes again is no sign of an earlier merge.
    make(new, "DROP INDEX one; INSERT INTO audit VALUES ('old')")
    assert storemend("merge", old, "--into", new, "--json").json["added"] == 6
    assert "history waits" not in storemend("doctor", new).out
    storemend("backup", "restore", new)
    assert "history waits" in storemend("doctor", new).out


def test_the_doctor_notes_the_store_that_a_reinstated_salvage_displaced(pair):
    store, fresh = pair
    storemend("doctor", "--repair", ruin_header(store))
    fresh.rename(store)
    storemend("reinstate", store)
    result = storemend("doctor", store)
    assert "waits in store.db.replaced-" in result.out and "✓" not in result.out
    assert paste(next_action(result)).code == 0 and "waits" not in storemend("doctor", store).out
    assert query(store, "SELECT title FROM thread") == [("old",), ("new",)]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16be"])
def test_large_values_keep_their_types_and_come_once(encoding):
    table = f"PRAGMA encoding = '{encoding}'; CREATE TABLE t(id INTEGER PRIMARY KEY, a, b);"
    large = "INSERT INTO t VALUES (1, printf('é%.*c', 2000000, '{}'), zeroblob(2000000))"
    old, new = make("old.db", table + large.format("x")), make("new.db", table + large.format("y"))
    wanted = query(new, "SELECT a, b FROM t") + query(old, "SELECT a, b FROM t")
    assert storemend("merge", old, "--into", new).code == 0
    assert storemend("merge", make(old, "VACUUM"), "--into", new, "--json").json["added"] == 0
    assert query(new, "SELECT a, b FROM t") == wanted


def test_a_table_of_two_thousand_columns_is_merged():
    table = f"CREATE TABLE t({', '.join(f'c{n}' for n in range(2000))});"
    row = "INSERT INTO t(c0, c1999) VALUES ('{0}', '{0} too')"
    old, new = (make(f"{name}.db", table + row.format(name)) for name in ("old", "new"))
    assert storemend("merge", old, "--into", new).code == 0
    assert query(new, "SELECT c0, c1999 FROM t") == [("new", "new too"), ("old", "old too")]
    assert "old too" in storemend("history", "search", "old too", new).out


def test_a_row_whose_flag_has_changed_since_a_backup_comes_no_second_time():
    lines = """CREATE TABLE lines(id INTEGER PRIMARY KEY, body, created_at, active);
        INSERT INTO lines VALUES (1, 'words', 5, {})"""
    old, new = make("old.db", lines.format(1)), make("new.db", lines.format(0))
    assert paste(next_action(storemend("merge", old, "--into", new))).code == 0
    assert query(new, "SELECT * FROM lines") == [(1, "words", 5, 0)]


@pytest.mark.parametrize("ledger", ["alembic_version(version_num)", "knex_migrations(name)"])
def test_no_ledger_is_copied(pair, ledger):
    table = ledger.partition("(")[0]
    old = make(pair[0], f"CREATE TABLE {ledger}; INSERT INTO {table} VALUES ('a'), ('b')")
    new = make(pair[1], f"CREATE TABLE {ledger}; INSERT INTO {table} VALUES ('b')")
    assert storemend("merge", old, "--into", new).code == 0
    assert query(new, f"SELECT * FROM {table}") == [("b",)]
