"""The doctor's checks of stores."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from ..apps.discovery import Found
from ..apps.known import APPS
from ..apps.ledgers import Migrations, read_migrations
from ..apps.refusals import refusal_in
from ..apps.services import Services
from ..checks import Check
from ..conversations.tables import Tables
from ..custody.repair_record import read_record
from ..errors import NoSpaceError, StoreBusyError, StoreCorruptError, StoremendError, explained
from ..fs.fileset import FileSet
from ..fs.names import BACKUP_SUFFIXES
from ..progress import Progress
from ..sql import integrity
from ..sql.connections import worker_threads
from ..sql.diagnosis import Diagnosis, check_store
from ..sql.reading import reading
from ..text import command, counted
from . import backup_checks, surroundings
from .surroundings import Fault

_ID, _TITLE = "store-integrity", "store integrity"
_LARGE = 32 * 2**20
_MISTYPED = ": there is no such file, so nothing was checked"
_HIDDEN = ", but there may be history that the app does not show"
_RUN_DEEP = "if the app still reports damage, add --deep, which also compares the indexes"


def diagnose_all(stores: list[Found], deep: bool, progress: Progress) -> list[Diagnosis]:
    """Large stores are checked side by side: SQLite does not hold Python's lock."""
    sizes = [_size(found.path) for found in stores]
    if sum(sizes) < _LARGE:
        return [check_store(found.path, deep=deep) for found in stores]
    from concurrent.futures import wait

    with worker_threads(min(4, os.cpu_count() or 1)) as pool:
        jobs = [pool.submit(check_store, found.path, deep=deep) for found in stores]
        while waiting := wait(jobs, timeout=0.1).not_done:
            left = [
                (f, size)
                for f, size, job in zip(stores, sizes, jobs, strict=True)
                if job in waiting
            ]
            done = sum(sizes) - sum(size for _, size in left)
            progress(f"Checking {left[0][0].path.name}", done, sum(sizes) if done else 0)
        return [job.result() for job in jobs]


def _size(path: Path) -> int:
    try:
        return FileSet.of(path).size()
    except OSError:
        return 0


def checks_of(found: Found, diagnosis: Diagnosis) -> list[Check]:
    """The store's integrity, and then whatever else about it fails."""
    if diagnosis.state == "inconclusive" and found.path.suffix in BACKUP_SUFFIXES:
        return [backup_checks.check_of_a_backup(found.path)]
    store, of_backups = FileSet.of(found.path), list[str]()
    details: dict[str, Any] = {"app": found.app, "state": diagnosis.state}
    details["decided_by"] = diagnosis.decided_by
    notes, faults, hidden = list(diagnosis.notes), list[Fault | None](), list[str]()
    with suppress(OSError):  # Whatever is unreadable here has made the diagnosis inconclusive.
        try:
            with explained():
                record = read_record(store.main)
            if diagnosis.ok:
                faults.append(surroundings.interruption_fault(record))
                hidden = surroundings.hidden_history(record, APPS.get(found.app or ""))
                of_backups = list(backup_checks.notes_on_backups(store))
        except StoremendError as error:
            if diagnosis.state != "inconclusive":
                faults.append(surroundings.unreadable_record(error))
        if diagnosis.state in ("healthy", "corrupt"):
            faults += [surroundings.access_fault(store), surroundings.space_fault(store)]
            faults.append(surroundings.second_wal(found.path))
        if diagnosis.state == "healthy":
            migrations, reclaimable, refusal = _look_inside(store, found.app)
            details["store_schema_version"] = migrations.version
            faults.append(surroundings.migration_fault(store, migrations))
            faults.append(surroundings.refusal_fault(store, refusal))
            notes += [f"schema version {migrations.version}"] if migrations.version else []
            notes += surroundings.advice(store, reclaimable)
    mistyped = diagnosis.state == "missing" and not (found.app or hidden or of_backups)
    first = Check(
        _ID,
        _TITLE,
        diagnosis.ok,
        diagnosis.summary + (_MISTYPED if mistyped else _HIDDEN if hidden else ""),
        command("storemend", "repair", found.path) if hidden else diagnosis.next_action,
        (*hidden, *of_backups, *notes),
        diagnosis.problems,
        diagnosis.problem_count,
        details,
        found.path,
        attention=mistyped or bool(hidden or (of_backups and diagnosis.state == "healthy")),
    )
    return [first, *(Check(f.id, f.title, False, *f[2:], path=found.path) for f in faults if f)]


def none_found(searched: bool, repair: bool) -> Check:
    summary = "no SQLite file found" if searched else "no store yet"
    return Check(_ID, _TITLE, True, f"{summary}; nothing to do" if repair else summary)


def passing_surroundings(checks: list[Check]) -> Iterator[Check]:
    """One line for all stores, where `checks_of` found nothing to say of any."""
    healthy = sum(c.id == _ID and c.details.get("state") == "healthy" for c in checks)
    for name, summary in (("write-access", "can be written"), ("free-space", "with room to grow")):
        if healthy and all(check.id != name for check in checks):
            yield Check(
                name, name.replace("-", " "), True, f"{counted(healthy, 'store')} {summary}"
            )


def _look_inside(store: FileSet, place: str | None) -> tuple[Migrations, int, str | None]:
    try:
        with reading(store.main, may_delay_writer=False) as db:
            reclaimable = db.pragma("freelist_count") * db.pragma("page_size")
            return read_migrations(db), reclaimable, refusal_in(Tables(db, store.main), place)
    except (StoremendError, apsw.Error, *integrity.DAMAGE):
        return Migrations(None, None, []), 0, None  # A busy writer: the advice can wait.


def _once_free(diagnosis: Diagnosis, services: Services, deep: bool) -> Diagnosis:
    """A service's lock may be what kept the store from being checked."""

    def check() -> Diagnosis:
        with explained(), reading(diagnosis.path) as db:
            db.pragma("schema_version")
        return check_store(diagnosis.path, deep=deep)

    try:
        return services.attempt(diagnosis.path, check)
    except StoreBusyError as error:
        return replace(diagnosis, next_action=error.next_action)
    except StoreCorruptError:
        return check_store(diagnosis.path, deep=deep)
    except StoremendError:
        return diagnosis


def repaired(
    found: Found, diagnosis: Diagnosis, progress: Progress, services: Services, **options: bool
) -> list[Check]:
    """Repair the store if it needs it, and report that in place of its integrity."""
    from ..custody.elsewhere import way_to_room
    from ..repair.repairing import repair_store

    if diagnosis.state == "inconclusive":
        diagnosis = _once_free(diagnosis, services, options["deep"])
    checks = checks_of(found, diagnosis) if diagnosis.state != "corrupt" else []
    unfinished = any(check.id == "unfinished-repair" for check in checks)
    waiting = diagnosis.state == "missing" and checks[0].attention
    if diagnosis.state == "inconclusive":
        return checks
    if diagnosis.ok and not unfinished and not waiting:
        hint = () if options["deep"] or diagnosis.state == "missing" else (_RUN_DEEP,)
        summary = checks[0].summary + "; nothing to do" * (not checks[0].attention)
        notes = (*checks[0].notes, *hint)
        return [replace(checks[0], summary=summary, notes=notes), *checks[1:]]
    problems = diagnosis.problems, diagnosis.problem_count
    details: dict[str, Any] = {"app": found.app, "state": diagnosis.state}
    try:
        work = partial(repair_store, found.path, progress=progress, **options)
        done = services.attempt(found.path, work)
    except StoremendError as error:
        summary, way_on = f"not repaired: {error}", error.next_action
        if isinstance(error, NoSpaceError):
            way_on = way_to_room(FileSet.of(found.path))
        return [Check(_ID, _TITLE, False, summary, way_on, (), *problems, details, found.path)]
    if checks and not done.quarantined:
        return checks_of(found, check_store(found.path))
    details["repair"] = done
    return [
        Check(
            _ID,
            _TITLE,
            done.ok,
            done.summary,
            done.next_action,
            done.notes,
            *problems,
            details,
            found.path,
            attention=bool(done.salvage and not done.salvage.lossless) or not done.reinstated,
        )
    ]
