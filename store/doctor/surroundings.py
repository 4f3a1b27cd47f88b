"""What can ail a store besides its pages: access, space, migrations, and what lies beside it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..apps.ledgers import Migrations
from ..custody.repair_record import Record
from ..errors import StoremendError
from ..fs import files, system
from ..fs.access import barrier_to_writing
from ..fs.fileset import FileSet, size_of
from ..fs.names import Kind, parse
from ..sql.wal_guard import unread_wal
from ..text import command, size

_LEAST_FREE = 20 * 10**6
_LARGE = 10**9
_WORTH_COMPACTING = 10**6, 0.3


class Fault(NamedTuple):
    id: str
    title: str
    summary: str
    next_action: str


def access_fault(store: FileSet) -> Fault | None:
    if not (barrier := barrier_to_writing(store.main.parent, store.names())):
        return None
    return Fault("write-access", "write access", str(barrier), barrier.next_action)


def space_fault(store: FileSet) -> Fault | None:
    if (free := files.free_space(store.main.parent)) >= _LEAST_FREE:
        return None
    top = next(p for p in store.main.parents if p == Path.home() or os.path.ismount(p))
    largest = f"{command('du', '-xh', '-d', '2', top)} | sort -h | tail"
    summary = f"only {size(free)} are free on its disk, so the app's writes will fail"
    return Fault("free-space", "free space", summary, f"Free some; to see what is large: {largest}")


def migration_fault(store: FileSet, migrations: Migrations) -> Fault | None:
    if not migrations.unfinished:
        return None
    from ..backup.backup_records import list_backups

    names = ", ".join(migrations.unfinished)
    summary = f"{migrations.ledger} marks migration {names} as failed or unfinished"
    create = command("storemend", "backup", "create", store.main)
    way_on = f"Save the history as it is, then update the app and start it again: {create}"
    if earlier := [b for b in list_backups(store.main) if not b.unfinished_migration]:
        restore = command("storemend", "backup", "restore", store.main, "--from", earlier[0].path)
        way_on = f"Go back to the backup of {earlier[0].created[:10]}: {restore}"
    return Fault("migration", "migration", summary, way_on)


def interruption_fault(record: Record) -> Fault | None:
    if not (record.swap or record.awaits_salvage):
        return None
    again = command("storemend", "doctor", "--repair", record.store)
    return Fault("unfinished-repair", "repair", "an earlier repair did not finish", again)


def advice(store: FileSet, reclaimable: int) -> Iterator[str]:
    if warning := unread_wal(store):
        yield f"{warning}. {warning.next_action}"
    compact, used = command("storemend", "compact", store.main), store.size()
    if (wal := size_of(store.wal)) >= _LARGE:
        yield f"its WAL has grown to {size(wal)}; quit the app and run: {compact}"
    least, share = _WORTH_COMPACTING
    if reclaimable >= min(_LARGE, max(least, share * used)):
        yield f"{size(reclaimable)} of it is unused and can be reclaimed: {compact}"
    if kind := system.network_file_system(store.main):
        yield f"it is on a network file system ({kind}), where SQLite's locks and WAL are unsafe"
    if _LEAST_FREE <= (free := files.free_space(store.main.parent)) < used:
        yield f"its disk has {size(free)} free, too little for a repair or a compaction"


def backup_to_fill(store: FileSet) -> Iterator[str]:
    """A store that is gone, or cut to nothing, is to SQLite a new one."""
    from ..backup.backup_records import list_backups

    for backup in list_backups(store.main)[:1]:
        restore = command("storemend", "backup", "restore", store.main)
        yield f"there is a backup of it from {backup.created[:10]}: {restore}"


def leftovers(record: Record) -> Iterator[str]:
    """History that lies in quarantine, whoever put it there, or in a salvage that waits."""
    store, last = record.store, record.latest
    settled = {
        q.files(store).main
        for q in record.history
        if q.outcome or q.hopeless or q.was_healthy or (q is last and record.awaits_salvage)
    }
    for damaged, tail in _beside(store, "quarantine"):
        salvaged = Path(f"{store}.salvaged-{tail}")
        if damaged not in settled and not salvaged.exists() and not record.has_merged(damaged):
            rescue = command("storemend", "salvage", damaged, "-o", salvaged)
            yield f"{damaged.name} was moved aside and never salvaged: {rescue}"
    for fresh, _ in _beside(store, "replaced") if store.exists() else ():
        if not record.has_merged(fresh):
            merge = command("storemend", "merge", fresh, "--into", store)
            yield f"what the app saved after a repair waits in {fresh.name}: {merge}"
    ours = last.salvaged(store) if last else None
    for salvaged, _ in _beside(store, "salvaged"):
        if record.has_merged(salvaged) or (last and salvaged == ours and not last.usable):
            continue
        if store.exists():
            way_on = command("storemend", "merge", salvaged, "--into", store)
        elif salvaged == ours:
            way_on = command("storemend", "reinstate", store)
        else:
            way_on = command("storemend", "backup", "restore", store, "--from", salvaged)
        if not any(q.undone and q.salvaged(store) == salvaged for q in record.history):
            yield f"salvaged history waits in {salvaged.name}: {way_on}"


def _beside(store: Path, kind: Kind) -> Iterator[tuple[Path, str]]:
    for path in sorted(store.parent.glob("*")):
        name = parse(path.name)
        if name[:3] == (store.name, "", kind) and path.is_file() and FileSet.of(path).size():
            yield path, name.stamp or "1"


def unreadable_record(error: StoremendError) -> Fault:
    return Fault("unfinished-repair", "repair", str(error), error.next_action)
