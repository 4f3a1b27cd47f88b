import os

import pytest

# Loaded here, so that no forked command has to.
import storemend.cli.session_report
import storemend.sessionsqlite.modes  # noqa: F401
from storemend.sessionsqlite.ownership import lock_paths
from tests.sessionsqlite.scenes import State


@pytest.fixture
def state(tmp_path):
    """A state folder that does not exist yet."""
    yield State(tmp_path / "state")
    for agents in tmp_path.glob("**/agents"):  # OpenClaw's lock lies in /tmp itself.
        lock_paths(agents.parent, os.geteuid())[0].unlink(missing_ok=True)


@pytest.fixture
def legacy(state):
    return state.with_two_sessions()


@pytest.fixture
def imported(legacy):
    legacy.run("import")
    return legacy
