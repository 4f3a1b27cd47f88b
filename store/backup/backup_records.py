"""Where backups lie, and what their manifests say."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import explained
from ..fs import files, system
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath
from . import last_run, origins

FULL, INCREMENT, BASE = DATA_ENDINGS = (".db.zst", ".inc.zst", ".base")
"""A base is what is left of a deleted backup for as long as others build on it."""
MANIFEST_VERSIONS = {FULL: 1, INCREMENT: 2}
FULL_MAGIC, INCREMENT_MAGIC = b"\x28\xb5\x2f\xfd", b"\x5d\x2a\x4d\x18"
STAMP = "%Y%m%dT%H%M%S.%fZ"
_OUR_NAME = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)[.a-z]+")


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
    incremental: bool = False
    spared: str | None = None
    """Why rotation keeps it, if it would otherwise have deleted it."""


def default_place() -> Path:
    return system.data_folder() / "backups"


def folder_of(store: Path, place: Path | None = None) -> Path:
    return (place or default_place()) / last_run.name_for(store)


def stamp_of(path: Path) -> str:
    """The time that is its name, and gives the order. Empty if someone has renamed it."""
    return match[1] if (match := _OUR_NAME.fullmatch(path.name)) else ""


def is_backup(path: Path) -> bool:
    """By its name or, if it was renamed, by its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.endswith((FULL, INCREMENT)) or file.read(4) in (
            FULL_MAGIC,
            INCREMENT_MAGIC,
        )


def manifest_of(backup: Path) -> Path:
    return backup.with_name(backup.name.removesuffix(FULL).removesuffix(".zst") + ".json")


def write_manifest(backup: Path, manifest: dict[str, Any]) -> None:
    files.write_record(manifest_of(backup), json.dumps(manifest, indent=2).encode())


def read_backup(path: Path) -> Backup | None:
    """None if it has no manifest that this version can read."""
    ending = "".join(path.suffixes[-2:])
    try:
        version, manifest = MANIFEST_VERSIONS[ending], json.loads(manifest_of(path).read_bytes())
        if manifest["format_version"] != version:
            return None
        return Backup(
            path,
            Path(manifest["store"]),
            last_run.parse_time(manifest["created"]).isoformat(),
            str(manifest["reason"]),
            int(manifest["bytes"]),
            int(manifest["compressed_bytes"]),
            str(manifest["sha256"]),
            str(manifest["compressed_sha256"]),
            bool(manifest["unfinished_migration"]),
            manifest,
            ending == INCREMENT,
            str(manifest["spared"]) if manifest.get("spared") else None,
        )
    except (
        FileNotFoundError,
        NotADirectoryError,
        ValueError,
        KeyError,
        TypeError,
        RecursionError,
        OverflowError,
    ):
        return None


def files_in(*folders: Path, endings: tuple[str, ...] = (FULL, INCREMENT)) -> list[Path]:
    """Newest first, those without a readable manifest included."""
    distinct = {os.path.realpath(folder): folder for folder in folders}.values()
    found = (folder / name for folder in distinct for name in _names(folder))
    return sorted((p for p in found if p.name.endswith(endings)), key=stamp_of, reverse=True)


def backups_in(folder: Path) -> list[Backup]:
    """Those that may be built on and rotated. A renamed one is the user's to keep."""
    return list(filter(None, map(read_backup, filter(stamp_of, files_in(folder)))))


def _names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith("._")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def backup_files(store: StrPath | None, place: Path | None = None) -> list[Path]:
    """In `place`, by default wherever backups were ever made to."""
    live = None if store is None else FileSet.of(Path(store)).main
    remembered = [] if place else [p for p in last_run.places(live) if os.access(p, os.R_OK)]
    places = dict.fromkeys([place or default_place(), *remembered])
    if live is None:
        folders = (p / name for p in places for name in _names(p))
        return files_in(*places, *(folder for folder in folders if os.access(folder, os.R_OK)))
    name = last_run.name_for(live)
    own = [p if p.name == name else p / name for p in places]
    alike = name.rpartition("-")[0]
    namesakes = (p / other for p in places for other in _names(p) if other.startswith(alike))
    others = (f for f in (*namesakes, *[place] * bool(place)) if f and f not in own)
    return files_in(*own) + files_in(*(f for f in others if _came_from_elsewhere(f, live)))


_origins: dict[Path, origins.Origin] = {}


def _came_from_elsewhere(folder: Path, store: Path) -> bool:
    """A folder's origin is kept, for an editor has hundreds of stores of one name."""
    if folder not in _origins and os.access(folder, os.R_OK):
        for backup in filter(None, map(read_backup, files_in(folder))):
            _origins[folder] = origins.Origin.recorded_in(backup._manifest)
            break
    return folder in _origins and _origins[folder].moved_to(store)


@explained()
def list_backups(store: StrPath | None = None, /, *, folder: StrPath | None = None) -> list[Backup]:
    """The backups of one store or of all, newest first.

    A store's own come before those that were made of it on another machine or in another home.
    `folder` looks there alone, and not wherever backups were made to.
    """
    found = backup_files(store, None if folder is None else Path(folder).absolute())
    return list(filter(None, map(read_backup, found)))
