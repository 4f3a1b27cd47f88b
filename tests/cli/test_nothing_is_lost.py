"""Random sequences of our commands, and of the advice that they print, on stores in odd states.

Every message that was on the disk must still be there to be had.
"""

import random
import re
import shlex
from contextlib import suppress
from pathlib import Path

import apsw
import pytest

from storemend.store import StoremendError, list_backups, salvage_store
from storemend.store.backup.unpacking import unpacked
from storemend.store.fs.names import parse
from tests.odd_stores import chat, opened, outdated_wal, ruined_wal_header, said, stale_header, talk
from tests.stores import make, ruin_header, zero_pages
from tests.support import storemend

pytestmark = pytest.mark.posix
STORE = Path("app/state.db")
COMMANDS = [
    "doctor {store}",
    "doctor --deep app",
    "doctor --repair app",
    "doctor --repair --reinstate {store}",
    "doctor --repair {any}",
    "repair {store}",
    "repair app",
    "repair {any}",
    "reinstate {store}",
    "undo {store}",
    "compact {store}",
    "compact {any}",
    "salvage {any} -o {store}.salvaged-{n}",
    "merge {any} --into {store}",
    "merge {store} --into {any}",
    "backup create {store} --keep 1",
    "backup create app --incremental --keep-daily 2",
    "backup restore {store}",
    "backup restore {store} --from {any}",
    "clean app",
    "clean app --delete",
    "history list {any}",
]


def crashed(path):
    with opened(chat(path)) as db:
        talk(db, "b", 30)
    return said(path)


def without_header(path):
    history = said(chat(path))
    ruin_header(path)
    return history


def with_a_hole(path):
    history = said(chat(path, 200))
    zero_pages(path, [7])
    data = path.read_bytes()
    return {body for body in history if body.encode() in data}


def wiped(path):
    history = said(chat(path))
    storemend("backup", "create", path, "--incremental")
    path.write_bytes(b"")
    return history | said(chat(path, 3, "after"))


def started_afresh(path):
    history = without_header(path)
    path.rename(f"{path}.corrupt-1700000000")
    return history | said(chat(path, 9, "after"))


def copied_aside_with_an_old_wal(path):
    return outdated_wal(Path(f"{path}.bak"), tag="old ") | crashed(path)


def outdated_at_one_size(path):
    return outdated_wal(path, first="CREATE TABLE room AS SELECT zeroblob(99000); DROP TABLE room")


STATES = [
    *(crashed, outdated_wal, outdated_at_one_size, stale_header, ruined_wal_header),
    *(without_header, with_a_hole, wiped, started_afresh, copied_aside_with_an_old_wal),
]


def advice_in(result):
    """Each printed command, as the steps that `&&` joins."""
    lines = re.findall(r"(?:: |→ )(storemend [a-z].*)", result.out + result.err)
    return [[shlex.split(step)[1:] for step in line.split(" && ")] for line in lines]


def run(words, dice, log, depth=3):
    log.append(shlex.join(words))
    result = storemend(*(Path(w).expanduser() if w[:2] == "~/" else w for w in words))
    if depth and (advice := advice_in(result)) and dice.random() < 0.8:
        all(run(step, dice, log, depth - 1) for step in dice.choice(advice))
    return result.code == 0


def the_app_goes_on(tag):
    """Only where the doctor sees nothing amiss: the app's own open would do the harm."""
    (check, *_) = storemend("doctor", STORE, "--json").json["checks"]
    if check["status"] != "pass" or "discard" in str(check["notes"]):
        return set()
    with suppress(apsw.Error):
        return {body for body in said(chat(STORE, 5, tag)) if body.startswith(tag)}
    return set()


def databases():
    return sorted(p for p in Path("app").iterdir() if p.name[0] != "." and not parse(p.name).ending)


def to_be_had(scratch):
    """By SQLite alone first, and then with our help."""
    for path in databases():
        with suppress(apsw.Error):
            yield said(path)
    for backup in list_backups():
        with suppress(apsw.SQLError), unpacked(backup.path, scratch) as plain:
            yield said(plain)
    for path in databases():
        with suppress(StoremendError, apsw.SQLError):
            yield said(salvage_store(path, output=scratch / path.name).output)


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(n, marks=pytest.mark.soak) for n in range(10, 500))]
)
def test_every_message_can_still_be_had(seed, tmp_path):
    dice, log = random.Random(seed), []
    missing = STATES[seed % len(STATES)](STORE)
    make("app/state-quarantine.db", "CREATE TABLE seen AS SELECT 1")
    for n in range(7):
        if dice.random() < 0.25:
            log.append("the app")
            missing |= the_app_goes_on(f"turn {n}")
        files = [*databases(), *(backup.path for backup in list_backups()[:2])]
        words = dice.choice(COMMANDS).format(store=STORE, any=dice.choice(files), n=n)
        run(words.split(), dice, log)
    for found in to_be_had(tmp_path):
        if not (missing := missing - found):
            break
    assert not missing, "\n".join(log)
