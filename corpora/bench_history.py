"""Reading a large store, merging a large value, and a repair with no room to spare.

python -m corpora.bench_history [MEGABYTES]
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import apsw

from .app_stores import MODELS, talks
from .bench_salvage import STOREMEND, measure, medians
from .damage import damaged
from .truth import Truth

RUN = shlex.quote(str(STOREMEND))
WORDS = {"hermes": ("messages", "content"), "opencode": ("part", "data")}
SCAN = "import apsw, sys; apsw.Connection(sys.argv[1]).execute(sys.argv[2]).get"


def grown(app, megabytes):
    """With no second copies, so that nearly all of the file is the text to search."""
    store = MODELS[app].build(Path.cwd(), {})
    with contextlib.closing(apsw.Connection(str(store))) as db:
        db.execute("DROP TRIGGER IF EXISTS indexing; PRAGMA page_size = 4096; VACUUM")
    said = [text + text.partition(">")[2] * 7 for text in talks([1], turns=50)[1]]
    first = 1
    while store.stat().st_size < megabytes * 10**6:
        numbers = range(first, first := first + 100, 2)  # An odd one has no events.
        MODELS[app].build(Path.cwd(), {n: [f"needle{n}x", *said] for n in numbers})
    return store


def bench_reading(megabytes):
    for app, (table, column) in WORDS.items():
        store = grown(app, megabytes)
        query = f"SELECT count(*) FROM {table} WHERE {column} LIKE '%needle33x%'"
        scan = shlex.join([sys.executable, "-c", SCAN, str(store), query])
        commands = [f"{RUN} history list {store}", f"{RUN} history search needle33x {store}", scan]
        (listing, *_), (search, _, memory), (peer, *_) = medians(commands, 3)
        print(
            f"{app}, {store.stat().st_size / 1e6:,.0f} MB: list {listing:.2f} s; search "
            f"{search:.2f} s and {memory:.0f} MB, {search / peer:.1f} times one scan"
        )
        store.unlink()


def bench_large_value(megabytes=200):
    for name, size in (("old.db", megabytes * 10**6), ("new.db", 1)):
        with contextlib.closing(apsw.Connection(name)) as db:
            db.execute("CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT)")
            db.execute("INSERT INTO notes VALUES (1, printf('é%.*c', ?, 'x'))", (size,))
    seconds, _, memory = measure(f"{RUN} merge old.db --into new.db")
    assert Path("new.db").stat().st_size > megabytes * 10**6
    print(f"merge of one {megabytes} MB value: {seconds:.1f} s and {memory:.0f} MB")


def bench_full_disk():
    """Needs the right to mount."""
    whole = grown("hermes", 40)
    (small := Path("small")).mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={int(whole.stat().st_size / 0.7)}", "none", small]
    if subprocess.run(mount, capture_output=True).returncode:
        print("no tmpfs can be mounted here")
        return
    try:
        (store := small / "state.db").write_bytes(wrecked := damaged(Truth(whole), "roots-zeroed"))
        codes = [
            subprocess.run([STOREMEND, "repair", store, *more], capture_output=True).returncode
            for more in ((), ("--to", "large"))
        ]
        back = MODELS["hermes"].shown(store) == MODELS["hermes"].shown(whole)
        subprocess.run([STOREMEND, "undo"], capture_output=True, check=True)
        assert codes == [1, 0] and back and store.read_bytes() == wrecked
        print("a store that fills 70% of a tmpfs: refused, repaired with --to, and undone")
    finally:
        subprocess.run(["umount", small], check=True)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=folder)
        bench_reading(int(sys.argv[1]) if sys.argv[1:] else 1000)
        bench_large_value()
        bench_full_disk()


if __name__ == "__main__":
    main()
