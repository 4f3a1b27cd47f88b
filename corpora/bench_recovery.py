"""Time `recovery list` with many runs, and `recovery merge` against `git status`."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from storemend.recovery import run_isolated

from .repositories import BonsaiRun, git, large_repository, linked_worktree, repository, write

STOREMEND = Path(sys.executable).with_name("storemend")
EDITS = "for n in 0 1 2 3 4 5 6 7 8 9; do echo $0 >> pkg0/mod$n/file1.txt; done; echo new > new-$0"


def timed(folder: Path, *words: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def median(repeats: int, folder: Path, *words: str | Path) -> float:
    return statistics.median(timed(folder, *words) for _ in range(repeats))


def bench_list(root: Path, runs: int, repeats: int) -> None:
    def ours(source: Path, n: int) -> None:
        run_isolated(source, ["sh", "-c", f"echo {n} >> a.txt"])

    def bonsai(source: Path, n: int) -> None:
        BonsaiRun(source, root / ".bonsai", f"run-{n}").finish({"a.txt": f"{n}\n"})

    def dirty_worktrees(source: Path, n: int) -> None:
        write(linked_worktree(source, root / f"linked/{n}"), {"a.txt": f"{n}\n"})

    for add in (ours, bonsai, dirty_worktrees):
        source = repository(root / add.__name__, {"a.txt": "a\n", "src/b.txt": "b\n"})
        for n in range(runs):
            add(source, n)
        words = (STOREMEND, "recovery", "list", "--json")
        listed = json.loads(subprocess.check_output(words, cwd=source))["recoveries"]
        if [run["size"]["files"] for run in listed] != [1] * runs:
            sys.exit(f"list is wrong about {add.__name__}")
        label = add.__name__.replace("_", " ")
        print(f"list, {runs} runs ({label}): {median(repeats, source, *words[:-1]):.2f} s")


def bench_merge(root: Path, files: int, repeats: int) -> None:
    source = large_repository(root / "large", files)
    starts, merges, statuses = [], [], []
    for n in range(repeats):
        began = time.perf_counter()
        # git must read any file that is as new as the index, so the command outlasts that second.
        run = run_isolated(source, ["sh", "-c", f"{EDITS}; sleep 1", str(n)])
        starts.append(time.perf_counter() - began - 1)
        os.sync()
        timed(source, "git", "status")
        statuses.append(median(3, source, "git", "status"))
        merges.append(timed(source, STOREMEND, "recovery", "merge", run.id))
        if len(git(source, "status", "--porcelain").splitlines()) != 11:
            sys.exit("the merge did not change 11 files")
        git(source, "add", "-A")
        git(source, "commit", "-qm", "merged")
    merge, status = statistics.median(merges), statistics.median(statuses)
    print(
        f"merge, 11 files of {files:,}: {merge:.2f} s; git status: {status:.2f} s; "
        f"ratio {merge / status:.1f}"
    )
    print(f"  of which start-up: {median(3, source, STOREMEND, 'recovery', '--help'):.2f} s")
    print(f"run, without its command: {statistics.median(starts):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--files", type=int, default=50_000, help="at least 500")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        for variable in [v for v in os.environ if v.startswith(("GIT_", "XDG_", "BONSAI_"))]:
            del os.environ[variable]
        os.environ.update(HOME=str(root), STOREMEND_HOME=str(root / "data"))
        print(f"{git(root, '--version')}; median of {options.repeats}")
        bench_list(root, options.runs, options.repeats)
        bench_merge(root, options.files, options.repeats)


if __name__ == "__main__":
    main()
