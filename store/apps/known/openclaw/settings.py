"""OpenClaw's config, which is JSON5."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from ....errors import StoremendError
from ....jsonl.jsontext import Object
from ....jsonl.limits import MIB, NESTING

_LARGEST = 4 * MIB


def config_of(state: Path) -> Path:
    named = os.environ.get("OPENCLAW_CONFIG_PATH")
    return Path(os.path.expanduser(named)).absolute() if named else state / "openclaw.json"


def parse_config(path: Path) -> Object:
    """A ValueError says where it fails, without a word of it: a config holds credentials."""
    import pyjson5

    if path.stat().st_size > _LARGEST:
        raise StoremendError(f"{path} is over 4 MB, too large to check", "Look at it by hand.")
    # JavaScript allows half of a surrogate pair, and this parser does not.
    text = re.sub(r"\\u[dD][89a-fA-F]\w\w", r"\\ufffd", path.read_text("utf-8-sig", "replace"))
    try:
        parsed = pyjson5.decode(text, maxdepth=NESTING)
    except pyjson5.Json5DecoderException as error:
        near = None if isinstance(error, pyjson5.Json5EOF) else re.search(r"near (\d+)", str(error))
        line = text.count("\n", 0, int(near[1]) - 1 if near else len(text.rstrip())) + 1
        raise ValueError(f"it does not parse at line {line}") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is not an object")
    return parsed


def settings_of(state: Path) -> Object:
    """Empty if the config cannot be read, which the doctor reports by itself."""
    with suppress(OSError, ValueError, StoremendError):
        return parse_config(config) if (config := config_of(state)).is_file() else {}
    return {}
