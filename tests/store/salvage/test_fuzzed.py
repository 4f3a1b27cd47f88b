"""The fuzzers' checks on seeded mutations, so that they hold without atheris too."""

import random

import pytest

from corpora.fuzz_store import PARTS, mutate
from storemend.store import check_store, salvage_store
from tests.stores import make, overwrite
from tests.support import next_action, paste, storemend


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 1500), marks=pytest.mark.soak)], ids=["few", "many"]
)
@pytest.mark.parametrize("part", PARTS)
def test_any_bytes_get_a_verdict_and_a_sound_output(part, seeds):
    check, originals = PARTS[part]
    for dice in map(random.Random, seeds):
        data = dice.choice(originals())
        for _ in range(dice.choice((1, 3, 12))):
            data = mutate(data, dice)
        check(data)


def test_a_nul_byte_in_a_definition_ends_it(tmp_path):
    store = make(tmp_path / "db", "CREATE VIRTUAL TABLE f USING fts5(word); CREATE TABLE t(a)")
    overwrite(store, store.read_bytes().index(b"(word)") + 2, b"\0")
    assert not check_store(store).ok
    assert salvage_store(store, output=tmp_path / "out").schema == "partial"


def test_a_nul_byte_after_a_definition_is_no_fault(tmp_path):
    store = make(tmp_path / "db", "CREATE VIRTUAL TABLE f USING fts5(a, tokenize=ascii        )")
    make(store, "INSERT INTO f VALUES (1)")
    overwrite(store, store.read_bytes().index(b"ascii"), b"jieba)\0")
    assert "no such tokenizer" in check_store(store, deep=True).notes[0]


def test_a_garbled_definition_of_a_shadow_table_is_made_anew(tmp_path):
    store = make(tmp_path / "db", "CREATE VIRTUAL TABLE f USING fts5(a); INSERT INTO f VALUES (1)")
    overwrite(store, store.read_bytes().index(b"sz BLOB") + 2, b"\xfa\xfa")
    assert check_store(salvage_store(store, output=tmp_path / "out").output, deep=True).ok


def test_a_row_that_fails_an_expression_leads_to_a_salvage(tmp_path):
    rows = """INSERT INTO t VALUES ('{"a":1}'), ('{"a":2}')"""
    store = make(tmp_path / "db", f"CREATE TABLE t(j, a NOT NULL AS (j ->> 'a')); {rows}")
    overwrite(store, store.read_bytes().index(b'{"a":1'), b"!")
    result = storemend("doctor", "--repair", store)
    assert "could not be checked" in result.out and store.exists()
    assert "saved 1 row; 1 set aside" in paste(next_action(result)).out


def test_a_header_with_an_outdated_size_can_be_checked_deeply(tmp_path):
    store = make(tmp_path / "db", "CREATE VIRTUAL TABLE f USING fts5(a); INSERT INTO f VALUES (1)")
    overwrite(store, 24, bytes(8))
    diagnosis = check_store(store, deep=True)
    assert diagnosis.ok and not diagnosis.notes


def test_a_garbled_collation_is_damage_and_prints_no_traceback(tmp_path):
    store = make(tmp_path / "db", "CREATE TABLE t(a); CREATE INDEX i ON t(a COLLATE NOCASE)")
    overwrite(store, store.read_bytes().index(b"NOCASE"), b"\xfa")
    assert "garbled collation" in storemend("doctor", store).out
    assert "i does not parse" in storemend("salvage", store, "-o", "out").out
