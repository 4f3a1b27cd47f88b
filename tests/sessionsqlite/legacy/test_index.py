"""Which entries there are, and which file belongs to which."""

import json
import random

import pytest
import zstandard

from corpora import fuzz_manifests
from corpora.transcripts import START, conversation, entry, jsonl
from tests.sessionsqlite.scenes import MAIN, OTHER, codes, said
from tests.support import snapshot

TALK = jsonl(conversation("s"))
INDEX = json.dumps({MAIN: entry("s", label="Café ☕")}, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        INDEX.encode(),
        INDEX.encode("utf-8-sig"),
        INDEX.encode("utf-16"),
        f"\n{INDEX}\n\n".replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "byte-order mark", "UTF-16", "CRLF"],
)
def test_an_index_as_people_save_it(state, data):
    assert not state.write(data, {"s.jsonl": TALK}).run("import")["issues"]
    assert state.entries()[MAIN]["label"] == "Café ☕"


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b'{\n  "a": {},\n}', (3, 1)),
        (b'{\n  // mine\n  "a": {}}', (2, 3)),
        (b'{"a": {"sessionId": "s', (1, 21)),
        (b'{"NaN":\n NaN}', (2, 2)),
        (b'{\n"caf\xe9": 1}', (2, 5)),
    ],
)
def test_an_index_that_is_not_json_moves_nothing(state, data, place):
    before = snapshot(state.write(data, {"s.jsonl": TALK}).sessions.parent)
    (issue,) = state.run("import", code=1)["issues"]
    assert issue["code"] == "store_unreadable"
    # Since Python 3.13 a trailing comma is placed at the comma.
    assert (issue["line"], issue["column"]) in (place, *([(2, 10)] if place == (3, 1) else ()))
    assert snapshot(state.sessions.parent) == before


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("s.jsonl", "/moved/from/here/s.jsonl"),
        ("talk.jsonl", "C:\\Users\\me\\talk.jsonl"),
        ("s-topic-7.jsonl", None),
        ("2026-06-01T10-00-00-000Z_s.jsonl", None),
        ("s.jsonl.zst", "s.jsonl"),
        ("renamed.jsonl", None),
    ],
)
def test_an_entry_finds_its_transcript(state, name, named):
    data = zstandard.compress(TALK) if name.endswith(".zst") else TALK
    report = state.write({MAIN: entry("s", sessionFile=named)}, {name: data}).run("import")
    assert not report["issues"] and list(state.entries()) == [MAIN]
    assert state.shown() == said() and not state.legacy()


@pytest.mark.parametrize("index", [None, b"", {}, {MAIN: {"updatedAt": 1}}, {MAIN: entry("../s")}])
def test_a_transcript_that_no_entry_names_is_imported(state, index):
    state.write(index, {"whatever.jsonl": TALK}).run("import")
    assert list(state.entries()) == ["agent:main:recovered:s"]
    assert state.shown() == said()


def test_two_files_of_one_id_are_both_kept(state):
    other = jsonl(conversation("s", word="other"))
    state.write({MAIN: entry("s")}, {"s.jsonl": TALK, "copy.jsonl": other}).run("import")
    histories = [state.shown(fields["sessionId"]) for fields in state.entries().values()]
    assert histories == [said(), said(word="other")]
    state.run("validate")


def test_two_keys_may_share_a_session(state):
    report = state.write({MAIN: entry("s"), OTHER: entry("s")}, {"s.jsonl": TALK}).run("import")
    assert (report["importedEntries"], report["importedTranscriptEvents"]) == (2, 7)


def test_old_spellings_become_the_new_and_unknown_fields_stay(state):
    old = entry("s", provider="slack", lastTo="C1", lastProvider="slack", room="#x", mine=[10**20])
    state.write({"main": old, "Signal:Group:AbC=": entry("t", spawnedBy="main")}, {}).run("import")
    stored = state.entries()
    assert stored[MAIN]["delivery"]["context"] == {"channel": "slack", "to": "C1"}
    assert (stored[MAIN]["groupChannel"], stored[MAIN]["mine"]) == ("#x", [10**20])
    assert stored["agent:main:signal:group:AbC="]["spawnedBy"] == MAIN


def test_two_spellings_of_one_key_keep_both_sessions(state):
    index = {"main": entry("s"), MAIN: entry("t", updatedAt=START + 1)}
    assert codes(state.write(index, {"s.jsonl": TALK}).run("import")) == ["entry_conflict"]
    found = {key: fields["sessionId"] for key, fields in state.entries().items()}
    assert found == {MAIN: "t", "agent:main:recovered:s": "s"}
    state.run("validate")


@pytest.mark.parametrize(("key", "canonical"), [(":main", MAIN), (":\t", "agent:main:recovered:s")])
def test_a_key_that_starts_with_a_colon(state, key, canonical):
    state.write({key: entry("s")}, {"s.jsonl": TALK}).run("import")
    assert list(state.entries()) == [canonical]


def test_side_files_are_archived_or_left_but_never_imported(state):
    checkpoint = "s.checkpoint.0a0a0a0a-0a0a-4a0a-8a0a-0a0a0a0a0a0a.jsonl"
    archived = ("s.trajectory.jsonl", "s.trajectory-path.json", checkpoint)
    left = ("s.jsonl.reset.2026", "x.jsonl.deleted.2026", "s.jsonl.bak-1", "s.jsonl.lock")
    other = jsonl(conversation("x"))
    state.with_transcript(TALK).write(None, dict.fromkeys(archived + left, other))
    assert state.run("import")["importedTranscriptEvents"] == 7
    assert set(state.legacy()) == set(left)
    assert all(state.archived(name).read_bytes() == other for name in archived)


@pytest.mark.posix
@pytest.mark.parametrize("way", ["absolute", "relative", "link"])
def test_an_index_cannot_reach_outside_the_state(state, tmp_path, way):
    (outside := tmp_path / "outside").mkdir()
    (outside / "x.jsonl").write_bytes(TALK)
    named = {"absolute": str(outside / "x.jsonl"), "relative": "../../../../outside/x.jsonl"}
    state.write({MAIN: entry("s", sessionFile=named.get(way)), "../../../../k": entry("t")}, {})
    if way == "link":
        (state.sessions / "s.jsonl").symlink_to(outside / "x.jsonl")
    before = snapshot(outside)
    assert codes(state.run("import")) == ["transcript_missing"]
    assert snapshot(outside) == before and not state.texts()
    assert {path.name for path in tmp_path.iterdir()} == {"state", "outside"}


@pytest.mark.posix
def test_a_linked_archive_folder_is_refused(legacy, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    legacy.archive.symlink_to(outside)
    assert "leads out of" in legacy.run("import", code=2)["message"]
    assert not list(outside.iterdir())


def test_the_readers_of_indexes_and_manifests_hold_under_mutation():
    dice = random.Random(1)
    for data in fuzz_manifests.seeds() * 30:
        for _ in range(6):
            fuzz_manifests.check(data := fuzz_manifests.mutate(data, dice))
