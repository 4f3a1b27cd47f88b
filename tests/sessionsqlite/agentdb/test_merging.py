"""An import into a database that already has some of the history, or newer history."""

import pytest

from corpora.transcripts import START, conversation, entry, jsonl, message
from tests.sessionsqlite.scenes import MAIN, codes, said

LATER = START + 60_000


@pytest.fixture
def stored(state):
    """Session `s`, of six messages, in a database of version 23."""
    state.at_version_23().with_transcript(jsonl(conversation("s"))).run("import")
    return state


def merge(state, events, **fields):
    """Imports, and checks that the result validates and that a second import adds nothing."""
    earlier = state.sql("SELECT * FROM transcript_events")
    files = {MAIN: entry(events[0]["id"], **fields)}, {f"{events[0]['id']}.jsonl": jsonl(events)}
    report = state.write(*files).run("import")
    assert set(earlier) <= set(state.sql("SELECT * FROM transcript_events"))
    rows = state.dump()
    state.write(*files).run("import")
    assert state.dump() == rows
    state.run("validate")
    return report


def test_a_transcript_that_grew_adds_its_new_events(stored):
    stored.sql("INSERT INTO session_transcript_index_state VALUES ('s', 0)")
    assert merge(stored, conversation("s", 8))["importedTranscriptEvents"] == 2
    assert stored.shown() == said(*range(1, 9))
    assert stored.sql("SELECT needs_rebuild FROM session_transcript_index_state") == [(1,)]


def test_newer_history_and_a_newer_entry_stay(stored):
    stored.append("s", message("new", "m6", "newer", at=LATER))
    stored.sql(
        "UPDATE session_nodes SET entry_json = json_set(entry_json, '$.updatedAt', ?)", LATER
    )
    assert merge(stored, conversation("s"), label="stale")["importedEntries"] == 0
    assert stored.shown() == [*said(), "newer"] and "label" not in stored.entries()[MAIN]


@pytest.mark.parametrize(("at", "last"), [(LATER - 1, "in SQLite"), (LATER + 1, "in the file")])
def test_where_both_went_on_both_are_kept_and_the_newer_is_shown(stored, at, last):
    stored.append("s", message("a", "m6", "in SQLite", at=LATER))
    report = merge(stored, [*conversation("s"), message("b", "m6", "in the file", at=at)])
    assert codes(report) == ["history_diverged"]
    assert stored.shown() == [*said(), last]
    assert all(text in "".join(stored.texts()) for text in ("in SQLite", "in the file"))


def test_a_file_that_has_all_of_the_history_decides_which_branch_is_shown(stored):
    assert not merge(stored, [*conversation("s"), message("fork", "m3", "edited")])["issues"]
    assert stored.shown() == [*said(1, 2, 3), "edited"] and len(stored.texts()) == 8


def test_other_content_under_a_stored_id_is_kept_too(stored):
    events = conversation("s")
    events[3] = message("m3", "m2", "rewritten")
    assert "transcript_conflict" in codes(merge(stored, events))
    assert "rewritten" in "".join(stored.texts()) and stored.shown() == said()


def test_a_stored_event_that_is_not_utf8_does_not_stop_the_import(stored):
    stored.sql("UPDATE transcript_events SET event_json = CAST(x'7bff' AS TEXT) WHERE seq = 6")
    assert stored.with_transcript(jsonl(conversation("s"))).run("import")[
        "importedTranscriptEvents"
    ]
    assert stored.sql("SELECT event_json LIKE '%text 6%' FROM transcript_events WHERE seq = 7")[0][
        0
    ]


def test_a_row_that_was_lost_returns_to_its_place(stored):
    whole = stored.texts()
    stored.sql("DELETE FROM transcript_events WHERE seq IN (0, 3)")
    assert merge(stored, conversation("s"))["importedTranscriptEvents"] == 2
    assert stored.texts() == whole


@pytest.mark.parametrize(("at", "keeps", "yields"), [(START - 1, "s", "t"), (LATER, "t", "s")])
def test_of_two_sessions_under_one_key_the_older_is_put_aside(stored, at, keeps, yields):
    assert codes(merge(stored, conversation("t"), updatedAt=at)) == ["entry_conflict"]
    assert {key: fields["sessionId"] for key, fields in stored.entries().items()} == {
        MAIN: keeps,
        f"agent:main:recovered:{yields}": yields,
    }


def test_compressed_and_cold_events_count_as_present(stored):
    stored.compress("s", 2)
    assert merge(stored, conversation("s"))["importedTranscriptEvents"] == 0
    merge(stored, conversation("t"), updatedAt=LATER)
    stored.move_to_cold_storage("t", as_file=True)
    assert merge(stored, conversation("t"), updatedAt=LATER)["importedTranscriptEvents"] == 0


def test_nothing_is_added_to_a_session_in_cold_storage(stored):
    stored.move_to_cold_storage("s", as_file=False)
    rows, files = stored.dump(), stored.with_transcript(jsonl(conversation("s", 7))).legacy()
    assert codes(stored.run("import", code=1)) == ["session_in_cold_storage"]
    assert (stored.dump(), stored.legacy()) == (rows, files)


def test_a_repeated_idempotency_key_costs_no_event(state):
    events = conversation("s")
    for event in events[1:]:
        event["message"]["idempotencyKey"] = "once"
    merge(state.at_version_23(), events)
    assert state.shown() == said()
    assert state.sql("SELECT count(*) FROM transcript_event_identities") == [(7,)]
