"""The power fails during a repair, and takes what was not synced. The next run finishes."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from corpora.generations import Life, mixed
from corpora.power_cut import lose_unsynced
from tests.faults import steps_of
from tests.stores import all_rows
from tests.support import contents, storemend

STORE = Path("app/store.db")


def stop_at(number, log):
    done = []

    def note(event, step):
        if event == "storemend.step" and len(done) == number:
            log.write_text(json.dumps(done))
            os._exit(9)
        done.extend([step] if event == "storemend.step" else [])

    sys.addaudithook(note)


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.soak)])
def test_a_power_cut_at_any_step_of_a_repair_loses_nothing(tmp_path, stride):
    files = mixed(Life("parts", sessions=3), "file-restored-under-its-wal")

    def afresh():
        shutil.rmtree(STORE.parent, ignore_errors=True)
        STORE.parent.mkdir()
        return files.write(STORE)

    steps = steps_of("repair", afresh())
    repaired = all_rows(STORE)
    for number in range(1, len(steps), stride):
        log = tmp_path / f"steps-{number}.json"
        assert storemend("repair", afresh(), before=partial(stop_at, number, log)).code == 9
        lose_unsynced(json.loads(log.read_text()), seed=number)
        assert {files.main, files.wal} <= contents(STORE.parent), steps[number]
        assert storemend("repair", STORE).code == 0 and all_rows(STORE) == repaired, steps[number]
