"""The app has gone on with a new store, and the old one lies somewhere beside it."""

import os
import shutil
from pathlib import Path

import pytest

from corpora.app_stores import MODELS, talks
from tests.stores import make, overwrite, query, ruin_header
from tests.support import contents, next_action, paste, snapshot, storemend

HERMES = MODELS["hermes"]


def started_afresh(home, model, name="{}.corrupt-1", harm=ruin_header):
    """Returns the store, the old one, and all that the app should show."""
    store = model.build(home, talks(range(3)))
    everything = model.shown(store)
    (old := store.parent / name.format(store.name)).parent.mkdir(exist_ok=True)
    harm(store.rename(old))
    return store, old, everything | model.shown(model.build(home, talks([3, 4])))


@pytest.mark.parametrize("app", MODELS)
def test_old_and_new_history_end_in_one_store_once_and_undo_parts_them(home, app):
    store, old, everything = started_afresh(home, MODELS[app])
    fresh, kept = store.read_bytes(), old.read_bytes()
    result = paste(next_action(storemend("doctor")))
    assert "3 conversations are back from" in result.out and "beside the 2" in result.out
    assert MODELS[app].shown(store) == everything and old.read_bytes() == kept
    assert "!" not in storemend("doctor").out and "nothing to repair" in storemend("repair").out
    assert storemend("undo").code == 0 and store.read_bytes() == fresh
    assert storemend("repair").code == 0 and MODELS[app].shown(store) == everything


@pytest.mark.parametrize(
    "name", ["{}.bak", "{}.old", "{}.zeroed-1-2.bak", "{}.retired-wal-5/state.db"]
)
def test_the_old_store_is_found_by_any_name_and_needs_no_schema(home, name):
    store, _, everything = started_afresh(
        home, HERMES, name, lambda p: overwrite(p, 0, bytes(1024))
    )
    assert os.path.normpath(name.format("state.db")) in storemend("doctor").out
    assert storemend("repair").code == 0 and HERMES.shown(store) == everything


def test_what_is_deleted_after_the_merge_stays_deleted(home):
    store, _, _ = started_afresh(home, HERMES)
    storemend("repair")
    make(store, "DELETE FROM messages; DELETE FROM sessions")
    assert storemend("repair").code == 0 and HERMES.shown(store) == {}


def test_a_copy_is_only_offered(home):
    store = HERMES.build(home, talks())
    everything = HERMES.shown(store)
    shutil.copy(store, f"{store}.bak")
    make(store, "DELETE FROM messages WHERE id <= 20; DELETE FROM sessions WHERE rowid = 1")
    before = store.read_bytes()
    result = storemend("repair")
    assert result.code == 0 and "is a backup" in result.out and store.read_bytes() == before
    assert "!" not in storemend("doctor").out
    (offer,) = [line for line in result.out.splitlines() if "--from" in line]
    assert paste(offer).code == 0 and HERMES.shown(store) == everything


def test_many_equal_copies_get_few_lines_and_one_merge(home):
    store, old, everything = started_afresh(home, HERMES)
    for n in range(30):
        shutil.copy(old, f"{store}.malformed-backup-{n}")
    assert len(storemend("doctor").out.splitlines()) < 20
    assert len(storemend("repair").out.splitlines()) < 12 and HERMES.shown(store) == everything


def test_an_upgrade_that_adds_columns_is_no_obstacle(home):
    store, _, everything = started_afresh(home, HERMES)
    make(
        store,
        "ALTER TABLE messages ADD COLUMN cost NOT NULL DEFAULT 0;"
        " UPDATE schema_version SET version = 23",
    )
    assert storemend("repair").code == 0 and HERMES.shown(store) == everything
    assert query(store, "SELECT * FROM schema_version") == [(23,)]


def test_an_upgrade_that_only_the_app_can_make_takes_one_start(home):
    upgrade = "ALTER TABLE sessions RENAME title TO name; UPDATE schema_version SET version = 23"
    store, _, everything = started_afresh(home, HERMES)
    make(store, upgrade)
    first = storemend("repair")
    assert first.code == 1 and "Start hermes once" in first.out and len(HERMES.shown(store)) == 3
    waiting = store.read_bytes()
    assert paste(next_action(first)).code == 1 and store.read_bytes() == waiting
    make(store, upgrade)
    assert paste(next_action(first)).code == 0 and HERMES.shown(store) == everything


def test_two_conversations_with_one_id_stay_two(home):
    store = HERMES.build(home, {0: ["morning"]})
    store.rename(f"{store}.old")
    make(HERMES.build(home, {0: ["afternoon"]}), "UPDATE sessions SET started_at = started_at + 9")
    assert storemend("repair").code == 0
    assert sorted(HERMES.shown(store).values()) == [["afternoon"], ["morning"]]
    assert storemend("merge", f"{store}.old", "--into", store, "--json").json["added"] == 0


def test_a_store_that_is_gone_is_made_from_the_old_one(home):
    store, old, _ = started_afresh(home, HERMES)
    store.unlink()
    assert storemend("repair", old).code == 0 and len(HERMES.shown(store)) == 3
    assert storemend("undo").code == 0 and not store.exists()


def test_a_table_that_the_app_makes_late_comes_along(home):
    late = "CREATE TABLE todo(text); INSERT INTO todo VALUES ('x')"
    store, _, _ = started_afresh(home, HERMES, harm=lambda old: make(old, late))
    assert storemend("repair").code == 0 and query(store, "SELECT * FROM todo") == [("x",)]


def test_another_programs_file_is_left_alone_and_can_be_read(home):
    store = HERMES.build(home, talks())
    make(f"{store}.old", "CREATE TABLE recipes(text); INSERT INTO recipes VALUES ('soup')")
    before = snapshot(store.parent)["state.db"]
    result = storemend("repair")
    assert result.code == 1 and snapshot(store.parent)["state.db"] == before
    assert paste(next_action(result)).code == 0
    assert any("soup" in page.read_text() for page in Path("history").iterdir())


@pytest.mark.posix
def test_a_wal_beside_a_link_is_named_and_its_commits_are_merged(home, tmp_path):
    link = make(HERMES.build(home, talks([0])), "PRAGMA journal_mode=WAL")
    real = Path(shutil.copy(link, tmp_path / "real.db"))
    late = (
        "INSERT INTO messages(session_id, role, content, timestamp) VALUES ('talk_0000',"
        " 'user', 'late', 9)"
    )
    make(link, late, keep_wal=True).unlink()
    link.symlink_to(real)
    result = storemend("doctor")
    assert result.code == 1 and "state.db-wal lies beside the link" in result.out
    assert paste(next_action(result).replace("→", "storemend --version &&")).code == 0
    assert HERMES.shown(real)["talk_0000"][-1] == "late" and storemend("doctor").code == 0


@pytest.mark.parametrize("app", MODELS)
def test_one_deleted_conversation_comes_back_from_a_backup(home, app):
    model = MODELS[app]
    store = model.build(home, talks(range(3)))
    everything, wanted = model.shown(store), sorted(model.shown(store))[1]
    backup = storemend("backup", "create", "--json").json["results"][0]["backup"]["path"]
    store.unlink()
    kept = model.shown(model.build(home, talks([5])))
    assert (
        "ids start with"
        in storemend("merge", backup, "--into", store, "--conversation", wanted[0]).err
    )
    for _ in range(2):
        assert storemend("merge", backup, "--into", store, "--conversation", wanted).code == 0
        assert model.shown(store) == kept | {wanted: everything[wanted]}


@pytest.mark.parametrize("has_store", [True, False])
@pytest.mark.parametrize("other", ["opencode", "llm", "openclaw", "unknown"])
def test_another_apps_store_is_refused_and_never_takes_the_place(home, other, has_store):
    store = MODELS["hermes"].build(home, talks())
    if not has_store:
        store.unlink()
    if other == "unknown":
        source = make(
            Path("x.db"), "CREATE TABLE messages(id, x); INSERT INTO messages VALUES (1, 2)"
        )
    else:
        source = MODELS[other].build(Path("elsewhere").absolute(), talks())
    before = contents(store.parent)
    result = storemend("repair", store, "--from", source)
    assert result.code == 1 and "could not be merged" in result.out
    assert contents(store.parent) == before


@pytest.mark.parametrize("app_has_started", [False, True])
@pytest.mark.soak
def test_the_kept_original_is_offered_once_the_repaired_store_is_deleted(home, app_has_started):
    everything = HERMES.shown(store := HERMES.build(home, talks()))
    ruin_header(store)
    storemend("repair")
    store.unlink()
    if app_has_started:
        HERMES.build(home, {})
    assert "4 conversations" in storemend("history", "list").out
    result = storemend("repair", store)
    assert result.code == 0 and store.exists() == app_has_started
    assert paste(next_action(result)).code == 0 and HERMES.shown(store) == everything
