"""What can ail a store besides its pages: access, space, migrations, and what lies beside it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..apps.app import App
from ..apps.ledgers import Migrations
from ..custody.earlier import unexamined
from ..custody.repair_record import Record
from ..errors import StoremendError
from ..fs import files, programs, system
from ..fs.access import barrier_to_writing
from ..fs.fileset import FileSet, size_of
from ..fs.names import parse
from ..sql.reading import first_commit
from ..sql.wal_guard import unread_wal
from ..text import command, size

_LEAST_FREE = 20 * 10**6
_NAMED = 5
_WAITING = {
    "quarantine": "{} was quarantined and never salvaged",
    "copy": "{} is an earlier store or a copy",
    "salvaged": "salvaged history waits in {}",
    "replaced": "what the app saved after a repair waits in {}",
}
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
    largest = programs.finding_room(top)
    summary = f"only {size(free)} are free on its disk, so the app's writes will fail"
    return Fault("free-space", "free space", summary, f"Free some; to see what is large: {largest}")


def migration_fault(store: FileSet, migrations: Migrations) -> Fault | None:
    if not migrations.ledger or not migrations.unfinished:
        return None
    from ..backup.backup_records import list_backups

    names = ", ".join(migrations.unfinished)
    summary = f"{migrations.ledger.table} marks migration {names} as failed or unfinished"
    create = command("storemend", "backup", "create", store.main)
    way_on = f"Save the history as it is, then update the app and start it again: {create}"
    if earlier := [b for b in list_backups(store.main) if not b.unfinished_migration]:
        restore = command("storemend", "backup", "restore", store.main, "--from", earlier[0].path)
        way_on = f"Go back to the backup of {earlier[0].created[:10]}: {restore}"
    return Fault("migration", "migration", summary, way_on)


def interruption_fault(record: Record) -> Fault | None:
    if not (record.swap or record.awaits_salvage):
        return None
    again = command("storemend", "repair", record.store)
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


def hidden_history(record: Record, app: App | None) -> list[str]:
    """What lies in an earlier store, whoever put it there, or in a salvage that waits."""
    store = record.store
    found = [m.main for m in unexamined(record, app) if parse(m.main.name).kind != "undone"]
    if not found or (app and app.is_derived(store)):
        return []
    ours = {q.files(store).main: q.salvaged(store) for q in record.history if q.usable}
    found = [ours[path] if path in ours and ours[path].exists() else path for path in found]
    notes = [
        _WAITING.get(parse(path.name).kind, _WAITING["quarantine"]).format(
            path.relative_to(store.parent) if store.parent in path.parents else path
        )
        for path in found[:_NAMED]
    ]
    return notes + [f"… and {len(found) - _NAMED:,} more such files"] * (len(found) > _NAMED)


def second_wal(link: Path) -> Fault | None:
    """SQLite keeps the WAL beside a link's target, but some apps open the link as a file."""
    if not link.is_symlink() or not first_commit(FileSet(link)):
        return None
    summary = (
        f"{link.name}-wal lies beside the link and not its target,"
        " so SQLite ignores the commits in it"
    )
    target, pair = FileSet.of(link).main, Path(f"{link}.with-wal")
    steps = (
        programs.copying(target, pair),
        programs.moving(FileSet(link).wal, FileSet(pair).wal),
        command("storemend", "repair", link, "--from", pair),
    )
    return Fault("second-wal", "WAL", summary, " && ".join(steps))


def refusal_fault(store: FileSet, refusal: str | None) -> Fault | None:
    repair = command("storemend", "repair", store.main)
    return Fault("app-refusal", "fit for its app", refusal, repair) if refusal else None


def unreadable_record(error: StoremendError) -> Fault:
    return Fault("unfinished-repair", "repair", str(error), error.next_action)
