"""Recall, wrong rows, time and memory of `storemend salvage`, beside SQLite's `.recover`."""

import argparse
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import apsw

from .damage import KINDS, damaged
from .generations import MIXES, Life, mixed, score
from .stores import SHAPES, Writer, build, fresh_copy, open_immutable
from .truth import Truth

STOREMEND = Path(sys.executable).with_name("storemend")
# A child's peak memory starts at its parent's, so a small process does the measuring.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1], shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)"""
_SQL = "import apsw, sys; apsw.Connection(sys.argv[1]).execute(sys.argv[2]).fetchall()"
# What a salvage needs of SQLite alone, with indexes that are built anew or proven right.
_BARE = """import apsw, os, shutil, sys
db = apsw.Connection(shutil.copy("healthy", "out"))
db.execute("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF").fetchall()
if sys.argv[1] == "quick_check":
    db.execute("PRAGMA cache_size=-1000; PRAGMA threads=4").fetchall()
    for (name,) in list(db.execute("SELECT name FROM sqlite_schema WHERE type = 'index'")):
        db.execute(f"REINDEX {name}")
db.pragma(sys.argv[1]), os.fsync(os.open("out", os.O_RDWR))"""
_SESSIONS_IN_100_MB = {"chat": 1700, "parts": 1650, "events": 2600, "keys": 1400}
_NO_FULL_TEXT = """DROP TABLE words; DROP TRIGGER message_added; DROP TRIGGER message_removed;
    DROP TRIGGER message_edited;"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float

    def times(self, other):
        return f"{self.seconds / other.seconds:.2f}x (CPU {self.cpu / other.cpu:.2f}x)"

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(command):
    Path("out").unlink(missing_ok=True), Path("out.aside").unlink(missing_ok=True)
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, command])
    seconds, cpu, peak = map(float, printed.split())
    return Cost(seconds, cpu, peak / (1e6 if sys.platform == "darwin" else 1e3))


def medians(commands, repeats):
    """The commands take turns, so that a slow spell of the machine hits them all."""
    rounds = [[measure(command) for command in commands] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    ]


def contenders(sqlite3):
    tools = {"storemend": f"{shlex.quote(str(STOREMEND))} salvage store -o out --schema-from donor"}
    if sqlite3:
        shell = shlex.quote(sqlite3)
        tools[".recover"] = f"{shell} peer .recover | {shell} -cmd '.dbconfig defensive off' out"
    return tools


def lay_out(data):
    """The peer gets the help that a practised user gives it: an unreadable header is zeroed."""
    Path("store").write_bytes(data)
    Path("peer").write_bytes(
        data if data.startswith(b"SQLite format 3") else bytes(100) + data[100:]
    )


def healthy(shape, sessions, seed, changes=""):
    for name in ("healthy", "donor"):
        Path(name).unlink(missing_ok=True)
    fresh_copy(build("healthy", shape, sessions, seed, changes=changes), "donor")
    return Path("healthy")


def zeroed(choose, name="store"):
    """A copy of the healthy store, spoilt in place so that it need not fit in memory."""
    with closing(open_immutable("healthy")) as db:
        size, pages = db.pragma("page_size"), db.pragma("page_count")
        roots = db.execute("SELECT rootpage FROM sqlite_schema WHERE type = 'table'").fetchall()
    with open(shutil.copy("healthy", name), "r+b") as file:
        for page in choose(pages, [root for (root,) in roots if root]):
            file.seek((page - 1) * size)
            file.write(bytes(size))
    return f"{pages * size / 1e6:.0f} MB"


def some_pages(seed, count=None):
    """2% of them, unless counted."""
    return lambda pages, _: random.Random(seed).sample(range(14, pages), count or pages // 50)


def bench_recall(tools, seed):
    scores = {name: [] for name in tools}
    for shape in SHAPES:
        truth = Truth(healthy(shape, 100, seed))
        for kind in KINDS:
            lay_out(data := damaged(truth, kind, seed=seed))
            for name, command in tools.items():
                measure(command)
                scores[name].append(truth.score(data, "out"))
    for name, all_ in scores.items():
        surviving = sum(score.surviving for score in all_)
        print(
            f"{name:10} recall {sum(s.recovered for s in all_) / surviving:.3%} of {surviving:,}, "
            f"worst case {min(s.recall for s in all_):.2%}, "
            f"{sum(s.wrong for s in all_)} wrong rows, "
            f"{sum(bool(s.flaws) for s in all_)} of {len(all_)} outputs with a flaw"
        )


def bench_ages(tools, seed):
    totals = {name: Counter() for name in tools}
    for life, kind in product((Life(shape, seed, sessions=40) for shape in SHAPES), MIXES):
        files = mixed(life, kind, seed)
        for name, command in tools.items():
            for path in (*Path().glob("store*"), *Path().glob("peer*")):
                path.unlink()
            files.write("store"), files.write("peer"), measure(command.split(" --schema")[0])
            totals[name].update(counts := score(life, files, "out"))
            missed = counts["missed"] / counts["surviving"]
            totals[name]["worst"] = max(totals[name]["worst"], missed)
    for path in (*Path().glob("store*"), *Path().glob("peer*")):
        path.unlink()
    for name, total in totals.items():
        print(
            f"{name:10} mixed ages: recall {1 - total['missed'] / total['surviving']:.3%} of "
            f"{total['surviving']:,}, worst case {1 - total['worst']:.2%}, "
            f"{total['wrong']} wrong rows, {total['deleted']} deleted rows back"
        )


def bench_light(tools, seed, repeats):
    vacuum = shlex.join([sys.executable, "-c", _SQL, "healthy", "VACUUM INTO 'out'"])
    bare = [
        shlex.join([sys.executable, "-c", _BARE, c]) for c in ("quick_check", "integrity_check")
    ]
    for shape, sessions in _SESSIONS_IN_100_MB.items():
        plain = shape == "chat"
        healthy(shape, sessions * (7 if plain else 4) // 2 + 100, seed, _NO_FULL_TEXT * plain)
        size = zeroed(some_pages(seed, 5))
        ours, theirs, rebuilt, proven = medians([tools["storemend"], vacuum, *bare], repeats)
        print(
            f"{shape:7}{size}, 5 pages: {ours}; {ours.times(theirs)} VACUUM INTO; a bare copy with "
            f"REINDEX {rebuilt.times(theirs)}, with integrity_check {proven.times(theirs)}"
        )


def bench_speed(tools, seed, repeats):
    for shape, sessions in _SESSIONS_IN_100_MB.items():
        healthy(shape, sessions, seed)
        size, _ = zeroed(some_pages(seed)), zeroed(some_pages(seed), "peer")
        ours, *peers = medians(tools.values(), repeats)
        print(
            f"{shape:7}{size}, 2%: {ours}", *(f".recover {p.times(ours)}" for p in peers), sep="; "
        )


def _with_stale_roots(sessions, seed):
    """Each root is as it was when the store had a tenth of its rows."""
    old = healthy("parts", sessions // 10, seed).read_bytes()
    truth = Truth(healthy("parts", sessions, seed))
    data = bytearray(truth.data)
    for at in (truth.offset(tree.root) for tree in truth.largest):
        data[at : at + truth.page_size] = old[at : at + truth.page_size]
    Path("store").write_bytes(data)


def _with_scattered_damage(sessions, seed):
    healthy("parts", sessions, seed), zeroed(some_pages(seed))


def _with_twins(count, seed):
    Path("healthy").unlink(missing_ok=True)
    writer = Writer(seed)
    with closing(apsw.Connection("healthy")) as db, db:
        for n in range(count):
            db.execute(f"CREATE TABLE t{n}(id TEXT PRIMARY KEY, body TEXT)")
            rows = ((writer.name("row"), writer.prose(100)) for _ in range(60))
            db.executemany(f"INSERT INTO t{n} VALUES (?, ?)", rows)
    zeroed(some_pages(seed))


def bench_growth(tools, seed, repeats):
    for make, size in ((_with_scattered_damage, 150), (_with_stale_roots, 100), (_with_twins, 100)):
        costs = []
        for factor in (1, 10):
            make(size * factor, seed)
            costs += medians([tools["storemend"].split(" --schema")[0]], repeats)
        name = make.__name__.removeprefix("_with_").replace("_", " ")
        print(f"ten times the size, {name}: {costs[1]}; {costs[1].times(costs[0])}")


def bench_doctor(repeats):
    build("small", "chat", 5)
    doctor = f"{shlex.quote(str(STOREMEND))} doctor"
    bare = shlex.join([sys.executable, "-c", _SQL, "healthy", "PRAGMA quick_check"])
    small, large, quick = medians([f"{doctor} small", f"{doctor} healthy", bare], repeats)
    print(f"doctor: small store {small}; large {large}, {large.times(quick)} a bare quick_check")


def bench_large(tools, seed, repeats):
    healthy("parts", 32_000, seed)
    bench_doctor(repeats)
    for name, choose in (("2%", some_pages(seed)), ("roots lost", lambda _, roots: roots)):
        print(f"parts {zeroed(choose)}, {name}: {measure(tools['storemend'])}")


PARTS = {
    "recall": bench_recall,
    "ages": bench_ages,
    "light": bench_light,
    "speed": bench_speed,
    "growth": bench_growth,
    "large": bench_large,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sqlite3", help="a shell whose .recover works, such as 3.47 of conda-forge"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=PARTS, help="`large` writes 6 GB to the temporary folder")
    options = parser.parse_args()
    sqlite3 = options.sqlite3 and os.path.abspath(shutil.which(options.sqlite3) or options.sqlite3)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, STOREMEND_HOME=folder)
        tools = contenders(sqlite3)
        if sqlite3:
            truth = Truth(healthy("parts", 5, 1))
            lay_out(truth.data), measure(tools[".recover"])
            if truth.score(truth.data, "out").recall < 1:
                sys.exit(f"{sqlite3} cannot .recover a healthy file; it may lack sqlite_dbpage")
        for name in [options.only] if options.only else PARTS:
            timed = name not in ("recall", "ages")
            PARTS[name](tools, options.seed, *[options.repeats] * timed)


if __name__ == "__main__":
    main()
