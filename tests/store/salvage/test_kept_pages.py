"""Pages that stay where a copy of the store has them change nothing but the time."""

import errno
import os
import random
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import apsw
import pytest

from corpora.damage import KINDS
from corpora.generations import MIXES, mixed
from corpora.stores import SHAPES, fresh_copy
from corpora.truth import Truth
from storemend.store import salvage_store
from storemend.store.fs import system
from storemend.store.salvage.output.rebuild import is_worth_keeping
from tests.store.salvage.test_generations import life_of
from tests.store.salvage.test_round_trip import EVERYTHING
from tests.stores import (
    NOTES,
    NUMBERS,
    all_rows,
    make,
    overwrite,
    query,
    realistic,
    spoil,
    zero_pages,
)
from tests.support import storemend


def unreadable(*_):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def outcome(store, name, **options):
    """The last is the number of attempts, for a later one keeps no page either."""
    stages = []
    report = salvage_store(store, output=name, progress=lambda *at: stages.append(at[0]), **options)
    assert report.verified and query(name, "PRAGMA integrity_check") == [("ok",)]
    return (
        all_rows(name),
        report.aside and all_rows(report.aside),
        replace(report, output=None, aside=None, next_action=bool(report.next_action)),
        max(map(stages.count, {stage for stage in stages if stage.startswith("Writing")})),
    )


def assert_same_if_written_anew(monkeypatch, store, **options):
    """Returns the number of attempts."""
    quick = outcome(store, "quick", **options)
    monkeypatch.setattr(system, "append_from", unreadable)
    assert quick == outcome(store, "slow", **options)
    return quick[-1]


def pages_of(path, size):
    data = Path(path).read_bytes()
    return [data[at : at + size] for at in range(0, len(data), size)]


def share_in_place(store, output):
    size = query(output, "PRAGMA page_size")[0][0]
    theirs = pages_of(store, size)
    return sum(map(bytes.__eq__, theirs, pages_of(output, size))) / len(theirs)


def seeds(quick, soak):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.soak) for n in range(quick, soak))]


@pytest.mark.parametrize("seed", seeds(16, 600))
def test_a_few_bad_pages_or_sectors(monkeypatch, seed):
    dice, shape, in_wal = random.Random(seed), list(SHAPES)[seed % 4], seed % 3 == 0
    store = realistic(Path("store.db"), shape, sessions=40, in_wal=in_wal)
    for _ in range(5):
        size = dice.choice((512, 4096))
        at = dice.randrange(2**16, store.stat().st_size, size)
        overwrite(store, at, dice.choice((bytes, dice.randbytes))(size))
    if assert_same_if_written_anew(monkeypatch, store) == 1 and not in_wal:
        assert share_in_place(store, "quick") > 0.4 > share_in_place(store, "slow")


@pytest.mark.parametrize("seed", seeds(len(KINDS), 300))
def test_each_kind_of_damage(monkeypatch, seed):
    store = realistic(Path("store.db"), list(SHAPES)[seed % 4])
    donor = fresh_copy(store, "donor.db")
    spoil(store, list(KINDS)[seed % len(KINDS)], seed=seed)
    assert_same_if_written_anew(monkeypatch, store, schema_from=donor)


@pytest.mark.parametrize("seed", seeds(len(MIXES), 96))
def test_pages_of_different_ages(monkeypatch, seed):
    life = life_of(list(SHAPES)[(seed + seed // len(MIXES)) % 4], 1)
    store = mixed(life, list(MIXES)[seed % len(MIXES)], seed).write("store.db")
    assert_same_if_written_anew(monkeypatch, store)


@pytest.mark.parametrize("page_size", [512, 4096])
@pytest.mark.parametrize("auto_vacuum", ["NONE", "INCREMENTAL"])
def test_the_app_can_go_on_with_pages_that_stayed(auto_vacuum, page_size):
    settings = f"PRAGMA page_size={page_size}; PRAGMA auto_vacuum={auto_vacuum};"
    # The late tables' roots need pages that hold rows and overflow in the store.
    late = "".join(f"CREATE TABLE late{n}(x);" for n in range(12))
    store = make("store.db", settings + EVERYTHING + late)
    assert outcome(store, "out")[::3] == (all_rows(store), 1)
    assert share_in_place(store, "out") > 0.5
    with closing(apsw.Connection("out")) as db:
        db.execute("DELETE FROM plain WHERE a % 3; DROP TABLE empty; CREATE TABLE more(x)")
        db.execute("PRAGMA incremental_vacuum").fetchall()
        assert db.pragma("integrity_check") == "ok"


def test_nothing_of_the_store_is_left_on_free_pages():
    store = make(
        "store.db",
        f"""PRAGMA secure_delete=OFF; {NOTES} DROP INDEX by_body; VACUUM;
        CREATE TABLE gone AS SELECT printf('deleted %.*c', 20000, 'q'); DROP TABLE gone""",
    )
    assert b"qqqq" in store.read_bytes()
    salvage_store(store, output="out")
    assert query("out", "PRAGMA freelist_count") > [(3,)]
    assert b"qqqq" not in Path("out").read_bytes()


def test_a_store_that_is_mostly_free_comes_out_small():
    store = make("store.db", f"{NOTES} DELETE FROM notes WHERE id > 40")
    salvage_store(store, output="out")
    assert all_rows("out") == all_rows(store) and query("out", "PRAGMA freelist_count") == [(0,)]


@pytest.mark.parametrize("auto_vacuum", ["NONE", "INCREMENTAL"])
def test_long_values_stay_though_their_leaves_are_in_the_wal(auto_vacuum):
    store = make(
        "store.db",
        f"""PRAGMA auto_vacuum={auto_vacuum}; CREATE TABLE t(a); {NUMBERS.format(40)}
        INSERT INTO t SELECT printf('%.*c', 100000, 'x') FROM n;
        PRAGMA journal_mode=WAL; UPDATE t SET a = 'y' || substr(a, 2)""",
        keep_wal=True,
    )
    assert outcome(store, "out")[::3] == (all_rows(store), 1)
    assert share_in_place(store, "out") > 0.9
    assert Path("out").stat().st_size < 1.1 * store.stat().st_size


@pytest.mark.posix
def test_without_room_for_free_pages_all_is_written_anew():
    import resource

    store = make(
        "store.db",
        f"""CREATE TABLE t(a); {NUMBERS.format(40)}
        INSERT INTO t SELECT printf('%.*c', 100000, 'x') FROM n;
        PRAGMA journal_mode=WAL; UPDATE t SET a = substr(a, 2) || 'y'""",
        keep_wal=True,
    )
    room = store.stat().st_size * 6 // 5
    limited = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    assert storemend("salvage", store, "-o", "out", before=limited).code == 0
    assert all_rows("out") == all_rows(store) and query("out", "PRAGMA freelist_count") == [(0,)]


def test_a_copy_that_fails_verification_is_written_anew(monkeypatch):
    store = make("store.db")
    leaf, append_from = Truth(store).trees["notes"].leaves[3], system.append_from

    def badly(source, start, size, target):
        written = append_from(source, start, size, target)
        zero_pages(next(p for p in Path().glob(".storemend-*") if p.stat().st_size), [leaf])
        return written

    monkeypatch.setattr(system, "append_from", badly)
    assert outcome(store, "out")[0] == all_rows(store)


@pytest.mark.parametrize(
    ("unused", "auto_vacuum", "keeps"),
    [(0, 0, True), (25, 0, True), (26, 0, False), (5, 2, True), (0, 1, False)],
)
def test_when_pages_stay(unused, auto_vacuum, keeps):
    assert is_worth_keeping(pages=100, unused=unused, auto_vacuum=auto_vacuum) is keeps
