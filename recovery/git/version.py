"""Which git is installed. Apart from the rest, because `doctor` must start quickly."""

from __future__ import annotations

import os
import re
import subprocess

from ...store.fs.programs import is_install_stub

OLDEST = (2, 38)  # The first with `merge-tree --write-tree`.
INSTALL = f"Install git {OLDEST[0]}.{OLDEST[1]} or later, and put it on your PATH."


def clean_environment() -> dict[str, str]:
    """Ours, without anything that could send git to another repository or change its ways."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def installed() -> str | None:
    if is_install_stub("git"):
        return None
    try:
        answer = subprocess.run(["git", "--version"], capture_output=True, env=clean_environment())
    except OSError:
        return None
    found = re.search(rb"\d+\.\d+(\.\d+)?", answer.stdout)
    return found[0].decode() if found else None


def shortfall(version: str | None) -> str | None:
    """Why that git will not do, if it will not."""
    if version is None:
        return "git is not installed"
    if tuple(map(int, version.split("."))) < OLDEST:
        return f"git {version} is too old"
    return None
