"""Write one snapshot into a store's folder of backups: whole, as an increment, or not at all."""

from __future__ import annotations

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from ..apps.ledgers import read_migrations
from ..errors import StoreCorruptError
from ..fs import files
from ..fs.copies import chunks, sha256_of
from ..progress import Progress
from ..sql import integrity
from ..sql.copying import snapshot
from ..sql.diagnosis import check_store
from ..sql.donor import read_donor
from ..sql.reading import reading
from ..text import command
from . import backup_records as records
from . import holdings, origins, packing
from .backup_records import FULL, INCREMENT, Backup
from .unpacking import fault_of, reads_back

# All increments fall with their full backup, so a series ends after about a month of days.
_SERIES, _STRIDE = 32, 4
_CHEAP_SHARE = 0.03  # With the strides, twenty such days then take less than a full backup.
_SMALL = 2**16


class Request(NamedTuple):
    store: Path
    to: Path | None
    reason: str
    incremental: bool
    force: bool
    progress: Progress


class Saved(NamedTuple):
    backup: Backup
    unchanged: bool = False
    notes: tuple[str, ...] = ()


def sweep(folder: Path) -> None:
    """A manifest comes before its backup and goes after it, so a stopped run may leave one."""
    expected = set(map(records.manifest_of, records.files_in(folder)))
    for manifest in set(records.files_in(folder, endings=("Z.json", "Z.inc.json"))) - expected:
        files.remove_own(manifest)


def save(request: Request, folder: Path) -> Saved:
    store, _, reason, incremental, force, progress = request
    newest = next(iter(records.backups_in(folder)), None) if incremental else None
    with files.scratch(folder) as plain, files.scratch(folder) as packed:
        try:
            snapshot(store, plain, progress, force=force)
            sha256 = sha256_of(plain, progress)
            if newest and newest.sha256 == sha256 and reads_back(newest.path, progress):
                return Saved(newest, unchanged=True)
            progress("Checking", 0, 0)
            problem = fault_of(plain)
        except integrity.DAMAGE as error:
            problem = integrity.describe(error)
        _require_healthy(store, problem)
        files.step("write", packed)
        ending, notes = _pack(plain, sha256, newest, packed, progress)
        created = _next_time(folder)
        target = folder / f"{created.strftime(records.STAMP)}{ending}"
        manifest = {
            "format_version": records.MANIFEST_VERSIONS[ending],
            "created": created.isoformat(),
            **origins.facts_of(store),
            "reason": reason,
            "bytes": plain.stat().st_size,
            "sha256": sha256,
            "compressed_bytes": packed.stat().st_size,
            "compressed_sha256": sha256_of(packed),
            **_facts_inside(plain),
        }
        records.write_manifest(target, manifest)
        files.publish(packed, target)
    backup = records.read_backup(target)
    assert backup
    return Saved(backup, notes=notes)


def _require_healthy(store: Path, problem: str) -> None:
    if not problem and not store.stat().st_size and not check_store(store).ok:
        problem = "it is empty, but its WAL holds commits"
    if problem:
        raise StoreCorruptError(
            f"{store} is corrupt, so no backup of it was saved: {problem}",
            command("storemend", "repair", store),
        )


def _pack(
    plain: Path, sha256: str, newest: Backup | None, packed: Path, progress: Progress
) -> tuple[str, tuple[str, ...]]:
    """Returns the ending that the file must get, and notes."""
    notes: tuple[str, ...] = ()
    try:
        if newest and _pack_increment(plain, sha256, newest, packed, progress):
            return INCREMENT, notes
    except packing.DamagedError as error:
        notes = (f"it is a full one, because an earlier one is damaged: {error}",)
    with packed.open("wb") as target, closing(chunks(plain, "Compressing", progress)) as blocks:
        packing.write_full(blocks, plain.stat().st_size, target)
    return FULL, notes


def _pack_increment(
    plain: Path, sha256: str, newest: Backup, packed: Path, progress: Progress
) -> bool:
    """False where a full backup is due: an increment would save less than half its room."""
    links = packing.lineage(newest.path)
    if (generation := links[0].generation + 1) >= _SERIES:
        return False
    latest, full = (link.path.stat().st_size for link in (links[0], links[-1]))
    below = base_generation(generation, latest, full)
    base, most = [link for link in links if link.generation <= below], max(full // 2, _SMALL)
    link = packing.Link(packed, generation, plain.stat().st_size)
    blocks = chunks(plain, "Comparing", progress, packing.BLOCK)
    with packed.open("wb") as target, closing(blocks):
        return packing.write_increment(blocks, link, sha256, base, target, most)


def base_generation(generation: int, latest_bytes: int, full_bytes: int) -> int:
    """Every fourth builds on the fourth before it, and so outlives damage to the three between.

    That stores their changes again, so it is left out where they are large.
    """
    cheap = latest_bytes <= max(full_bytes * _CHEAP_SHARE, _SMALL / 16)
    return generation - (_STRIDE if cheap and not generation % _STRIDE else 1)


def _next_time(folder: Path) -> datetime:
    """Now, or just after the newest file if the clock was set back: names give the order."""
    times = [datetime.now(UTC)]
    for path in records.files_in(folder, endings=records.DATA_ENDINGS):
        with suppress(ValueError):
            made = datetime.strptime(records.stamp_of(path), records.STAMP).replace(tzinfo=UTC)
            times.append(made + timedelta(microseconds=1))
    return max(times)


def _facts_inside(plain: Path) -> dict[str, object]:
    """Kept in the manifest, so that nothing need unpack gigabytes to learn them."""
    donor = read_donor(plain)
    with reading(plain) as db:
        unfinished, held = bool(read_migrations(db).unfinished), holdings.measure(db)
    return {
        "unfinished_migration": unfinished,
        "user_version": donor.user_version,
        "application_id": donor.application_id,
        "wal_mode": donor.wal_mode,
        "schema": [[e.type, e.name, e.table, e.root, e.sql] for e in donor.entries],
        "holdings": held,
    }
