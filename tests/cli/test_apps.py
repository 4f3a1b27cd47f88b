"""Finding the stores, and what the doctor says beside their integrity."""

import os
from pathlib import Path

import pytest

from corpora.app_stores import CONFIG
from storemend.store.fs import files
from tests.stores import NOTES, all_rows, make, realistic, ruin_header, spoil
from tests.support import NOBODY, WINDOWS, as_nobody, next_action, paste, snapshot, storemend

PLACES = {
    "openclaw": [
        ".openclaw/agents/a/agent/openclaw-agent.sqlite",
        ".openclaw/state/openclaw.sqlite",
    ],
    "opencode": [".local/share/opencode/opencode-dev.db"],
    "codex": [".codex/state_5.sqlite", ".codex/thread_history_1.sqlite"],
    "hermes": [".hermes/state.db", ".hermes/profiles/work/state.db"],
    "llm": [f"{CONFIG}/io.datasette.llm/logs.db"],
    "bonsai": [".bonsai/bonsai.db"],
    "goose": [".local/share/goose/sessions/sessions.db"],
    "cursor": [f"{CONFIG}/Cursor/User/globalStorage/state.vscdb"],
    "vscode": [f"{CONFIG}/Code/User/workspaceStorage/1f/state.vscdb"],
}
TINY = "CREATE TABLE t(a)"


def stores_in(*words, **options):
    checks = storemend("doctor", "--json", *words, **options).json["checks"]
    return {check["path"]: check["app"] for check in checks if check["id"] == "store-integrity"}


def check_named(name, *words, **options):
    checks = storemend("doctor", "--json", *words, **options).json["checks"]
    return next(check for check in checks if check["id"] == name)


def test_every_apps_stores_are_found(home, tmp_path):
    expected = {str(Path("~", place)): app for app, places in PLACES.items() for place in places}
    for place in expected:
        make(home / place[2:], TINY)
    for app, place in (("stella", ".stella/private/store.db"), ("crush", ".crush/crush.db")):
        expected[str(make(tmp_path / place, TINY))] = app
    (tmp_path / "src").mkdir()
    before = snapshot(home)
    assert stores_in(cwd=tmp_path / "src") == expected
    assert set(stores_in("--app", "hermes").values()) == {"hermes"}
    assert snapshot(home) == before


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [
        ("OPENCLAW_STATE_DIR", "", "state/openclaw.sqlite"),
        ("XDG_DATA_HOME", "", "opencode/opencode.db"),
        ("OPENCODE_DB", "any.name", "any.name"),
        ("CODEX_HOME", "", "logs_2.sqlite"),
        ("CODEX_SQLITE_HOME", "", "queue_1.sqlite"),
        ("HERMES_HOME", "", "state.db"),
        ("LLM_USER_PATH", "", "logs.db"),
        ("BONSAI_HOME", "", "bonsai.db"),
        ("GOOSE_PATH_ROOT", "", "data/sessions/sessions.db"),
        ("APPDATA" if WINDOWS else "XDG_CONFIG_HOME", "", "Code/User/globalStorage/state.vscdb"),
    ],
)
def test_overrides_are_followed(tmp_path, monkeypatch, variable, value, place):
    monkeypatch.setenv(variable, str(tmp_path / "[odd]" / value))
    store = make(tmp_path / "[odd]" / place, TINY)
    assert list(stores_in()) == [str(store)]


@pytest.mark.posix
def test_a_folder_is_searched_for_sqlite_files_and_no_others(tmp_path):
    wanted = [make(tmp_path / "a/b/no-ending"), ruin_header(make(tmp_path / "ruined.db"))]
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0" * 2000)
    make(tmp_path / "ruined.db.corrupt-1")
    os.mkfifo(tmp_path / "pipe.db")
    assert set(stores_in(tmp_path)) == set(map(str, wanted))


def test_large_stores_are_checked_side_by_side_and_reported_in_order(tmp_path):
    for name in "abc":
        make(tmp_path / f"{name}.db", f"{TINY}; INSERT INTO t VALUES (zeroblob(12000000))")
    ruin_header(tmp_path / "b.db")
    checks = storemend("doctor", "--json", tmp_path).json["checks"]
    assert [check["status"] for check in checks] == ["pass", "fail", "pass"]


def test_a_store_that_cannot_be_written_fails(public_folder):
    store = make(public_folder / "app/store.db")
    for path in (store, store.parent):
        os.chown(path, NOBODY if os.getuid() == 0 else -1, -1)
    assert storemend("doctor", store, before=as_nobody).code == 0
    store.chmod(0o444)
    check = check_named("write-access", store, before=as_nobody)
    assert check["status"] == "fail" and paste(check["next_action"]).code == 0
    assert storemend("doctor", store, before=as_nobody).code == 0


def test_a_full_disk_fails(tmp_path):
    def full():
        files.free_space = lambda folder: 4096

    assert check_named("free-space", make(tmp_path / "s.db"), before=full)["status"] == "fail"


def test_a_failed_migration_fails_and_leads_to_the_backup_before_it(tmp_path):
    ledger = "CREATE TABLE _sqlx_migrations(version, success); INSERT INTO _sqlx_migrations"
    store = make(tmp_path / "store.db", f"{ledger} VALUES (7, 1)")
    assert "schema version 7" in storemend("doctor", store).out
    storemend("backup", "create", store)
    make(store, "INSERT INTO _sqlx_migrations VALUES (8, 0)")
    storemend("backup", "create", store)
    result = storemend("doctor", store)
    assert result.code == 1 and "migration 8 as failed" in result.out
    assert paste(next_action(result)).code == 0 and storemend("doctor", store).code == 0


def test_advice_is_a_note_under_a_pass(tmp_path):
    store = make(
        tmp_path / "store.db", f"{TINY}; INSERT INTO t VALUES (zeroblob(3e6)); DELETE FROM t"
    )
    make(store, "PRAGMA journal_mode=WAL; INSERT INTO t VALUES (1)", keep_wal=True)
    assert "can be reclaimed" in storemend("doctor", store).out
    os.truncate(f"{store}-wal", 2 * 10**9)
    result = storemend("doctor", store)
    assert result.code == 0 and "its WAL has grown to 2.0 GB" in result.out


@pytest.mark.parametrize("name", ["state.db.malformed-backup-20260101", "state.corrupt.5.db"])
def test_an_apps_own_quarantine_leads_to_a_merge(home, name):
    old = ruin_header(realistic(home / ".hermes" / name))
    store = realistic(old.with_name("state.db"), sessions=5, seed=2)
    sessions = len(all_rows(store)["sessions"])
    result = storemend("doctor")
    assert result.code == 0 and "never salvaged" in result.out and "! store" in result.out
    assert paste(next_action(result)).code == 0 and len(all_rows(store)["sessions"]) > sessions + 10
    assert "salvage" not in storemend("doctor").out


def test_printed_commands_alone_lead_to_the_history(home):
    make(home / ".codex/state_1.sqlite", NOTES)
    store = realistic(home / ".hermes/state.db")
    rows = all_rows(store)
    spoil(store, "indexes-zeroed", "header-overwritten")
    result = paste("storemend doctor")
    while "→" in result.out:
        result = paste(next_action(result))
    assert all_rows(store) == rows and storemend("doctor", "--deep").code == 0


@pytest.fixture
def config(home):
    (home / ".openclaw").mkdir()
    return home / ".openclaw/openclaw.json"


@pytest.mark.parametrize(
    "data", [b'{"a": 1}', b"\xef\xbb\xbf{\r\n// caf\xc3\xa9\r\na: 'b',\r\n}\r\n", b"{a: 'caf\xe9'}"]
)
def test_a_config_as_people_save_it_parses(config, data):
    config.write_bytes(data)
    assert check_named("openclaw-config")["status"] == "pass"


def test_a_broken_config_is_replaced_by_the_newest_good_copy(config):
    config.write_text('{\ntoken: "sk-secret" x')
    for age, (ending, text) in enumerate([("", "{"), (".1", "{n: 1}"), (".2", "{n: 2}")]):
        Path(f"{config}.bak{ending}").write_text(text)
        os.utime(f"{config}.bak{ending}", (1e9 - age, 1e9 - age))
    result = storemend("doctor")
    assert result.code == 1 and "line 2" in result.out and "sk-secret" not in result.out
    assert paste(next_action(result)).code == 0 and config.read_text() == "{n: 1}"
    assert "sk-secret" in next(config.parent.glob("*.corrupt-*")).read_text()


def test_without_a_good_copy_the_config_stays(config):
    config.write_text("{")
    before = snapshot(config.parent)
    assert storemend("doctor", "--repair").code == 1 and snapshot(config.parent) == before


@pytest.mark.parametrize("newest", [".last-good", ".bak.3", ".pre-update"])
def test_every_kind_of_copy_of_a_config_counts(config, newest):
    config.write_text("{")
    for ending in (".bak", ".last-good", ".bak.3", ".pre-update"):
        Path(f"{config}{ending}").write_text(f"{{from: '{ending}', half: '\\ud83d'}}")
        os.utime(f"{config}{ending}", (1e9, 1e9 + (ending == newest)))
    assert storemend("doctor", "--fix").code == 0 and newest in config.read_text()
