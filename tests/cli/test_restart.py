"""`--restart`, with stand-ins for the apps' programs."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.sessionsqlite.scenes import State, remove_locks
from tests.stores import make
from tests.support import STOREMEND, next_action, paste, snapshot, storemend

COMMANDS = [("repair",), ("doctor", "--fix", "--reinstate")]
HOLDER = """import os, sys, time
file = open(sys.argv[1], "rb")
print(flush=True)
while not os.path.exists(sys.argv[2]):
    time.sleep(0.01)
"""


pytestmark = pytest.mark.posix  # The stand-in for a service is a shell script.


class StandIn:
    """A program that logs its arguments, and whose `stop` ends the process with the store."""

    def __init__(self, folder):
        self.folder, self.log, self.stopping = folder, folder / "log", folder / "stopping"
        self.processes = []

    def install(self, name, stop="", start=""):
        (program := self.folder / name).write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exit\necho "$*" >> {self.log}\n'
            f'case "$*" in *stop*) {stop or ":"}; touch {self.stopping};; *) {start or ":"};; esac'
        )
        program.chmod(0o755)

    def hold(self, store, *, as_service=True):
        words = [sys.executable, "-c", HOLDER, store, self.stopping if as_service else "/never"]
        self.processes.append(process := subprocess.Popen(words, stdout=subprocess.PIPE))
        assert process.stdout.readline()

    @property
    def calls(self):
        return self.log.read_text().splitlines() if self.log.exists() else []


@pytest.fixture
def app(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    yield (stand_in := StandIn(folder))
    for process in stand_in.processes:
        process.kill()
        process.communicate()


def damaged(path):
    make(path, "CREATE TABLE t(a); CREATE INDEX i ON t(a); INSERT INTO t VALUES ('kept')")
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    os.utime(path, (1, 1))
    return path


@pytest.fixture
def store(home):
    return damaged(home / ".hermes/kanban.db")


@pytest.mark.parametrize("words", COMMANDS)
def test_the_refusal_offers_it_and_the_offer_works(app, store, words):
    app.install("hermes")
    app.hold(store)
    refused = storemend(*words, "--", store)
    assert refused.code == 1 and app.calls == []
    assert paste(next_action(refused)).code == 0
    assert app.calls == ["gateway stop", "gateway start"]
    assert storemend("doctor", store).code == 0


@pytest.mark.parametrize(
    ("place", "program", "words"),
    [
        (".hermes/profiles/work/state.db", "hermes", "-p work gateway"),
        (".hermes/kanban.db", "hermes", "-p default gateway"),
        (".openclaw-work/state/openclaw.sqlite", "openclaw", "--profile work gateway"),
        (".codex/logs_2.sqlite", "codex", "app-server daemon"),
    ],
)
def test_it_is_the_service_of_the_stores_profile(app, home, place, program, words):
    app.install(program)
    app.hold(path := damaged(home / place))
    path.with_name("active_profile").write_text("other")
    storemend("repair", "--restart")
    assert app.calls == [f"{words} stop", f"{words} start"]
    assert any(path.parent.glob("*.corrupt-*"))


@pytest.mark.parametrize("case", ["not in use", "healthy", "dry run", "a copy"])
def test_no_service_is_touched_without_need(app, store, tmp_path, case):
    app.install("hermes")
    path = {"healthy": make(store.with_name("state.db")), "a copy": damaged(tmp_path / "c.db")}
    path = path.get(case, store)
    if case != "not in use":
        app.hold(path)
    result = storemend("repair", "--restart", path, *["--dry-run"] * (case == "dry run"))
    assert app.calls == [] and result.code == (case == "a copy")


def test_a_service_that_was_not_running_is_not_started(app, store, monkeypatch):
    monkeypatch.setattr("storemend.store.apps.services._LETTING_GO_SECONDS", 0)
    app.install("hermes")
    app.hold(store, as_service=False)
    result = storemend("repair", "--restart")
    assert result.code == 1 and "in use" in result.out and app.calls == ["gateway stop"]
    assert app.processes[0].poll() is None


def test_it_starts_again_when_the_work_still_fails(app, store, monkeypatch):
    monkeypatch.setattr("storemend.store.apps.services._LETTING_GO_SECONDS", 0.5)
    app.install("hermes")
    app.hold(store)
    app.hold(store, as_service=False)
    assert storemend("repair", "--restart").code == 1
    assert app.calls == ["gateway stop", "gateway start"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_starts_again_after_an_interruption(app, store, number):
    app.install("hermes", stop=f"touch {app.stopping}; sleep 0.5")
    app.hold(store)
    with subprocess.Popen([STOREMEND, "repair", "--restart"], stderr=subprocess.DEVNULL) as ours:
        while not app.calls and ours.poll() is None:
            time.sleep(0.01)
        ours.send_signal(number)
    assert ours.returncode == 130 and app.calls == ["gateway stop", "gateway start"]


def test_a_stop_that_fails_is_reported_and_nothing_changes(app, store):
    app.install("hermes", stop="echo 'no service manager'; exit 3")
    app.hold(store)
    before = snapshot(store.parent)
    result = storemend("repair", "--restart")
    assert result.code == 1 and "did not stop: no service manager" in result.out
    assert app.calls == ["gateway stop"] and snapshot(store.parent) == before


@pytest.mark.parametrize("words", COMMANDS)
def test_a_start_that_fails_is_a_failure_with_its_command(app, store, words):
    app.install("hermes", start="exit 1")
    app.hold(store)
    result = storemend(*words, "--restart", store)
    assert result.code == 1 and next_action(result).endswith("→ hermes gateway start")


def test_the_gateway_is_stopped_for_an_import_with_the_flag_that_it_asks_for(app, home):
    state = State(home / ".openclaw").with_two_sessions()
    app.install("openclaw", stop='[ "$3" = --force ] || { echo "Add --force." >&2; exit 1; }')
    app.hold(make(state.path / "state/openclaw.sqlite"))
    fixed = paste(next_action(storemend("doctor", "--fix", "--app", "openclaw")))
    remove_locks(home)
    assert fixed.code == 0 and "schema version none → 1" in fixed.out and not state.legacy()
    assert app.calls == ["gateway stop", "gateway stop --force", "gateway start"]
