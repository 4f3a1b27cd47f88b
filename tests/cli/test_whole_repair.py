"""`storemend repair`: afterwards the app shows what was on the disk, and the report is true."""

import json
import re
import shutil
from pathlib import Path

import pytest

from corpora.app_stores import MODELS, talks
from corpora.truth import Truth
from storemend.store.conversations.model import CUT, LOST, RECOVERED
from tests.stores import app_running, make, query, ruin_header, spoil, zero_pages
from tests.support import contents, next_action, paste, snapshot, storemend

HERMES = MODELS["hermes"]
TABLES = {
    "hermes": "messages sessions schema_version messages_fts_content",
    "llm": "parts messages turns threads turn_search _llm_migrations",
    "opencode": "message session project migration event event_sequence",
    "openclaw": "transcript_events transcript_event_identities session_windows session_nodes"
    " schema_meta session_transcript_fts_content",
}


def lose(store, *trees, leaves=slice(None, None, 3)):
    truth = Truth(store)
    zero_pages(store, [page for tree in trees for page in truth.trees[tree].leaves[leaves]], 1024)
    return store


def without_notes(view):
    kept = {key: [t for t in texts if "[storemend: " not in t] for key, texts in view.items()}
    return {key: texts for key, texts in kept.items() if texts}


def result_of(*words):
    (result,) = storemend("repair", "--json", *words).json["results"]
    return result


@pytest.mark.parametrize(("app", "table"), [(a, t) for a, ts in TABLES.items() for t in ts.split()])
def test_a_table_with_a_second_copy_costs_no_message(home, app, table):
    store = MODELS[app].build(home, talks())
    before = MODELS[app].shown(store)
    lose(store, table)
    result = result_of()
    assert (result["state"], result["conversations"], result["messages_whole"]) == (
        "repaired",
        4,
        True,
    )
    assert MODELS[app].shown(store) == before and storemend("doctor", "--deep").code == 0


def check_scattered_damage(home, app, seed):
    model, said = MODELS[app], talks(seed=seed)
    store = model.build(home, said)
    before = model.shown(store)
    kinds = ("scattered-pages", "truncated", "torn-heads", "noise", "tail-zeroed")
    truth = spoil(store, kinds[seed % 5], kinds[seed // 5 % 5], seed=seed)
    damaged = store.read_bytes()
    if (result := result_of())["state"] == "waiting":
        model.build(home, {})
        result = result_of()
    assert result["ok"] and not any("not as expected" in note for note in result["notes"])
    after = without_notes(model.shown(store))
    shown = [text for texts in after.values() for text in texts]
    assert len(shown) == len(set(shown))
    for key in after.keys() & before.keys():
        assert after[key] == [text for text in before[key] if text in after[key]]
    words = {"hermes": "messages", "llm": "parts", "opencode": "part"}.get(app, "transcript_events")
    assert len(shown) >= sum(truth.survives(words, damaged)) - 4 * (app == "openclaw")
    missing = sum(map(len, said.values())) - len(shown)
    told = sum(each["lost"] + each["partial"] for each in result["affected"])
    assert result["more_may_be_lost"] or told == missing
    assert not (missing and (result["lossless"] or result["messages_whole"]))


@pytest.mark.parametrize(
    "seed", [n if n in (0, 1, 15) else pytest.param(n, marks=pytest.mark.soak) for n in range(75)]
)
@pytest.mark.parametrize("app", MODELS)
def test_any_damage_leaves_what_survives_in_order_and_the_loss_told(home, app, seed):
    check_scattered_damage(home, app, seed)


def test_the_report_speaks_of_conversations_and_gives_a_loss_no_tick(home):
    store = HERMES.build(home, talks())
    before = HERMES.shown(store)["talk_0000"]
    truth = Truth(store)
    zero_pages(
        store,
        truth.trees["messages"].leaves[:3] + truth.trees["messages_fts_content"].leaves[:1],
        1024,
    )
    rehearsal, verbose = storemend("repair", "--dry-run"), storemend("repair", "--dry-run", "-v")
    result = storemend("repair")
    after = HERMES.shown(store)["talk_0000"]
    lost = after.count(LOST)
    assert lost and after == [LOST] * lost + before[lost:]
    assert f"'Fix login' lost {lost} of 20 messages; had " in result.out
    assert "hermes: 4 conversations are back" in result.out and result.out.endswith(
        "Start hermes.\n"
    )
    assert not re.search("✓|table|row|SQLite", result.out) and "messages_fts" in verbose.out
    assert result.code == 0 and result.out.splitlines()[1] in rehearsal.out


def test_a_dry_run_and_a_second_run_change_nothing_and_one_undo_reverses_all(home):
    stores = [lose(MODELS[app].build(home, talks()), "messages") for app in ("hermes", "llm")]
    damaged, before = [store.read_bytes() for store in stores], snapshot(home)
    assert storemend("repair", "--dry-run").code == 0 and snapshot(home) == before
    first = storemend("repair")
    repaired = snapshot(home)
    assert "nothing to repair" in storemend("repair").out and snapshot(home) == repaired
    (undo,) = [line for line in first.out.splitlines() if "storemend undo" in line]
    assert paste(undo).code == 0 and [store.read_bytes() for store in stores] == damaged


def test_a_renamed_file_is_known_by_its_schema(home, tmp_path):
    copy = HERMES.build(home, talks()).rename(tmp_path / "from the laptop")
    before = HERMES.shown(copy)
    assert result_of(lose(copy, "messages"))["app"] == "hermes" and HERMES.shown(copy) == before


def test_the_doctor_mends_when_it_reinstates_and_a_repair_mends_what_it_did_not(home):
    store = HERMES.build(home, talks())
    before = HERMES.shown(store)
    lose(store, "messages", "sessions")
    assert (
        storemend("doctor", "--repair", "--reinstate").code == 0 and HERMES.shown(store) == before
    )
    report = storemend("undo", store), storemend("doctor", "--repair", "--json")
    assert "<0." not in report[1].out and storemend("reinstate", store).code == 0
    assert HERMES.shown(store) == {}
    HERMES.build(home, talks([7]))
    assert storemend("repair").code == 0
    assert HERMES.shown(store) == before | {"talk_0007": talks([7])[7]}


def test_tool_calls_and_roles_come_back_from_the_search_index(home):
    store = HERMES.build(home, {0: ["read it"]})
    calls = json.dumps([{"id": "c1", "function": {"name": "read", "arguments": "{}"}}])
    columns = "role, content, tool_calls, tool_name, tool_call_id"
    make(
        store,
        f"""INSERT INTO messages(session_id, timestamp, {columns}) VALUES
        ('talk_0000', 1, 'assistant', 'one  [{{ moment', '{calls}', NULL, NULL),
        ('talk_0000', 2, 'tool', 'the file', NULL, 'read', 'c1'),
        ('talk_0000', 3, 'assistant', 'done ', NULL, NULL, NULL)""",
    )
    before = query(store, f"SELECT {columns} FROM messages")
    storemend("repair", lose(store, "messages"))
    assert query(store, f"SELECT {columns} FROM messages") == before


def test_the_start_of_a_long_message_is_kept_and_marked(home):
    store = MODELS["opencode"].build(home, {1: ["question", "the long answer " * 400, "thanks"]})
    zero_pages(store, [Truth(store).trees["part"].spans[1][2][0] // 1024 + 1], 1024)
    assert "has only the start of 1 message" in storemend("repair").out
    question, answer, thanks = MODELS["opencode"].shown(store)["ses_0001"]
    assert (question, thanks) == ("question", "thanks")
    assert answer.startswith("the long answer " * 20) and answer.endswith(CUT)


def test_text_of_an_unknown_conversation_is_not_put_into_a_guessed_one(home):
    store = HERMES.build(home, talks(range(2)))
    make(store, "UPDATE sessions SET ended_at = NULL")  # Both were open all the time.
    lose(store, "messages", "messages_by_session", leaves=slice(None))
    assert storemend("repair").code == 0
    ((key, texts),) = HERMES.shown(store).items()
    assert len(texts) == 40 and query(store, f"SELECT title FROM sessions WHERE id = '{key}'")[0][
        0
    ].endswith(RECOVERED)


@pytest.mark.parametrize("copy", ["backup", "snapshot", "the user's"])
def test_a_copy_fills_the_holes_and_brings_back_nothing_deleted(home, copy):
    store = HERMES.build(home, talks())
    if copy == "backup":
        storemend("backup", "create")
    else:
        (snapshots := store.parent / "state-snapshots/1").mkdir(parents=True)
        shutil.copy(store, snapshots if copy == "snapshot" else f"{store}.bak")
    make(
        store,
        "DELETE FROM messages WHERE id BETWEEN 21 AND 40; DELETE FROM sessions WHERE rowid = 2",
    )
    before = HERMES.shown(store)
    lose(store, "messages", "messages_fts_content", leaves=slice(None))
    assert "came from a backup" in storemend("repair").out and HERMES.shown(store) == before


def test_with_nothing_left_the_newest_backup_takes_its_place(home):
    store = HERMES.build(home, talks())
    before = HERMES.shown(store)
    storemend("backup", "create")
    store.write_bytes(bytes(50_000))
    result = storemend("repair")
    assert "what came after that is lost" in result.out and "✓" not in result.out
    assert HERMES.shown(store) == before


def test_openclaw_gets_lost_events_from_its_import_archive(home):
    store = MODELS["openclaw"].build(home, talks([0]))
    before, events = (
        MODELS["openclaw"].shown(store),
        query(store, "SELECT event_json FROM transcript_events"),
    )
    (archive := store.parent.parent / "session-sqlite-import-archive").mkdir()
    (archive / "main.s0000.jsonl.imported-1").write_text("\n".join(text for (text,) in events))
    lose(store, "transcript_events", "session_transcript_fts_content", leaves=slice(None))
    assert "import archive" in storemend("repair").out and MODELS["openclaw"].shown(store) == before


@pytest.mark.parametrize(
    "harm", ["DELETE FROM session_windows WHERE rowid = 2", "PRAGMA user_version = 0"]
)
def test_a_sound_file_that_the_app_refuses_fails_the_doctor_and_is_mended(home, harm):
    store = MODELS["openclaw"].build(home, talks())
    before = MODELS["openclaw"].shown(store)
    result = storemend("doctor", make(store, harm))
    assert result.code == 1 and "OpenClaw will refuse it" in result.out
    assert paste(next_action(result)).code == 0 and MODELS["openclaw"].shown(store) == before


def test_a_lost_ledger_takes_one_start_of_the_app(home):
    model = MODELS["opencode"]
    store = model.build(home, talks())
    before = model.shown(store)
    lose(store, "migration", "sqlite_autoindex_migration_1")
    first = storemend("repair")
    assert first.code == 1 and "Start opencode once" in first.out and not store.exists()
    assert paste(next_action(first)).code == 1
    model.build(home, {})
    assert paste(next_action(first)).code == 0 and model.shown(store) == before
    assert "!" not in storemend("doctor").out


def test_an_unknown_store_gets_its_parents_and_its_searched_rows():
    store = make(
        Path("app.db"),
        """PRAGMA page_size = 1024;
        CREATE TABLE chats(id INTEGER PRIMARY KEY, title TEXT NOT NULL,
          created_at INTEGER NOT NULL);
        CREATE TABLE lines(id INTEGER PRIMARY KEY, chat REFERENCES chats, body TEXT, time INTEGER);
        CREATE INDEX by_chat ON lines(chat, time);
        CREATE VIRTUAL TABLE search USING fts5(body);
        CREATE TRIGGER t AFTER INSERT ON lines BEGIN
          INSERT INTO search(rowid, body) VALUES (new.id, new.body); END;
        INSERT INTO chats VALUES (1, 'own title', 5);
        INSERT INTO lines VALUES (1, 1, 'first words', 77), (2, 1, 'more', 78)""",
    )
    before = query(store, "SELECT * FROM lines")
    assert storemend("repair", lose(store, "chats", "lines")).code == 0
    assert query(store, "SELECT * FROM lines") == before
    assert query(store, "SELECT * FROM chats") == [(1, f"first words {RECOVERED}", 77)]


CODEX_STATE = """CREATE TABLE _sqlx_migrations(version PRIMARY KEY, success, checksum);
    INSERT INTO _sqlx_migrations VALUES (1, 1, x'ab');
    CREATE TABLE threads(id TEXT PRIMARY KEY, rollout_path TEXT, title TEXT, name TEXT);"""
THREAD = "0" * 35


@pytest.fixture
def codex(home):
    (folder := home / ".codex/sessions/2026").mkdir(parents=True)
    meta = {"type": "session_meta", "payload": {"id": f"{THREAD}1"}}
    (folder / f"rollout-2026-{THREAD}1.jsonl").write_text(json.dumps(meta) + "\n")
    return home / ".codex"


def test_codex_derives_again_only_the_threads_that_have_a_rollout(codex):
    store = make(
        codex / "thread_history_1.sqlite",
        f"""PRAGMA page_size = 1024;
        CREATE TABLE thread_items(thread_id, rollout_ordinal, created_at_ms, item_json);
        CREATE TABLE thread_turns(thread_id); INSERT INTO thread_turns VALUES ('{THREAD}1');
        CREATE TABLE thread_history_projection_state(thread_id);
        INSERT INTO thread_items VALUES ('{THREAD}1', 1, 1, '{{}}'), ('{THREAD}2', 1, 1, '{{}}');
        INSERT INTO thread_history_projection_state SELECT thread_id FROM thread_items""",
    )
    assert storemend("repair", lose(store, "thread_turns")).code == 0
    for table in ("thread_items", "thread_history_projection_state"):
        assert query(store, f"SELECT thread_id FROM {table}") == [(f"{THREAD}2",)]


def test_codex_keeps_its_names_across_a_lost_ledger_and_no_deleted_thread(codex):
    store = codex / "state_5.sqlite"
    rollout = next(codex.rglob("*.jsonl"))
    threads = f"INSERT INTO threads VALUES ('{THREAD}1', '{rollout}', 'hi', {{}})"
    make(store, CODEX_STATE + threads.format("'My name'") + ", ('deleted', 'gone', 'x', 'y')")
    zero_pages(store, Truth(store).trees["_sqlx_migrations"].leaves)
    first = storemend("repair")
    make(store, CODEX_STATE + threads.format("NULL"))
    assert first.code == 1 and paste(next_action(first)).code == 0
    assert query(store, "SELECT name FROM threads") == [("My name",)]


def test_a_store_in_use_is_refused_and_the_others_are_repaired(home):
    busy, other = (lose(MODELS[app].build(home, talks()), "messages") for app in ("hermes", "llm"))
    before = contents(busy.parent)
    with app_running(busy):
        result = storemend("repair")
    assert result.code == 1 and "is in use by" in result.out and contents(busy.parent) == before
    assert len(MODELS["llm"].shown(other)) == 4 and result.out.endswith("Start llm.\n")


@pytest.mark.parametrize("data", [b"a letter\n" * 500, None])
def test_what_is_no_store_stays_as_it_is(tmp_path, data):
    if data:
        (tmp_path / "file").write_bytes(data)
    before = snapshot(tmp_path).keys()
    result = storemend("repair", tmp_path / "file")
    assert result.code == 1 and "→" in result.out and snapshot(tmp_path).keys() == before


def test_through_another_folder_nothing_but_the_store_stays_beside_it(home, tmp_path):
    store = HERMES.build(home, talks())
    before, damaged = HERMES.shown(store), ruin_header(store).read_bytes()
    result = result_of("--to", tmp_path / "disk")
    assert [path.name for path in store.parent.glob("[!.]*")] == ["state.db"]
    assert Path(result["quarantined"][0]).read_bytes() == damaged and HERMES.shown(store) == before
    assert storemend("undo").code == 0 and store.read_bytes() == damaged


def test_what_else_keeps_an_app_from_its_history_is_named_with_the_way_on(home):
    store = HERMES.build(home, talks())
    before = HERMES.shown(store)
    storemend("backup", "create")
    store.write_bytes(b"")
    (home / ".openclaw").mkdir()
    (home / ".openclaw/openclaw.json").write_text("{")
    (home / ".openclaw/openclaw.json.bak").write_text("{}")
    result = storemend("repair")
    assert result.code == 1 and "✓" not in result.out
    for line in (line for line in result.out.splitlines() if "storemend " in line):
        assert paste(line).code == 0
    assert HERMES.shown(store) == before and storemend("repair").code == 0


def test_the_command_for_the_scraps_lists_them_and_changes_nothing(home):
    store = MODELS["opencode"].build(home, talks())
    spoil(store, "torn-heads", "noise")
    (line,) = [line for line in storemend("repair").out.splitlines() if "bring-back" in line]
    before = contents(store.parent)
    pasted = paste(line)
    assert pasted.code == 0 and "part" in pasted.out and contents(store.parent) == before


def test_an_openclaw_session_seems_no_older_than_its_import(home):
    store, imported = MODELS["openclaw"].build(home, talks()), 4 * 10**12
    make(
        store,
        "ALTER TABLE session_windows ADD transcript_updated_at;"
        "CREATE TABLE transcript_rewrite_watermarks(session_id PRIMARY KEY, generation,"
        " updated_at);"
        "INSERT INTO transcript_rewrite_watermarks"
        f" SELECT session_id, 'g', {imported} FROM session_windows",
    )
    lose(store, "session_windows", leaves=slice(None))
    assert result_of()["ok"]
    assert query(store, "SELECT DISTINCT transcript_updated_at FROM session_windows") == [
        (imported,)
    ]


def test_a_quarantine_in_another_folder_is_read_but_never_made_a_store(home):
    lose(HERMES.build(home, talks()), "messages")
    assert storemend("repair", "--to", "disk").code == 0
    before = snapshot(Path("disk"))
    assert "No store was found" in storemend("repair", "disk").out
    assert len(storemend("history", "list", "disk", "--json").json["conversations"]) == 4
    assert snapshot(Path("disk")) == before
