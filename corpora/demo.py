"""Build a store in a temporary folder, damage it, and bring its history back.

python -m corpora.demo [STOREMEND]
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .app_stores import MODELS, talks
from .damage import Wreck, header_overwritten
from .truth import Truth


def main(program):
    with tempfile.TemporaryDirectory() as folder:
        home, hermes = Path(folder).resolve(), MODELS["hermes"]
        store = hermes.build(home, talks(range(41)))
        before, truth = hermes.shown(store), Truth(store)
        wreck = Wreck(truth, seed=1)
        header_overwritten(wreck)
        wreck.zero(
            truth.trees["messages"].leaves[1:5] + truth.trees["messages_fts_content"].leaves[1:2]
        )
        store.write_bytes(wreck.data)
        # Nothing of the real home folder or its apps' settings reaches the command.
        passed_on = ("PATH", "LANG", "LC_ALL", "TERM", "NO_COLOR", "SYSTEMROOT")
        environment = {name: os.environ[name] for name in passed_on if name in os.environ}
        environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(home))
        for words, expected in (
            ("doctor --app hermes", 1),
            ("repair", 0),
            ("history search <0.9>", 0),
            ("history export -o history --format html", 0),
        ):
            print(f"\n$ storemend {shlex.join(words.split())}", flush=True)
            if (
                subprocess.run([program, *words.split()], cwd=home, env=environment).returncode
                != expected
            ):
                sys.exit(f"the demo expected exit code {expected}")
        after = hermes.shown(store)
        back = sum(text in after.get(key, ()) for key, texts in before.items() for text in texts)
        total = sum(map(len, before.values()))
        print(f"\nOf {total} messages, {back} are in their conversations again.")
        sys.exit(back < 0.99 * total)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else Path(sys.executable).with_name("storemend"))
