"""Kill or fail a command at each of the steps that `store.files` announces."""

import errno
import json
import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support import WINDOWS, storemend

FAULTS = ("kill", "ENOSPC", "EIO", "EACCES")
KILLED = signal.SIGTERM if WINDOWS else -signal.SIGKILL


def _on_step(act):
    sys.addaudithook(lambda event, step: act(step) if event == "storemend.step" else None)


def _note(log, step):
    with open(log, "a") as file:
        print(json.dumps(step), file=file)


def steps_of(*words, **options):
    """Run a command undisturbed. Returns its steps, each `[action, *paths]`."""
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "steps")).touch()
        result = storemend(*words, before=partial(_on_step, partial(_note, log)), **options)
        assert result.code == 0, result.out + result.err
        return [json.loads(line) for line in log.read_text().splitlines()]


def _count(seen, number, act, step):
    seen.append(step)
    if len(seen) == number + 1:
        act(step)


def at_step(number, act):
    """A `before` for `storemend()` that calls `act(step)` just ahead of one step."""
    return partial(_on_step, partial(_count, [], number, act))


def _strike(fault, step):
    if fault == "kill":
        os.kill(os.getpid(), abs(KILLED))
    code = getattr(errno, fault)
    raise OSError(code, os.strerror(code), step[-1])


def with_fault(number, fault, *words, **options):
    """Run a command with one fault at one step, and check that it says what happened."""
    result = storemend(*words, before=at_step(number, partial(_strike, fault)), **options)
    if fault == "kill":
        assert result.code == KILLED, result.out + result.err
    elif result.code != 0:
        said = result.out + result.err
        assert os.strerror(getattr(errno, fault)) in said, said
        assert any(mark in said for mark in ("→", "next_action", "nextAction")), said
    return result


def assert_durable_order(steps):
    """What we wrote is synced before the rename that publishes it, and its folder after."""
    assert steps
    for n, (action, *paths) in enumerate(steps):
        if action in ("rename", "replace"):
            source, target = paths
            if ["create", source] in steps[:n]:
                last = [s[0] for s in steps[:n] if s[-1] == source and s[0] != "chmod"][-1]
                assert last == "sync", f"{target} was published before its data was synced"
            assert ["sync-folder", str(Path(target).parent)] in steps[n:], f"{target} may vanish"
