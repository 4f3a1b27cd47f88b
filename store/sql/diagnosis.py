"""Is this store healthy? Looking never writes."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import apsw

from ..errors import StoremendError, explain
from ..fs import names
from ..fs.access import barrier_to_reading
from ..fs.fileset import FileSet, database_of, size_of
from ..fs.isolation import StrPath, isolated
from ..text import command, counted
from . import integrity
from .integrity import Findings
from .reading import StoreChangingError, first_commit, reading, unchanging
from .wal_guard import hidden_history

_PATIENCE_SECONDS = 2
# Longer than a tick of the clock that stamps files, so that a racing write shows in the stamp.
_SETTLING_SECONDS = 0.02

State = Literal["healthy", "missing", "corrupt", "inconclusive"]


@dataclass(frozen=True)
class Diagnosis:
    path: Path
    state: State
    summary: str
    next_action: str | None = None
    decided_by: str | None = None
    """`quick_check`, `integrity_check`, `open` or `files`."""
    problems: tuple[str, ...] = ()
    """The first twenty."""
    problem_count: int = 0
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.state in ("healthy", "missing")


@isolated
def check_store(path: StrPath, /, *, deep: bool = False) -> Diagnosis:
    """Judge a store as SQLite would read it. A failure to check is a result, not an error."""
    path = Path(path).absolute()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return _confirmed(path, deep)
        except StoreChangingError as error:
            if time.monotonic() > deadline:
                return _inconclusive(path, error)
        except StoremendError as error:
            return _inconclusive(path, error)
        except apsw.SQLError as error:
            cause = f"an expression of its schema fails: {integrity.describe(error)}"
            copy = command("storemend", "salvage", path, "-o", Path(f"{path}.salvaged-1"))
            return _inconclusive(path, StoremendError(cause, copy))
        except (OSError, apsw.Error) as error:
            return _inconclusive(path, barrier_to_reading(FileSet.of(path)) or explain(error))


def _inconclusive(path: Path, error: StoremendError) -> Diagnosis:
    return Diagnosis(path, "inconclusive", f"could not be checked: {error}", error.next_action)


def _confirmed(path: Path, deep: bool) -> Diagnosis:
    """Damage in a file that was written a moment ago counts only if a second look agrees."""
    files, started = FileSet.of(path), time.time()
    diagnosis = _diagnose(path, files, deep)
    if diagnosis.state == "corrupt" and (
        not files.main.exists() or -1 < started - files.main.stat().st_mtime < 1
    ):
        time.sleep(_SETTLING_SECONDS)
        return _diagnose(path, files, deep)
    return diagnosis


def _diagnose(path: Path, files: FileSet, deep: bool) -> Diagnosis:
    try:
        os.stat(files.main)
    except (FileNotFoundError, NotADirectoryError):
        if strays := [name.name for name in files.sidecars()]:
            return _corrupt(path, "files", f"the database is missing beside {', '.join(strays)}")
        dangling = (f"it links to {files.main}, which is not there",) * path.is_symlink()
        return Diagnosis(path, "missing", "no store yet", notes=dangling)
    if size_of(files.main) == 0:
        with unchanging(files):
            wal = first_commit(files)
        if wal:
            return _corrupt(path, "files", "the file is empty, but its WAL holds commits")
        return Diagnosis(path, "healthy", "ok (empty)", decided_by="files")
    try:
        with reading(files.main, may_delay_writer=False, accept_inserts=deep) as db:
            decided_by, findings = _examine(db, deep)
    except integrity.DAMAGE as error:
        decided_by, findings = "open", Findings([integrity.describe(error)], 1)
    if decided_by == "open":
        return _unreadable(path, files, findings.problems[0])
    if findings.total:
        return _corrupt(path, decided_by, "", findings)
    if hidden := hidden_history(files):
        summary = "corrupt: it holds history that the app would discard"
        return replace(_corrupt(path, "files", hidden), summary=summary)
    notes = tuple(findings.notes)
    return Diagnosis(path, "healthy", f"ok ({decided_by})", decided_by=decided_by, notes=notes)


def _examine(db: apsw.Connection, deep: bool) -> tuple[str, Findings]:
    try:
        db.execute("SELECT count(*) FROM sqlite_schema").fetchall()
    except apsw.SQLError as error:  # A header that names no known file format.
        return "open", Findings([str(error)], 1)
    quick = Findings()
    if not deep and not (quick := integrity.check(db, "quick_check")).total:
        return "quick_check", quick
    findings = integrity.check(db, "integrity_check")
    if quick.total and not findings.total:
        return "quick_check", quick
    if deep and not findings.total:
        integrity.check_deeply(db, findings)
    return "integrity_check", findings


def _unreadable(path: Path, files: FileSet, reason: str) -> Diagnosis:
    """A file that is something else by both its name and its bytes is not ours to quarantine."""
    from ..fileformat.sniff import what_it_seems

    if path.suffix in names.BACKUP_SUFFIXES:
        verify = command("storemend", "backup", "verify", path)
        return _inconclusive(path, StoremendError("it is a backup, and no store", verify))
    if (database := database_of(files.main)) != files.main:
        why = f"it is a part of {database.name}, and no store by itself"
        return _inconclusive(path, StoremendError(why, f"Name that file instead: {database}"))
    with files.main.open("rb") as file:
        seems = what_it_seems(file) or ""
    name = names.parse(files.main.name).store
    named_otherwise = not name.endswith(names.DATABASE_ENDINGS)
    if named_otherwise and seems.startswith("seems to be") and not files.sidecars():
        why = f"it is no SQLite database; it {seems}"
        return _inconclusive(path, StoremendError(why, "Name the database file itself."))
    return _corrupt(path, "open", f"{reason}; it {seems}" if seems else reason)


def _corrupt(
    path: Path, decided_by: str, reason: str, findings: Findings | None = None
) -> Diagnosis:
    findings = findings or Findings([reason], 1)
    headline = f"{counted(findings.total, 'problem')} ({decided_by})"
    if reason:
        headline = "cannot be opened" if decided_by == "open" else "files missing or empty"
    repair = command("storemend", "repair", path)
    files = FileSet.of(path)
    return Diagnosis(
        path,
        "corrupt",
        f"corrupt: {headline}",
        files.salvage_command() if files.is_quarantine else repair,
        decided_by,
        tuple(findings.problems),
        findings.total,
        tuple(findings.notes),
    )
