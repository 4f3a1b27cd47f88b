"""The operating system, behind one set of names. Any module may import this one.

`NAME` is `linux`, `macos` or `windows`. No folder that is named here need exist.
"""

# ruff: noqa: F403, F405
import os
import sys
from pathlib import Path

from .processes import *

if sys.platform == "win32":
    from .windows import *
else:
    from .posix import *

flush_descriptor = os.fsync
_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "APPDATA": "AppData/Roaming",
    "LOCALAPPDATA": "AppData/Local",
}


def standard_folder(variable: str) -> Path:
    """The folder that the variable names, or its default. Many apps use XDG's on every system."""
    named = Path(os.environ.get(variable, ""))
    return named if named.is_absolute() else Path.home() / _FOLDERS[variable]


def application_support() -> Path:
    return Path.home() / "Library/Application Support"


def config_folder() -> Path:
    """Where programs that follow the system's custom keep their settings."""
    if NAME == "macos":
        return application_support()
    return standard_folder("APPDATA" if NAME == "windows" else "XDG_CONFIG_HOME")


def data_folder() -> Path:
    """Our own: `$STOREMEND_HOME`, by default in the system's folder for user data."""
    if chosen := os.environ.get("STOREMEND_HOME"):
        return Path(chosen).expanduser().absolute()
    if NAME == "macos" and not os.path.isabs(os.environ.get("XDG_DATA_HOME", "")):
        return application_support() / "storemend"
    return standard_folder("LOCALAPPDATA" if NAME == "windows" else "XDG_DATA_HOME") / "storemend"
