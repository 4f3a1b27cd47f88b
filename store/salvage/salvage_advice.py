"""A salvage in one sentence, and what would bring back more."""

from __future__ import annotations

from itertools import count
from pathlib import Path

from ..backup.backup_records import list_backups
from ..errors import StoremendError
from ..fs.fileset import FileSet
from ..text import command, counted
from .salvage_report import Salvage
from .survey.sources import OLDER


def summary(report: Salvage) -> str:
    saved = f"saved {counted(report.rows_saved, 'row')}"
    if not report.verified:
        return f"{saved}, in a database that failed verification"
    if report.schema == "none":
        return f"{saved}, grouped by shape because the schema is lost"
    if report.lossless:
        return f"{saved}; no history is lost"
    parts = [saved]
    if report.rows_set_aside:
        parts.append(f"{report.rows_set_aside:,} set aside")
    lost = sum(table.lost_at_least for table in report.tables)
    if any(table.lost is None for table in report.tables):
        parts.append(f"at least {lost:,} lost" if lost else "an unknown number lost")
    elif lost:
        parts.append(f"{lost:,} lost")
    if report.wal and report.wal.commits_lost:
        parts.append(f"{counted(report.wal.commits_lost, 'commit')} of the WAL lost")
    if report.wal and report.wal.left_out not in (None, OLDER):
        parts.append("the WAL left out")
    if not report.donor_fits:
        parts.append("the donor does not fit")
    if report.schema == "partial":
        parts.append("part of the schema lost")
    return "; ".join(parts if parts[1:] else [saved, "some may be lost or damaged, as noted"])


def next_action(report: Salvage, source: FileSet, size: int, unfilled: bool) -> str | None:
    """What would bring back more, if anything would."""
    names = (Path(f"{report.output}.again{n if n > 1 else ''}") for n in count(1))
    output = next(name for name in names if not FileSet(name).present())
    again, store = ("storemend", "salvage", report.source, "-o", output), source.original
    if report.schema in ("none", "partial"):
        if store == report.source:
            repair = command("storemend", "repair", store)
            return f"Make way for a fresh store of the app's, which has the schema: {repair}"
        rerun = command(*again, "--schema-from", store)
        return f"Start the app once, so that it makes a fresh store, then run: {rerun}"
    if not report.donor_fits:
        return "Run it again with a donor made by the version of the app that made this store."
    try:
        backup = next(iter(list_backups(store)), None)
    except StoremendError:
        backup = None
    if backup and not report.lossless and 2 * size < backup.bytes:
        restore = command("storemend", "backup", "restore", store)
        return f"Little survived, and the backup of {backup.created[:10]} holds more: {restore}"
    if backup and unfilled and any(t.lost != 0 or t.set_aside for t in report.tables):
        fill = command(*again, "--fill-from", backup.path)
        return f"The backup of {backup.created[:10]} may hold lost rows: {fill}"
    if report.wal and report.wal.left_out != OLDER and report.wal.usable_by_force:
        return f"To apply the WAL all the same: {command(*again, '--wal', 'use')}"
    return None


def way_back(report: Salvage, store: Path) -> str | None:
    """How the salvage of a quarantine gets to its app."""
    if store == report.source or not report.verified:
        return None
    if store.exists():
        return command("storemend", "merge", report.output, "--into", store)
    return command("storemend", "backup", "restore", store, "--from", report.output)
