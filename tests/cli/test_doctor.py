import os
import shutil
import sys
from pathlib import Path

import pytest

from corpora.truth import Truth
from storemend.store.fs.safe_names import is_plain_name
from tests.stores import (
    NOTES,
    NUMBERS,
    app_running,
    make,
    overwrite,
    query,
    realistic,
    ruin_header,
    spoil,
    zero_pages,
)
from tests.support import NOBODY, as_nobody, next_action, paste, snapshot, storemend


def test_a_healthy_store_passes(tmp_path):
    make(tmp_path / "store.db")
    result = storemend("doctor", "store.db", cwd=tmp_path)
    assert (result.code, result.err) == (0, "")
    assert result.out == (
        "─── Doctor — local state checks\n"
        "  ✓ store integrity — store.db: ok (quick_check)\n"
        "\n"
        "  1 check: 1 ok, 0 failed\n"
    )


def test_no_store_yet_passes_and_creates_nothing(home):
    for words in ([], ["absent/store.db"], ["--repair"], ["--repair", "store.db"]):
        result = storemend("doctor", *words)
        assert result.code == 0
        assert "no store yet" in result.out
    assert not os.listdir(home) and not os.listdir()


def test_problems_are_cut_short_but_their_total_is_not(tmp_path):
    store = realistic(tmp_path / "store.db", "parts")
    spoil(store, "indexes-zeroed", "torn-heads")
    text, check = storemend("doctor", store), storemend("doctor", store, "--json").json["checks"][0]
    assert (text.code, text.err) == (1, "storemend: 1 of 1 doctor check failed\n")
    assert check["problem_count"] > len(check["problems"]) == 20
    assert f"{check['problem_count']:,} problems (integrity_check)" in text.out
    assert f"… and {check['problem_count'] - 5:,} more" in text.out
    assert sum(problem in text.out for problem in set(check["problems"])) == 5


def test_json_is_safe_to_paste_into_a_bug_report(home):
    store = make(home / "app/store.db", NOTES.replace("id INTEGER PRIMARY KEY", "id"))
    make(store, "CREATE TABLE k(k PRIMARY KEY) WITHOUT ROWID; INSERT INTO k SELECT body FROM notes")
    zero_pages(store, Truth(store).trees["k"].leaves[2:3])
    for words in ([], ["--repair"]):
        result = storemend("doctor", store, "--json", *words)
        assert str(home) not in result.out and "private words" not in result.out
        assert result.json.keys() == {"schema_version", "ok", "summary", "checks"}
        assert result.json["checks"][0]["path"] == os.path.normpath("~/app/store.db")
        assert result.json["checks"][0]["status"] == ("pass" if words else "fail")


@pytest.mark.parametrize(
    "name", ["a?b#c%20d.db", "it's $HOME `x`.db", "-rf", "a\x1b[2J\nb", "é\udcff"]
)
def test_odd_names_stay_text_and_the_next_action_works(tmp_path, name):
    if not is_plain_name(name) or (sys.platform != "linux" and "\udcff" in name):
        pytest.skip("no file can have that name here")
    store = make(tmp_path / "plain").rename(tmp_path / name)
    assert storemend("doctor", store).code == 0
    ruin_header(store)
    result = storemend("doctor", store)
    assert result.code == 1 and "\x1b" not in result.out
    assert paste(next_action(result)).code == 0
    assert query(store, "SELECT count(*) FROM notes") == [(400,)]


def test_only_deep_finds_an_index_out_of_step(tmp_path):
    store = make(tmp_path / "store.db")
    truth = Truth(store)
    overwrite(store, truth.trees["notes"].spans[200][0][1] - 1, b"y")
    assert storemend("doctor", store).code == 0
    result = storemend("doctor", "--deep", store)
    assert result.code == 1
    assert "some may be lost or damaged" in paste(next_action(result)).out  # The row was hit.
    assert storemend("doctor", "--deep", store).code == 0


def test_deep_checks_full_text_and_reports_foreign_keys(tmp_path):
    store = realistic(tmp_path / "store.db")
    make(store, "DELETE FROM sessions WHERE n = 0")
    result = storemend("doctor", "--deep", store)
    assert result.code == 0 and "of messages with no parent in sessions" in result.out
    make(store, "DROP TRIGGER message_edited; UPDATE messages SET body = 'other' WHERE id = 3")
    result = storemend("doctor", "--deep", store)
    assert result.code == 1 and "full-text index words" in result.out


def test_a_store_whose_data_is_all_in_the_wal_passes_untouched(tmp_path):
    store = make(tmp_path / "store.db", f"PRAGMA journal_mode=WAL; {NOTES}", keep_wal=True)
    assert store.stat().st_size == 4096
    for with_index in (True, False):
        before = snapshot(tmp_path)
        assert storemend("doctor", "--deep", store).code == 0
        assert snapshot(tmp_path) == before
        Path(f"{store}-shm").unlink(missing_ok=not with_index)


def test_damage_that_is_only_in_the_wal_is_seen(tmp_path):
    store = make(tmp_path / "store.db", f"PRAGMA journal_mode=WAL; {NOTES}")
    misdirect = "UPDATE sqlite_schema SET rootpage = 9 WHERE name = 'by_body'"
    make(store, f"PRAGMA writable_schema=ON; {misdirect}", keep_wal=True)
    before = snapshot(tmp_path)
    assert storemend("doctor", store).code == 1
    assert snapshot(tmp_path) == before


def test_an_empty_file_beside_commits_fails_and_is_repaired(tmp_path):
    store = make(tmp_path / "store.db", f"PRAGMA journal_mode=WAL; {NOTES}", keep_wal=True)
    store.write_bytes(b"")
    result = storemend("doctor", store)
    assert result.code == 1 and "its WAL holds commits" in result.out
    assert storemend("doctor", "--repair", "--reinstate", store).code == 0
    assert query(store, "SELECT count(*) FROM notes") == [(400,)]


def test_a_hot_journal_is_rolled_back_in_the_mind_only(tmp_path):
    store = make(tmp_path / "live/store.db")
    half_done = f"""PRAGMA cache_size=2; BEGIN; DELETE FROM notes WHERE id % 2;
        {NUMBERS.format(900)} INSERT INTO notes(body) SELECT hex(randomblob(200)) FROM n"""
    with app_running(store, half_done):
        crashed = shutil.copytree(store.parent, tmp_path / "crashed")
    before = snapshot(crashed)
    assert storemend("doctor", "--deep", crashed / "store.db").code == 0
    result = storemend("salvage", crashed / "store.db", "-o", tmp_path / "out")
    assert "rolled back" in result.out and snapshot(crashed) == before
    assert query(tmp_path / "out", "SELECT count(*), max(id) FROM notes") == [(400, 400)]
    (crashed / "store.db-journal").unlink()
    assert storemend("doctor", crashed / "store.db").code == 1


@pytest.mark.posix
def test_a_locked_store_could_not_be_checked_and_stays_untouched(tmp_path):
    store = make(tmp_path / "store.db")
    with app_running(store, "BEGIN EXCLUSIVE") as app:
        result = storemend("doctor", "--repair", store)
    assert result.code == 1 and "could not be checked" in result.out and str(app.pid) in result.out
    assert os.listdir(tmp_path) == ["store.db"]


def test_an_unreadable_store_could_not_be_checked(public_folder):
    store = make(public_folder / "store.db")
    store.chmod(0)
    result = storemend("doctor", store, before=as_nobody)
    assert result.code == 1 and "could not be checked" in result.out


@pytest.mark.parametrize("flag", ["--repair", "--fix", "--session-sqlite=import"])
def test_lint_refuses_whatever_would_write(tmp_path, flag):
    store = ruin_header(make(tmp_path / "store.db"))
    assert storemend("doctor", "--lint", "--non-interactive", store).code == 1
    assert storemend("doctor", "--lint", flag, store).code == 2
    assert os.listdir(tmp_path) == ["store.db"]


@pytest.mark.parametrize("barred", ["app", "app/s.db", "app/s.db-wal"])
def test_what_cannot_be_read_comes_with_the_command_that_opens_it(public_folder, barred):
    store = make(public_folder / "app/s.db", f"PRAGMA journal_mode=WAL; {NOTES}", keep_wal=True)
    for path in public_folder.rglob("*"):
        os.chown(path, NOBODY if os.getuid() == 0 else -1, -1)
    Path(barred).chmod(0)
    result = storemend("doctor", store, before=as_nobody)
    assert f"{barred} is unreadable" in result.out and paste(next_action(result)).code == 0
    assert storemend("doctor", store, before=as_nobody).code == 0


def test_a_folder_at_a_sidecars_name_is_not_blamed_on_the_disk():
    store = make("s.db")
    os.mkdir("s.db-wal")
    result = storemend("doctor", store)
    assert result.code == 1 and "s.db-wal is not a regular file" in result.out


@pytest.mark.posix
def test_a_link_to_nowhere_is_pointed_out():
    os.symlink("unmounted/s.db", "s.db")
    assert "unmounted/s.db, which is not there" in storemend("doctor", "s.db").out
