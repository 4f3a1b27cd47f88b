"""Move a store's file set away, and another into its place, so that any stop can be finished.

Sidecars leave before their database and arrive after it, so no WAL ever lies alone at the
store's name, where a fresh store would adopt it.
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from ..errors import StoremendError
from ..fs import files
from ..fs.access import require_writable
from ..fs.fileset import ENDINGS, FileSet
from .repair_record import Quarantine, Record, Swap
from .store_lock import require_one_name, require_unused, sqlite_exclusive_lock


def free_stamp(store: Path, kind: str) -> str:
    """The time, with a number after it if any name of the set is taken."""
    now = int(time.time())
    for n in count(1):
        stamp = f"{now}.{n}" if n > 1 else str(now)
        salvaged = FileSet(Path(f"{store}.salvaged-{stamp}"))
        if not FileSet(store, f".{kind}-{stamp}").present() and not salvaged.present():
            return stamp
    raise AssertionError


def swap(
    record: Record,
    away: str,
    arriving: FileSet | None,
    history: list[Quarantine],
    *,
    descends: bool = False,
) -> list[Path]:
    """Returns where the store's files went. If a rename fails, all are put back.

    `descends` says that what arrives was made from the store, and so has its merged rows.
    """
    live, moved = FileSet(record.store), FileSet(record.store, away)
    require_writable(record.store.parent)
    require_one_name(live)
    with ExitStack() as locks:
        for locked in (live, arriving) if arriving else (live,):
            locks.enter_context(sqlite_exclusive_lock(locked))
        names = {e: arriving.member(e).name for e in _endings(arriving)} if arriving else {}
        plan = Swap(away, _endings(live), names, record.history)
        moves = [(live.member(e), moved.member(e)) for e in reversed(plan.leaving)]
        had_record, done = record.path.exists(), list[tuple[Path, Path]]()
        for receipt in () if descends else record.merged.values():
            receipt["done"] = False  # The store that arrives may lack those rows.
        try:
            record.history, record.swap = history, plan
            record.save()
            _move(moves, done)
            require_unused(moved, but_by_us=True)  # An app may have opened it just now.
            _move(_arrivals(record.store, plan), done)
        except (OSError, StoremendError):
            with suppress(OSError):  # If this fails too, the record leads the next run.
                _roll_back(record, plan, done, had_record)
            raise
    record.swap = None
    record.save()
    return moved.present()


def _endings(members: FileSet) -> list[str]:
    return [ending for ending in ENDINGS if os.path.lexists(members.member(ending))]


def _arrivals(store: Path, plan: Swap) -> list[tuple[Path, Path]]:
    pairs = ((store.with_name(name), Path(f"{store}{e}")) for e, name in plan.arriving.items())
    return [(source, target) for source, target in pairs if os.path.lexists(source)]


def _move(moves: list[tuple[Path, Path]], done: list[tuple[Path, Path]]) -> None:
    for source, target in moves:
        try:
            files.move(source, target)
        finally:
            if not os.path.lexists(source):
                done.append((source, target))


def _roll_back(record: Record, plan: Swap, done: list[tuple[Path, Path]], keep: bool) -> None:
    for source, target in reversed(done):
        files.move(target, source)
    record.history, record.swap = plan.history_before, None
    if keep:
        record.save()
    else:
        files.remove_own(record.path)


def finish_swap(record: Record) -> bool:
    """Complete the renames of a run that was stopped. False if it had made none."""
    if not (plan := record.swap):
        return False
    store = record.store
    live, moved = FileSet(store), FileSet(store, plan.away)
    arrivals = _arrivals(store, plan)
    # What was to arrive may have been removed since, so its absence alone proves nothing.
    began = bool(moved.present()) if plan.leaving else len(arrivals) < len(plan.arriving)
    database_due = not plan.arriving or any(target == store for _, target in arrivals)
    database_due = database_due or ("" in plan.leaving and not moved.main.exists())
    with sqlite_exclusive_lock(live):
        if not began:
            record.history = plan.history_before
        elif database_due:
            _finish_leaving(plan, live, moved)
        if began and any(os.path.lexists(target) for _, target in arrivals):
            _clear_way(live, with_database=database_due)
        _move(arrivals if began else [], [])
    record.swap = None
    record.save()
    files.sweep(store.parent)
    return began


def _finish_leaving(plan: Swap, live: FileSet, moved: FileSet) -> None:
    # If the database has left, or never was there, what now has its name is a fresh store.
    if live.main.exists() != ("" in plan.leaving) or moved.main.exists():
        return
    for ending in reversed(_endings(live)):
        if os.path.lexists(moved.member(ending)):  # The app has run since, and made another.
            _clear_way(live, with_database=False)
        if os.path.lexists(live.member(ending)):
            files.move(live.member(ending), moved.member(ending))


def _clear_way(live: FileSet, *, with_database: bool) -> None:
    moved = FileSet(live.store, f".replaced-{free_stamp(live.store, 'replaced')}")
    for ending in reversed(_endings(live)):
        if ending or with_database:
            files.move(live.member(ending), moved.member(ending))
