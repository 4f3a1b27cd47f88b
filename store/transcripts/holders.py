"""Keep a transcript from being replaced under the app that has its conversation open."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import StoreBusyError
from ..fs import system
from .checking import codex_home
from .rollouts import thread_of

_CLOSE = "Close that conversation or quit the app, then run the same command again."
_CLOCK_SLACK = 2


@contextmanager
def closed(path: Path) -> Iterator[None]:
    """Codex's own lock is held meanwhile, so that it cannot open the thread.

    A process that has the file itself open is refused by the swap.
    """
    with ExitStack() as stack:
        home = codex_home(path)
        lock = home / "thread-writer-locks" / f"{thread_of(path)}.lock" if home else None
        try:
            with suppress(FileNotFoundError):
                if lock:
                    stack.enter_context(system.held(lock))
        except BlockingIOError:
            raise StoreBusyError(f"{path} is open in Codex", _CLOSE) from None
        if pid := _claude_code_in(path):
            raise StoreBusyError(f"{path} is open in Claude Code (pid {pid})", _CLOSE)
        yield


def _claude_code_in(path: Path) -> int | None:
    """It opens the file only to append, but keeps a note of each running conversation."""
    names = {path.stem, *(folder.name for folder in path.parents)}
    for projects in (folder for folder in path.parents if folder.name == "projects"):
        for note in projects.parent.glob("sessions/*.json"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                running = json.loads(note.read_bytes())
                since = os.stat(note).st_mtime + _CLOCK_SLACK
                if running["sessionId"] in names and system.alive_since(running["pid"], since):
                    return int(running["pid"])
    return None
