"""The import as a whole: what it writes, what it moves, and when it refuses."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import apsw
import pytest
import zstandard

from corpora.transcripts import START, conversation, entry, jsonl, line, message
from tests.faults import at_step, steps_of
from tests.sessionsqlite.scenes import MAIN, OTHER, State, codes, said
from tests.support import WINDOWS, snapshot, storemend


def test_a_new_database_is_of_version_1_and_private(legacy):
    before = legacy.legacy()
    report = legacy.run("import")
    assert (report["importedEntries"], report["importedTranscriptEvents"]) == (2, 14)
    assert "schemaVersionBefore" not in report and report["schemaVersionAfter"] == 1
    assert legacy.sql("SELECT role, schema_version, agent_id FROM schema_meta") == [
        ("agent", 1, "main")
    ]
    assert legacy.sql("SELECT session_id, session_key FROM sessions") == [("s", MAIN), ("t", OTHER)]
    query = "SELECT seq, parent_id FROM transcript_event_identities WHERE event_id = 'm2'"
    assert legacy.sql(query) == [(2, "m1"), (2, "m1")]
    assert not legacy.sql("PRAGMA foreign_key_check")
    assert not legacy.legacy()
    assert {name: legacy.archived(name).read_bytes() for name in before} == before
    for path in (legacy.database, legacy.archive, *legacy.manifest_paths()):
        assert WINDOWS or not path.stat().st_mode & 0o077


def test_a_long_session_keeps_every_event_in_order(state):
    data = jsonl(conversation("s", 200, "x" * 5000))
    state.with_transcript(data).run("import")
    assert state.texts() == data.decode().splitlines()
    identities = state.sql("SELECT event_id, seq FROM transcript_event_identities WHERE seq > 0")
    assert dict(identities) == {f"m{n}": n for n in range(1, 201)}


def test_the_manifest_records_each_move_with_its_hash(imported):
    (path,) = imported.manifest_paths()
    manifest = json.loads(path.read_bytes())
    (record,) = manifest["targets"]
    assert (manifest["manifestVersion"], manifest["storemend"]) == (3, {"version": 1})
    assert manifest["completedAt"] and record["validationBeforeArchive"] == "passed"
    assert record["completedMoves"] == record["plannedMoves"] and len(record["plannedMoves"]) == 3
    for move in record["plannedMoves"]:
        digest = hashlib.sha256(Path(move["archivePath"]).read_bytes()).hexdigest()
        assert move["artifact"]["identity"]["sha256"] == digest


def test_a_damaged_original_is_protected_from_openclaws_clean_up(legacy):
    legacy.write(None, {"s.jsonl": jsonl(conversation("s")) + b"junk\n"}).run("import")
    moves = json.loads(legacy.manifest_paths()[0].read_bytes())["targets"][0]["plannedMoves"]
    kinds = {Path(m["sourcePath"]).name: m["artifact"]["classification"] for m in moves}
    assert (kinds["s.jsonl"], kinds["t.jsonl"]) == ("protected", "imported")


def test_running_it_again_adds_nothing(imported):
    rows, manifests = imported.dump(), imported.manifest_paths()
    assert imported.run("import")["importedTranscriptEvents"] == 0
    assert imported.manifest_paths() == manifests
    imported.run("restore")
    report = imported.run("import")
    assert (report["importedEntries"], report["importedTranscriptEvents"]) == (0, 0)
    assert imported.dump() == rows and not imported.legacy()


@pytest.mark.parametrize("existing", [False, True])
def test_a_dry_run_says_exactly_what_the_import_then_does(legacy, existing):
    if existing:
        legacy.at_version_23().begin_in_sqlite(MAIN, conversation("s", 3, "other"))
    damaged = jsonl(conversation("t")).replace(b'"m3","parentId"', b"\0")
    legacy.write(None, {"t.jsonl": damaged, "u.jsonl": jsonl(conversation("u"))})
    foretold, done = legacy.run("dry-run"), legacy.run("import")
    assert foretold["issues"] == done["issues"] != [] and foretold["notices"] == done["notices"]
    assert foretold["wouldImportEntries"] == done["importedEntries"]
    assert foretold["wouldImportTranscriptEvents"] == done["importedTranscriptEvents"]
    assert foretold["schemaVersionAfter"] == done["schemaVersionAfter"]
    assert len(foretold["wouldArchiveFiles"]) == len(list(legacy.archive.iterdir())) == 4


def test_version_23_keeps_its_schema_and_its_other_rows(legacy):
    legacy.at_version_23().begin_in_sqlite("agent:main:born", conversation("born"))
    schema, rows = legacy.dump()
    report = legacy.run("import")
    assert (report["schemaVersionBefore"], report["schemaVersionAfter"]) == (23, 23)
    schema_after, rows_after = legacy.dump()
    assert schema_after == schema and legacy.sql("PRAGMA journal_mode") == [("wal",)]
    assert all(set(rows[table]) <= set(rows_after[table]) for table in rows)
    valid = legacy.sql("SELECT session_key FROM session_nodes WHERE entry_valid ORDER BY 1")
    assert valid == [(MAIN,), (OTHER,)]
    assert legacy.shown() == said(word="secret s") and not legacy.sql("PRAGMA foreign_key_check")


def test_the_old_releases_file_of_credentials_gains_the_tables(legacy):
    legacy.sql("PRAGMA user_version = 1; CREATE TABLE auth (key); INSERT INTO auth VALUES ('k')")
    legacy.run("import")
    assert legacy.sql("SELECT key FROM auth") == [("k",)] and len(legacy.texts()) == 7


def test_an_existing_database_is_snapshotted_first(legacy, tmp_path):
    legacy.at_version_23()
    saved = Path(legacy.run("import")["backupPath"])
    with zstandard.open(saved) as packed:
        (copy := tmp_path / "copy.sqlite").write_bytes(packed.read())
    db = apsw.Connection(str(copy))
    assert db.execute("SELECT secret FROM credentials").get == "open sesame"
    assert db.execute("SELECT count(*) FROM transcript_events").get == 0


@pytest.mark.parametrize("mode", ["import", "dry-run"])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("DROP TABLE transcript_event_identities", "no table transcript_event_identities"),
        ("ALTER TABLE transcript_events RENAME event_json TO body", "transcript_events.event_json"),
        ("ALTER TABLE session_windows ADD realm TEXT NOT NULL", "session_windows.realm"),
        ("UPDATE schema_meta SET schema_version = 24", "version 23 and also 24"),
    ],
)
def test_an_unknown_schema_is_refused_by_name(legacy, mode, change, named):
    legacy.at_version_23().sql(change)
    before = snapshot(legacy.sessions.parent)
    (issue,) = legacy.run(mode, code=1)["issues"]
    assert issue["code"] == "sqlite_schema_unsupported" and named in issue["message"]
    assert snapshot(legacy.sessions.parent) == before


@pytest.mark.parametrize("mode", ["import", "dry-run", "inspect", "compact"])
@pytest.mark.parametrize("harm", ["zeroed page", "WAL alone"])
def test_a_corrupt_database_is_left_to_recover(legacy, mode, harm):
    legacy.at_version_23().zero_root_page("credentials")
    if harm == "WAL alone":
        legacy.database.rename(f"{legacy.database}-wal")
    before = snapshot(legacy.sessions.parent)
    (issue,) = legacy.run(mode, code=1)["issues"]
    assert issue["code"] == "sqlite_corrupt" and " recover " in issue["nextAction"]
    assert snapshot(legacy.sessions.parent) == before


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (
            "UPDATE transcript_events SET event_json = '{}' WHERE seq = 3",
            "sqlite_transcript_mismatch",
        ),
        ("UPDATE session_nodes SET entry_json = '[]'", "sqlite_entry_mismatch"),
        (
            "SELECT count(*) FROM (WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) "
            "SELECT * FROM n)",
            "sqlite_schema_unsupported",
        ),
    ],
    ids=["garbles an event", "garbles an entry", "never ends"],
)
def test_a_database_that_does_not_keep_what_it_is_given_is_left_as_it_was(legacy, body, code):
    legacy.at_version_23().sql(
        f"CREATE TRIGGER t AFTER INSERT ON transcript_events BEGIN {body}; END"
    )
    files, rows = legacy.legacy(), legacy.dump()
    assert codes(legacy.run("import", code=1)) == [code]
    assert (legacy.legacy(), legacy.dump()) == (files, rows)


def test_a_transcript_that_grows_during_the_import_is_not_archived(legacy, tmp_path):
    def append(step):
        with (legacy.sessions / "s.jsonl").open("ab") as file:
            file.write(line(message("m7", "m6", "secret s 7", at=START + 7000)))

    steps = steps_of(*State(tmp_path / "twin").with_two_sessions().words("import"))
    commit = [step[0] for step in steps].index("commit")
    assert codes(legacy.run("import", code=1, before=at_step(commit, append))) == ["source_changed"]
    assert len(legacy.legacy()) == 3
    assert legacy.run("import")["importedTranscriptEvents"] == 1
    assert legacy.shown() == said(*range(1, 8), word="secret s")


def test_one_agents_fault_does_not_hold_up_the_others(legacy):
    State(legacy.path, "broken").write(b"{", {})
    result = storemend(*legacy.words("import", "--all-agents", "--json"))
    assert result.code == 1
    assert [(t["agentId"], codes(t)) for t in result.json["targets"]] == [
        ("broken", ["store_unreadable"]),
        ("main", []),
    ]
    assert not legacy.legacy() and legacy.run("inspect")["runs"][0]["status"] == "completed"


def test_a_store_elsewhere_takes_only_the_files_that_it_names(state, tmp_path):
    (folder := tmp_path / "elsewhere" / "chats").mkdir(parents=True)
    (index := folder / "mine.json").write_text(json.dumps({MAIN: entry("s")}))
    for name in ("s", "foreign"):
        (folder / f"{name}.jsonl").write_bytes(jsonl(conversation(name)))
    state.with_two_sessions()
    assert state.run("import", "--store", index)["importedTranscriptEvents"] == 7
    assert {path.name for path in folder.iterdir()} == {"mine.sqlite", "foreign.jsonl"}
    assert str(index) in storemend(*state.words("restore")).out and not index.exists()
    assert len(state.run("restore", "--store", index)["restore"]["restoredFiles"]) == 2


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["commit", "Ctrl-C", "kill"])
def test_a_large_import_bypasses_the_wal_and_loses_nothing(legacy, monkeypatch, ending):
    def at_commit(event, step):
        if event == "storemend.step" and step == ("commit", str(legacy.database)):
            os.write(2, b"WAL" if os.path.exists(f"{legacy.database}-wal") else b"direct")
            if ending != "commit":
                os.kill(os.getpid(), signal.SIGKILL if ending == "kill" else signal.SIGINT)

    monkeypatch.setattr("storemend.sessionsqlite.agentdb.committing.LARGE_BYTES", 0)
    legacy.at_version_23()
    result = storemend(*legacy.words("import"), before=lambda: sys.addaudithook(at_commit))
    assert result.err.startswith("direct") and bool(result.code) == (ending != "commit")
    assert ending == "kill" or legacy.sql("PRAGMA journal_mode") == [("wal",)]
    legacy.run("import")
    assert legacy.shown() == said(word="secret s")
    assert legacy.sql("SELECT * FROM credentials") == [("open sesame",)]
