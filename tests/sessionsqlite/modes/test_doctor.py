"""The doctor's check for a migration that is still to do."""

import json

import pytest

from corpora.transcripts import conversation, entry, jsonl
from storemend.sessionsqlite.modes.doctor import migration_checks
from tests.sessionsqlite.scenes import State
from tests.support import paste, snapshot


@pytest.fixture(autouse=True)
def named_by_the_environment(state, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(state.path))


def verdicts(*, fix=False):
    return [(check.ok, check.summary) for check in migration_checks(fix=fix)]


def test_without_openclaw_there_is_no_check(state):
    assert verdicts() == verdicts(fix=True) == [] and not state.path.exists()


def test_a_legacy_store_fails_until_it_is_fixed(legacy):
    before = snapshot(legacy.path)
    (check,) = migration_checks(fix=False)
    assert not check.ok and " import " in check.next_action and snapshot(legacy.path) == before
    assert verdicts(fix=True) == [
        (True, f"imported 2 entries and 14 events into {legacy.database}")
    ]
    assert verdicts() == [(True, "no legacy sessions await migration")]


def test_an_unfinished_run_fails_until_it_is_fixed(legacy):
    legacy.interrupt_import()
    assert verdicts() == [(False, "a migration run is unfinished")]
    assert verdicts(fix=True)[0][0] and verdicts()[0][0] and not legacy.legacy()


def test_a_fix_reports_damage_and_what_it_could_not_do(state):
    state.with_transcript(b"junk\n")
    State(state.path, "broken").write(b"{", {})
    broken, main = migration_checks(fix=True)
    assert not broken.ok and "line 1, column 2" in broken.summary and broken.next_action
    assert main.ok and "no record" in main.notes[0]


def test_a_check_names_its_index_and_a_fix_the_versions(legacy):
    assert migration_checks(fix=False)[0].path == legacy.sessions / "sessions.json"
    assert "schema version none → 1" in migration_checks(fix=True)[0].notes


def test_the_state_is_found_below_openclaw_home(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENCLAW_STATE_DIR")
    monkeypatch.setenv("OPENCLAW_HOME", str(tmp_path / "service"))
    State(tmp_path / "service/.openclaw").with_two_sessions()
    assert verdicts() == [(False, "legacy sessions await migration")]


@pytest.mark.parametrize(
    ("template", "agent", "database"),
    [
        (
            "~/data/{agentId}/sessions/sessions.json",
            "work",
            "data/work/sessions/openclaw-agent.sqlite",
        ),
        (
            "~/x/agents/{agentId}/sessions/sessions.json",
            "work",
            "x/agents/work/agent/openclaw-agent.sqlite",
        ),
        ("~/[data]/of-{agentId}.json", "work", "[data]/of-work.sqlite"),
        ("~/data/all.json", "main", "data/all.sqlite"),
    ],
)
def test_a_store_that_the_config_names_is_migrated(state, home, template, agent, database):
    state.path.mkdir()
    (state.path / "openclaw.json").write_text(f"// mine\n{{session: {{store: '{template}',}}}}")
    index = home / template[2:].replace("{agentId}", agent)
    index.parent.mkdir(parents=True)
    index.write_text(json.dumps({f"agent:{agent}:main": entry("s")}))
    index.with_name("s.jsonl").write_bytes(jsonl(conversation("s")))
    (check,) = migration_checks(fix=False)
    assert check.details["agent"] == agent and paste(check.next_action).code == 0
    assert (home / database).exists() and verdicts() == [
        (True, "no legacy sessions await migration")
    ]
    assert state.run("restore")["agentId"] == agent and index.exists()
