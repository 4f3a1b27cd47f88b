"""Build a store in a temporary folder, damage it, and let the doctor repair it.

python -m corpora.demo [STOREMEND]
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .damage import damaged
from .stores import build
from .truth import Truth


def main(program):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        store = build(home / ".bonsai/bonsai.db", "chat", sessions=120)
        truth = Truth(store)
        wrecked = damaged(truth, "header-overwritten", "roots-zeroed", "torn-heads")
        store.write_bytes(wrecked)
        # Nothing of the real home folder or its apps' settings reaches the command.
        passed_on = ("PATH", "LANG", "LC_ALL", "TERM", "NO_COLOR")
        environment = {name: os.environ[name] for name in passed_on if name in os.environ}
        for words, expected in (
            ("doctor --app bonsai", 1),
            ("doctor --app bonsai --repair --reinstate", 0),
            ("doctor --app bonsai --deep", 0),
        ):
            print(f"\n$ storemend {words}", flush=True)
            command = [program, *shlex.split(words)]
            done = subprocess.run(command, cwd=home, env=environment | {"HOME": str(home)})
            if done.returncode != expected:
                sys.exit(f"the demo expected exit code {expected}")
        score = truth.score(wrecked, store)
        print(
            f"\nOf the {score.surviving:,} rows whose bytes survived, "
            f"{score.recovered:,} are back, with {score.wrong} wrong."
        )
        sys.exit(bool(score.wrong or score.flaws or score.recall < 0.99))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else Path(sys.executable).with_name("storemend"))
