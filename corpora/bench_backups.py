"""Room, time and memory of daily incremental backups, beside full ones of the same days."""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import apsw

from .stores import SHAPES, Writer

STOREMEND = str(Path(sys.executable).with_name("storemend"))
STORE, GROWTH, SESSIONS = Path("store.db"), 0.005, count(1)
# A child's peak memory starts at its parent's, so a small process does the measuring.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def measure(*words):
    """Seconds, CPU seconds and megabytes."""
    said = subprocess.check_output([sys.executable, "-c", _MEASURE, STOREMEND, *words])
    wall, cpu, peak = map(float, said.split())
    return wall, cpu, peak / (1e6 if sys.platform == "darwin" else 1e3)


def grow(shape, writer, size):
    with closing(apsw.Connection(str(STORE))) as db:
        db.execute("PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        if not db.pragma("page_count"):
            db.execute(shape.schema).fetchall()
        while (lacking := size - db.pragma("page_count") * db.pragma("page_size")) > 0:
            with db:  # A full-text index grows only at a commit, so those come sooner near the end.
                for _ in range(1 + int(lacking) // 500_000):
                    shape.add_session(db, writer, next(SESSIONS))


def digest(path):
    """Without the header, whose counters each copy by SQLite sets anew."""
    with open(path, "rb") as file:
        file.seek(100)
        return hashlib.file_digest(file, "sha256").digest()


def listed():
    said = subprocess.check_output([STOREMEND, "backup", "list", "--in", "daily", "--json"])
    return json.loads(said)["backups"][::-1]


def restores_exactly(backup, expected):
    os.mkdir("restored")
    measure("backup", "restore", "restored/s.db", "--from", backup["path"])
    found = digest("restored/s.db")
    shutil.rmtree("restored")
    return found == expected


def bench(name, size, days, compare_every):
    writer, digests, ratios, peak = Writer(1), [], [], 0
    for day in range(days):
        grow(SHAPES[name], writer, STORE.stat().st_size * (1 + GROWTH) if day else size)
        digests.append(digest(STORE))
        wall, cpu, memory = measure("backup", "create", STORE, "--incremental", "--to", "daily")
        peak = max(peak, memory)
        if day and day % compare_every == 0:
            full = measure("backup", "create", STORE, "--to", "full")
            shutil.rmtree("full")
            ratios.append((wall / full[0], cpu / full[1], wall, full[0]))
    unchanged = measure("backup", "create", STORE, "--incremental", "--to", "daily")[0]
    backups, room = listed(), sum(path.stat().st_size for path in Path("daily").glob("*/*"))
    exact = sum(map(restores_exactly, backups, digests))
    by_wall, by_cpu, seconds, full_seconds = map(statistics.median, zip(*ratios, strict=True))
    first = backups[0]["compressed_bytes"]
    print(
        f"{name:7} {size / 1e6:,.0f} MB: the first takes {first / 1e6:.0f} MB, and {len(backups)} "
        f"take {room / first:.2f}x that; {exact} restore exactly. An increment takes "
        f"{seconds:.1f} s against {full_seconds:.1f} s: {by_wall:.2f}x ({by_cpu:.2f}x in CPU), "
        f"in {peak:.0f} MB. Unchanged: {unchanged:.1f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["parts"], choices=list(SHAPES))
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--days", type=int, default=20)
    parser.add_argument("--compare-every", type=int, default=3, metavar="DAYS")
    options = parser.parse_args()
    for name in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["STOREMEND_HOME"] = f"{folder}/data"
            bench(name, options.megabytes * 10**6, options.days, options.compare_every)
            os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main()
