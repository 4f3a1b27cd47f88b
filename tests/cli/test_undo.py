"""`storemend undo` reverses what the user did last, and says where that leaves the history."""

from pathlib import Path

import pytest

from corpora.agent_transcripts import Talk, damage
from corpora.app_stores import MODELS, talks
from tests.cli.test_whole_repair import lose
from tests.stores import app_running, ruin_header
from tests.support import next_action, paste, storemend

HERMES, LLM = MODELS["hermes"], MODELS["llm"]


def soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


def broken(model, home):
    return ruin_header(model.build(home, talks()))


def repaired_long_ago(home):
    store = broken(LLM, home)
    assert storemend("repair").code == 0
    return store, store.read_bytes()


@pytest.mark.parametrize("then", ["nothing", soak("reinstate")])
def test_it_reverses_the_doctors_repair_of_stores_and_transcripts_and_no_older_one(home, then):
    other, repaired = repaired_long_ago(home)
    store, talk = broken(HERMES, home), Talk("pi", home).turns(1, 2)
    talk.save(damage("pi", talk.lines, "joined", 2)[0])
    damaged = store.read_bytes(), talk.path.read_bytes()
    assert storemend("doctor", "--repair").code == 0 and talk.path.read_bytes() != damaged[1]
    assert then == "nothing" or storemend(then, store).code == 0
    result = storemend("undo")
    assert result.code == 0 and result.out.count("and so damaged") == 2
    assert (store.read_bytes(), talk.path.read_bytes()) == damaged
    assert other.read_bytes() == repaired


@pytest.mark.parametrize("has_store", [True, soak(False)])
def test_after_a_restore_it_leaves_an_older_repair_of_another_store_alone(home, has_store):
    other, repaired = repaired_long_ago(home)
    storemend("backup", "create", store := HERMES.build(home, talks()))
    newer = HERMES.build(home, talks([7])).read_bytes()
    if not has_store:
        store.unlink()
    assert storemend("backup", "restore", store).code == 0
    result = storemend("undo")
    assert other.read_bytes() == repaired and (result.code == 0) == has_store
    assert not has_store or (store.read_bytes() == newer and "undid the restore" in result.out)


@pytest.mark.soak
def test_a_store_that_cannot_be_undone_keeps_no_other_from_it(home):
    stores = [broken(model, home) for model in (HERMES, LLM)]
    damaged = [store.read_bytes() for store in stores]
    first = storemend("repair", "--json").json["results"][0]["path"]
    with app_running(Path(first)):
        result = storemend("undo")
    assert result.code == 1 and "is in use" in result.out
    assert sum(store.read_bytes() in damaged for store in stores) == 1
    assert storemend("undo").code == 0 and [store.read_bytes() for store in stores] == damaged


@pytest.mark.parametrize("app", [app if app == "hermes" else soak(app) for app in MODELS])
@pytest.mark.parametrize("advice_of", [soak("undo"), "repair"])
def test_what_was_saved_between_a_repair_and_its_undo_can_be_had_again(home, app, advice_of):
    model = MODELS[app]
    store = broken(model, home)
    storemend("repair")
    everything = model.shown(model.build(home, talks([7])))
    result = storemend("undo")
    result = result if advice_of == "undo" else storemend("repair")
    (advice,) = [line for line in result.out.splitlines() if "--from" in line]
    assert paste(advice).code == 0 and model.shown(store) == everything


@pytest.mark.soak
def test_an_undone_repair_is_not_offered_for_its_placeholders(home):
    lose(HERMES.build(home, talks()), "messages", "messages_fts_content")
    (first,) = storemend("repair", "--json").json["results"]
    storemend("undo")
    (second,) = storemend("repair", "--json").json["results"]
    assert first["affected"] == second["affected"] != [] and not second["copies"]


def test_the_copy_in_another_folder_is_named_and_clean_finds_it(home, tmp_path):
    store = broken(HERMES, home)
    (kept,) = storemend("repair", "--to", tmp_path / "disk", "--json").json["results"]
    (tmp_path / "disk").rename(tmp_path / "unplugged")
    assert kept["quarantined"][0] in storemend("undo", store).err
    (tmp_path / "unplugged").rename(tmp_path / "disk")
    (note,) = [line for line in storemend("undo").out.splitlines() if "a copy" in line]
    assert str(tmp_path / "disk") in note and kept["quarantined"][0] in paste(note).out
    assert storemend("repair").code == storemend("clean", "--delete").code == 0
    assert not list((tmp_path / "disk").rglob("state.db*"))


@pytest.mark.soak
def test_given_the_kept_file_it_names_the_store(home):
    damaged = (store := broken(HERMES, home)).read_bytes()
    (kept,) = storemend("repair", "--json").json["results"][0]["quarantined"]
    assert paste(next_action(storemend("undo", kept))).code == 0 and store.read_bytes() == damaged
