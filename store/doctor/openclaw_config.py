"""OpenClaw does not start if its config does not parse; it keeps earlier copies."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ..apps.known.openclaw.settings import config_of, parse_config
from ..checks import Check
from ..custody.swapping import free_stamp
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.access import copy_access
from ..text import command

_COPIES = (".last-good", ".bak", ".bak.1", ".bak.2", ".bak.3", ".bak.4", ".pre-update")


def _fault(path: Path) -> str:
    try:
        parse_config(path)
    except ValueError as error:
        return str(error)
    return ""


def _is_good(copy: Path) -> bool:
    with suppress(OSError, StoremendError):
        return copy.is_file() and not _fault(copy)
    return False


def config_check(state: Path, *, fix: bool) -> Check | None:
    """None if there is no config, and never was."""
    path = config_of(state)

    def verdict(ok: bool, summary: str, next_action: str | None = None) -> Check:
        return Check("openclaw-config", "OpenClaw config", ok, summary, next_action, path=path)

    try:
        with explained():
            config = Path(os.path.realpath(path))
            # A repair that was stopped between its two renames leaves no config.
            stopped = not config.exists() and any(config.parent.glob(f"{config.name}.corrupt-*"))
            if not config.exists() and not stopped:
                return None
            if not (fault := "it is missing beside its quarantine" if stopped else _fault(config)):
                return verdict(True, "parses")
            copies = filter(_is_good, (Path(f"{path}{ending}") for ending in _COPIES))
            if not (good := max(copies, key=lambda copy: copy.stat().st_mtime_ns, default=None)):
                edit = f"${{EDITOR:-vi}} {command(path)}"
                return verdict(False, f"{fault}, and there is no good backup of it", edit)
            if not fix:
                return verdict(False, fault, "storemend doctor --repair --app openclaw")
            return verdict(True, _restore(config, good))
    except StoremendError as error:
        return verdict(False, f"could not be checked or mended: {error}", error.next_action)


def _restore(config: Path, good: Path) -> str:
    quarantine = Path(f"{config}.corrupt-{free_stamp(config, 'corrupt')}")
    files.sweep(config.parent)
    with files.writing(config) as copy:
        copy.write_bytes(good.read_bytes())
        copy_access(config if config.exists() else good, copy)
        if not config.exists():
            return f"restored from {good.name}"
        files.move(config, quarantine)
    return f"restored from {good.name}; the broken one is now {quarantine.name}"
