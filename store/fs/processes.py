"""Other processes, and what they hold."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

LOCK_BYTES = (0x40000000, 512)
"""SQLite's locks are bytes at 1 GiB: pending, reserved, then the shared range."""


class Process(NamedTuple):
    pid: int = 0
    name: str = "another process"

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})" if self.pid > 0 else self.name


class InUseError(Exception):
    """Its argument is the process that has the file."""


def process(pid: int) -> Process:
    import psutil

    with suppress(psutil.Error, ValueError, OSError):
        if pid > 0:
            return Process(pid, psutil.Process(pid).name())
    return Process(pid)


def alive_since(pid: int, time: float) -> bool:
    """Whether that process is alive, and was at that time: pids are used again."""
    import psutil

    with suppress(psutil.Error, OverflowError):
        found = psutil.Process(pid)
        return found.status() != psutil.STATUS_ZOMBIE and found.create_time() < time
    return False
