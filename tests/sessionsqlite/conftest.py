import os
import tempfile
from pathlib import Path

import pytest

# Loaded here, so that no forked command has to.
import storemend.cli.render.session_report
import storemend.sessionsqlite.modes.running  # noqa: F401
from tests.sessionsqlite.scenes import State, remove_locks


@pytest.fixture
def state(tmp_path):
    """A state folder that does not exist yet."""
    yield State(tmp_path / "state")
    remove_locks(tmp_path)


@pytest.fixture
def public_state():
    """The same, in a folder that every user can reach and write to."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield State(Path(folder).resolve() / "state")
        remove_locks(Path(folder).resolve())


@pytest.fixture
def legacy(state):
    return state.with_two_sessions()


@pytest.fixture
def imported(legacy):
    legacy.run("import")
    return legacy
