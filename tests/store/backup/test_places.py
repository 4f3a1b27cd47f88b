"""Backups on another disk, and from another machine or home."""

import json
import shutil
from pathlib import Path

import pytest

from storemend.store import create_backup, list_backups
from storemend.store.backup.backup_records import default_place, manifest_of
from tests.conftest import move_home
from tests.odd_stores import chat, said
from tests.store.backup.test_retention import as_the_first_release_wrote_it
from tests.stores import make
from tests.support import contents, next_action, paste, storemend


def test_backups_in_another_folder_are_found_without_naming_it_again():
    history = said(store := chat("app/s.db"))
    assert storemend("backup", "create", store, "--to", "other disk").code == 0
    (backup,) = list_backups(store)
    assert Path("other disk").absolute() in backup.path.parents and list_backups() == [backup]
    create_backup(store, keep=1)
    assert backup.path.exists() and list_backups(store, folder="other disk") == [backup]
    shutil.rmtree(default_place())
    store.unlink()
    assert storemend("backup", "restore", store).code == 0 and said(store) == history
    shutil.move("other disk", "mounted elsewhere")
    assert not list_backups(store) and storemend("doctor", store).code == 0
    assert storemend("backup", "verify", "--in", "mounted elsewhere").code == 0
    assert storemend("backup", "restore", store, "--from", "mounted elsewhere").code == 0


@pytest.fixture
def move(monkeypatch, tmp_path):
    """Go to a new home, and take only the backups along."""

    def go():
        old = default_place()
        move_home(monkeypatch, tmp_path)
        shutil.copytree(old, default_place())
        return tmp_path

    return go


@pytest.mark.parametrize("age", [lambda backup: None, as_the_first_release_wrote_it])
@pytest.mark.parametrize("place", [".hermes/state.db", "work/site/.crush/crush.db"])
def test_backups_copied_to_another_home_are_found_for_their_store(home, move, place, age):
    history = said(chat(home / place))
    age(create_backup(home / place))
    for namesake in (".hermes/profiles/b/state.db", "work/other/.crush/crush.db"):
        age(create_backup(chat(home / namesake, tag="namesake")))
    store = move() / place
    assert len(list_backups(store)) == 1
    assert storemend("backup", "restore", store).code == 0 and said(store) == history


@pytest.mark.parametrize("age", [lambda backup: None, as_the_first_release_wrote_it])
@pytest.mark.parametrize("new_machine", [False, True])
def test_the_doctor_leads_to_the_backup_of_an_app_with_no_store(home, move, age, new_machine):
    history = said(store := chat(home / ".codex/state_5.sqlite"))
    age(create_backup(store)), create_backup(chat(home / "other/state_5.sqlite", tag="other"))
    store.unlink()
    store = move() / ".codex/state_5.sqlite" if new_machine else store
    (note,) = [line for line in storemend("doctor").out.splitlines() if "a backup" in line]
    assert paste(note).code == 0 and said(store) == history


def test_an_apps_backups_are_found_from_another_system_and_never_rotated(home, move, monkeypatch):
    history = said(chat(home / ".hermes/state.db"))
    manifest = manifest_of(create_backup(home / ".hermes/state.db").path)
    windows = {"home": r"C:\Users\zoe", "store": r"C:\Users\zoe\AppData\Local\hermes\state.db"}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | windows))
    monkeypatch.setenv("HERMES_HOME", str(move() / "elsewhere"))
    store = chat(Path.home() / "elsewhere/state.db", 2, "new")
    own = create_backup(store, keep=1, spare=False)
    assert list_backups(store)[0] == own and len(list_backups(store)) == 2
    (note,) = [line for line in storemend("doctor").out.splitlines() if "far less" in line]
    assert paste(note).code == 0 and said(store) > history


def test_two_stores_of_one_app_in_one_home_keep_their_backups_apart(home, monkeypatch):
    create_backup(chat(home / ".hermes/state.db"))
    monkeypatch.setenv("HERMES_HOME", str(home / "second"))
    assert not list_backups(chat(home / "second/state.db"))


@pytest.mark.parametrize(
    "other",
    [
        "CREATE TABLE seen(p)",
        "CREATE TABLE schema_migrations(version)",
        "CREATE TABLE messages(id, role, content, tokens, parent)",
        "PRAGMA user_version=1",
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_restore_refuses_another_apps_database_unless_forced(other, packed):
    store = make(chat("app/s.db"), "CREATE TABLE schema_migrations(version)")
    source = create_backup(make("o.db", other)).path if packed else make("o.db", other)
    before = contents(store.parent)
    result = storemend("backup", "restore", store, "--from", source)
    assert "another database" in result.err and contents(store.parent) == before
    assert paste(next_action(result)).code == 0
    assert storemend("backup", "restore", store, "--from", source, "--force").code == 0


def test_restore_takes_an_earlier_version_and_the_stores_own_backup():
    store, old = chat("app/s.db"), chat("old.db", tag="old")
    backup = create_backup(store)
    make(store, "ALTER TABLE messages ADD cost; CREATE TABLE tags(a, b, c, d, e, f, g, h)")
    assert storemend("backup", "restore", store, "--from", old).code == 0
    make(store, "DROP TABLE messages; CREATE TABLE seen(p)")
    assert storemend("backup", "restore", store, "--from", backup.path).code == 0
