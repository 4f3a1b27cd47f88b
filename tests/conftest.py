import os
import re
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support import WINDOWS

# storemend finds stores through many variables, so a test keeps only those that it needs.
KEPT = (
    *("PATH", "LANG", "LC_", "TMP", "TEMP", "PYTEST_", "PYTHON", "COVERAGE_", "PLAYWRIGHT_"),
    *("SYSTEM", "WINDIR", "COMSPEC", "WINE", "LD_LIBRARY_PATH"),
)

# A shell ignores Ctrl-C in a background job, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def move_home(monkeypatch, folder):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))


@pytest.fixture(scope="session")
def no_schedulers(tmp_path_factory):
    """A folder of programs that fail in the place of the real ones."""
    folder = tmp_path_factory.mktemp("schedulers")
    for program in ("systemctl", "crontab", "launchctl", "schtasks.bat"):
        (folder / program).write_text("exit 1" if "." in program else "#!/bin/sh\nexit 1\n")
        (folder / program).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, no_schedulers):
    """No test sees the real home folder or scheduler, or runs in the checkout."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if not name.startswith(KEPT):
            monkeypatch.delenv(name)
    move_home(monkeypatch, folder)
    monkeypatch.setenv("PATH", str(no_schedulers), prepend=os.pathsep)
    monkeypatch.setenv("PROMPT", "$P$G")  # On Windows, printed commands are pasted into cmd.
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(folder.parent))
    monkeypatch.chdir(tmp_path_factory.mktemp("workspace"))
    return folder


@pytest.fixture
def public_folder(monkeypatch):
    """A folder that another user can reach, which pytest's own are not. It is the home too."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        move_home(monkeypatch, folder)
        monkeypatch.chdir(folder)
        yield Path(folder)


# Nothing of `recovery` has been tried with git for Windows, and its tests are shell scripts.
collect_ignore_glob = ["recovery", "cli/test_recovery*"] if WINDOWS else []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Without fork each command takes a second, so the tests that run hundreds are long ones."""
    for item in items if WINDOWS else ():
        if re.search("(any|every)_(sixth_)?step", item.name):
            item.add_marker(pytest.mark.soak)


def pytest_runtest_setup(item):
    """Only root and POSIX can be another user, whom a public folder is for."""
    if WINDOWS and (item.get_closest_marker("posix") or "public_folder" in item.fixturenames):
        pytest.skip("needs POSIX")
