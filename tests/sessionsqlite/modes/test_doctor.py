"""The doctor's check for a migration that is still to do."""

import pytest

from storemend.sessionsqlite.modes.doctor import migration_checks
from tests.sessionsqlite.scenes import State
from tests.support import snapshot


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
