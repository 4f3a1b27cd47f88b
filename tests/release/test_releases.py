"""A program written against a release keeps working, and what a release stored still opens."""

import shutil
from pathlib import Path

import pytest

from tests.release import surface
from tests.stores import query
from tests.support import storemend

pytestmark = pytest.mark.parametrize(
    "release",
    [facts.parent for facts in Path(__file__).parent.glob("*/facts.txt")],
    ids=lambda path: path.name,
)


@pytest.mark.posix
def test_its_names_signatures_flags_exit_codes_and_json_keys_remain(release, monkeypatch):
    def run(*words):
        result = storemend(*words)
        return result.code, result.out

    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    now = {*surface.library(), *surface.command_line(), *surface.reports(run)}
    assert set((release / "facts.txt").read_text().splitlines()) - now == set()


def test_its_backup_is_verified_and_restored(release):
    (backup,) = shutil.copytree(release / "backup", Path("backups")).rglob("*.zst")
    assert storemend("backup", "verify", backup).code == 0
    assert storemend("backup", "restore", "back.db", "--from", backup).code == 0
    assert query("back.db", "SELECT length(body) FROM notes") == [(5,), (1505,)]


def test_its_rows_set_aside_are_read_and_its_repair_is_undone(release):
    folder = shutil.copytree(release / "repair", Path("app"))
    (quarantine,), (aside,) = folder.glob("*.corrupt-*"), folder.glob("*.aside")
    damaged = quarantine.read_bytes()
    assert storemend("history", "search", "long xxx", aside, "--json").json["matches"]
    assert storemend("undo", folder / "state.db").code == 0
    assert (folder / "state.db").read_bytes() == damaged


def test_its_migration_is_validated_and_restored(release, home):
    state = shutil.copytree(release / "migration", home / ".openclaw")
    assert storemend("session-sqlite", "validate").code == 0
    assert storemend("session-sqlite", "restore").code == 0
    assert (state / "agents/main/sessions/s1.jsonl").read_text() == surface.EVENTS
