"""What only Windows does. Faults that Wine does not make are injected."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from storemend.store import StoreBusyError, check_store, list_backups
from storemend.store.errors import explain
from storemend.store.fs import files, system
from storemend.store.fs.copies import chunks
from storemend.store.fs.fileset import FileSet
from storemend.store.sql.reading import has_hot_journal
from storemend.store.text import command
from tests.odd_stores import chat, said
from tests.stores import app_running, make, query, ruin_header
from tests.support import WINDOWS, next_action, paste, storemend

pytestmark = pytest.mark.skipif(not WINDOWS, reason="needs Windows")


def test_a_last_byte_that_means_end_of_text_stays():
    Path("a").write_bytes(data := b"one\r\n\x1atwo\x1a")
    descriptor = system.open_file(Path("a"), os.O_RDWR)
    assert system.read_at(descriptor, 99, 0) == data
    os.close(descriptor)
    with system.keeping_apps_out(Path("a")):
        pass
    files.sync(Path("a"))
    assert Path("a").read_bytes() == data


def test_reading_at_an_offset_leaves_a_buffered_reader_alone():
    Path("a").write_bytes(data := os.urandom(50_000))
    with open("a", "rb") as file:
        start = file.read(10)
        assert system.read_at(file.fileno(), 5, 40_000) == data[40_000:40_005]
        assert start + file.read() == data


@pytest.mark.parametrize("size", [1000, 4096, 2**20])
def test_the_lock_bytes_of_an_app_are_read_around(monkeypatch, size):
    Path("a").write_bytes(data := os.urandom(8192) + bytes(512) + os.urandom(5000))
    real_read, locked = os.read, range(8192, 8192 + 512)

    def read(descriptor, amount):
        at = os.lseek(descriptor, 0, os.SEEK_CUR)
        if amount and at < locked.stop and at + amount > locked.start:
            raise PermissionError(13, "Permission denied")
        return real_read(descriptor, amount)

    monkeypatch.setattr(os, "read", read)
    with pytest.raises(PermissionError):
        list(chunks(Path("a"), size=size))
    monkeypatch.setattr("storemend.store.fs.windows.LOCK_BYTES", (8192, 512))
    assert b"".join(chunks(Path("a"), size=size)) == data


@pytest.mark.parametrize("action", [system.rename_without_replacing, system.replace, None])
def test_a_scanner_that_holds_a_file_for_a_moment_only_delays_us(action):
    Path("a").touch()
    scanner = threading.Timer(0.2, open("a", "rb").close)  # noqa: SIM115
    scanner.start()
    action(Path("a"), Path("b")) if action else system.delete(Path("a"))
    scanner.join()
    assert os.listdir() == ["b"] * bool(action)


def test_a_file_that_stays_open_is_called_in_use_and_no_matter_of_permissions():
    with app_running(make("s.db")), pytest.raises(PermissionError) as refusal:
        files.move(Path("s.db"), Path("t.db"))
    assert isinstance(explain(refusal.value), StoreBusyError)


def test_our_lock_keeps_an_app_out_and_lets_us_rename():
    store = make("s.db")
    with system.keeping_apps_out(store):
        app = subprocess.run([sys.executable, "-c", "open('s.db')"], capture_output=True)
        files.move(store, Path("t.db"))
        assert app.returncode and not system.processes_using([Path("t.db")])
    assert check_store("t.db").state == "healthy"


def test_looking_at_a_store_without_pause_costs_its_writer_no_commit():
    store = make("s.db", "CREATE TABLE t(a)")
    writing = "for n in range(300): db.execute('INSERT INTO t VALUES (?)', (n,))"
    with app_running(store, "PRAGMA synchronous=OFF", writing) as app:
        while app.poll() is None:
            FileSet(store).size(), FileSet(store).present(), has_hot_journal(FileSet(store))
    assert app.returncode == 0 and query(store, "SELECT count(*) FROM t") == [(300,)]


def test_a_folder_is_held_once_and_freed_with_its_holder():
    with files.exclusively(Path(), "it"):
        assert "another storemend" in storemend("compact", make("s.db")).err
    assert storemend("compact", "s.db").code == 0


@pytest.mark.parametrize("name", ["a & b", "50% %PATH% 1", "$x `y (z)", "it's^ [1]!", "Zoë 日本"])
def test_a_printed_command_works_in_cmd(name):
    history = said(store := chat(Path(name, "s.db")))
    assert paste(next_action(storemend("doctor", ruin_header(store)))).code == 0
    assert said(store) == history


def test_words_for_powershell_expand_nothing(monkeypatch):
    monkeypatch.delenv("PROMPT")
    assert command("a b", "C:\\x y\\", "$a`'s") == "\"a b\" \"C:\\x y\\\\\" '$a`''s'"


def test_the_advice_for_a_read_only_store_makes_it_writable():
    (store := make("my app/s.db")).chmod(0o444)
    assert paste(next_action(storemend("doctor", store))).code == 0
    assert storemend("doctor", store).code == 0


def test_a_path_as_we_show_it_is_taken_back(home):
    assert storemend("backup", "create", "~\\s.db", cwd=make(home / "s.db").parent.parent).code == 0
    assert list_backups(home / "s.db")
