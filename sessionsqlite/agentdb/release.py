"""Which release of OpenClaw the user has."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw

from ...store.apps.known.openclaw.settings import settings_of
from ...store.conversations.blocks import at
from ...store.errors import StoremendError
from ...store.sql.reading import reading
from ..layout import shared_database

_PATIENCE_SECONDS = 20


def newest_release(state: Path) -> tuple[int, ...]:
    """Its year and month, or nothing if there is no sign of one."""
    found = (re.search(r"\b(20\d\d)\.(\d\d?)\.\d", str(sign)) for sign in _signs(state))
    return max((tuple(map(int, match.groups())) for match in found if match), default=())


def _signs(state: Path) -> Iterator[object]:
    """The program may be in a container, and one that is freshly installed has left no trace."""
    yield at(settings_of(state), "meta", "lastTouchedVersion")
    if shared_database(state).is_file():
        with suppress(StoremendError, OSError, apsw.Error), reading(shared_database(state)) as db:
            yield from db.execute("SELECT CAST(app_version AS BLOB) FROM schema_meta").fetchall()
    if program := shutil.which("openclaw"):
        with suppress(OSError, subprocess.SubprocessError):
            yield subprocess.run(
                [program, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
            ).stdout
