"""Open any file that holds a database: healthy, live, damaged, or one of our backups."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..apps.app import App
from ..apps.unknown import app_of
from ..backup import backups
from ..conversations.tables import Tables
from ..errors import StoremendError
from ..fs import files
from ..fs.fileset import FileSet
from ..progress import Progress
from ..sql.diagnosis import check_store
from ..sql.reading import QUIT_THE_APP, reading
from ..sql.wal_guard import unread_wal
from ..text import command
from ..transcripts.finding import is_transcript

if TYPE_CHECKING:
    from ..salvage.mended import Mender
    from ..salvage.salvage_report import Salvage


class Opened(NamedTuple):
    tables: Tables
    app: App
    plain: Path
    """The database that is read, which may be a scratch file."""
    salvage: Salvage | None = None
    mender: Mender | None = None


def is_damaged(members: FileSet, *, deep: bool = False) -> bool:
    diagnosis = check_store(members.main, deep=deep)
    if diagnosis.state == "inconclusive":
        raise StoremendError(
            f"{members.main} {diagnosis.summary}", diagnosis.next_action or QUIT_THE_APP
        )
    return diagnosis.state == "corrupt" or bool(unread_wal(members))


@contextmanager
def opened(
    path: Path,
    progress: Progress,
    *,
    place: str | None = None,
    into: Path | None = None,
    folder: Path | None = None,
    donors: Sequence[Path] = (),
    damaged: bool | None = None,
) -> Iterator[Opened]:
    """A damaged one is salvaged and mended in `folder`, by default the temporary one.

    `into` names the store that it is to be merged into. `damaged` saves the check.
    """
    members = FileSet.of(path)
    if not members.present():
        os.stat(path)
    if is_transcript(path):
        raise StoremendError(
            f"{path} is a JSONL transcript, and only a store can be merged",
            f"To read it: {command('storemend', 'history', 'list', path)}",
        )
    if not folder:
        files.sweep(folder := Path(tempfile.gettempdir()))
    store, plain = into or members.original, members.main
    salvage = mender = None
    with ExitStack() as stack:
        if plain.is_file():
            plain = stack.enter_context(backups.unpacked(plain, folder))
        if plain == members.main and (is_damaged(members) if damaged is None else damaged):
            from ..salvage.mended import Mender, mended

            mender = Mender(store, place, for_app=bool(into))
            lenders = [*donors, *([store] if store != plain and store.is_file() else [])]
            salvage = stack.enter_context(mended(members, folder, mender, progress, lenders))
            plain = salvage.output
        tables = Tables(stack.enter_context(reading(plain)), store)
        yield Opened(tables, app_of(tables, place), plain, salvage, mender)
