"""Quarantine the live store, and put a finished draft in its place."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from ..custody import elsewhere
from ..custody.repair_record import Quarantine, Record
from ..custody.swapping import free_stamp, swap
from ..fs import files
from ..fs.access import copy_access
from ..fs.fileset import FileSet
from ..progress import Progress
from ..sql.checksums import seal
from .draft import Draft
from .last_run import Run


def note_examined(record: Record, draft: Draft, stamp: str = "") -> None:
    for members in (*draft.passed, *draft.offered):
        record.note_examined(members)
    for members in draft.merged:
        record.note_examined(members, stamp)


def install(
    record: Record, draft: Draft, run: Run | None, progress: Progress
) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """Returns the files in quarantine, and those of the rows set aside."""
    store, live = record.store, FileSet(record.store)
    history, entry = _entry(record, draft)
    note_examined(record, draft, entry.stamp)
    asides = _publish_asides(draft, f"{entry.salvaged(store).name}.aside")
    if run:
        run.note(store, entry.stamp)
    with ExitStack() as stack:
        if arriving := draft.path:
            seal(arriving)
        elif draft.needs and draft.app.needs_empty_file:
            arriving = stack.enter_context(files.scratch(draft.folder))
        if draft.folder != store.parent:
            if live.present():
                elsewhere.move_out(record, history, entry, progress)
            arriving = arriving and stack.enter_context(
                elsewhere.brought(arriving, store.parent, progress)
            )
        if arriving:
            models = (
                path
                for members in (live, entry.files(store), *draft.merged)
                for path in members.present()
            )
            if model := next(models, None):
                copy_access(model, arriving)
            files.sync(arriving)
        away = entry.files(store).suffix
        swap(
            record, away, FileSet(arriving) if arriving else None, [*history, entry], descends=True
        )
    return tuple(entry.files(store).present()), asides


def _entry(record: Record, draft: Draft) -> tuple[list[Quarantine], Quarantine]:
    """The record's history before this repair, and the repair's own entry."""
    store, last = record.store, record.latest
    had_store = bool(FileSet(store).present())
    entry = Quarantine(
        free_stamp(store, "corrupt"),
        outcome="; ".join(salvage.summary for salvage, _ in draft.salvages) or "repaired",
        usable=bool(draft.path),
        hopeless=not draft.path and not draft.displaces_live,
        reinstated=bool(draft.path),
        was_healthy=not draft.broken,
        mended=True,
        awaits_app=draft.displaces_live,
        had_no_store=not had_store,
        folder=str(draft.folder) if had_store and draft.folder != store.parent else "",
    )
    if had_store or not last or last.files(store).main not in [m.main for m in draft.merged]:
        return record.history, entry
    # It finishes the last repair, so that an undo leads back to where that one began.
    entry = replace(entry, stamp=last.stamp, folder=last.folder, was_healthy=last.was_healthy)
    return record.history[:-1], replace(entry, had_no_store=False)


def _publish_asides(draft: Draft, name: str) -> tuple[Path, ...]:
    names = (draft.folder / (f"{name}.{n}" if n > 1 else name) for n in count(1))
    published = []
    for aside in draft.asides if draft.path else ():
        published.append(next(name for name in names if not name.exists()))
        files.publish(aside, published[-1])
    return tuple(published)
