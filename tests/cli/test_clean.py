"""`storemend clean` deletes only on request, and never the last copy of a message unasked."""

import shutil
from pathlib import Path

import pytest

from corpora.agent_transcripts import Talk, damage
from corpora.app_stores import MODELS, talks
from corpora.truth import Truth
from tests.faults import steps_of, with_fault
from tests.stores import make, ruin_header, zero_pages
from tests.support import paste, snapshot, storemend

HERMES = MODELS["hermes"]


def leftovers(*words):
    found = storemend("clean", "--json", *words).json["leftovers"]
    return [(each["kind"], each["messages_only_here"], each["deleted"]) for each in found]


def repaired(home, *words):
    store = HERMES.build(home, talks())
    zero_pages(store, Truth(store).trees["messages"].leaves[:2], 1024)
    return store, storemend("repair", "--json", *words).json["results"][0]["quarantined"][0]


def test_listing_changes_nothing_and_its_advice_frees_what_is_spare(home):
    store, _ = repaired(home)
    for theirs in ("corrupt-1769472000", "bak"):
        shutil.copy(store, f"{store}.{theirs}")
    before, shown = snapshot(home), HERMES.shown(store)
    result = storemend("clean")
    assert "can go" in result.out and snapshot(home) == before
    assert paste(result.out.splitlines()[-1]).code == 0 and leftovers() == []
    assert len(list(store.parent.glob("state.db.*"))) == 2 and HERMES.shown(store) == shown


def test_a_copy_of_the_folder_has_no_claim_to_a_quarantine_elsewhere(home, tmp_path):
    store, quarantine = repaired(home, "--to", tmp_path / "disk")
    copy = shutil.copytree(store.parent, tmp_path / "copy") / store.name
    assert leftovers("--delete", copy) == [] and Path(quarantine).exists()
    assert leftovers("--delete") == [("quarantine", 0, True)]


def test_a_file_with_a_message_of_its_own_goes_only_when_named(home, tmp_path):
    store, quarantine = repaired(home, "--to", tmp_path / "disk")
    make(store, "DELETE FROM messages WHERE id > 77")
    assert leftovers("--delete") == [("quarantine", 3, False)]
    assert paste(storemend("clean").out.splitlines()[-1]).code == 0
    assert leftovers("--delete", quarantine) == [("quarantine", 3, True)] and leftovers() == []


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        ("UPDATE sessions SET title = NULL WHERE rowid = 1", {"sessions": 1}),
        pytest.param(
            "UPDATE messages SET role = 'system' WHERE id = 70",
            {"messages": 1},
            marks=pytest.mark.soak,
        ),
        pytest.param("DELETE FROM credentials", {"credentials": 1}, marks=pytest.mark.soak),
        pytest.param("DROP TABLE credentials", None, marks=pytest.mark.soak),
        pytest.param("ALTER TABLE sessions DROP COLUMN title", None, marks=pytest.mark.soak),
        ("UPDATE sessions SET message_count = 99, ended_at = 2e9", {}),
    ],
)
def test_whatever_else_the_store_lacks_keeps_a_file_too(home, change, lacking):
    store = HERMES.build(home, talks())
    make(store, "CREATE TABLE credentials(pin); INSERT INTO credentials VALUES (1234)")
    ruin_header(store)
    storemend("repair")
    make(store, change)
    (found,) = storemend("clean", "--json", "--delete").json["leftovers"]
    assert (found["messages_only_here"], found["records_only_here"]) == (0, lacking)
    assert found["deleted"] == (lacking == {})


def test_a_transcript_is_kept_for_a_name_or_a_torn_line_of_its_own(home):
    named, torn = (Talk("pi", home, number).turns(1, 2) for number in (1, 2))
    named.add(type="session_info", name="My name for it")
    named.save(damage("pi", named.lines, "joined", 2)[0])
    torn.save(damage("pi", torn.lines, "torn-joined", 2)[0])
    storemend("repair")
    named.save(b"".join(named.lines[:-1]))
    shown = storemend("clean", "--delete").out
    assert "1 record (lines)" in shown and len(list(home.rglob("*.corrupt-*"))) == 2


def test_nothing_is_spare_beside_a_store_that_is_damaged_or_gone(home):
    store, _ = repaired(home)
    ruin_header(store)
    assert leftovers("--delete") == [("quarantine", 80, False)]
    store.unlink()
    assert leftovers("--delete") == [("quarantine", 80, False)]


def test_a_file_of_the_users_is_never_deleted(home):
    store, _ = repaired(home)
    theirs = shutil.copy(store, f"{store}.corrupt-1769472000")
    before = snapshot(store.parent)
    assert storemend("clean", "--delete", theirs).code == 1 and snapshot(store.parent) == before


def test_a_stop_at_any_step_leaves_the_store_and_the_next_run_finishes(home, tmp_path):
    store, _ = repaired(home)
    saved, kept = shutil.copytree(store.parent, tmp_path / "saved"), store.read_bytes()
    for number, _ in enumerate(steps_of("clean", "--delete")):
        shutil.copytree(saved, store.parent, dirs_exist_ok=True)
        with_fault(number, "kill", "clean", "--delete")
        assert storemend("clean", "--delete").code == 0 and leftovers() == []
        assert store.read_bytes() == kept
