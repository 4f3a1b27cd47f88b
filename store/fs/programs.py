"""The system's own programs: those that we advise, and those that must not be started."""

from __future__ import annotations

import os
from pathlib import Path

from ..text import command
from . import system

_APPLES_STUBS = Path("/usr/bin")


def _on_windows() -> bool:
    return system.NAME == "windows"


def moving(source: Path, target: Path) -> str:
    return command("move" if _on_windows() else "mv", source, target)


def copying(source: Path, target: Path) -> str:
    return command("copy" if _on_windows() else "cp", source, target)


def allowing_access(paths: list[Path]) -> str:
    if _on_windows():
        return " && ".join(command("attrib", "-r", path) for path in paths)
    return command("chmod", "u+rwX", *paths)


def finding_room(folder: Path) -> str:
    if _on_windows():
        return command("cleanmgr", "/d", folder.absolute().drive)
    return f"{command('du', '-xh', '-d', '2', folder)} | sort -h | tail"


def finding_links(path: Path) -> str:
    if _on_windows():
        return command("fsutil", "hardlink", "list", path)
    disk = next(folder for folder in path.absolute().parents if os.path.ismount(folder))
    return command("find", disk, "-xdev", "-samefile", path)


def as_a_shell_gives(words: list[str]) -> list[str]:
    """Windows' shells leave a `~` to the program. Nothing else is expanded: it may be a name."""
    at_home = ("~/", "~\\") if _on_windows() else ()
    return [os.path.expanduser(word) if word.startswith(at_home) else word for word in words]


def is_install_stub(name: str) -> bool:
    """Until its developer tools are installed, macOS has a `git` that only opens a dialog."""
    if system.NAME != "macos":
        return False
    import shutil
    import subprocess

    if shutil.which(name) != str(_APPLES_STUBS / name):
        return False
    try:
        asked = subprocess.run([_APPLES_STUBS / "xcode-select", "-p"], capture_output=True)
    except OSError:
        return True
    tools = Path(os.fsdecode(asked.stdout.removesuffix(b"\n")))
    return bool(asked.returncode) or not (tools / "usr/bin" / name).exists()
