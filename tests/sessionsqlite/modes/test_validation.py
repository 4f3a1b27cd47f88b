"""`validate` compares content, before an import and after it."""

import pytest

from corpora.transcripts import START, conversation, entry, jsonl, message
from tests.sessionsqlite.scenes import MAIN, codes
from tests.support import paste

IN_S = "WHERE session_id = 's'"


def test_before_an_import_everything_is_missing(legacy):
    found = set(codes(legacy.run("validate", code=1)))
    assert found == {"sqlite_entry_missing", "sqlite_transcript_count_mismatch"}


def test_after_an_import_it_compares_the_archived_originals(imported):
    report = imported.run("validate")
    assert (report["validatedEntries"], report["validatedTranscriptEvents"]) == (2, 14)


def test_history_added_since_is_no_mismatch(imported):
    imported.append("s", message("m7", "m6", "later"))
    newer = f"json_set(entry_json, '$.updatedAt', {START + 1})"
    imported.sql(f"UPDATE session_entries SET entry_json = {newer} {IN_S}")
    report = imported.run("validate")
    assert not report["issues"]
    assert [(n["code"], n["sessionKey"]) for n in report["notices"]] == [("entry_superseded", MAIN)]


@pytest.mark.parametrize(
    ("change", "code", "line"),
    [
        (
            "UPDATE transcript_events SET event_json = replace(event_json, 's 3', 's 9') {}",
            "sqlite_transcript_mismatch",
            4,
        ),
        (
            "UPDATE transcript_events SET event_json = json_set(event_json, '$.parentId', 'm1') "
            "{} AND seq = 5",
            "sqlite_transcript_mismatch",
            6,
        ),
        (
            "UPDATE transcript_events SET event_json = json_set(event_json, '$.cwd', '/') "
            "{} AND seq = 0",
            "sqlite_transcript_mismatch",
            1,
        ),
        ("UPDATE transcript_events SET seq = 99 {} AND seq = 2", "sqlite_transcript_mismatch", 4),
        ("DELETE FROM transcript_events {} AND seq = 6", "sqlite_transcript_count_mismatch", 7),
        ("DELETE FROM session_entries {}", "sqlite_entry_missing", None),
        (
            "UPDATE session_entries SET entry_json = json_set(entry_json, '$.updatedAt', 1) {}",
            "sqlite_entry_mismatch",
            None,
        ),
    ],
    ids=["text", "parent", "header", "order", "lost event", "lost entry", "field"],
)
def test_each_kind_of_difference_is_found(imported, change, code, line):
    imported.sql(change.format(IN_S))
    (issue,) = imported.run("validate", code=1)["issues"]
    assert (issue["code"], issue["sessionKey"], issue.get("line")) == (code, MAIN, line)
    assert "secret" not in str(issue)


@pytest.mark.parametrize(
    ("stored", "code"), [("12345678901234567890", 0), ("12345678901234567000", 1)]
)
def test_another_spelling_matches_but_a_rounded_number_does_not(state, stored, code):
    event = '{"type":"custom","id":"c","parentId":null,"n":12345678901234567890,"t":"\\u00e9"}'
    state.with_transcript(event.encode()).run("import")
    respelled = f'{{"t": "é", "n": {stored}, "type": "custom", "id": "c", "parentId": null}}'
    state.sql("UPDATE transcript_events SET event_json = ? WHERE seq = 1", respelled)
    assert ("sqlite_transcript_mismatch" in codes(state.run("validate", code=code))) == bool(code)


def test_an_original_that_cannot_be_compared_is_not_passed(imported):
    imported.archived("s.jsonl").write_bytes(b"{}")
    imported.archived("t.jsonl").unlink()
    assert codes(imported.run("validate", code=1)) == ["archive_changed", "archive_missing"]


def test_an_index_that_was_rewritten_with_the_same_time_validates(state):
    for label in ("before", "after"):
        state.write({MAIN: entry("s", label=label)}, {"s.jsonl": jsonl(conversation("s"))})
        state.run("import")
    assert state.entries()[MAIN]["label"] == "after" and not state.run("validate")["issues"]
    state.sql("UPDATE session_entries SET entry_json = json_set(entry_json, '$.label', 'x')")
    (issue,) = state.run("validate", code=1)["issues"]
    assert paste(issue["nextAction"]).code == 0 and not state.run("validate")["issues"]
