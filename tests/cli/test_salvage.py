import gzip
import os
import random
import subprocess

import pytest

from corpora.truth import Truth
from tests.stores import NUMBERS, all_rows, make, query, realistic, ruin_header, spoil, zero_pages
from tests.support import STOREMEND, snapshot, storemend


def test_the_input_stays_as_it_is_and_no_output_is_replaced(tmp_path):
    store = realistic(tmp_path / "in/store.db", in_wal=True)
    before = snapshot(store.parent)
    assert storemend("salvage", store, "-o", tmp_path / "out").code == 0
    assert snapshot(store.parent) == before and sorted(os.listdir(tmp_path)) == ["in", "out"]
    (tmp_path / "other-wal").write_text("would be adopted")
    for taken in ("out", "other"):
        result = storemend("salvage", store, "-o", tmp_path / taken)
        assert result.code == 1 and "already exists" in result.err


def test_a_quarantined_file_is_read_with_its_renamed_wal(tmp_path):
    store = realistic(tmp_path / "store.db", in_wal=True)
    rows = all_rows(store)
    for path in list(tmp_path.iterdir()):
        path.rename(f"{path}.corrupt-17.2")
    assert storemend("salvage", f"{store}.corrupt-17.2", "-o", tmp_path / "out").code == 0
    assert all_rows(tmp_path / "out") == rows


def test_the_report_counts_what_was_read_put_back_and_lost(tmp_path):
    store = make(tmp_path / "store.db")
    tree = Truth(store).trees["notes"]
    gone = [n for n, spans in enumerate(tree.spans, 1) if spans[0][0] // 4096 + 1 == tree.leaves[4]]
    zero_pages(store, [tree.root, tree.leaves[4]])
    report = storemend("salvage", store, "-o", tmp_path / "out", "--json").json
    (notes,) = report["tables"]
    assert report["ok"] and not report["lossless"]
    assert (notes["read_in_place"], notes["put_back"]) == (0, 400 - len(gone))
    assert notes["lost"] == len(gone)
    assert {"after": [gone[0] - 1], "before": [gone[-1] + 1]} in notes["lost_ranges"]
    assert [tree.root, tree.root] in report["pages"]["damaged"]


@pytest.mark.posix
def test_a_terminal_gets_a_map_of_the_damage(tmp_path):
    import pty

    store = realistic(tmp_path / "store.db")
    spoil(store, "scattered-pages")
    ours, theirs = pty.openpty()
    subprocess.run([STOREMEND, "salvage", store, "-o", "out"], stdout=theirs, check=True)
    shown = os.read(ours, 1 << 20).decode()
    assert "█" in shown and "\x1b[31mx" in shown
    assert "█" not in storemend("salvage", store, "-o", "piped").out


@pytest.mark.parametrize(
    ("data", "seems"),
    [
        (random.Random(1).randbytes(65536), "encrypted"),
        (b'{"role": "user"}\n' * 900, "JSON"),
        (gzip.compress(b"x" * 9000), "gzip"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named_for_what_it_seems(tmp_path, data, seems):
    (tmp_path / "store.db").write_bytes(data)
    result = storemend("salvage", tmp_path / "store.db", "-o", tmp_path / "out")
    assert result.code == 1 and seems in result.err and "→" in result.err
    assert os.listdir(tmp_path) == ["store.db"]


@pytest.mark.parametrize(
    "words",
    [
        "absent.db -o out",
        ". -o out",
        "store.db -o absent/out",
        "store.db -o out --schema-from absent.db",
        "store.db -o out --schema-from broken.db",
        "store.db -o out --fill-from .",
    ],
)
def test_bad_arguments_get_a_cause_and_a_next_action(words):
    make("store.db"), ruin_header(make("broken.db"))
    result = storemend("salvage", *words.split())
    assert result.code == 1 and "→" in result.err
    assert sorted(os.listdir()) == ["broken.db", "store.db"]


def test_orphans_are_kept_and_counted_and_may_get_invented_parents(tmp_path):
    store = realistic(tmp_path / "store.db", "parts")
    truth = Truth(store)
    zero_pages(store, [*truth.trees["thread"].leaves, truth.trees["turn"].leaves[2]])
    plain = storemend("salvage", store, "-o", "plain", "--json").json
    orphans = {table["name"]: table["orphans"] for table in plain["tables"]}
    assert orphans["piece"] > 0
    assert sum(orphans.values()) == len(query("plain", "PRAGMA foreign_key_check"))

    stubbed = storemend("salvage", store, "-o", "stubbed", "--stub-parents", "--json").json
    assert stubbed["verified"] and not query("stubbed", "PRAGMA foreign_key_check")
    for table in stubbed["tables"]:
        ids = f"SELECT id FROM {table['name']}"
        assert {*map(tuple, table["invented"])} == {*query("stubbed", ids)} - {*query("plain", ids)}
    assert query("stubbed", "SELECT count(*) FROM turn WHERE NOT json_valid(data)") == [(0,)]


@pytest.mark.parametrize("kind", ["", "WITHOUT ROWID"])
def test_a_backup_fills_the_damaged_ranges_and_nothing_else(tmp_path, kind):
    store = make(
        tmp_path / "store.db",
        f"""CREATE TABLE t(id INTEGER PRIMARY KEY, body TEXT) {kind};
        {NUMBERS.format(600)} INSERT INTO t SELECT i, printf('old %.*c', 99, 'x') FROM n""",
    )
    backup = storemend("backup", "create", store, "--json").json["results"][0]["backup"]["path"]
    make(store, "UPDATE t SET body = 'new' || substr(body, 4); DELETE FROM t WHERE id IN (3, 590)")
    zero_pages(store, Truth(store).trees["t"].leaves[7:8])
    plain = storemend("salvage", store, "-o", "plain", "--json").json
    assert "--fill-from" in plain["next_action"]
    result = storemend("salvage", store, "-o", "filled", "--fill-from", backup)
    older = 598 - plain["rows_saved"]
    assert f"{older} rows from the backup, possibly older" in result.out
    assert query("filled", "SELECT count(*), sum(body GLOB 'old*') FROM t") == [(598, older)]


def test_a_lost_schema_comes_from_the_newest_backup_by_itself(tmp_path):
    store = make(tmp_path / "store.db")
    make(store, "PRAGMA user_version=9")
    rows = all_rows(store)
    storemend("backup", "create", store)
    zero_pages(store, [1])
    result = storemend("doctor", "--repair", "--reinstate", store)
    assert result.code == 0 and "the lost schema was taken from" in result.out
    assert all_rows(store) == rows and query(store, "PRAGMA user_version") == [(9,)]


def test_when_little_survives_the_next_action_names_the_backup(tmp_path):
    store = realistic(tmp_path / "store.db", "parts")
    storemend("backup", "create", store)
    os.truncate(store, store.stat().st_size // 8)
    assert "storemend backup restore" in storemend("doctor", "--repair", store).out


@pytest.mark.parametrize("ending", ["-wal", "-journal", "-shm"])
def test_the_output_may_not_be_named_like_a_sidecar_of_the_input(ending):
    result = storemend("salvage", make("store.db"), "-o", f"store.db{ending}")
    assert result.code == 1 and "sidecar" in result.err and os.listdir() == ["store.db"]
