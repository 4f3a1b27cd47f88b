"""Make backups that are known to be good, and prove that they still are."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from ..apps.ledgers import read_migrations
from ..errors import StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.copies import sha256_of
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql import integrity
from ..sql.catalog import Entry
from ..sql.copying import snapshot
from ..sql.diagnosis import check_store
from ..sql.donor import Donor, read_donor
from ..sql.reading import reading
from ..text import command
from .backup_records import (
    ENDING,
    FORMAT_VERSION,
    Backup,
    backup_files,
    folder_of,
    is_backup,
    list_backups,
    manifest_of,
    read_backup,
)

_CHUNK = 2**20
_STAMP = "%Y%m%dT%H%M%S.%fZ"


@isolated
@explained()
def create_backup(
    path: StrPath,
    /,
    *,
    verify: bool = False,
    keep: int | None = None,
    reason: str = "requested",
    force: bool = False,
    progress: Progress = silent,
) -> Backup:
    """Snapshot a store, also while it is written. Raises StoreCorruptError if it is damaged.

    `verify` reads the backup back. `keep` does too, and then removes all but the newest ones.
    """
    if keep is not None and keep < 1:
        raise StoremendError(f"{keep} backups cannot be kept", "Keep one or more.")
    store = FileSet.of(Path(path))
    os.stat(store.main)
    folder = folder_of(store.main)
    files.require_space(folder, store.size() * 3 // 2)
    files.make_folder(folder)
    with files.exclusively(folder, f"the backups of {store.main}"):
        _sweep(folder)
        backup = _save(store.main, folder, reason, force, progress)
        if verify or keep:
            verify_backup(backup.path, progress=progress)
        for old in [b for b in list_backups(store.main) if b != backup][keep - 1 :] if keep else ():
            files.remove_own(old.path)
            files.remove_own(manifest_of(old.path))
    return backup


def _sweep(folder: Path) -> None:
    """A manifest comes before its backup and goes after it, so a stopped run may leave one."""
    files.sweep(folder)
    for manifest in folder.glob("*Z.json"):
        if not manifest.with_suffix(ENDING).exists():
            files.remove_own(manifest)


def _save(store: Path, folder: Path, reason: str, force: bool, progress: Progress) -> Backup:
    with files.scratch(folder) as plain, files.scratch(folder) as packed:
        _healthy_snapshot(store, plain, force, progress)
        files.step("write", packed)
        facts = {"store": str(store), "reason": reason} | _pack(plain, packed, progress)
        facts |= _schema_facts(plain)
        created = _next_time(store)
        target = folder / f"{created.strftime(_STAMP)}{ENDING}"
        manifest = {"format_version": FORMAT_VERSION, "created": created.isoformat(), **facts}
        files.write_new(manifest_of(target), json.dumps(manifest, indent=2).encode())
        files.publish(packed, target)
    backup = read_backup(target)
    assert backup
    return backup


def _next_time(store: Path) -> datetime:
    """Now, or just after the newest backup if the clock was set back: names give the order."""
    times = [datetime.now(UTC)]
    for name in backup_files(store)[:1]:
        try:
            newest = datetime.strptime(name.name.removesuffix(ENDING), _STAMP).replace(tzinfo=UTC)
        except ValueError:
            continue
        times.append(newest + timedelta(microseconds=1))
    return max(times)


def _healthy_snapshot(store: Path, plain: Path, force: bool, progress: Progress) -> None:
    try:
        snapshot(store, plain, progress, force=force)
        progress("Checking", 0, 0)
        problem = fault_of(plain)
    except integrity.DAMAGE as error:
        problem = integrity.describe(error)
    if not problem and not store.stat().st_size and not check_store(store).ok:
        problem = "it is empty, but its WAL holds commits"
    if problem:
        raise StoreCorruptError(
            f"{store} is corrupt, so no backup of it was saved: {problem}",
            command("storemend", "repair", store),
        )


def fault_of(plain: Path) -> str:
    """By the full check: an index that is out of step escapes the quick one."""
    with reading(plain) as db:
        return next(iter(integrity.check(db, "integrity_check").problems), "")


def _pack(plain: Path, packed: Path, progress: Progress) -> dict[str, object]:
    import zstandard

    size, digest = plain.stat().st_size, hashlib.sha256()
    # A stream writer would end the frame on its way out, and hide Ctrl-C behind its own error.
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj(size)
    with plain.open("rb") as source, packed.open("wb") as target:
        while chunk := source.read(_CHUNK):
            digest.update(chunk)
            target.write(compressor.compress(chunk))
            progress("Compressing", source.tell(), size)
        target.write(compressor.flush())
    return {
        "bytes": size,
        "sha256": digest.hexdigest(),
        "compressed_bytes": packed.stat().st_size,
        "compressed_sha256": sha256_of(packed),
    }


def _schema_facts(plain: Path) -> dict[str, object]:
    """Kept in the manifest, so that a salvage need not unpack gigabytes to learn them."""
    donor = read_donor(plain)
    with reading(plain) as db:
        unfinished = bool(read_migrations(db).unfinished)
    return {
        "unfinished_migration": unfinished,
        "user_version": donor.user_version,
        "application_id": donor.application_id,
        "wal_mode": donor.wal_mode,
        "schema": [[e.type, e.name, e.table, e.root, e.sql] for e in donor.entries],
    }


def newest_schema(store: Path) -> Donor | None:
    """That of the store's newest backup, which was checked when it was made."""
    try:
        for backup in list_backups(store)[:1]:
            facts = backup._manifest
            entries = [
                Entry(str(kind), str(name), str(table), int(root), sql and str(sql), True)
                for kind, name, table, root, sql in facts["schema"]
            ]
            versions = int(facts["user_version"]), int(facts["application_id"])
            return Donor(backup.path, entries, *versions, bool(facts["wal_mode"]))
    except (StoremendError, KeyError, TypeError, ValueError):
        pass  # A salvage goes ahead without a backup's help.
    return None


def _bad(backup: Path, why: str) -> StoreCorruptError:
    return StoreCorruptError(
        f"the backup {backup} is damaged: {why}",
        f"Choose another from: {command('storemend', 'backup', 'verify')}",
    )


def _unpack(source: BinaryIO, empty: Path, limit: int, progress: Progress) -> str:
    import zstandard

    digest = hashlib.sha256()
    with zstandard.ZstdDecompressor().stream_reader(source) as reader, empty.open("wb") as target:
        while target.tell() <= limit and (chunk := reader.read(_CHUNK)):
            digest.update(chunk)
            target.write(chunk)
            progress("Unpacking", target.tell(), limit)
    return digest.hexdigest()


def unpack_verified(path: Path, empty: Path, progress: Progress) -> None:
    """Fill a scratch file from a backup or a plain database, and prove that it is healthy."""
    import zstandard

    backup = read_backup(path) if path.name.endswith(ENDING) else None
    files.require_space(empty.parent, backup.bytes if backup else path.stat().st_size)
    if backup and sha256_of(path) != backup.compressed_sha256:
        raise _bad(path, "its hash is not the one in its manifest")
    try:
        if is_backup(path):
            files.step("write", empty)
            with path.open("rb") as source:
                limit = backup.bytes if backup else files.free_space(empty.parent)
                digest = _unpack(source, empty, limit, progress)
            if backup and digest != backup.sha256:
                raise _bad(path, "the hash of its database is not the one in its manifest")
        elif path.stat().st_size:
            snapshot(path, empty, progress)
        progress("Checking", 0, 0)
        problem = fault_of(empty) if empty.stat().st_size else "it is empty"
    except (zstandard.ZstdError, *integrity.DAMAGE) as error:
        problem = integrity.describe(error)
    if problem:
        raise _bad(path, problem)


@contextmanager
def unpacked(path: Path, folder: Path) -> Iterator[Path]:
    """A plain database as it is; a backup as a scratch file in `folder`."""
    if not is_backup(path):
        yield path
        return
    with files.scratch(folder) as plain:
        unpack_verified(path, plain, silent)
        yield plain


@explained()
def verify_backup(path: StrPath, /, *, progress: Progress = silent) -> None:
    """Compare its hashes, and check a temporary copy. Raises StoreCorruptError if it fails."""
    import tempfile

    path = Path(path)
    if path.name.endswith(ENDING) and path.exists() and not read_backup(path):
        raise _bad(path, "its manifest is missing, unreadable or of a later version")
    files.sweep(temporary := Path(tempfile.gettempdir()))
    with files.scratch(temporary) as plain:
        unpack_verified(path, plain, progress)
