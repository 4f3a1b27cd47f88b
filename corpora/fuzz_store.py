"""Fuzz the readers of SQLite's formats with atheris. The checks also serve the seeded tests.

python -m corpora.fuzz_store records|pages|wal|journal [libFuzzer options]
"""

import os
import shutil
import sys
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import apsw

from storemend.store import NothingToSalvageError, check_store, salvage_store
from storemend.store.fileformat import records

from .fuzzing import fuzz

_PAGE = 512
_SMALL = """PRAGMA page_size=512; PRAGMA auto_vacuum={auto_vacuum}; PRAGMA secure_delete=OFF;
CREATE TABLE a(id INTEGER PRIMARY KEY AUTOINCREMENT, t TEXT UNIQUE, n REAL CHECK (n >= 0));
CREATE TABLE b(k TEXT COLLATE NOCASE PRIMARY KEY, a REFERENCES a, v BLOB) WITHOUT ROWID;
CREATE TABLE twin(id INTEGER PRIMARY KEY, t TEXT, n REAL);
CREATE VIRTUAL TABLE f USING fts5(t, content=a, content_rowid=id);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40)
INSERT INTO a SELECT i, printf('%d %.*c', i, iif(i % 13, 20, 700), 'x'), i FROM n;
INSERT INTO b SELECT 'k' || id, id, substr(t, 1, 200) FROM a;
INSERT INTO twin SELECT * FROM a LIMIT 9;
DELETE FROM a WHERE id BETWEEN 12 AND 24; INSERT INTO f(f) VALUES ('rebuild');"""


@cache
def _small_store(auto_vacuum=0, then=""):
    """The bytes of a store and its sidecars, by ending, as a crash after `then` leaves them."""
    with tempfile.TemporaryDirectory() as folder, closing(apsw.Connection(f"{folder}/db")) as db:
        db.execute(_SMALL.format(auto_vacuum=auto_vacuum) + then).fetchall()
        return {path.name[2:]: path.read_bytes() for path in Path(folder).iterdir()}


def _with_wal():
    edits = "DELETE FROM b WHERE a < 9; UPDATE twin SET n = 0; CREATE TABLE c AS SELECT * FROM twin"
    return _small_store(then=f"PRAGMA journal_mode=WAL; {edits}")


def _with_journal():
    return _small_store(then="PRAGMA cache_size=1; BEGIN; UPDATE b SET v = 1; UPDATE a SET n = 0")


def check_record(data):
    header, values = records.read_header(data), records.decode(data)
    assert len(values) <= (len(header[0]) if header else 0)
    if header and header[2] <= len(data) and len(header[0]) <= records.MOST_COLUMNS:
        assert len(values) == len(header[0])
    order = records.order_of([("NOCASE", True), ("RTRIM", False), ("BINARY", False)], "utf-16-le")
    assert not order(values) < order(values)
    with suppress(IndexError):
        number, _ = records.varint(data, 0)
        assert records.varint(records.to_varint(number), 0)[0] == number


def check_files(files):
    """Whatever the bytes, there is a verdict, and a verified database or a plain refusal."""
    folder = Path(tempfile.mkdtemp(dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
    try:
        for ending, data in files.items():
            Path(f"{folder}/db{ending}").write_bytes(data)
        os.utime(folder / "db", (0, 0))  # Damage in a file written just now is looked at twice.
        diagnosis = check_store(folder / "db", deep=True)
        assert diagnosis.state != "inconclusive", diagnosis.summary
        with suppress(NothingToSalvageError):
            report = salvage_store(folder / "db", output=folder / "out", stub_parents=True)
            assert report.verified, report.problems
    finally:
        shutil.rmtree(folder)


def mutate(data, dice):
    """Spoil a few bytes where structure is, or copy, zero or drop a page."""
    data, pages = bytearray(data), max(1, len(data) // _PAGE)
    at, other, choice = dice.randrange(pages) * _PAGE, dice.randrange(pages) * _PAGE, dice.random()
    if choice < 0.15:
        data[at : at + _PAGE] = data[other : other + _PAGE]
    elif choice < 0.3:
        data[at : at + _PAGE] = bytes(_PAGE)
    elif choice < 0.33:
        del data[at + dice.randrange(_PAGE) :]
    else:
        at += dice.choice((dice.randrange(16), dice.randrange(120), dice.randrange(_PAGE)))
        new = dice.choice((dice.randbytes(1), dice.randbytes(3), dice.randrange(pages).to_bytes(4)))
        data[at : at + len(new)] = new
    return bytes(data)


PARTS = {
    "records": (check_record, lambda: [records.encode([None, 7, records.Text(b"a\0b\0")])]),
    "pages": (lambda data: check_files({"": data}), lambda: [_small_store(n)[""] for n in (0, 1)]),
    "wal": (
        lambda data: check_files({"": _with_wal()[""], "-wal": data}),
        lambda: [_with_wal()["-wal"]],
    ),
    "journal": (
        lambda data: check_files({"": _with_journal()[""], "-journal": data}),
        lambda: [_with_journal()["-journal"]],
    ),
}

if __name__ == "__main__":
    check, seeds = PARTS[sys.argv.pop(1)]
    sys.argv.insert(1, "-max_len=65536")
    check_files(_with_wal())  # So that every module is loaded.
    modules = [module for name, module in sys.modules.items() if ".store.engine." in name]
    fuzz(check, modules, seeds(), mutate)
