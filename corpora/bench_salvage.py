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
from pathlib import Path

from .damage import KINDS, damaged
from .stores import SHAPES, build, fresh_copy
from .truth import Truth

STOREMEND = Path(sys.executable).with_name("storemend")
# A child's peak memory starts at its parent's, so a small process does the measuring.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1], shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_QUICK_CHECK = "import apsw, sys; apsw.Connection(sys.argv[1]).pragma('quick_check')"


def measure(command):
    """Seconds, and megabytes of resident memory."""
    Path("out").unlink(missing_ok=True), Path("out.aside").unlink(missing_ok=True)
    seconds, peak = subprocess.check_output([sys.executable, "-c", _MEASURE, command]).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def medians(commands, repeats):
    """The commands take turns, so that a slow spell of the machine hits them all."""
    rounds = [[measure(command) for command in commands] for _ in range(repeats)]
    return [
        tuple(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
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


def healthy(shape, sessions, seed):
    for name in ("healthy", "donor"):
        Path(name).unlink(missing_ok=True)
    fresh_copy(build("healthy", shape, sessions, seed), "donor")
    return Truth("healthy")


def bench_recall(tools, seed):
    scores = {name: [] for name in tools}
    for shape in SHAPES:
        truth = healthy(shape, 100, seed)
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


def bench_speed(tools, sessions, seed, repeats):
    for shape in SHAPES:
        lay_out(damaged(healthy(shape, sessions // 10, seed), "scattered-pages", seed=seed))
        ((tenth, _),) = medians([tools["storemend"]], repeats)
        lay_out(damaged(healthy(shape, sessions, seed), "scattered-pages", seed=seed))
        (seconds, memory), *peers = medians(tools.values(), repeats)
        line = (
            f"{shape:7}{os.path.getsize('store') / 1e6:5.0f} MB {seconds:5.2f} s {memory:4.0f} MB"
        )
        line += f", {seconds / tenth:.1f}x a tenth of the size"
        print(line + "".join(f"; .recover {t:.2f} s, {t / seconds:.2f}x ours" for t, _ in peers))


def bench_doctor(repeats):
    build("small", "chat", 5)
    doctor = f"{shlex.quote(str(STOREMEND))} doctor"
    bare = shlex.join([sys.executable, "-c", _QUICK_CHECK, "healthy"])
    times = medians([f"{doctor} small", f"{doctor} healthy", bare], repeats)
    (small, _), (large, _), (quick, _) = times
    print(
        f"doctor: small store {small * 1000:.0f} ms; {os.path.getsize('healthy') / 1e6:.0f} MB",
        end="",
    )
    print(f" {large:.2f} s, {large / quick:.2f}x a bare quick_check")


def bench_large(tools, seed):
    """Damaged in place, for the store should not have to fit in memory."""
    for name in ("healthy", "donor", "peer"):
        Path(name).unlink(missing_ok=True)
    fresh_copy(build("healthy", "parts", 32_000, seed), "donor")
    bench_doctor(3)
    pages = Path("healthy").replace("store").stat().st_size // 4096
    with open("store", "r+b") as file:
        for page in random.Random(seed).sample(range(14, pages), pages // 50):
            os.pwrite(file.fileno(), bytes(4096), page * 4096)
    seconds, memory = measure(tools["storemend"])
    print(f"parts {pages * 4096 / 1e9:.1f} GB: {seconds:.1f} s, {memory:.0f} MB", end="")
    print(f", output {os.path.getsize('out') / 1e9:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sqlite3", help="a shell whose .recover works, such as 3.47 of conda-forge"
    )
    parser.add_argument("--sessions", type=int, default=3000, help="size of the timed stores")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    parts = ("recall", "speed", "large")
    parser.add_argument("--only", choices=parts, help="`large` writes 4 GB to the temporary folder")
    options = parser.parse_args()
    sqlite3 = options.sqlite3 and os.path.abspath(shutil.which(options.sqlite3) or options.sqlite3)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, STOREMEND_HOME=folder)
        tools = contenders(sqlite3)
        if sqlite3:
            truth = healthy("parts", 5, 1)
            lay_out(truth.data), measure(tools[".recover"])
            if truth.score(truth.data, "out").recall < 1:
                sys.exit(f"{sqlite3} cannot .recover a healthy file; it may lack sqlite_dbpage")
        if options.only in (None, "recall"):
            bench_recall(tools, options.seed)
        if options.only in (None, "speed"):
            bench_speed(tools, options.sessions, options.seed, options.repeats)
        if options.only in (None, "large"):
            bench_large(tools, options.seed)


if __name__ == "__main__":
    main()
