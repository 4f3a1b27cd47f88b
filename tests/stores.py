"""Make, spoil and read real SQLite files."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import apsw

from corpora import stores
from corpora.damage import damaged
from corpora.truth import Truth, history_tables, read_rows

NOTES = """CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT);
    CREATE INDEX by_body ON notes(body);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400)
    INSERT INTO notes SELECT i, printf('private words %05d %.*c', i, 150, 'x') FROM n;"""
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"


def make(path, sql=NOTES, prepare=None, keep_wal=False):
    """Run SQL on a new or existing database."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with closing(apsw.Connection(str(path))) as db:
        if prepare:
            prepare(db)
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(keep_wal))
        db.execute(f"PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=0; {sql}").fetchall()
    return Path(path)


@contextmanager
def copy_opened(path):
    """A connection to a copy of a store and its sidecars, so that the store stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("", "-wal", "-journal"):
            if Path(f"{path}{ending}").exists():
                shutil.copy(f"{path}{ending}", f"{folder}/copy{ending}")
        with closing(apsw.Connection(f"{folder}/copy")) as db:
            yield db


def query(path, sql):
    with copy_opened(path) as db:
        return db.execute(sql).fetchall()


def all_rows(path):
    with copy_opened(path) as db:
        return {table: read_rows(db, table).fetchall() for table in history_tables(db)}


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)
    return path


def ruin_header(path):
    return overwrite(path, 5, bytes(range(200, 224)))


def zero_pages(path, pages, size=4096):
    for page in pages:
        overwrite(path, (page - 1) * size, bytes(size))


def spoil(path, *kinds, seed=1):
    """Damage a store in place, and return the truth about it."""
    truth = Truth(path)
    path.write_bytes(damaged(truth, *kinds, seed=seed))
    return truth


@cache
def _built(shape, sessions, seed, in_wal):
    with tempfile.TemporaryDirectory() as folder:
        stores.build(Path(folder, "db"), shape, sessions, seed, in_wal=in_wal)
        return {file.name[2:]: file.read_bytes() for file in Path(folder).iterdir()}


def realistic(path, shape="chat", sessions=20, seed=1, in_wal=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    for ending, data in _built(shape, sessions, seed, in_wal).items():
        Path(f"{path}{ending}").write_bytes(data)
    return path


@contextmanager
def app_running(path, sql="SELECT count(*) FROM sqlite_schema", then="sys.stdin.read()"):
    """Another process, which has run some SQL and keeps the store open."""
    script = (
        "import apsw, sys, time; db = apsw.Connection(sys.argv[1]); db.set_busy_timeout(5000)\n"
        "try: db.execute(sys.argv[2]).fetchall()\n"
        "except (apsw.CorruptError, apsw.NotADBError): pass\n"
        f"print(flush=True)\n{then}"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path, sql], **pipes) as app:
        try:
            assert app.stdout.readline()
            yield app
        finally:
            app.kill()
