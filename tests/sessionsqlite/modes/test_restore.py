"""`restore` brings the originals back, and never overwrites."""

import hashlib
import json
import shutil

import pytest

from corpora.transcripts import conversation, entry, jsonl, message
from tests.sessionsqlite.scenes import MAIN, OTHER, State, codes
from tests.support import contents, snapshot


def test_the_originals_return_byte_for_byte_and_the_database_stays(legacy):
    before = legacy.write(None, {"t.jsonl": b"\xff torn\r\n"}).legacy()
    legacy.run("import")
    database = legacy.database.read_bytes()
    report = legacy.run("restore")
    assert legacy.legacy() == before and legacy.database.read_bytes() == database
    assert report["sqliteOnly"] == {"sessions": 0, "events": 0}
    assert legacy.run("restore")["restore"]["restoredFiles"] == []
    assert legacy.run("inspect")["runs"][0]["status"] == "restored"


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_in_a_moved_or_copied_folder(legacy, tmp_path, relocate):
    before = legacy.legacy()
    legacy.run("import")
    other = State(tmp_path / "elsewhere")
    relocate(legacy.path, other.path)
    other.run("restore")
    assert other.legacy() == before
    assert not legacy.path.exists() or not legacy.legacy()


@pytest.mark.parametrize("writer", ["storemend 0.1", "OpenClaw", "OpenClaw on Windows"])
def test_a_stored_manifest_keeps_working(state, writer):
    """Spelled out here, so that no change to our own writer can hide a break."""
    root, slash = ("C:/Users/me", "\\") if "Windows" in writer else ("/home/me", "/")
    agent = f"{root}/.openclaw/agents/main/".replace("/", slash)
    data, name = jsonl(conversation("s")), "agent_main_main.s.jsonl.imported-1"
    move = {
        "sourcePath": f"{agent}sessions{slash}s.jsonl",
        "archivePath": f"{agent}session-sqlite-import-archive{slash}{name}",
        "kind": "transcript",
        "artifact": {"identity": {"sha256": hashlib.sha256(data).hexdigest()}},
    }
    record = {"agentId": "main", "storePath": f"{agent}sessions{slash}sessions.json", "issues": []}
    record |= {"plannedMoves": [move], "completedMoves": [move]}
    manifest = {"manifestVersion": 3, "completedAt": "2026-06-01T00:00:00Z", "targets": [record]}
    manifest |= {"storemend": {"version": 1}} if "storemend" in writer else {}
    state.archive.mkdir(parents=True), state.runs.mkdir()
    (state.archive / name).write_bytes(data)
    (state.runs / "session-sqlite-1-00000000.json").write_text(json.dumps(manifest))
    state.run("restore")
    assert state.legacy() == {"s.jsonl": data}


def test_it_says_how_much_exists_only_in_sqlite(legacy):
    legacy.at_version_23().run("import")
    legacy.append("s", message("m7", "m6", "later"))
    legacy.begin_in_sqlite("agent:main:born", conversation("born", 2))
    report = legacy.run("restore")
    assert report["sqliteOnly"] == {"sessions": 1, "events": 4}
    assert " export " in report["nextAction"]
    assert [notice["code"] for notice in report["notices"]] == ["newer_databases"]


@pytest.mark.posix
def test_files_that_came_back_are_reported_even_if_the_manifest_cannot_say_so(imported):
    import resource

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(manifest), len(manifest)))

    manifest = imported.manifest_paths()[0].read_bytes()
    report = imported.run("restore", code=1, before=fill_the_disk)
    assert codes(report) == ["restore_failed"] and len(report["restore"]["restoredFiles"]) == 3
    assert imported.manifest_paths()[0].read_bytes() == manifest


def test_a_ruined_database_does_not_hold_it_up(imported):
    imported.database.write_bytes(b"ruined" * 1000)
    assert codes(imported.run("restore")) == ["sqlite_only_unknown"]
    assert len(imported.legacy()) == 3


@pytest.mark.posix
@pytest.mark.parametrize("harm", ["name taken", "archive changed", "archive lost", "archive link"])
def test_a_conflict_costs_only_its_own_file(imported, tmp_path, harm):
    archived = imported.archived("s.jsonl")
    if harm == "name taken":
        imported.write(None, {"s.jsonl": b"mine"})
    elif harm == "archive changed":
        archived.write_bytes(b"other")
    else:
        archived.rename(tmp_path / "away")
    if harm == "archive link":
        archived.symlink_to(tmp_path / "away")
    before = contents(imported.sessions.parent)
    assert codes(imported.run("restore", code=1)) == ["restore_conflict"]
    assert contents(imported.sessions.parent) == before
    files = imported.legacy()
    assert files.pop("s.jsonl", None) == (b"mine" if harm == "name taken" else None)
    assert set(files) == {"sessions.json", "t.jsonl"}


def test_several_runs_that_archived_the_same_bytes_agree(legacy):
    before = legacy.legacy()
    legacy.run("import")
    legacy.with_two_sessions().run("import")
    legacy.write({}, {}).run("import")
    legacy.run("restore")
    assert legacy.legacy() == before
    legacy.run("restore")


def test_several_runs_that_archived_different_files_are_a_conflict(imported):
    imported.write({MAIN: entry("u")}, {"u.jsonl": jsonl(conversation("u"))}).run("import")
    report = imported.run("restore", code=1)
    assert {c["sourcePath"] for c in report["restore"]["conflicts"]} == {
        str(imported.sessions / "sessions.json")
    }
    assert set(imported.legacy()) == {"s.jsonl", "t.jsonl", "u.jsonl"}


def test_after_a_round_trip_the_latest_originals_return(imported):
    imported.run("restore")
    latest = imported.write(None, {"s.jsonl": jsonl(conversation("s", 8, "secret s"))}).legacy()
    imported.run("import")
    imported.run("restore")
    assert imported.legacy() == latest


@pytest.mark.parametrize("end", ["sourcePath", "archivePath"])
@pytest.mark.parametrize("way", ["absolute", "relative"])
def test_a_manifest_cannot_reach_outside_the_state(imported, tmp_path, end, way):
    (outside := tmp_path / "outside").mkdir()
    if end == "archivePath":
        shutil.copy(imported.archived("s.jsonl"), outside / "x")

    def redirect(manifest):
        for moves in ("plannedMoves", "completedMoves"):
            move = manifest["targets"][0][moves][0]
            climbing = f"{move[end].rpartition('/')[0]}/../../../../outside/x"
            move[end] = str(outside / "x") if way == "absolute" else climbing

    imported.edit_manifest(redirect)
    before = snapshot(outside)
    assert codes(imported.run("restore", code=1)) == ["manifest_unreadable"]
    assert snapshot(outside) == before


@pytest.mark.parametrize(
    ("data", "words"),
    [(b'{"manifestVersion": 3, "tar', "line 1"), (b'{"manifestVersion": 9}', "version is 9")],
)
def test_a_manifest_that_cannot_be_read_is_named(imported, data, words):
    (path,) = imported.manifest_paths()
    path.write_bytes(data)
    (issue,) = imported.run("restore", code=1)["issues"]
    assert issue["file"] == str(path) and words in issue["message"]
    assert str(imported.archive) in issue["nextAction"]


def test_of_files_that_went_on_between_two_runs_the_later_return(imported):
    index = {MAIN: entry("s", label="new"), OTHER: entry("t"), "agent:main:u": entry("u")}
    later = imported.write(index, {"s.jsonl": jsonl(conversation("s", 8, "secret s"))}).legacy()
    imported.run("import")
    for _ in range(2):
        imported.run("restore")
        assert later.items() < imported.legacy().items()


def test_an_empty_index_does_not_stand_in_for_a_lost_one(imported):
    imported.archived("sessions.json").unlink()
    imported.write({}, {}).run("import")
    imported.run("restore", code=1)
    assert set(imported.legacy()) == {"s.jsonl", "t.jsonl"}
