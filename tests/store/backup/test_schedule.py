"""The schedulers are stand-ins, alone on the PATH. What each was given is then run."""

import json
import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from storemend.store import list_backups
from storemend.store.fs import system
from tests.faults import assert_durable_order, steps_of, with_fault
from tests.odd_stores import chat
from tests.stores import make
from tests.support import STOREMEND, contents, paste, storemend

pytestmark = pytest.mark.posix
ANALYZE = shutil.which("systemd-analyze")
ODD = 'my "odd" $HOME; 50% \\%n & Zoë\'s'
STAND_IN = """#!{python} -IS
import json, pathlib, sys
me, words = pathlib.Path(sys.argv[0]), sys.argv[1:]
kept = me.with_suffix(".kept")
with me.with_suffix(".calls").open("a") as log:
    print(json.dumps(words), file=log)
if me.with_suffix(".broken").exists():
    sys.exit("it is out of order")
if words[0] in ("-l", "/Query"):
    sys.stdout.buffer.write(kept.read_bytes()) if kept.exists() else sys.exit("no crontab for you")
elif words[0] in ("-", "/Create"):
    kept.write_bytes(sys.stdin.buffer.read())
elif words[0] == "/Delete":
    kept.unlink()
"""


@pytest.fixture
def having(tmp_path, monkeypatch):
    def set_up(name, *programs):
        monkeypatch.setattr(system, "NAME", name)
        monkeypatch.setenv("PATH", str(tmp_path))
        for program in programs:
            (tmp_path / program).write_text(STAND_IN.format(python=sys.executable))
            (tmp_path / program).chmod(0o755)
        return tmp_path

    return set_up


def calls(program):
    return [json.loads(line) for line in program.with_suffix(".calls").read_text().splitlines()]


def from_systemd(home, programs):
    service, timer = sorted((home / ".config/systemd/user").iterdir())
    assert calls(programs / "systemctl")[-1] == ["--user", "enable", "--now", timer.name]
    assert "OnCalendar=*-*-* 03:05:00\nPersistent=true" in timer.read_text()
    if ANALYZE:
        checked = subprocess.run(
            [ANALYZE, "verify", "--man=no", service, timer], capture_output=True
        )
        assert checked.returncode == 0 and b"storemend" not in checked.stderr, checked.stderr
    line = re.search("ExecStart=(.*)", service.read_text())[1]
    assert "%" not in line.replace("%%", "") and line.startswith('":')
    return shlex.split(line.replace("%%", "%").replace(":", "", 1))


def from_cron(home, programs):
    (line,) = (programs / "crontab.kept").read_text().splitlines()
    assert line.startswith("5 3 * * * ")
    # As cron reads it: a backslash guards the next character, and a bare percent sign ends it.
    read = re.match(r"(?:\\.|[^%])*", line.split(None, 5)[5])[0]
    return ["/bin/sh", "-c", re.sub(r"\\(.)", lambda m: m[1] if m[1] == "%" else m[0], read)]


def from_launchd(home, programs):
    (path,) = (home / "Library/LaunchAgents").iterdir()
    assert calls(programs / "launchctl")[-1] == ["bootstrap", f"gui/{os.getuid()}", str(path)]
    agent = plistlib.loads(path.read_bytes())
    assert agent["StartCalendarInterval"] == {"Hour": 3, "Minute": 5}
    return agent["ProgramArguments"]


def from_task_scheduler(home, programs):
    task = ElementTree.parse(calls(programs / "schtasks")[-1][-1])
    assert task.findtext(".//{*}StartBoundary").endswith("T03:05:00")
    return shlex.split(f"{task.findtext('.//{*}Command')} {task.findtext('.//{*}Arguments')}")


@pytest.mark.parametrize(
    ("name", "program", "read"),
    [
        ("linux", "systemctl", from_systemd),
        ("linux", "crontab", from_cron),
        ("macos", "launchctl", from_launchd),
        ("windows", "schtasks", from_task_scheduler),
    ],
)
def test_what_a_scheduler_is_given_backs_up_every_store(
    home, having, monkeypatch, name, program, read
):
    programs = having(name, program)
    stores = {chat(home / ODD / "state.db"), chat(Path("project/s.db").absolute())}
    monkeypatch.setenv("HERMES_HOME", str(home / ODD))
    monkeypatch.setenv("HERMES_API_KEY", "secret")
    words = ("backup", "schedule", "project", "--to", ODD, "--at", "03:05")
    shown = storemend(*words, "--print")
    assert "--incremental" in shown.out and "secret" not in shown.out
    assert os.listdir(home) == [ODD] and os.listdir() == ["project"]
    assert [storemend(*words).code for _ in "12"] == [0, 0]
    subprocess.run(read(home, programs), env={"HOME": str(home)}, cwd=home, check=True)
    assert {(b.store, b.reason) for b in list_backups(folder=ODD)} == {
        (store, "scheduled") for store in stores
    }
    assert "removed" in storemend("backup", "schedule", "--remove").out
    assert not list(home.rglob("storemend-backup*")) and list_backups(folder=ODD)
    assert "No daily" in storemend("backup", "schedule", "--remove").out


def test_cron_serves_where_systemd_does_not_answer_and_keeps_the_users_lines(having):
    programs = having("linux", "systemctl", "crontab")
    (programs / "systemctl.broken").touch()
    (table := programs / "crontab.kept").write_bytes(theirs := b"# caf\xe9\r\n\n@daily x\n")
    assert storemend("backup", "schedule", "--json").json["scheduler"] == "cron"
    assert table.read_bytes().startswith(theirs) and b"--keep-monthly 6" in table.read_bytes()
    (programs / "systemctl.broken").unlink()
    assert storemend("backup", "schedule", "--json").json["scheduler"] == "systemd"
    assert table.read_bytes() == theirs


def test_a_crontab_that_cannot_be_read_is_never_replaced(having):
    programs = having("linux", "crontab")
    (programs / "crontab.broken").touch()
    assert "out of order" in storemend("backup", "schedule").err
    assert calls(programs / "crontab") == [["-l"]]


def test_with_no_scheduler_the_advice_is_the_command_to_run(home, having, monkeypatch):
    chat(home / ".hermes/state.db")
    with monkeypatch.context() as inner:
        inner.setenv("PATH", str(home))
        result = storemend("backup", "schedule")
    assert result.code == 1 and paste(result.err.splitlines()[-1]).code == 0 and list_backups()


def test_a_name_with_a_line_break_adds_no_line_to_a_scheduler(having):
    programs = having("linux", "crontab")
    assert storemend("backup", "schedule", "--to", "a\n* * * * * x").code == 1
    assert not (programs / "crontab.kept").exists()


@pytest.mark.parametrize("fault", ["kill", "ENOSPC"])
def test_a_fault_at_any_step_of_setting_it_up_is_mended_by_the_next_run(home, having, fault):
    having("linux", "systemctl")
    assert_durable_order(steps := steps_of("backup", "schedule"))
    units = contents(home / ".config")
    for number, step in enumerate(steps):
        shutil.rmtree(home / ".config")
        with_fault(number, fault, "backup", "schedule")
        assert storemend("backup", "schedule").code == 0, step
        assert contents(home / ".config") == units, step


def test_the_guides_examples_run(home, having, monkeypatch):
    guide, bash = Path(__file__).parents[3] / "docs/backups.md", shutil.which("bash")
    having(system.NAME, "systemctl", "launchctl")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(STOREMEND).parent}")
    chat(home / ".hermes/state.db")
    for example in re.findall(r"```sh\n(.*?)```", guide.read_text("utf-8"), re.S):
        subprocess.run([bash, "-ec", example], check=True)
    assert len(list_backups()) == 2 and list_backups(folder="other-disk/backups")


def test_the_first_backup_includes_a_store_that_was_named(having, monkeypatch):
    store, path = make("project/own.db"), os.environ["PATH"]
    having("linux", "crontab")
    lines = storemend("backup", "schedule", store, "--to", "usb").out.splitlines()
    monkeypatch.setenv("PATH", path)
    assert paste(lines[-1]).code == 0 and list_backups(store, folder="usb")
