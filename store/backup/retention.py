"""Delete the backups that are no longer wanted, but never the last with a store's history."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ..errors import StoreCorruptError, StoremendError
from ..fs import files
from ..sql.reading import reading
from . import holdings, packing
from .backup_records import (
    BASE,
    Backup,
    backups_in,
    files_in,
    manifest_of,
    stamp_of,
    write_manifest,
)
from .unpacking import reads_back, unpacked


class Retention(NamedTuple):
    """A backup stays if any rule wants it. With no rule, all do."""

    last: int | None = None
    daily: int | None = None
    weekly: int | None = None
    monthly: int | None = None
    spare: bool = True

    @property
    def deletes(self) -> bool:
        return any(self[:4])

    def require_valid(self) -> None:
        for number in self[:4]:
            if number is not None and number < 1:
                raise StoremendError(f"{number} backups cannot be kept", "Keep one or more.")

    def wanted(self, times: Sequence[datetime]) -> set[int]:
        """The positions to keep, newest first: the newest of each period that has a backup."""
        kept = set(range(len(times))[: self.last or 1])
        for number, period in ((self.daily, "%Y%j"), (self.weekly, "%G%V"), (self.monthly, "%Y%m")):
            newest: dict[str, int] = {}
            for position, time in enumerate(times):
                newest.setdefault(time.strftime(period), position)
            kept.update(list(newest.values())[: number or 0])
        return kept


class Rotation(NamedTuple):
    removed: list[Backup]
    spared: list[Backup]


def rotate(folder: Path, rules: Retention) -> Rotation:
    """The caller holds the folder's lock, and has proved that its newest backup is good."""
    backups = backups_in(folder)
    wanted = rules.wanted([datetime.fromisoformat(b.created).astimezone() for b in backups])
    done, successor = Rotation([], []), _holdings_of(backups[0]) or {}
    for position, backup in enumerate(backups[1:], 1):
        held = _holdings_of(backup) if rules.spare else None
        why = backup.spared or holdings.shrinkage(held, successor) if held else None
        if why and not backup.spared:  # Once the store has grown again, only this mark would tell.
            write_manifest(backup.path, backup._manifest | {"holdings": held, "spared": why})
        if position not in wanted:
            (done.spared if why else done.removed).append(replace(backup, spared=why))
        # A damaged backup cannot stand in for the older ones.
        if held is not None and (reads_back(backup.path) if why else position in wanted):
            successor = held
    _remove(folder, {backup.path for backup in done.removed})
    return done


def _holdings_of(backup: Backup) -> holdings.Holdings | None:
    """Those of a first release's backup are measured once. None if it is damaged."""
    if (held := holdings.recorded_in(backup._manifest)) is None:
        with suppress(StoreCorruptError), unpacked(backup.path, backup.path.parent) as plain:
            with reading(plain) as db:
                held = holdings.measure(db)
            write_manifest(backup.path, backup._manifest | {"holdings": held})
    return held


def _remove(folder: Path, unwanted: set[Path]) -> None:
    """A file that a kept backup builds on stays, as a base that is no longer listed."""
    needed: set[Path] = set()
    for kept in set(files_in(folder)) - unwanted:
        with suppress(packing.DamagedError):
            needed.update(link.path for link in packing.lineage(kept))
    for path in sorted(
        {*unwanted, *filter(stamp_of, files_in(folder, endings=(BASE,)))}, reverse=True
    ):
        if path not in needed:
            files.remove_own(path)
        elif path in unwanted:
            files.move(path, path.with_name(stamp_of(path) + BASE))
        if path in unwanted:
            files.remove_own(manifest_of(path))
