"""Valid pages of different ages, as copies, crashes and broken locks leave them.

An app works on a store for a while, and every state is kept. Each kind of incident then puts a
file set together from those states.
"""

import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import apsw

from .stores import SHAPES, Writer, build
from .truth import Truth, history_tables, quote, read_rows

MIXES = {}
COMMITS, EARLY, LATE = 30, 10, 20
"""The WAL starts again after the commits `EARLY` and `LATE`."""
_EDITED = {
    "chat": ("messages", "body", "session_id"),
    "parts": ("piece", "data", "turn_id"),
    "events": ("log", "line", "job"),
    "keys": ("cache", "value", "substr(key, 1, 10)"),
}


def _by_key(db):
    """Each row's fingerprint, under its table and its declared key."""
    found = {}
    for table in history_tables(db):
        info = db.execute("SELECT cid, pk FROM pragma_table_xinfo(?)", (table,)).fetchall()
        key = [n for n, in_key in info if in_key] or [0]
        for row in read_rows(db, table):
            found[table, *(row[2 * n + 1] for n in key)] = hash(row)
    return found


class Life:
    """`files`, `wals` and `rows` hold the state after each commit, the start included."""

    def __init__(self, shape, seed=1, sessions=12, start=None, commits=COMMITS):
        self.shape, self.seed, self.files, self.wals, self.rows = shape, seed, [], [], []
        writer = Writer(f"{seed} goes on")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "db")
            path.write_bytes(start) if start else build(path, shape, sessions, seed)
            with closing(apsw.Connection(str(path))) as db:
                db.execute("""PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=0;
                    PRAGMA synchronous=OFF; PRAGMA secure_delete=OFF""").fetchall()
                for n in range(commits + 1):
                    with db:
                        self._work(db, writer, n, sessions + n)
                    self.files.append(db.serialize("main"))
                    self.rows.append(_by_key(db))
                    self.wals.append(Path(folder, "db-wal").read_bytes())
                    if n in (EARLY, LATE):
                        db.pragma("wal_checkpoint", "RESTART")
            self.truth = Truth(path)

    def _work(self, db, writer, n, session):
        table, column, group = _EDITED[self.shape]
        if n and n % 2 == 0:
            SHAPES[self.shape].add_session(db, writer, session)
        elif n:
            groups = db.execute(f"SELECT DISTINCT {group} FROM {quote(table)}").fetchall()
            change = f"UPDATE {table} SET {column} = {column} || '{writer.prose(30, 200)}'"
            change = f"DELETE FROM {table}" if n % 6 == 3 else change
            db.execute(f"{change} WHERE {group} = ?", writer.dice.choice(groups))

    def pages(self, commit):
        data, size = self.files[commit], self.truth.page_size
        return [data[at : at + size] for at in range(0, len(data), size)]

    def written(self, commit):
        """The pages that a commit changed, by their index."""
        before = dict(enumerate(self.pages(commit - 1)))
        return {n: page for n, page in enumerate(self.pages(commit)) if before.get(n) != page}

    def patched(self, commit, changes):
        pages, blank = dict(enumerate(self.pages(commit))) | changes, bytes(self.truth.page_size)
        return b"".join(pages.get(n, blank) for n in range(max(pages) + 1))


class Mix(NamedTuple):
    main: bytes
    wal: bytes = b""
    rival: Life | None = None

    def write(self, path):
        Path(path).write_bytes(self.main)
        Path(f"{path}-wal").write_bytes(self.wal) if self.wal else None
        return Path(path)


def mixed(life, name, seed=1):
    return MIXES[name](life, random.Random(seed))


def mix(function):
    MIXES[function.__name__.replace("_", "-")] = function
    return function


@mix
def copied_while_written(life, dice):
    steps, last = [life.pages(n) for n in range(COMMITS - 6, COMMITS + 1)], life.pages(COMMITS)
    at_each = (steps[n * len(steps) // len(last)] for n in range(len(last)))
    return Mix(b"".join((pages + last[len(pages) :])[n] for n, pages in enumerate(at_each)))


@mix
def front_is_old(life, dice):
    return Mix(life.patched(COMMITS, dict(enumerate(life.pages(EARLY)[: dice.randint(3, 9)]))))


@mix
def checkpoint_cut_short(life, dice):
    pages = life.pages(COMMITS)
    return Mix(
        life.patched(LATE, dict(enumerate(pages[: dice.randrange(len(pages) // 2, len(pages))])))
    )


@mix
def power_cut(life, dice):
    """Without syncs, any of the last commits' writes may not have reached the disk."""
    writes = (item for n in range(COMMITS - 3, COMMITS + 1) for item in life.written(n).items())
    return Mix(life.patched(COMMITS - 4, {n: page for n, page in writes if dice.random() < 0.75}))


@mix
def write_lost(life, dice):
    commit = dice.randrange(COMMITS - 4, COMMITS + 1, 2)
    earlier = life.pages(commit - 1)
    n = dice.choice([n for n in life.written(commit) if 0 < n < len(earlier)])
    return Mix(life.patched(COMMITS, {n: earlier[n]}))


@mix
def wal_is_old(life, dice):
    return Mix(life.files[COMMITS], life.wals[dice.choice((LATE, COMMITS - 2))])


@mix
def file_restored_under_its_wal(life, dice):
    return Mix(life.files[EARLY], life.wals[COMMITS])


@mix
def two_writers(life, dice):
    rival = Life(life.shape, f"{life.seed} rival", 900, life.files[COMMITS - 2], commits=2)
    ours, theirs = (
        life.written(COMMITS - 1) | life.written(COMMITS),
        rival.written(1) | rival.written(2),
    )
    later = {n: page for n, page in ours.items() if dice.random() < 0.5}
    return Mix(life.patched(COMMITS - 2, ours | theirs | later), rival=rival)


def _surviving(life, files):
    """The keys of the last state's rows whose bytes are all where they were, in some version."""
    size, step = life.truth.page_size, life.truth.page_size + 24
    frames = (files.wal[at : at + step] for at in range(32, len(files.wal) - step + 1, step))
    versions = {n: [files.main[n * size : (n + 1) * size]] for n in range(life.truth.pages)}
    for frame in frames:
        versions.get(int.from_bytes(frame[:4]) - 1, []).append(frame[24:])
    spans = (row for table in life.truth.rows for row in life.truth.trees[table].spans)
    return {
        key
        for key, row in zip(life.rows[-1], spans, strict=True)
        if all(
            any(page[a % size :].startswith(life.truth.data[a:b]) for page in versions[a // size])
            for a, b in row
        )
    }


def score(life, files, output):
    """Rows that survive and are missed; wrong ones, never committed; deleted ones that are back."""
    lives = [life, *filter(None, [files.rival])]
    with closing(apsw.Connection(str(output))) as db:
        found = _by_key(db)
    ever = {row for one in lives for state in one.rows for row in state.values()}
    last = [one.rows[-1] for one in lives]
    kept = {key for one in lives for key in _surviving(one, files)}
    # What one writer deleted, the other's pages may rightly lack.
    kept -= {key for key in lives[-1].rows[0] if any(key not in rows for rows in last)}
    return Counter(
        surviving=len(kept),
        missed=sum(
            key not in found or all(found[key] != rows.get(key) for rows in last) for key in kept
        ),
        lost=sum(key not in found for key in life.rows[-1]),
        wrong=sum(row not in ever for row in found.values()),
        deleted=sum(
            all(key not in rows for rows in last) for key, row in found.items() if row in ever
        ),
    )
