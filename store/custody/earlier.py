"""Earlier stores beside a live one, which may hold history that the app does not show."""

from __future__ import annotations

import glob
from contextlib import suppress
from pathlib import Path

import apsw

from ..apps.app import App
from ..apps.unknown import app_of
from ..conversations.tables import Tables
from ..errors import StoremendError
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..sql.reading import reading
from .repair_record import Record

_KINDS = ("quarantine", "replaced", "copy", "salvaged", "undone")


def snapshots_of(store: Path, app: App | None) -> list[Path]:
    """The app's own, the newest first."""
    patterns = [
        pattern.format(glob.escape(store.name)) for pattern in (app.snapshots if app else ())
    ]
    found = {path for pattern in patterns for path in store.parent.glob(pattern)}
    plain = (path for path in found if path.is_file() and not parse(path.name).ending)
    return sorted(plain, key=lambda path: path.stat().st_mtime, reverse=True)


def lying_beside(store: Path, app: App | None) -> list[FileSet]:
    """Whoever put them there: the app, the user, or we. By kind, then the newest first."""
    found: dict[FileSet, int] = {}
    for path in store.parent.glob("*"):
        name = parse(path.name)
        if name.store != store.name or name.kind not in _KINDS:
            continue
        if not name.ending:
            members = FileSet.of(path / store.name if path.is_dir() else path)
        elif (members := FileSet(store, name.suffix)).main.exists() or not name.suffix:
            continue  # Its database stands for it.
        found[members] = _KINDS.index(name.kind)
    for pattern in app.quarantines if app else ():
        found |= {FileSet(folder / store.name): 0 for folder in store.parent.glob(pattern)}
    own = set(snapshots_of(store, app)) if found else set()
    held = [members for members in found if members.main not in own and members.size()]
    return sorted(held, key=lambda members: (found[members], -_written(members), members.main))


def _written(members: FileSet) -> int:
    return max(path.lstat().st_mtime_ns for path in members.present())


def unexamined(record: Record, app: App | None, *, unmerged: bool = False) -> list[FileSet]:
    """Those that no repair or merge has dealt with; or all that are `unmerged`."""
    store = record.store
    beside = lying_beside(store, app)
    beside += [q.files(store) for q in record.history if q.folder and q.files(store).present()]
    settled = {q.salvaged(store) for q in record.history if q.undone or not q.usable}
    for q in record.history:
        if (q.reinstated or q.hopeless or q.was_healthy) and not q.awaits_app:
            settled |= {q.files(store).main, FileSet(store, q.files(store).suffix).main}
    for members in beside:
        # A salvage and its quarantine are one history, and the quarantine knows more of it.
        name = parse(members.main.name)
        if name.kind == "quarantine":
            salvaged = Path(f"{store}.salvaged-{name.stamp or 1}")
            settled.add(members.main if record.has_merged(salvaged) else salvaged)
    return [
        members
        for members in beside
        if members.main not in settled
        if not record.has_merged(members.main) and not record.has_examined(members, merged=unmerged)
    ]


def outliving(record: Record) -> FileSet | None:
    """The original of the last repair, if the store that it made is gone or has been emptied."""
    last, store = record.latest, record.store
    if not last or not last.reinstated or last.undone or last.had_no_store or record.swap:
        return None
    return last.files(store) if not FileSet(store).size() or _is_emptied(store) else None


def _is_emptied(store: Path) -> bool:
    with suppress(StoremendError, apsw.Error), reading(store, may_delay_writer=False) as db:
        tables = Tables(db, store)
        names = [name for name in app_of(tables).witnesses if tables.has(name)]
        return bool(names) and not any(tables.first(f"SELECT 1 FROM {name}") for name in names)
    return False
