"""Damage the stores of five real apps, and ask each what it shows after each kind of repair.

python -m corpora.bench_apps [--sqlite3 SHELL] [--seed N] [APP...]
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from itertools import chain
from pathlib import Path

import apsw

from . import app_stores, interop_openclaw
from .damage import Wreck, damaged
from .real_apps import APPS, QUESTION, start_model
from .truth import Truth, quote

STOREMEND = Path(sys.executable).with_name("storemend")
WHOLE_FILE = ("header-overwritten", "truncated", "noise")
NEW_MESSAGE = "one more thing"


def conversations(seed):
    """The first message of each has a word of its own, to search for."""
    talks = app_stores.talks(range(5), turns=12, seed=seed)
    for talk, texts in talks.items():
        texts[0] = texts[0].replace(" ", f" needle{talk} ", 1)
        texts[1::2] = [text + text.partition(">")[2] * 4 for text in texts[1::2]]
    return talks


def harms(app, truth, seed):
    for table in app.tables:
        wreck = Wreck(truth, seed)
        wreck.zero(wreck.share(truth.trees[table].leaves, 0.2))
        yield table, bytes(wreck.data)
    yield from ((kind, damaged(truth, kind, seed=seed)) for kind in WHOLE_FILE)


def within(values, texts):
    joined = "\n".join(values)
    return {text for text in texts if text in joined or json.dumps(text)[1:-1] in joined}


def on_disk(home, store, truth, wrecked, texts):
    """The messages of which a row, or a rollout, holds every byte. The store is still whole."""
    values = [path.read_text() for path in home.rglob("rollout-*.jsonl")]
    with closing(apsw.Connection(str(store))) as db:
        listed = "SELECT name FROM pragma_table_list WHERE NOT wr AND type IN ('table', 'shadow')"
        for table in truth.trees.keys() & {name for (name,) in db.execute(listed)}:
            rows = db.execute(f"SELECT * FROM {quote(table)} ORDER BY rowid")
            for row, whole in zip(rows, truth.survives(table, wrecked), strict=True):
                values += [value for value in row if whole and isinstance(value, str)]
    return within(values, texts)


def with_storemend(app, store):
    """Returns whether the app had to be started between two runs."""

    def repair():
        environment = {"HOME": str(app.home), "PATH": os.environ["PATH"]}
        return subprocess.run(
            [STOREMEND, "repair"], cwd=app.home, env=environment, capture_output=True
        ).returncode

    if twice := bool(repair()):
        app.show()
        repair()
    return twice


def with_recover(shell):
    """As a practised user would: an unreadable header is zeroed first."""

    def repair(app, store):
        data, old = store.read_bytes(), app.home / "damaged"
        old.write_bytes(data if data.startswith(b"SQLite format 3") else bytes(100) + data[100:])
        store.unlink()
        old, new, sqlite3 = (shlex.quote(str(path)) for path in (old, store, shell))
        words = f"{sqlite3} {old} .recover | {sqlite3} -cmd '.dbconfig defensive off' {new}"
        subprocess.run(words, shell=True, capture_output=True)

    return repair


def works_on(app, view, texts):
    """Whether it finds the first conversation, sends it to the model, and keeps a new message."""
    first = min(
        (text for text in within(chain(*view.values()), texts) if "needle" in text), default=None
    )
    if not first:
        return False
    key, word = next(key for key, said in view.items() if within(said, [first])), first.split()[1]
    found, sent = app.search(word), app.go_on(key, NEW_MESSAGE)
    kept = within(app.show().get(key, ()), [NEW_MESSAGE])
    return bool(word in found and word in sent and NEW_MESSAGE in sent and kept)


def trials(kind, repairs, model, seed, top):
    """Apps store absolute paths, so each trial runs in the same folder."""
    talks, home, whole = conversations(seed), top / "home", top / "whole"
    texts = [text for talk in talks.values() for text in talk]
    model.answers = {QUESTION.match(q)[0]: a for q, a in zip(texts[::2], texts[1::2], strict=True)}
    app, store = kind(home, model), home / kind.store
    app.fill(talks)
    if len(shown := within(chain(*app.show().values()), texts)) < len(texts):
        sys.exit(f"{app.name} shows only {len(shown)} messages of its healthy store")
    with closing(apsw.Connection(str(store))) as db:
        db.pragma("wal_checkpoint", "TRUNCATE")
    truth = Truth(store)
    shutil.copytree(home, whole, symlinks=True)
    for harm, wrecked in harms(app, truth, seed):
        surviving = on_disk(whole, whole / kind.store, truth, wrecked, texts)
        for name, repair in repairs.items() if surviving else ():
            shutil.rmtree(home)
            shutil.copytree(whole, home, symlinks=True)
            store.write_bytes(wrecked)
            twice = repair(app, store)
            view = app.show()
            shown = len(within(chain(*view.values()), surviving))
            works = name == "storemend" and works_on(app, view, texts)
            yield (
                harm,
                name,
                Counter(
                    cases=1,
                    on_disk=len(surviving),
                    shown=shown,
                    nothing=not shown,
                    twice=bool(twice),
                    works=works,
                ),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", nargs="*", default=list(APPS))
    parser.add_argument("--sqlite3", help="a shell that has .recover")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in options.apps:
        APPS[name].install()
    interop_openclaw.leave_the_network()
    repairs = {"no repair": lambda app, store: None, "storemend": with_storemend}
    repairs |= {".recover": with_recover(options.sqlite3)} if options.sqlite3 else {}
    totals, model = defaultdict(Counter), start_model()
    for app in options.apps:
        with tempfile.TemporaryDirectory() as top:
            for harm, name, result in trials(APPS[app], repairs, model, options.seed, Path(top)):
                totals[app, name] += result
                totals["all", name] += result
                print(f"{app} {harm}, {name}: {dict(+result)}", file=sys.stderr, flush=True)
    for (app, name), total in sorted(totals.items()):
        print(
            f"{app:9} {name:10} shows {total['shown'] / total['on_disk']:6.1%} of"
            f" {total['on_disk']:5}; "
            f"nothing in {total['nothing']} of {total['cases']} cases; {total['twice']} run twice"
        )
    ours = totals["all", "storemend"]
    print(f"After storemend, the app searched and went on in {ours['works']} of {ours['cases']}.")
    sys.exit(ours["works"] < ours["cases"] or ours["shown"] < ours["on_disk"])


if __name__ == "__main__":
    main()
