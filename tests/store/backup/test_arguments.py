"""Paths that a worried user mixes up, and what the backups leave out."""

import shutil
from pathlib import Path

import apsw
import pytest

from corpora.agent_transcripts import Talk
from storemend.store import create_backup, list_backups
from storemend.store.backup.backup_records import manifest_of
from tests.conftest import move_home
from tests.stores import all_rows, make
from tests.support import next_action, paste, snapshot, storemend


@pytest.fixture
def store():
    return make(Path("app/store.db").absolute())


@pytest.fixture
def backup(store):
    return create_backup(store, to="usb").path


@pytest.mark.parametrize("kind", ["backup", "transcript", "part of a store", "text"])
def test_what_is_no_store_is_neither_replaced_nor_called_corrupt(home, store, backup, kind):
    Path("notes").write_text("mine\n")
    path = {
        "backup": backup,
        "transcript": Talk("pi", Path.cwd()).turns(1).save().path,
        "part of a store": f"{store}-wal",
        "text": "notes",
    }[kind]
    before = snapshot(Path.cwd()), snapshot(home)
    commands = ("restore", path, "--from", store), ("create", path), ("schedule", path)
    for words in commands[: 1 if kind == "part of a store" else 3]:  # The others take its store.
        result = storemend("backup", *words)
        said = result.out + result.err
        assert result.code == 1 and "corrupt," not in said
        assert kind in said or words[0] == "schedule"
    assert (snapshot(Path.cwd()), snapshot(home)) == before


@pytest.mark.parametrize(("left", "options"), [(bytes(8192), ()), (b"a log\n", ("--force",))])
def test_a_ruined_store_without_a_suffix_can_be_restored(store, left, options):
    Path("history").write_bytes(left)
    assert storemend("backup", "restore", "history", "--from", store, *options).code == 0
    assert all_rows("history") == all_rows(store)


@pytest.mark.parametrize("mistake", ["backup", "manifest", "folder"])
def test_a_mistaken_restore_leads_to_the_right_one(store, backup, mistake):
    rows = all_rows(store)
    apsw.Connection(str(store)).execute("DELETE FROM notes").connection.close()
    assert all_rows(store) != rows
    named = {"backup": backup, "manifest": manifest_of(backup), "folder": store.parent}[mistake]
    assert paste(next_action(storemend("backup", "restore", named))).code == 0
    assert all_rows(store) == rows


def test_another_machines_backup_leads_to_the_store_of_this_one(home, monkeypatch):
    move_home(monkeypatch, Path("old").absolute())
    backup = create_backup(store := make("old/.hermes/state.db"), to="usb").path
    move_home(monkeypatch, home)
    assert paste(next_action(storemend("backup", "restore", backup))).code == 0
    assert all_rows(home / ".hermes/state.db") == all_rows(store)


def test_a_store_that_is_gone_does_not_take_another_apps_backup(home):
    backup = create_backup(make(home / ".codex/state_5.sqlite")).path
    words = ("backup", "restore", store := home / ".hermes/state.db", "--from", backup)
    assert "a backup of Codex" in storemend(*words).err and not store.exists()
    assert storemend(*words, "--force").code == 0 and store.exists()


@pytest.mark.posix
@pytest.mark.parametrize("moved", ["app", "app/store.db"])
def test_a_store_that_was_moved_and_linked_keeps_its_backups(store, moved):
    backup, target = create_backup(store), Path("disk", moved).absolute()
    target.parent.mkdir(parents=True)
    Path(moved).rename(target)
    Path(moved).symlink_to(target)
    assert list_backups(store) == list_backups("disk/app/store.db") == [backup]


@pytest.mark.parametrize("name", ["sessions", "travel-journal"])
def test_a_store_that_was_overwritten_with_text_is_restored(name):
    rows = all_rows(store := make(name))
    assert storemend("backup", "create", store).code == 0
    store.write_text("an error message\n")
    assert storemend("backup", "restore", store).code == 0 and all_rows(store) == rows


def test_only_a_backup_or_another_database_is_restored_from(store, backup):
    Path("notes").write_text("mine\n")
    assert "from itself" in storemend("backup", "restore", store, "--from", store).err
    assert "seems to be text" in storemend("backup", "restore", store, "--from", "notes").err
    assert list(store.parent.glob("*.corrupt-*")) == []
    assert storemend("backup", "restore", store, "--from", manifest_of(backup)).code == 0


def test_a_backup_is_found_once_by_whatever_names_it(store, backup):
    create_backup(store, to=backup.parent).path.unlink()
    for named in ([], ["usb"], [backup.parent], [manifest_of(backup)], [backup, store]):
        assert storemend("backup", "list", *named).out.count(backup.name) == 1
        assert storemend("backup", "verify", *named).out.count(": good") == 1


def test_a_backup_without_its_manifest_is_not_given_up(store, backup):
    manifest_of(backup).unlink()
    listing = storemend("backup", "list").out
    assert "No backups" not in listing
    result = paste(listing)
    assert result.code == 1 and "healthy database" in result.out and "damaged" not in result.out
    backup.write_bytes(backup.read_bytes()[:-40])
    assert "is damaged" in paste(listing).out


@pytest.mark.parametrize("leaves_its_folder", [False, True])
def test_an_unplugged_disk_is_named(store, backup, leaves_its_folder):
    shutil.move("usb", "away")
    if leaves_its_folder:
        Path("usb").mkdir()
    for code in (1, 0):
        assert "unplugged" in storemend("backup", "list").out
        for verb in ("verify", "restore"):
            result = storemend("backup", verb, store)
            assert result.code == code and "unplugged" in result.out + result.err
        create_backup(store)
    shutil.copytree("away", "usb", dirs_exist_ok=True)
    assert backup in [found.path for found in list_backups(store)]
    assert "unplugged" not in storemend("backup", "list").out


def test_a_backup_says_that_it_leaves_transcripts_out(home, store):
    Talk("claude", home).turns(1).save()
    for named in ([], [home], [home / ".claude"]):
        assert "projects yourself" in storemend("backup", "create", *named).out
    assert "transcripts" not in storemend("backup", "create", store).out
