import shutil
from pathlib import Path

import pytest

from storemend.store import salvage_store
from tests.stores import NOTES, all_rows, make, overwrite, query, realistic

FRAME = 24 + 4096


@pytest.fixture
def store(tmp_path):
    """Five commits of one frame each, in the WAL alone."""
    path = make(tmp_path / "store.db", "PRAGMA journal_mode=WAL; CREATE TABLE t(n)")
    return make(path, "".join(f"INSERT INTO t VALUES ({n});" for n in range(5)), keep_wal=True)


def saved(store, **options):
    report = salvage_store(store, output=store.with_name(f"out{len(options)}"), **options)
    return report, [n for (n,) in query(report.output, "SELECT * FROM t")]


def test_commits_after_a_bad_frame_are_counted_and_their_rows_set_aside(store):
    overwrite(f"{store}-wal", 32 + 2 * FRAME + 500, b"!")
    report, rows = saved(store)
    assert rows == [0, 1] and not report.lossless
    assert (report.wal.commits_applied, report.wal.commits_lost) == (2, 3)
    assert sorted(query(report.aside, "SELECT n FROM from_t")) == [(2,), (3,), (4,)]


def test_a_ruined_wal_header_costs_nothing(store):
    overwrite(f"{store}-wal", 0, bytes(32))
    assert saved(store)[1] == [0, 1, 2, 3, 4]


def test_frames_without_a_commit_mark_are_left_out(store):
    spill = "PRAGMA cache_size=1; BEGIN; INSERT INTO t VALUES (zeroblob(500000))"
    make(store, spill, keep_wal=True)
    assert Path(f"{store}-wal").stat().st_size > 20 * FRAME
    report, rows = saved(store)
    assert rows == [0, 1, 2, 3, 4] and report.lossless


def test_frames_of_an_earlier_generation_are_left_out(store):
    make(store, "PRAGMA wal_checkpoint(RESTART); DELETE FROM t WHERE n < 4", keep_wal=True)
    report, rows = saved(store)
    assert rows == [4] and report.lossless


@pytest.mark.parametrize("shape", ["parts", "events", "chat"])
def test_the_wal_of_another_database_is_left_out(tmp_path, shape):
    store = realistic(tmp_path / "store.db", "chat")
    rows = all_rows(store)
    other = realistic(tmp_path / "other.db", shape, sessions=30, seed=2, in_wal=True)
    shutil.copy(f"{other}-wal", f"{store}-wal")
    report = salvage_store(store, output=tmp_path / "out")
    assert "another database" in report.wal.left_out and all_rows(report.output) == rows


def test_an_old_wal_beside_a_newer_database_is_left_out_unless_forced(store):
    old = Path(f"{store}-wal").read_bytes()
    make(store, f"{NOTES} DELETE FROM t; {'INSERT INTO t VALUES (zeroblob(3000));' * 9}")
    Path(f"{store}-wal").write_bytes(old)
    report, rows = saved(store)
    assert len(rows) == 9 and "--wal use" in report.next_action
    assert saved(store, wal="use")[1] == [0, 1, 2, 3, 4]


def test_the_user_may_leave_the_wal_out(store):
    report, rows = saved(store, wal="ignore")
    assert rows == [] and not report.lossless


@pytest.mark.parametrize("frames", [2, 5])
def test_destroyed_frames_are_never_called_no_loss(store, frames):
    overwrite(f"{store}-wal", 0, bytes(32 + frames * FRAME))
    report, _ = saved(store)
    assert not report.lossless and "some may be lost" in report.summary
