"""OpenClaw does not start if its config does not parse; it keeps a ring of earlier copies."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..checks import Check
from ..custody.swapping import free_stamp
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.access import copy_access
from ..text import command

_RING = (".bak", ".bak.1", ".bak.2", ".bak.3", ".bak.4")
_LARGEST = 4 * 2**20


def _fault(path: Path) -> str:
    """Where it fails, without a word of it: a config holds credentials."""
    if path.stat().st_size > _LARGEST:
        raise StoremendError(f"{path} is over 4 MB, too large to check", "Look at it by hand.")
    text = path.read_text("utf-8-sig", "replace")
    try:
        try:
            parsed = json.loads(text)  # JSON5's parser is slow, and most configs are plain.
        except json.JSONDecodeError:
            import json5

            parsed = json5.loads(text)
    except (ValueError, RecursionError) as error:
        line = str(error).removeprefix("<string>:").partition(" ")[0]
        return f"it does not parse{f' at line {line}' if line.isdigit() else ''}"
    return "" if isinstance(parsed, dict) else "it is not an object"


def config_check(state: Path, *, fix: bool) -> Check | None:
    """None if there is no config, and never was."""
    named = os.environ.get("OPENCLAW_CONFIG_PATH")
    path = Path(os.path.expanduser(named)).absolute() if named else state / "openclaw.json"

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
            copies = [copy for ending in _RING if (copy := Path(f"{path}{ending}")).is_file()]
            copies.sort(key=lambda copy: -copy.stat().st_mtime_ns)
            if not (good := next((copy for copy in copies if not _fault(copy)), None)):
                edit = f"${{EDITOR:-vi}} {command(path)}"
                return verdict(False, f"{fault}, and there is no good backup of it", edit)
            if not fix:
                return verdict(False, fault, "storemend doctor --repair --app openclaw")
            return verdict(True, _restore(config, good))
    except StoremendError as error:
        return verdict(False, f"could not be checked or mended: {error}", error.next_action)


def _restore(config: Path, good: Path) -> str:
    aside = Path(f"{config}.corrupt-{free_stamp(config, 'corrupt')}")
    files.sweep(config.parent)
    with files.writing(config) as copy:
        copy.write_bytes(good.read_bytes())
        copy_access(config if config.exists() else good, copy)
        if not config.exists():
            return f"restored from {good.name}"
        files.move(config, aside)
    return f"restored from {good.name}; the broken one is now {aside.name}"
