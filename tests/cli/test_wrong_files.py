"""A wrong file, named or lying about, loses nothing and is called what it is."""

import gzip
import shutil
from pathlib import Path

import pytest

from corpora.agent_transcripts import Talk, damage
from corpora.app_stores import MODELS, talks
from corpora.truth import Truth
from storemend.store import StoremendError, repair_store
from tests.stores import make, ruin_header, zero_pages
from tests.support import next_action, paste, snapshot, storemend

HERMES, LLM = MODELS["hermes"], MODELS["llm"]


def without_schema(store):
    zero_pages(store, [*Truth(store).trees["sqlite_schema"].leaves, 1], 1024)
    return store


def test_what_cannot_be_read_beside_a_store_is_named_and_stops_no_repair(home):
    everything = HERMES.shown(store := HERMES.build(home, talks()))
    Path(f"{store}.bak.gz").write_bytes(gzip.compress(store.read_bytes()))
    Path(f"{store}.bak.zst").write_text("no backup")
    Path(f"{store}.old", "state.db", "folder").mkdir(parents=True)
    ruin_header(store)
    result = storemend("repair")
    assert HERMES.shown(store) == everything and "4 conversations are back" in result.out
    assert "bak.zst could not be merged" in result.out and "gunzip" in result.out


def test_another_apps_store_lends_no_schema(home):
    store = without_schema(HERMES.build(home, talks()))
    result = storemend("repair", store, "--from", LLM.build(Path.cwd(), talks()))
    assert "only hermes itself" in result.out and not store.exists()


def test_the_command_after_a_start_of_the_app_still_has_its_source(home):
    upgrade = "ALTER TABLE sessions RENAME title TO name; UPDATE schema_version SET version = 23"
    store, newer = HERMES.build(home, talks([0])), HERMES.build(Path.cwd(), talks([1]))
    first = storemend("repair", store, "--from", make(newer, upgrade))
    make(store, upgrade)
    assert paste(next_action(first)).code == 0 and len(HERMES.shown(store)) == 2


@pytest.mark.soak
def test_rows_that_fit_no_table_are_not_called_nothing(home):
    store, other = HERMES.build(home, talks()), without_schema(LLM.build(Path.cwd(), talks()))
    for words in (["repair", store, "--from", other], ["merge", other, "--into", store]):
        result = storemend(*words)
        assert result.code == 1 and "rows do not fit" in result.out + result.err


def test_merge_does_not_take_another_app_for_another_version(home):
    result = storemend("merge", LLM.build(home, talks()), "--into", HERMES.build(home, talks()))
    assert "a store of llm, not of hermes" in result.err
    assert "4 conversations" in paste(next_action(result)).out


@pytest.mark.soak
def test_a_merge_says_how_to_reverse_it(home):
    before = HERMES.shown(store := HERMES.build(home, talks()))
    result = storemend("merge", HERMES.build(Path.cwd(), talks([7])), "--into", store)
    assert paste(result.out.splitlines()[-1]).code == 0 and HERMES.shown(store) == before


def test_a_merge_the_wrong_way_round_leaves_the_kept_original_as_it_is(home):
    store = HERMES.build(home, talks())
    storemend("repair", store, "--from", HERMES.build(Path.cwd(), talks([7])))
    (kept,), before = store.parent.glob("*.corrupt-*"), snapshot(store.parent)
    result = storemend("merge", store, "--into", kept)
    assert "is a kept original" in result.err and snapshot(store.parent) == before
    assert paste(next_action(result)).code == 0
    assert storemend("merge", store, "--into", shutil.copy(kept, f"{kept}.mine")).code == 0


@pytest.mark.parametrize("named", ["download", "typo"])
@pytest.mark.soak
def test_a_file_that_the_app_does_not_read_is_said_to_be_one(home, named):
    store, other = HERMES.build(home, talks([0])), HERMES.build(Path.cwd(), talks([1]))
    words = [ruin_header(other)] if named == "download" else [store.with_name("x"), "--from", other]
    result = storemend("repair", *words)
    assert "not in a place where hermes" in result.out
    assert "not in a place" not in paste(next_action(result)).out and len(HERMES.shown(store)) == 2


@pytest.mark.soak
def test_a_repair_of_an_undone_file_brings_it_into_the_store(home):
    store = ruin_header(HERMES.build(home, talks([0])))
    storemend("repair")
    make(store, "UPDATE messages SET content = 'since', timestamp = 2e9 WHERE id = 20")
    (undone,) = storemend("undo", store, "--json").json["moved_aside"]
    assert storemend("repair", undone).code == 0 and "since" in HERMES.shown(store)["talk_0000"]


def test_a_file_is_no_folder_to_work_in(home):
    store = ruin_header(HERMES.build(home, talks([0])))
    result = storemend("repair", "--to", store)
    assert result.code == 2 and "is a file" in result.err


@pytest.mark.parametrize("words", [["doctor", "--repair"], ["repair"]])
def test_all_that_a_star_names_in_the_apps_folder_stays_as_it_is(home, words):
    store = make(HERMES.build(home, talks([0])), "PRAGMA journal_mode=WAL")
    make(store, "UPDATE sessions SET title = 'only in the WAL'", keep_wal=True)
    store.with_name(".env").write_text("KEY=secret")
    before = snapshot(store.parent)
    result = storemend(*words, *store.parent.iterdir())
    assert snapshot(store.parent) == before and "-wal" not in result.out
    assert "only in the WAL" in storemend("history", "list", f"{store}-wal").out
    with pytest.raises(StoremendError, match=r"a part of state\.db"):
        repair_store(f"{store}-wal")


def test_backups_are_not_advised_for_transcripts_which_they_do_not_hold(home):
    talk = Talk("pi", home).turns(1, 2)
    talk.save(damage("pi", talk.lines, "joined", 2)[0])
    said = storemend("repair").out
    assert "storemend undo" in said and "backup schedule" not in said
