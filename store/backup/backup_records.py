"""Where backups lie, and what their manifests say."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import explained
from ..fs import system
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath

FORMAT_VERSION = 1
ENDING = ".db.zst"


@dataclass(frozen=True)
class Backup:
    path: Path
    store: Path
    created: str
    """In ISO 8601, UTC."""
    reason: str
    bytes: int
    compressed_bytes: int
    sha256: str
    """Of the database, once unpacked."""
    compressed_sha256: str
    unfinished_migration: bool
    _manifest: dict[str, Any] = field(repr=False, compare=False, default_factory=dict)


def folder_of(store: Path) -> Path:
    """Stores of many workspaces share one name, so the folder's has a hash of the path."""
    digest = hashlib.sha256(os.fsencode(store)).hexdigest()[:12]
    return system.data_folder() / "backups" / f"{store.name[:60]}-{digest}"


def is_backup(path: Path) -> bool:
    """By its name or, if it was renamed, by its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.endswith(ENDING) or file.read(4) == b"\x28\xb5\x2f\xfd"


def manifest_of(backup: Path) -> Path:
    return backup.with_name(backup.name.removesuffix(ENDING) + ".json")


def read_backup(path: Path) -> Backup | None:
    """None if it has no manifest that this version can read."""
    try:
        manifest = json.loads(manifest_of(path).read_bytes())
        if manifest["format_version"] != FORMAT_VERSION:
            return None
        return Backup(
            path,
            Path(manifest["store"]),
            str(manifest["created"]),
            str(manifest["reason"]),
            int(manifest["bytes"]),
            int(manifest["compressed_bytes"]),
            str(manifest["sha256"]),
            str(manifest["compressed_sha256"]),
            bool(manifest["unfinished_migration"]),
            manifest,
        )
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        return None


def backup_files(store: StrPath | None) -> list[Path]:
    """Those without a readable manifest included. Each store's newest comes first."""
    if store is None:
        return sorted((system.data_folder() / "backups").glob(f"*/*{ENDING}"), reverse=True)
    return sorted(folder_of(FileSet.of(Path(store)).main).glob(f"*{ENDING}"), reverse=True)


@explained()
def list_backups(store: StrPath | None = None, /) -> list[Backup]:
    """The backups of one store or of all, newest first."""
    found = filter(None, map(read_backup, backup_files(store)))
    return sorted(found, key=lambda backup: backup.path.name, reverse=True)
