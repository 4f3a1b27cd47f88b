"""Each system's way to run a command every day."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from datetime import time
from pathlib import Path
from typing import NamedTuple

from ..errors import StoremendError
from ..fs import files, system
from ..text import command

_NAME = "storemend-backup"
_ABOUT = "Back up the session stores of AI agents"


class Job(NamedTuple):
    words: list[str]
    at: time


def _run(*words: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        line = [shutil.which(words[0]) or words[0], *words[1:]]
        english = os.environ | {"LC_ALL": "C"}
        return subprocess.run(line, input=given, capture_output=True, env=english, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(words, 127, b"", str(error).encode())


def _failure(done: subprocess.CompletedProcess[bytes]) -> StoremendError:
    said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
    return StoremendError(
        f"{Path(done.args[0]).name} failed: {said or f'exit code {done.returncode}'}",
        "To see what to set up by hand: storemend backup schedule --print",
    )


def _require(*words: str, given: bytes = b"") -> None:
    if (done := _run(*words, given=given)).returncode:
        raise _failure(done)


class Scheduler:
    name = ""
    program = ""
    encoding = "utf-8"

    def is_available(self) -> bool:
        return bool(shutil.which(self.program))

    def definition(self, job: Job) -> dict[str, str]:
        """Its texts, by the place where each goes."""
        raise NotImplementedError

    def install(self, job: Job) -> None:
        for name, text in self.definition(job).items():
            files.make_folder(Path(name).parent)
            files.sweep(Path(name).parent)
            files.write_record(Path(name), text.encode(self.encoding))

    def remove(self) -> bool:
        """False if there was nothing to remove."""
        paths = [path for path in map(Path, self.definition(Job([""], time()))) if path.exists()]
        for path in paths:
            files.remove_own(path)
        return bool(paths)


class Systemd(Scheduler):
    name, program = "systemd", "systemctl"
    _TIMER = f"{_NAME}.timer"

    def is_available(self) -> bool:
        """Containers and WSL often have the program, and no manager for the user."""
        return not _run("systemctl", "--user", "show-environment").returncode

    def definition(self, job: Job) -> dict[str, str]:
        folder = system.standard_folder("XDG_CONFIG_HOME") / "systemd/user"
        # The colon before the program keeps every dollar sign plain.
        words = (re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") for word in job.words)
        line = '":' + '" "'.join(words) + '"'
        return {
            str(folder / f"{_NAME}.service"): f"[Unit]\nDescription={_ABOUT}\n\n[Service]\n"
            f"Type=oneshot\nExecStart={line}\n"
            "Nice=10\nIOSchedulingClass=best-effort\nIOSchedulingPriority=7\n",
            str(folder / self._TIMER): f"[Unit]\nDescription={_ABOUT} daily\n\n[Timer]\n"
            f"OnCalendar=*-*-* {job.at:%H:%M}:00\nPersistent=true\n\n"
            "[Install]\nWantedBy=timers.target\n",
        }

    def install(self, job: Job) -> None:
        super().install(job)
        _require("systemctl", "--user", "daemon-reload")
        _require("systemctl", "--user", "enable", "--now", self._TIMER)

    def remove(self) -> bool:
        _run("systemctl", "--user", "disable", "--now", self._TIMER)
        was_there = super().remove()
        _run("systemctl", "--user", "daemon-reload")
        return was_there


class Cron(Scheduler):
    name, program = "cron", "crontab"
    _MARK = f"# {_NAME}"

    def definition(self, job: Job) -> dict[str, str]:
        # To cron a percent sign ends the line. The quotes part it from a backslash before it.
        line = command(*job.words).replace("%", r"''\%''")
        return {
            "crontab": f"{job.at.minute} {job.at.hour} * * * {line} >/dev/null 2>&1 {self._MARK}\n"
        }

    def _lines(self) -> tuple[list[bytes], bool]:
        """The user's own, and whether ours was among them. A table unread is never replaced."""
        listed = _run("crontab", "-l")
        if listed.returncode and not re.search(rb"no crontab|No such file", listed.stderr):
            raise _failure(listed)
        lines = listed.stdout.removesuffix(b"\n").split(b"\n") if listed.stdout else []
        theirs = [line + b"\n" for line in lines if not line.endswith(self._MARK.encode())]
        return theirs, len(theirs) < len(lines)

    def _replace(self, lines: list[bytes]) -> None:
        files.step("commit", Path("crontab"))
        _require("crontab", "-", given=b"".join(lines))

    def install(self, job: Job) -> None:
        self._replace([*self._lines()[0], self.definition(job)["crontab"].encode()])

    def remove(self) -> bool:
        theirs, was_there = self._lines() if self.is_available() else ([], False)
        if was_there:
            self._replace(theirs)
        return was_there


class Launchd(Scheduler):
    name, program = "launchd", "launchctl"

    def definition(self, job: Job) -> dict[str, str]:
        import plistlib

        agent = {
            "Label": _NAME,
            "ProgramArguments": job.words,
            "StartCalendarInterval": {"Hour": job.at.hour, "Minute": job.at.minute},
            "ProcessType": "Background",
        }
        path = Path.home() / f"Library/LaunchAgents/{_NAME}.plist"
        return {str(path): plistlib.dumps(agent).decode()}

    def _unload(self) -> None:
        _run("launchctl", "bootout", f"gui/{system.user_id()}/{_NAME}")

    def install(self, job: Job) -> None:
        super().install(job)
        self._unload()
        _require("launchctl", "bootstrap", f"gui/{system.user_id()}", *self.definition(job))

    def remove(self) -> bool:
        self._unload()
        return super().remove()


_TASK = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{about}</Description></RegistrationInfo>
  <Triggers>
    <CalendarTrigger>
      <StartBoundary>2026-01-01T{at:%H:%M}:00</StartBoundary>
      <ScheduleByDay><DaysInterval>1</DaysInterval></ScheduleByDay>
    </CalendarTrigger>
  </Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
  </Settings>
  <Actions>
    <Exec><Command>"{program}"</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler(Scheduler):
    name, program, encoding = "schtasks", "schtasks", "utf-16"

    def definition(self, job: Job) -> dict[str, str]:
        from xml.sax.saxutils import escape

        program, arguments = job.words[0], subprocess.list2cmdline(job.words[1:])
        for name in re.findall(r"%(?=(\w+)%)", f"{program} {arguments}"):
            raise StoremendError(
                f"Task Scheduler would take %{name}% for a variable", "Choose another folder."
            )
        windowless = Path(program).parent / "pythonw.exe"
        program = str(windowless) if windowless.exists() else program
        task = _TASK.format(
            about=_ABOUT, at=job.at, program=escape(program), arguments=escape(arguments)
        )
        return {str(system.data_folder() / f"{_NAME}.xml"): task}

    def install(self, job: Job) -> None:
        super().install(job)
        _require("schtasks", "/Create", "/F", "/TN", _NAME, "/XML", *self.definition(job))

    def remove(self) -> bool:
        if was_there := not _run("schtasks", "/Query", "/TN", _NAME).returncode:
            _require("schtasks", "/Delete", "/F", "/TN", _NAME)
        return super().remove() or was_there


OF_SYSTEM: dict[str, list[Scheduler]] = {
    "linux": [Systemd(), Cron()],
    "macos": [Launchd()],
    "windows": [TaskScheduler()],
}
"""The preferred one comes first."""
