"""Every release's database: by its tables and columns, and in a version that it accepts."""

import json
import os
from contextlib import closing

import apsw
import pytest

from corpora.transcripts import conversation, entry, jsonl
from tests.sessionsqlite.scenes import MAIN, State, said
from tests.support import next_action, paste, snapshot, storemend

SKILLS = {"prompt": "long", "skills": []}


def shared_sql(state, statement):
    (state.path / "state").mkdir(exist_ok=True)
    with closing(apsw.Connection(str(state.path / "state/openclaw.sqlite"))) as db:
        return db.execute(statement).fetchall()


def installed(folder, monkeypatch, release):
    (program := folder / "openclaw").write_text(f"#!/bin/sh\necho 'OpenClaw {release} (abc1234)'")
    program.chmod(0o755)
    (folder / "openclaw.cmd").write_text(f"@echo OpenClaw {release} (abc1234)")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("version", [19, 23, 45])
def test_a_round_trip_through_each_schema(state, tmp_path, version):
    data = jsonl(conversation("s"))
    state.write({MAIN: entry("s", skillsSnapshot=SKILLS)}, {"s.jsonl": data}).at_version(version)
    state.sql("INSERT INTO schema_meta VALUES ('a-step-of-its-doctor', 'agent', 7)")
    done = state.run("import")
    assert (done["schemaVersionAfter"], done["issues"]) == (version, [])
    assert state.shown() == said() and state.sql("SELECT entry_valid FROM session_nodes") == [(1,)]
    assert state.run("validate")["validatedEntries"] == 1
    assert not state.run("export", "-o", tmp_path / "out")["issues"]
    files = State(tmp_path / "out").legacy()
    assert files["s.jsonl"] == data
    assert json.loads(files["sessions.json"])[MAIN]["skillsSnapshot"] == SKILLS
    assert not (state.path / "state").exists()


def test_what_a_late_schema_derives_is_filled(state):
    fields = {"skillsSnapshot": SKILLS, "sessionStartedAt": 5, "previousSessionId": "r"}
    state.write({MAIN: entry("s", **fields)}, {"s.jsonl": jsonl(conversation("s", 2))})
    state.at_version(45).run("import")
    derived = "navigation_type, navigation_last_type, message_role"
    assert state.sql(f"SELECT {derived} FROM transcript_events ORDER BY seq") == [
        ("session", "session", None),
        ("message", "message", "user"),
        ("message", "message", "assistant"),
    ]
    nodes = state.sql("SELECT session_started_at, has_optional_references FROM session_nodes")
    assert nodes == [(5, 1)] and "skillsSnapshot" not in state.entries()[MAIN]
    assert state.sql("SELECT * FROM session_canonical_validation_pending") == [(MAIN,)]


def test_compact_needs_no_known_schema(state):
    state.sql("PRAGMA user_version = 99; CREATE TABLE novel (a)")
    assert not state.run("compact")["compact"]["skipped"]


@pytest.mark.parametrize("sign", ["program", "config", "shared database"])
@pytest.mark.parametrize(
    ("release", "version"), [("2026.9.7", 1), ("2026.10.1-beta.2", 8), ("2027.1.1", 8)]
)
def test_a_new_database_has_a_version_that_the_release_accepts(
    legacy, tmp_path, monkeypatch, sign, release, version
):
    if sign == "program":
        installed(tmp_path, monkeypatch, release)
    elif sign == "config":
        (legacy.path / "openclaw.json").write_text(f"{{meta: {{lastTouchedVersion: '{release}'}}}}")
    else:
        shared_sql(legacy, f"CREATE TABLE schema_meta AS SELECT '{release}' AS app_version")
    assert legacy.run("dry-run")["schemaVersionAfter"] == version
    assert legacy.run("import")["nextAction"].endswith(" openclaw doctor --fix")
    recorded = legacy.sql("PRAGMA user_version; SELECT schema_version FROM schema_meta")
    assert recorded == [(version,), (version,)]


def test_an_earlier_import_is_made_fit_for_a_later_release(imported, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(imported.path))
    texts = imported.texts()
    installed(tmp_path, monkeypatch, "2026.10.3")
    found = storemend("doctor", "--app", "openclaw")
    assert found.code == 1 and "2026.10 and later refuse" in found.out
    assert "schema 1 → 8" in paste(next_action(found)).out
    assert imported.texts() == texts and storemend("doctor", "--app", "openclaw").code == 0


@pytest.mark.parametrize("has_one", [False, True])
def test_the_shared_database_gets_an_empty_deletion_journal(legacy, has_one):
    if has_one:
        shared_sql(legacy, "PRAGMA user_version = 1; CREATE TABLE devices AS SELECT 'mine'")
    legacy.run("import")
    counts = "PRAGMA user_version; SELECT count(*) FROM agent_deletion_journal"
    assert shared_sql(legacy, counts) == [(1,), (0,)]
    assert not has_one or shared_sql(legacy, "SELECT * FROM devices") == [("mine",)]


@pytest.mark.parametrize("kind", ["newer", "corrupt"])
def test_any_other_shared_database_is_left_alone(legacy, kind):
    shared_sql(legacy, "PRAGMA user_version = 18; CREATE TABLE devices (a)")
    if kind == "corrupt":
        (legacy.path / "state/openclaw.sqlite").write_bytes(b"x" * 8192)
    before = snapshot(legacy.path / "state")
    notices = [notice["code"] for notice in legacy.run("import")["notices"]]
    assert notices == ["shared_database_unprepared"] * (kind == "corrupt")
    assert snapshot(legacy.path / "state") == before
