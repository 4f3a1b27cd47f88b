"""Give back the space that a healthy store no longer uses."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import apsw

from ..backup.backups import create_backup
from ..backup.unpacking import fault_of
from ..custody.store_lock import require_fit_for_writing, store_lock
from ..errors import StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet, size_of
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..sql.connections import open_for_writing, uri
from ..sql.copying import overwrite
from ..sql.reading import reading
from ..text import command


@dataclass(frozen=True)
class Compaction:
    path: Path
    backup: Path
    page_size: int
    bytes_before: int
    bytes_after: int
    wal_bytes_before: int
    wal_bytes_after: int
    free_pages_before: int
    free_pages_after: int
    reclaimed_bytes: int


@isolated
@explained()
def compact_store(
    path: StrPath, /, *, force: bool = False, progress: Progress = silent
) -> Compaction:
    """Snapshot, vacuum and checkpoint. Refuses a store that is damaged or in use.

    `force` goes ahead even if that discards history which SQLite does not see.
    """
    live = FileSet.of(Path(path))
    store = live.main
    before, wal_before = store.stat().st_size, size_of(live.wal)
    with store_lock(live), ExitStack() as stack:
        require_fit_for_writing(live, force=force)
        compacted = stack.enter_context(files.scratch(store.parent))
        # One copy is made aside, and a second passes through the journal or the WAL.
        files.require_space(store.parent, 2 * (before + wal_before))
        backup = create_backup(store, reason="before a compaction", force=force, progress=progress)
        with closing(open_for_writing(store)) as db:
            db.execute("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT").fetchall()
            free_before = db.pragma("freelist_count")
            _vacuum_into(db, store, compacted, progress)
            overwrite(db, store, compacted, progress)
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        progress("Checking", 0, 0)
        if problem := fault_of(store):
            raise StoreCorruptError(
                f"{store} is corrupt after its compaction: {problem}",
                command("storemend", "backup", "restore", store, "--from", backup.path),
            )
        with reading(store) as db:
            page_size, free_after = db.pragma("page_size"), db.pragma("freelist_count")
    after, wal_after = size_of(store), size_of(live.wal)
    reclaimed = max(0, before + wal_before - after - wal_after)
    sizes = (before, after, wal_before, wal_after, free_before, free_after, reclaimed)
    return Compaction(store, backup.path, page_size, *sizes)


def _vacuum_into(db: apsw.Connection, store: Path, empty: Path, progress: Progress) -> None:
    """Unlike a plain VACUUM, this keeps every rowid, on which a full-text index may depend."""
    progress("Compacting", 0, 0)
    files.step("write", empty)
    try:
        db.execute("VACUUM INTO ?", (uri(empty),))
        problem = fault_of(empty)
    except apsw.SQLError as error:
        problem = str(error)
    if problem:
        raise StoremendError(
            f"{store} was left as it is, because it cannot be compacted here: {problem}",
            "If it needs an extension of its app, run VACUUM from within that app.",
        )
