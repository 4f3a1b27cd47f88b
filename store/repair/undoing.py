"""Reverse a repair or a restore, and say where that leaves the history."""

from __future__ import annotations

import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ..custody import elsewhere
from ..custody.repair_record import Quarantine, Record, read_record
from ..custody.store_lock import require_unused, store_lock
from ..custody.swapping import finish_swap, free_stamp, swap
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from ..progress import Progress, silent
from ..text import command
from ..transcripts.finding import is_transcript
from .repairing import Repair


@isolated
@explained()
def undo_repair(path: StrPath, /, *, progress: Progress = silent) -> Repair:
    """Give the latest quarantined set its names back, moving aside whatever has them now."""
    from ..transcripts.holders import closed

    store = Path(os.path.realpath(path))
    if not store.parent.is_dir():
        raise _nothing_to_undo(Record(store))
    with store_lock(FileSet(store)), closed(store) if is_transcript(store) else nullcontext():
        record = read_record(store)
        finish_swap(record)
        if record.history and record.history[-1].undone:
            return Repair(store, True, "the latest repair is undone; nothing more to do")
        if not (last := record.latest):
            raise _nothing_to_undo(record)
        kept = last.files(store).present()
        undone = replace(last, undone=True, folder="", left_in=last.folder)
        suffix = f".undone-{free_stamp(store, 'undone')}"
        away = _fetch(record, last, suffix, progress) if last.folder else []
        here = FileSet(store, last.files(store).suffix) if kept else None
        away += swap(record, suffix, here, [*record.history[:-1], undone])
    return _told(store, last, kept, away)


def _nothing_to_undo(record: Record) -> StoremendError:
    store = record.store
    if record.history:
        last = record.history[-1]
        return StoremendError(
            f"the {last.by} of {store} cannot be undone without {last.files(store).main}",
            "If that file was moved, or its disk is not connected, bring it back and try again.",
        )
    owner = FileSet.of(store).original
    if owner != store and read_record(owner).history:
        way_on = f"Name the store itself: {command('storemend', 'undo', owner)}"
    elif store.is_dir():
        way_on = "Name a store in that folder, or nothing: storemend undo"
    else:
        way_on = command("storemend", "doctor", store)
    return StoremendError(f"there is no repair of {store} to undo", way_on)


def _told(store: Path, last: Quarantine, kept: list[Path], away: list[Path]) -> Repair:
    state = "it is as it was before" + ", and so damaged" * (not last.was_healthy)
    summary = f"undid the {last.by}{_when(last)}: {state if kept else 'there is no store again'}"
    notes, way_on = [], None
    if away and away[0].name.startswith(f"{store.name}.undone-"):
        notes.append(f"anything saved since is in {away[0].name}, which the app does not read")
        if is_transcript(store):
            way_on = f"To read that: {command('storemend', 'history', 'list', away[0])}"
        else:
            both = command("storemend", "repair", store, "--from", away[0])
            way_on = f"If you want all of that in the app again: {both}"
    if last.folder:
        listing = command("storemend", "clean", store)
        notes.append(f"a copy of the original stays in {last.folder}, which this lists: {listing}")
    return Repair(store, True, summary, way_on, moved_aside=tuple(away), notes=tuple(notes))


def _when(last: Quarantine) -> str:
    """The latest may be weeks old, and not what the user has in mind."""
    seconds = last.stamp.partition(".")[0]
    if not (seconds.isdecimal() and len(seconds) <= 10):
        return ""
    return time.strftime(" of %Y-%m-%d %H:%M", time.localtime(int(seconds)))


def _fetch(record: Record, last: Quarantine, suffix: str, progress: Progress) -> list[Path]:
    """Bring a quarantine from another disk. To make room, the live store goes there first."""
    store, there = record.store, last.files(record.store)
    live, gone = FileSet(store), FileSet(there.store, suffix)
    if files.free_space(store.parent) < there.size():
        for stopped in store.parent.glob("*.undone-*"):  # By an undo that did not finish.
            if (copy := FileSet.of(there.store.with_name(stopped.name))).present():
                elsewhere.remove_copied(FileSet.of(stopped), copy, progress)
        require_unused(live)
        elsewhere.copy_set(live, gone, progress)
        swap(record, suffix, None, record.history)
        elsewhere.remove_copied(FileSet(store, suffix), gone, progress)
    elsewhere.copy_set(there, FileSet(store, there.suffix), progress)
    return gone.present()
