import os
import tempfile
from pathlib import Path

import pytest

APP_SETTINGS = ("XDG_", "OPENCLAW_", "OPENCODE_", "CODEX_", "HERMES_", "LLM_", "BONSAI_", "GOOSE_")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, or runs in the checkout."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith((*APP_SETTINGS, "STOREMEND_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(folder.parent))
    monkeypatch.chdir(tmp_path_factory.mktemp("workspace"))
    return folder


@pytest.fixture
def public_folder(monkeypatch):
    """A folder that another user can reach, which pytest's own are not. It is the home too."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setenv("HOME", folder)
        monkeypatch.chdir(folder)
        yield Path(folder)
