"""Quarantine a corrupt store, salvage it, and put the salvage in place."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ..backup.backup_records import list_backups
from ..custody.repair_record import Quarantine, Record, read_record
from ..custody.store_lock import require_unused, store_lock
from ..custody.swapping import finish_swap, free_stamp, swap
from ..errors import NothingToSalvageError, StoremendError, explained
from ..fs import files
from ..fs.access import copy_access
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..salvage.salvage_report import Salvage
from ..sql.diagnosis import check_store
from ..sql.reading import QUIT_THE_APP, StoreChangingError
from ..text import command, counted


@dataclass(frozen=True)
class Repair:
    path: Path
    ok: bool
    """False if the quarantine stands without a salvage that the app could use."""
    summary: str
    next_action: str | None = None
    quarantined: tuple[Path, ...] = ()
    salvaged: Path | None = None
    """Where the salvage lies now."""
    reinstated: bool = False
    moved_aside: tuple[Path, ...] = ()
    """What else had the store's name."""
    salvage: Salvage | None = None
    """The full report, if this call made the salvage."""
    notes: tuple[str, ...] = ()


@isolated
@explained()
def repair_store(
    path: StrPath,
    /,
    *,
    reinstate: bool = False,
    deep: bool = False,
    force: bool = False,
    progress: Progress = silent,
) -> Repair:
    """Act on proven corruption, or finish a repair that was stopped.

    Raises StoremendError, with the store untouched, if it is in use or cannot be checked, or if
    its disk has no room for a salvage. With `force` it is quarantined even then.
    """
    live = FileSet(Path(os.path.realpath(path)))
    if not live.main.parent.is_dir():
        return Repair(live.main, True, "no store yet; nothing to do")
    with store_lock(live):
        record = read_record(live.main)
        resumed = finish_swap(record)
        fingerprint, diagnosis = live.fingerprint(), check_store(live.main, deep=deep)
        if diagnosis.state == "inconclusive":
            raise StoremendError(diagnosis.summary, diagnosis.next_action or QUIT_THE_APP)
        if diagnosis.state == "corrupt":
            if (moved := FileSet.of(live.main)).is_quarantine:
                why = f"{live.main} has been moved aside already, and stays as it is"
                raise StoremendError(why, moved.salvage_command())
            require_unused(live)
            if live.fingerprint() != fingerprint:
                raise StoreChangingError(f"{live.main} changed while it was checked", QUIT_THE_APP)
            if not force:
                files.require_space(live.main.parent, live.size())
            new = Quarantine(free_stamp(live.main, "corrupt"))
            swap(record, new.files(live.main).suffix, None, [*record.history, new])
        waiting = diagnosis.state == "missing" and _salvage_awaits_reinstating(record)
        if not (record.awaits_salvage or waiting or (resumed and record.latest)):
            return Repair(live.main, True, f"{diagnosis.summary}; nothing to do")
        return _carry_on(record, reinstate, progress)


def _salvage_awaits_reinstating(record: Record) -> bool:
    last = record.latest
    return bool(last and last.usable and last.salvaged(record.store).exists())


def _carry_on(record: Record, reinstate: bool, progress: Progress) -> Repair:
    store, last = record.store, record.history[-1]
    done = Repair(store, True, "", quarantined=tuple(last.files(store).present()))
    try:
        with explained():
            done = replace(
                done,
                salvage=_salvage(record, reinstate, progress) if record.awaits_salvage else None,
            )
            last = record.history[-1]
            done = replace(done, summary=last.outcome or "finished the renames of an earlier run")
            if last.reinstated or not last.salvaged(store).exists():
                return replace(done, reinstated=last.reinstated)
            done = replace(done, salvaged=last.salvaged(store), notes=_backup_advice(done))
            if not last.usable:
                again = (
                    "Start the app once, quit it, then run:"
                    f" {command('storemend', 'repair', store)}"
                )
                verified = not done.salvage or done.salvage.verified
                return replace(
                    done, ok=False, next_action=again if verified else _from_backup(store)
                )
            if reinstate:
                if not done.salvage:
                    _require_verified(record)
                return _reinstate(record, done)
    except NothingToSalvageError as error:
        record.history[-1] = replace(last, hopeless=True)
        record.save()
        if not last.files(store).main.exists():
            return replace(done, summary="quarantined the sidecars, which hold no rows")
        summary = f"quarantined, but {error}"
        return replace(done, ok=False, summary=summary, next_action=_from_backup(store))
    except StoremendError as error:
        summary = f"{done.summary or 'quarantined'}, but {error}"
        return replace(done, ok=False, summary=summary, next_action=error.next_action)
    return replace(done, next_action=command("storemend", "reinstate", store))


def _from_backup(store: Path) -> str:
    if list_backups(store):
        return command("storemend", "backup", "restore", store)
    undo = command("storemend", "undo", store)
    return f"The app's next start makes a fresh store. To put the old file back instead: {undo}"


def _backup_advice(done: Repair) -> tuple[str, ...]:
    advice = done.salvage and done.salvage.next_action
    return (advice,) if advice and done.salvage and done.salvage.schema != "none" else ()


def _salvage(record: Record, mending: bool, progress: Progress) -> Salvage:
    from ..salvage.mended import Mender, copies_of
    from ..salvage.salvaging import Options, salvage_set

    store, last = record.store, record.history[-1]
    mender = Mender(store)
    options = (
        Options(fill_from=copies_of(store), lenient=True, mend=mender) if mending else Options()
    )

    def note(report: Salvage) -> None:
        usable = report.verified and report.schema != "none"
        usable = usable and not (mending and mender.needs(report))
        restored = f"; {counted(mender.restored(), 'lost message')} restored from second copies"
        outcome = report.summary + restored * bool(mender.restored())
        record.history[-1] = replace(
            last, outcome=outcome, usable=usable, publishing=True, mended=mending
        )
        record.save()

    report = salvage_set(last.files(store), last.salvaged(store), progress, options, note)
    record.history[-1] = replace(record.history[-1], publishing=False)
    record.save()
    return report


def _require_verified(record: Record) -> None:
    """A salvage of an earlier run may have been touched since."""
    last = record.history[-1]
    diagnosis = check_store(salvaged := last.salvaged(record.store))
    if not last.usable or not diagnosis.ok:
        why = last.outcome if diagnosis.ok else diagnosis.summary
        undo = command("storemend", "undo", record.store)
        again = command("storemend", "repair", record.store)
        raise StoremendError(f"{salvaged} does not pass verification: {why}", f"{undo} && {again}")


def _reinstate(record: Record, done: Repair) -> Repair:
    store, last = record.store, record.history[-1]
    salvaged = FileSet(last.salvaged(store))
    copy_access(last.files(store).present()[0], salvaged.main)
    history = [*record.history[:-1], replace(last, reinstated=True)]
    fresh = swap(record, f".replaced-{free_stamp(store, 'replaced')}", salvaged, history)
    with_database = fresh and fresh[0].name.startswith(f"{store.name}.replaced-")
    merge = command("storemend", "merge", fresh[0], "--into", store) if with_database else None
    return replace(
        done,
        summary=f"{done.summary}; the salvage is in place",
        salvaged=store,
        reinstated=True,
        moved_aside=tuple(fresh),
        next_action=merge and f"To add what the app has saved since the repair: {merge}",
    )


@isolated
@explained()
def reinstate_salvage(path: StrPath, /) -> Repair:
    """Put the latest repair's salvage in place, moving aside any store made since."""
    store = Path(os.path.realpath(path))
    repair = command("storemend", "repair", store)
    with store_lock(FileSet(store)):
        record = read_record(store)
        finish_swap(record)
        last = record.latest
        if last and last.reinstated and not last.undone:
            return Repair(store, True, "the salvage is in place", salvaged=store, reinstated=True)
        if not last or not last.salvaged(store).exists():
            raise StoremendError(f"no salvage of {store} awaits reinstating", repair)
        _require_verified(record)
        quarantined = tuple(last.files(store).present())
        return _reinstate(record, Repair(store, True, last.outcome, quarantined=quarantined))
