"""Text from a store, an index or a manifest must not lead to a device, a stream or a folder."""

from __future__ import annotations

import re
import unicodedata

from . import system

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
# Windows takes these for devices in every folder, whatever ending follows.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.I | re.S)


def safe_name(text: str, *, most_bytes: int = 80, fallback: str = "untitled") -> str:
    """A name that is an ordinary, visible file on every system, and no command's option.

    Different texts may give the same name, and many disks ignore case.
    """
    shown = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    name = " ".join(_FORBIDDEN.sub(" ", shown).split()).lstrip(".-~ ")
    name = name.encode()[: most_bytes - 1].decode(errors="ignore").rstrip(". ") or fallback
    return f"_{name}" if _DEVICE.fullmatch(name) else name


def is_plain_name(name: str) -> bool:
    """Whether on this system it names one ordinary file in its folder, and no other."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        return False
    return system.NAME != "windows" or not (
        _FORBIDDEN.search(name) or _DEVICE.fullmatch(name) or name[-1] in ". "
    )
