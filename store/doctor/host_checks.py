"""The checks that host applications add to the doctor's report."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..checks import Check
from ..errors import StoremendError, explained

ENTRY_POINT = "storemend.checks"


def host_checks() -> Iterator[Check]:
    """Each entry point is a function without arguments that returns a Check, or several."""
    if not _any_declared():
        return
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT):
        try:
            with explained():
                result = entry.load()()
                checks = [result] if isinstance(result, Check) else list(result)
            if not all(isinstance(check, Check) for check in checks):
                raise TypeError("it returned something other than checks")
        except (Exception, SystemExit) as error:
            # Only our own errors are known to hold no credential.
            known = isinstance(error, StoremendError)
            summary = f"could not be checked: {error if known else type(error).__name__}"
            report = (
                f"Report this to the makers of {entry.dist.name if entry.dist else entry.value}."
            )
            checks = [
                Check(entry.name, entry.name, False, summary, getattr(error, "next_action", report))
            ]
        yield from checks


def _any_declared() -> bool:
    """Importing `importlib.metadata` would add a third to the time of a healthy check."""
    for folder in filter(os.path.isdir, sys.path):
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith((".dist-info", ".egg-info")):
                    with suppress(OSError):
                        if (
                            ENTRY_POINT.encode()
                            in Path(folder, name, "entry_points.txt").read_bytes()
                        ):
                            return True
    return False
