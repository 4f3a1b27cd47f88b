"""Which files to read: those named, those under a folder, or all of the known apps."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..apps.discovery import Found, search, stores_of
from ..apps.known import APPS
from ..apps.known.codex import rollouts
from ..backup.backup_records import is_backup, read_backup
from ..custody.earlier import outliving, unexamined
from ..custody.repair_record import Record, read_record
from ..errors import StoremendError
from ..fs.fileset import FileSet, database_of
from ..fs.names import parse
from ..text import command
from ..transcripts import finding

_REPAIR = "storemend repair"


class Source(NamedTuple):
    path: Path
    place: str | None = None
    """The app in whose place it lies."""
    named: bool = False
    """Whether the user named this very file."""
    hidden: bool = False
    """Whether it is an earlier store, which the app does not read."""
    way_back: str = ""
    """If so, the command that brings its history into the app."""


def sources(paths: Sequence[Path], app_names: Sequence[str] = ()) -> list[Source]:
    """What an app shows comes before what lies hidden, so that its version is the one taken."""
    found: list[Source] = []
    for path in (path.absolute() for path in paths):
        found += _under(path) if os.path.isdir(path) else _named(database_of(path))
    for app in () if paths else APPS.values():
        if app.name in app_names or not app_names:
            # Codex's store is made from its rollouts, and may be behind them.
            found += _transcripts_of(app.name)
            for store in stores_of(app):
                found += _with_earlier(store) if app.is_read(store.path) else ()
    distinct: dict[str, Source] = {}
    for source in sorted(found, key=lambda source: source.hidden):
        distinct.setdefault(os.path.realpath(source.path), source)
    return list(distinct.values())


def _transcripts_of(app: str) -> Iterator[Source]:
    """Where a repair was stopped half way, only the original is there."""
    for each in finding.chosen((), [app]):
        if each.size:
            yield Source(each.path, app)
        elif not each.path.exists():
            with suppress(StoremendError):
                if (record := read_record(each.path)).swap:
                    yield Source(
                        Path(f"{each.path}{record.swap.away}"), app, hidden=True, way_back=_REPAIR
                    )


def _named(path: Path) -> Iterator[Source]:
    """Codex's list of threads holds no message itself."""
    if path.match("state_[0-9]*.sqlite") and path.is_file():
        yield from (Source(rollout, "codex") for rollout in rollouts(path).values())
    yield Source(path, named=True)


def _under(folder: Path) -> Iterator[Source]:
    yield from map(Source, finding.any_below(folder))
    found = [source for store in search(folder) for source in _with_earlier(store)]
    earlier = {source.path for source in found if source.hidden}  # A copy is found as a store too.
    yield from (source for source in found if source.hidden or source.path not in earlier)
    backups = sorted(filter(is_backup, folder.rglob("*.zst")), reverse=True)
    for backup in backups:
        made = read_backup(backup)
        yield Source(backup, hidden=True, way_back=_adding(backup, made.store) if made else "")


def _with_earlier(store: Found) -> Iterator[Source]:
    live = FileSet.of(store.path)
    if live.size():
        yield Source(store.path, store.app)
    try:
        record = read_record(live.main)
    except StoremendError:
        record = Record(live.main)
    for earlier in unexamined(record, APPS.get(store.app or ""), unmerged=True):
        # Unasked, a repair only offers a copy, and only once.
        if record.has_examined(earlier) or parse(earlier.main.name).kind in ("copy", "undone"):
            way_back = _adding(earlier.main, live.main)
        else:
            way_back = _REPAIR if store.app else command("storemend", "repair", live.main)
        yield Source(earlier.main, store.app, hidden=True, way_back=way_back)
    if kept := outliving(record):
        yield Source(kept.main, store.app, hidden=True, way_back=_adding(kept.main, live.main))


def _adding(source: Path, store: Path) -> str:
    return command("storemend", "repair", store, "--from", source)
