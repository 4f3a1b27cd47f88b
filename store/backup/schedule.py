"""Set up, show or remove the daily backup."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import time
from pathlib import Path

from ..apps.known import APPS
from ..errors import StoremendError
from ..fs import files, system
from ..text import command
from .retention import Retention
from .schedulers import OF_SYSTEM, Job, Scheduler

DEFAULT_RULES = Retention(daily=7, weekly=4, monthly=6)
_FLAGS = ("--keep", "--keep-daily", "--keep-weekly", "--keep-monthly")
_PLACE = re.compile(r"\w+_(HOME|DIR|DB|PATH|ROOT|DATA|PROFILE)")


def daily_job(
    program: Sequence[str], stores: Sequence[Path], to: Path | None, rules: Retention, at: time
) -> Job:
    """`program` takes `NAME=VALUE` words before ours: no scheduler has the shell's variables."""
    words = [*program, *_settings(), "backup", "create", "--incremental", "--scheduled"]
    for flag, number in zip(_FLAGS, rules if rules.deletes else DEFAULT_RULES, strict=False):
        words += [flag, str(number)] if number else []
    words += ["--to", str(to.absolute())] if to else []
    words += [str(store.absolute()) for store in stores]
    for word in words:
        if not word.isprintable():
            raise StoremendError(f"no scheduler can be given {word}", "Choose a plainer name.")
    return Job(words, at)


def _settings() -> Iterator[str]:
    """Only variables that name a place: a scheduler's files must hold no credential."""
    folders = {
        template[1:].partition("/")[0] for app in APPS.values() for template in app.overrides
    } | {"STOREMEND_HOME"}
    owners = ("XDG_DATA_", "XDG_CONFIG_", "XDG_STATE_", *(f"{name.upper()}_" for name in APPS))
    for name, value in sorted(os.environ.items()):
        if value and name in folders:
            yield f"{name}={Path(os.path.expanduser(value)).absolute()}"
        elif value and name.startswith(owners) and _PLACE.fullmatch(name) and "://" not in value:
            yield f"{name}={value}"


def scheduler(*, needed: bool) -> Scheduler:
    """The first of this system's that works here. If none is `needed`, then its last."""
    for candidate in (known := OF_SYSTEM[system.NAME]):
        if candidate.is_available():
            return candidate
    if needed:
        daily = command("storemend", "backup", "create", "--incremental", "--keep-daily", "7")
        raise StoremendError(
            f"there is no {' or '.join(one.name for one in known)} for this user",
            f"Install one, or have something else run this every day: {daily}",
        )
    return known[-1]


def install(job: Job, to: Path | None) -> Scheduler:
    """A second call replaces what the first set up."""
    chosen = scheduler(needed=True)
    if to:
        files.make_folder(to.absolute())
    chosen.install(job)
    for other in OF_SYSTEM[system.NAME]:
        with suppress(StoremendError):  # One that may not be used holds nothing of ours.
            if other is not chosen:
                other.remove()
    return chosen


def remove() -> list[Scheduler]:
    """Those that had it. The backups stay."""
    return [one for one in OF_SYSTEM[system.NAME] if one.remove()]
