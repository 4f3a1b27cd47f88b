"""Stores of an app that uses SQLite's checksum VFS, judged by that VFS itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import storemend

sqlite_extra = pytest.importorskip("apsw.sqlite_extra")
pytestmark = pytest.mark.skipif(not sqlite_extra.has("cksumvfs"), reason="apsw lacks cksumvfs")
# The extension makes itself the default of its process.
APP = """import apsw, apsw.sqlite_extra, ctypes, sys
apsw.sqlite_extra.load(loader := apsw.Connection(""), "cksumvfs")
db, eight = apsw.Connection(sys.argv[1]), ctypes.c_int(8)
db.file_control("main", apsw.SQLITE_FCNTL_RESERVE_BYTES, ctypes.addressof(eight))
print(db.execute(sys.argv[2]).fetchall()[-1][0])"""
FILL = """PRAGMA journal_mode={0}; CREATE TABLE t(a TEXT UNIQUE);
    WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
    INSERT INTO t SELECT printf('{1} %d %.300c', i, 'x') FROM n; DELETE FROM t WHERE rowid % 3;
    PRAGMA checksum_verification"""


def app(path, sql):
    return subprocess.check_output([sys.executable, "-c", APP, path, sql], text=True).strip()


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
@pytest.mark.parametrize(
    ("commands", "rows"),
    [
        (["compact s.db"], 100),
        (["merge old.db --into s.db"], 200),
        (["backup create s.db", "backup restore s.db"], 100),
    ],
)
def test_the_app_accepts_every_page_that_we_wrote(mode, commands, rows):
    assert app("s.db", FILL.format(mode, "new")) == app("old.db", FILL.format(mode, "old")) == "1"
    for words in commands:
        assert storemend(*words.split()).code == 0
    assert app("s.db", "PRAGMA integrity_check") == "ok" and Path("s.db").read_bytes()[20] == 8
    assert app("s.db", "SELECT count(*) FROM t") == str(rows)
