"""How long the doctor takes over transcripts, beside Python's own parser in the same run.

python -m corpora.bench_transcripts
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .agent_transcripts import APPS, STATE, Talk, query

STOREMEND = Path(sys.executable).with_name("storemend")
OUTPUT = 'src/main.py:12: print("café")\n'


def fill(home, files, output_bytes):
    """Files of 1 MB. Those of one app are hard links of each other, so all is in the cache."""
    for app in APPS:
        first, filler = Talk(app, home), OUTPUT * (output_bytes // len(OUTPUT))
        turn = len(Talk(app, home).turns(1, filler=filler).data)
        first.turns(*range(10**6 // turn), filler=filler).save()
        others = [Talk(app, home, number) for number in range(2, files // len(APPS) + 1)]
        for talk in others:
            os.link(first.path, talk.path)
        if app == "codex":
            rows = json.dumps({talk.id: str(talk.path) for talk in others})
            listed = "INSERT INTO threads(id, rollout_path) SELECT key, value FROM json_each(?)"
            query(home / STATE, listed, rows)
    return list(home.rglob("*.jsonl"))


def doctor(home, *words):
    """Wall and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = {"HOME": str(home), "PATH": os.defpath}
    subprocess.run(
        [STOREMEND, "doctor", *words], env=environment, cwd=home, capture_output=True, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def parsing(paths):
    start = time.process_time()
    for path in paths:
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
    return time.process_time() - start


def main():
    for name, output_bytes in (("20 kB of output a turn", 20_000), ("2 kB of output a turn", 2000)):
        with tempfile.TemporaryDirectory() as folder:
            paths = fill(Path(folder, "deep"), 300, output_bytes)
            megabytes = sum(path.stat().st_size for path in paths) / 1e6
            (wall, cpu), peer = doctor(Path(folder, "deep"), "--deep"), parsing(paths)
            print(
                f"{name}: --deep reads {megabytes:.0f} MB at {megabytes / cpu:.0f} MB a CPU second"
                f" ({wall:.1f} s), in {cpu / peer:.2f} of the time of json.loads on each line"
            )
            fill(Path(folder, "many"), 10_002, output_bytes)
            wall, cpu = doctor(Path(folder, "many"))
            print(f"{name}: 10,002 files of 1 MB take {cpu:.2f} CPU seconds ({wall:.1f} s)")


if __name__ == "__main__":
    main()
