"""What the files in a sessions folder are, by their names alone."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..layout import Target

_TRANSCRIPT = re.compile(r"(.+)\.jsonl(\.zst)?", re.DOTALL)
_SIDE_FILE = re.compile(r"\.trajectory\.jsonl|\.checkpoint\.[0-9a-fA-F-]{36}\.jsonl")


def stem(name: str) -> str | None:
    """The name of a JSONL file without its ending. None for any other file, and for backups."""
    match = _TRANSCRIPT.fullmatch(name)
    return match[1] if match and not re.search(r"\.bak(?![a-z])", name) else None


def is_transcript_name(name: str) -> bool:
    return stem(name) is not None and not _SIDE_FILE.search(name)


def live_files(target: Target) -> dict[str, Path]:
    """The regular files in the sessions folder, by name."""
    if not target.sessions.is_dir():
        return {}
    with os.scandir(target.sessions) as listing:
        names = sorted(item.name for item in listing if item.is_file(follow_symlinks=False))
    return {name: target.sessions / name for name in names}


def awaits_import(target: Target) -> bool:
    names = live_files(target)
    return target.index.name in names or (not target.custom and any(map(is_transcript_name, names)))
