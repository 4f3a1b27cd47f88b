"""`export` writes legacy files from the database alone."""

import json
import shutil

import pytest

from corpora.transcripts import START, conversation, header, jsonl, message, stamp
from tests.sessionsqlite.scenes import MAIN, State, codes, said, shown
from tests.support import WINDOWS, snapshot

RESET = {"type": "reset", "id": "r", "parentId": "m6", "timestamp": stamp(START + 9000)}


@pytest.fixture
def out(tmp_path):
    return State(tmp_path / "out")


@pytest.fixture
def born(state):
    """Session `s`, which never was a file."""
    state.at_version_23().begin_in_sqlite(MAIN, conversation("s"))
    return state


def index(state):
    return json.loads(state.legacy()["sessions.json"])


def test_it_needs_no_archive_and_keeps_every_byte(legacy, out):
    before = legacy.legacy()
    legacy.run("import")
    shutil.rmtree(legacy.archive), shutil.rmtree(legacy.runs)
    done = legacy.run("export", "-o", out.path)["export"]
    assert (done["entries"], done["transcriptEvents"]) == (2, 14)
    assert out.legacy() | {"sessions.json": before["sessions.json"]} == before
    assert index(out)[MAIN] == {"sessionId": "s", "updatedAt": START, "sessionFile": "s.jsonl"}
    assert WINDOWS or not (out.sessions / "s.jsonl").stat().st_mode & 0o077


@pytest.mark.parametrize("storage", ["plain", "zstd", "cold blob", "cold file"])
def test_a_session_made_in_sqlite_however_it_is_stored(born, out, storage):
    if storage == "zstd":
        born.compress("s", 3)
    elif storage != "plain":
        born.move_to_cold_storage("s", as_file=storage == "cold file")
    born.run("export", "-o", out.path)
    assert out.legacy()["s.jsonl"] == jsonl(conversation("s"))


def test_where_replies_go_is_spelled_the_old_way(state, out):
    address = {"channel": "slack", "to": "C1"}
    delivery = {"kind": "external", "context": address}
    state.at_version_23().begin_in_sqlite(MAIN, conversation("s"), delivery=delivery, mine=1)
    state.run("export", "-o", out.path)
    wanted = {"lastChannel": "slack", "lastTo": "C1", "deliveryContext": address, "mine": 1}
    assert wanted.items() <= index(out)[MAIN].items() and "delivery" not in index(out)[MAIN]


@pytest.mark.parametrize(("kept", "carried"), [({}, []), ({"firstKeptEntryId": "m5"}, said(5, 6))])
def test_a_transcript_is_split_at_its_last_reset(state, out, kept, carried):
    events = [header("s", 4), *conversation("s")[1:], RESET | kept, message("n", "r", "afresh")]
    state.at_version_23().begin_in_sqlite(MAIN, events)
    state.run("export", "-o", out.path)
    files = out.legacy()
    current = files["s.jsonl"].splitlines()
    assert shown(current) == [*carried, "afresh"] and json.loads(current[0]) == header("s", 3)
    (earlier,) = (data for name, data in files.items() if name.startswith("s.jsonl.reset."))
    assert shown(earlier.splitlines()) == said()
    state.write(None, files)
    assert state.run("import")["importedTranscriptEvents"] == 0


def test_what_cannot_be_decoded_is_reported_and_costs_nothing_else(born, out):
    born.begin_in_sqlite("agent:main:cold", conversation("cold"))
    born.move_to_cold_storage("cold", as_file=True).write_bytes(b"damaged")
    born.compress("s", 3)
    born.sql("UPDATE transcript_events SET event_zstd = x'00' WHERE event_zstd NOT NULL")
    report = born.run("export", "-o", out.path, code=1)
    assert codes(report) == [
        "cold_archive_unreadable",
        "sqlite_event_unreadable",
        "transcript_malformed",
    ]
    assert shown(out.legacy()["s.jsonl"].splitlines()) == said(1, 2, 4, 5, 6)


def test_the_history_before_a_row_that_a_salvage_lost_is_still_shown(born, out):
    born.sql("DELETE FROM transcript_events WHERE seq IN (0, 3, 4)")
    assert codes(born.run("export", "-o", out.path)) == ["transcript_malformed"]
    assert shown(out.legacy()["s.jsonl"].splitlines()) == said(1, 2, 5, 6)


def test_a_garbled_event_is_reported_and_hides_nothing(born, out):
    born.sql("UPDATE transcript_events SET event_json = CAST(x'7bff' AS TEXT) WHERE seq = 3")
    assert codes(born.run("export", "-o", out.path)) == ["transcript_malformed"] * 2
    lines = out.legacy()["s.jsonl"].splitlines()
    assert lines.pop(3).startswith(b"{") and shown(lines) == said(1, 2, 4, 5, 6)


def test_a_flipped_bit_that_the_quick_check_misses_is_not_passed_over(state, out):
    state.at_version_23().begin_in_sqlite(MAIN, conversation("some-id"))
    ((page,),) = state.sql("SELECT rootpage FROM sqlite_schema WHERE name LIKE '%index%events_1'")
    data = bytearray(state.database.read_bytes())
    data[data.index(b"some-id", (page - 1) * 1024)] ^= 128
    state.database.write_bytes(data)
    assert state.run("inspect")["dbStats"]["integrityCheck"] == "ok"
    report = state.run("export", "-o", out.path, code=1)
    assert report["export"]["transcriptEvents"] == 6
    assert codes(report) == ["sqlite_event_unreadable"] and "1 event " in str(report["issues"])


def test_names_in_the_database_cannot_lead_out_of_the_folder(born, out, tmp_path):
    born.begin_in_sqlite("agent:main:x", conversation("../../../../x"))
    born.sql("INSERT INTO session_transcript_archives VALUES ('../../../../y', '', x'79')")
    born.run("export", "-o", out.path)
    assert {path.name for path in tmp_path.iterdir()} == {"state", "out"}
    files = out.legacy()
    assert shown(files[index(out)["agent:main:x"]["sessionFile"]].splitlines()) == said()
    assert b"y" in files.values()


@pytest.mark.parametrize("name", ["s.jsonl", "sessions.json"])
def test_it_never_overwrites(born, out, name):
    out.write(None, {name: b"mine"})
    assert codes(born.run("export", "-o", out.path, code=1)) == ["export_conflict"]
    assert out.legacy() == {name: b"mine"}


def test_it_covers_every_agent_and_warns_of_files_not_yet_imported(imported, out):
    State(imported.path, "second").with_two_sessions().run("import", "--agent", "second")
    imported.with_transcript(b"")
    assert codes(imported.run("export", "-o", out.path)) == ["import_pending"]
    assert len(State(out.path, "second").legacy()) == 3


def test_it_refuses_to_write_into_the_state_folder(born):
    before = snapshot(born.path)
    assert "untouched" in born.run("export", "-o", born.path / "x", code=2)["message"]
    assert snapshot(born.path) == before


def test_on_windows_no_id_becomes_the_name_of_a_device(state, out, monkeypatch):
    state.at_version_23().begin_in_sqlite(MAIN, conversation("aux"))
    monkeypatch.setattr("storemend.store.fs.system.NAME", "windows")
    state.run("export", "-o", out.path)
    name = index(out)[MAIN]["sessionFile"]
    assert not name.startswith("aux.") and shown(out.legacy()[name].splitlines()) == said()
