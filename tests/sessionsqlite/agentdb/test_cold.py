"""Cold archives, through export, history and repair."""

import pytest

from corpora.transcripts import conversation, jsonl
from tests.sessionsqlite.scenes import MAIN, State, codes, said, shown
from tests.support import storemend


@pytest.fixture
def late(state):
    state.at_version(45).begin_in_sqlite(MAIN, conversation("s"))
    return state


def history(state, *words):
    result = storemend("history", *words, state.database)
    assert result.code == 0, result.err
    return result


def places(text, *wanted):
    return [text.index(word) for word in wanted]


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("form", ["move_to_cold_storage", "move_to_cold_chunks"])
def test_every_form_is_read(late, tmp_path, form, as_file):
    getattr(late, form)("s", as_file=as_file)
    assert late.run("inspect")["dbStats"]["transcriptEvents"] == 7
    assert not late.run("export", "-o", tmp_path / "out")["issues"]
    assert State(tmp_path / "out").legacy()["s.jsonl"] == jsonl(conversation("s"))
    text = history(late, "show", "s").out
    assert places(text, *said()) == sorted(places(text, *said())) and "lost" not in text
    assert history(late, "search", "text 4").out.count("text 4") == 1
    assert history(late, "list", "--json").json["conversations"][0]["messages"] == 6


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_one_unreadable_chunk_is_named_and_costs_no_other(late, tmp_path, harm):
    chunk = late.move_to_cold_chunks("s", as_file=True)[1]
    chunk.unlink() if harm == "missing" else chunk.write_bytes(b"other")
    report = late.run("export", "-o", tmp_path / "out", code=1)
    assert codes(report) == ["cold_archive_unreadable", "transcript_malformed"]
    assert report["issues"][0]["file"] == str(chunk)
    assert shown(State(tmp_path / "out").legacy()["s.jsonl"].splitlines()) == said(1, 2, 6)
    found = places(history(late, "show", "s").out, "text 2", f"is {harm}", "text 6")
    assert found == sorted(found)


def test_a_row_that_points_to_no_archive_is_reported(late, tmp_path):
    late.sql("UPDATE transcript_events SET event_json = NULL WHERE seq = 6")
    assert codes(late.run("export", "-o", tmp_path / "out", code=1)) == ["sqlite_event_unreadable"]
    assert "lost" in history(late, "show", "s").out


@pytest.mark.parametrize("table", ["session_transcript_cold_archives", "session_windows"])
def test_a_repair_keeps_a_session_that_is_in_cold_storage(late, table):
    late.move_to_cold_storage("s", as_file=True)
    late.zero_root_page(table)
    assert storemend("repair", late.database).code == 0
    assert late.sql("SELECT session_id FROM session_transcript_cold_archives") == [("s",)]
    assert all(text in history(late, "show", "s").out for text in said())
