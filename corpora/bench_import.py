"""Time the import beside OpenClaw's own and a bare loop of inserts, then at ten times the size.

python -m corpora.bench_import [--state STATE] [--megabytes N] [--repeats N] [--no-peer]
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .interop_openclaw import NEW, OpenClaw, UnavailableError, install, leave_the_network

STOREMEND = Path(sys.executable).with_name("storemend")
_BARE_LOOP = """
import apsw, json, pathlib, sys
state, count = pathlib.Path(sys.argv[1]), 0
db = apsw.Connection(str(state / "bare.sqlite"))
db.execute("CREATE TABLE events (session, seq, id, text, PRIMARY KEY (session, seq))")
with db:
    for path in state.glob("agents/*/sessions/*.jsonl"):
        for seq, text in enumerate(path.open(encoding="utf-8")):
            row = path.stem, seq, json.loads(text)["id"], text
            db.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
            count += 1
print(json.dumps({"totals": {"importedTranscriptEvents": count}}))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    events: int
    cpu_seconds: float


def measure(words: Sequence[str | Path], environment: Mapping[str, str]) -> Run:
    os.sync()  # Or the first fsync would pay for writing the copy.
    began = time.perf_counter()
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{words[0]} failed:\n{output.decode()[-2000:]}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    events = json.loads(output)["totals"]["importedTranscriptEvents"]
    return Run(seconds, peak, events, usage.ru_utime + usage.ru_stime)


def ours(state: Path) -> Run:
    words = [STOREMEND, "session-sqlite", "import", "--state-dir", state, "--json"]
    return measure(words, {"HOME": str(state.parent)})


def peer(state: Path) -> Run:
    app = OpenClaw(NEW, state)
    return measure(
        [*app.program, "doctor", "--session-sqlite", "import", "--json"], app.environment
    )


def bare(state: Path) -> Run:
    return measure([sys.executable, "-c", _BARE_LOOP, state], {})


def compare(
    source: Path, importers: Mapping[str, Callable[[Path], Run]], repeats: int
) -> dict[str, Run]:
    """They take turns, each on a fresh copy, so that a busy moment does not favour one."""
    runs: dict[str, list[Run]] = {name: [] for name in importers}
    for _ in range(repeats):
        for name, importer in importers.items():
            with tempfile.TemporaryDirectory() as scratch:
                runs[name].append(importer(shutil.copytree(source, Path(scratch, "state"))))
    counts = {run.events for of_one in runs.values() for run in of_one}
    if len(counts) != 1:
        sys.exit(f"they imported different numbers of events: {runs}")
    size = sum(path.stat().st_size for path in source.rglob("*.jsonl")) / 1e6
    print(f"{size:,.0f} MB, {counts.pop():,} events; median time of {repeats}, highest memory")
    results = {}
    for name, of_one in runs.items():
        times, peaks, events, cpu = zip(*of_one, strict=True)
        results[name] = run = Run(
            statistics.median(times), max(peaks), events[0], statistics.median(cpu)
        )
        spread = f"{min(times):.2f} to {max(times):.2f}; CPU {run.cpu_seconds:.2f}"
        print(f"  {name:<10} {run.seconds:6.2f} s ({spread}) {run.megabytes:5.0f} MB", flush=True)
    return results


def generated(state: Path, megabytes: float) -> Path:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    size = ["--megabytes", str(megabytes), "--sessions", str(max(1, round(2 * megabytes)))]
    words = [sys.executable, "-m", "corpora.transcripts", state, *size]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return state


def has_peer() -> bool:
    try:
        install(NEW)
    except UnavailableError as error:
        print(f"OpenClaw is left out: {error}.")
        return False
    leave_the_network()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the import of OpenClaw's legacy sessions.")
    parser.add_argument("--state", type=Path, help="copy this legacy state; skips the larger run")
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="leave OpenClaw out")
    chosen = parser.parse_args()
    importers = {"storemend": ours, "bare loop": bare}
    if not chosen.no_peer and has_peer():
        importers["OpenClaw"] = peer
    with tempfile.TemporaryDirectory() as scratch:
        source = chosen.state or generated(Path(scratch, "small"), chosen.megabytes)
        results = compare(source, importers, chosen.repeats)
        small = results["storemend"]
        if theirs := results.get("OpenClaw"):
            print(
                f"  {theirs.seconds / small.seconds:.1f}x as fast as OpenClaw {NEW}, which also "
                "builds its search index; on our database it does that at its first start"
            )
        if not chosen.state:
            source = generated(Path(scratch, "large"), 10 * chosen.megabytes)
            large = compare(source, {"storemend": ours}, chosen.repeats)["storemend"]
            print(
                f"  {large.events / small.events:.1f}x the events take "
                f"{large.seconds / small.seconds:.1f}x the time and "
                f"{large.megabytes / small.megabytes:.1f}x the memory"
            )


if __name__ == "__main__":
    main()
