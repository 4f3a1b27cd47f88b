"""`--restart`: an app's service is stopped and started by the app's own command, never by us."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..errors import OtherCommandError, StoreBusyError, StoremendError
from ..fs import system
from ..fs.fileset import FileSet
from ..text import command
from .app import App
from .discovery import stores_of
from .known import APPS
from .places import folders_of

_Result = TypeVar("_Result")
_COMMAND_SECONDS, _LETTING_GO_SECONDS = 180, 10


class Service(NamedTuple):
    app: App
    words: tuple[str, ...]
    stores: tuple[Path, ...]
    """Those that it may have open."""

    def __str__(self) -> str:
        return f"{self.app}'s service"

    def holders(self) -> set[int]:
        files = [path for store in self.stores for path in FileSet.of(store).present()]
        return {process.pid for process in system.processes_using(files)} - {os.getpid()}


def service_of(store: Path) -> Service | None:
    """None for a store outside the apps' folders, such as a copy: no service is its owner."""
    wanted = Path(os.path.realpath(store))
    for app in (app for app in APPS.values() if app.service):
        for folder in folders_of(app):
            named = list(app.configured(folder))
            inside = [f.path for f in stores_of(app) if f.path.is_relative_to(folder)] + named
            same = [path for path in inside if Path(os.path.realpath(path)) == wanted]
            if same or wanted.is_relative_to(os.path.realpath(folder)):
                words = app.service_of(folder, same[0] if same else store)
                owned = (path for path in inside if app.service_of(folder, path) == words)
                return Service(app, words, (store, *owned))
    return None


class Services(ExitStack):
    """Leaving it starts what it stopped, whatever became of the work."""

    def __init__(
        self, *, restart: bool = False, offer: str = "", tell: Callable[[str], object] = len
    ) -> None:
        """`offer` is the user's command with `--restart`."""
        super().__init__()
        self._restart, self._offer, self._tell = restart, offer, tell
        self._asked: dict[tuple[str, ...], StoremendError | None] = {}
        self.ok = True
        """False if one did not start again."""

    def attempt(self, store: Path, work: Callable[[], _Result]) -> _Result:
        """Do the work. If it is refused because the store is in use, stop its owner and retry."""
        try:
            return work()
        except StoreBusyError as refusal:
            service = None if isinstance(refusal, OtherCommandError) else service_of(store)
            if not service or not (self._restart or self._offer):
                raise
            if not self._restart:
                if shutil.which(service.words[0]):
                    refusal.next_action += f" Or, to have {service} stopped and started again: "
                    refusal.next_action += self._offer
                raise
            if service.words not in self._asked:
                self._asked[service.words] = self._stop(service, refusal)
            if failure := self._asked[service.words]:
                raise failure from refusal
        return work()

    def _stop(self, service: Service, refusal: StoreBusyError) -> StoremendError | None:
        holders, consent = service.holders(), service.app.consent_to_stop
        faults: list[str] = []
        for number in system.ENDING_SIGNALS:  # A closed terminal must not leave it stopped.
            self.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        # With no holder in sight, as with another user's, only its command can tell if it ran.
        self.callback(lambda: self._start_if(service, _has_let_go(service, holders, faults)))
        self._tell(f"Stopping {service}: {command(*service.words, 'stop')}")
        fault = _run(*service.words, "stop")
        if consent and consent in fault:
            fault = _run(*service.words, "stop", consent)
        if fault:
            faults.append(fault)
            message = f"{refusal}, and {service} did not stop: {fault}"
            return StoremendError(message, refusal.next_action)
        deadline = time.monotonic() + _LETTING_GO_SECONDS
        while holders & service.holders() and time.monotonic() < deadline:
            time.sleep(0.1)
        return None

    def _start_if(self, service: Service, was_stopped: bool) -> None:
        start = command(*service.words, "start")
        if not was_stopped:
            self._tell(f"{service} does not seem to have stopped, so this was not run: {start}")
            return
        self._tell(f"Starting {service} again: {start}")
        if fault := _run(*service.words, "start"):
            self.ok = False
            self._tell(f"{service} did not start again: {fault}\n  → {start}")


def _has_let_go(service: Service, holders: set[int], faults: list[str]) -> bool:
    """`stop` also succeeds for one that is not running, while a chat window holds the store."""
    return bool(holders - service.holders()) if holders else not faults


def _run(*words: str) -> str:
    """Why it failed, or nothing. Ctrl-C waits for it, since a half-stopped service helps nobody."""
    import subprocess
    import tempfile

    if not (program := shutil.which(words[0])):
        return f"there is no {words[0]} on the PATH"
    # A file, because the service that it starts would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            streams: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": output,
                "stderr": output,
            }
            process = subprocess.Popen([program, *words[1:]], **streams | system.OWN_GROUP)
            try:
                process.wait(_COMMAND_SECONDS)
            except KeyboardInterrupt:
                process.wait(_COMMAND_SECONDS)
                raise
        except OSError as error:
            return str(error)
        except subprocess.TimeoutExpired:
            return f"its command is still running after {_COMMAND_SECONDS} s"
        output.seek(0)
        said = " ".join(output.read().decode(errors="replace").split())[-400:]
    return (said or f"its command exited with {process.returncode}") if process.returncode else ""
