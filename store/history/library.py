"""Conversations for other programs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..conversations.model import Conversation
from ..errors import explained
from ..fs import system
from ..fs.fileset import FileSet
from ..fs.isolation import StrPath, isolated
from .shelf import Wanted, shelf
from .sources import sources


def read_conversations(*paths: StrPath, app: str | None = None) -> Iterator[Conversation]:
    """Each conversation once, the newest first; with no path, those of all known apps.

    A path may be anything that `storemend history` reads. If one cannot be read, its
    StoremendError is raised after the conversations of the others.
    """
    wanted = Wanted([Path(path) for path in paths], [app] if app else [])
    with explained():
        for source in sources(wanted.paths, wanted.apps):
            if any(map(system.is_open_here, FileSet.of(source.path).names())):
                yield from _in_a_child(source.path, wanted)
                return
        yield from _read(wanted)


def _read(wanted: Wanted) -> Iterator[Conversation]:
    with shelf(wanted) as found:
        yield from (entry.read() for entry in found.entries)
        for _, error in found.unread[:1]:
            raise error


@isolated
@explained()
def _in_a_child(open_here: StrPath, /, wanted: Wanted) -> list[Conversation]:
    return list(_read(wanted))
