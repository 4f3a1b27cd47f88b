import os
import tempfile
from pathlib import Path

import pytest

# storemend finds stores through many variables, so a test keeps only those that it needs.
KEPT = (
    *("PATH", "LANG", "LC_", "TMP", "TEMP", "PYTEST_", "PYTHON", "COVERAGE_", "PLAYWRIGHT_"),
    *("SYSTEM", "WINDIR", "COMSPEC", "WINE", "LD_LIBRARY_PATH"),
)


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
