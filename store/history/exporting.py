"""Write conversations to a folder: a file for each, and an index."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Protocol

from ..errors import StoremendError
from ..fs import files
from ..fs.safe_names import safe_name
from ..progress import Progress
from .pages.page import Listed, Page
from .shelf import Entry, Shelf

ENDINGS = {"markdown": ".md", "html": ".html", "jsonl": ".jsonl"}
# What the index of an HTML export can search. A browser is slow with more.
_SEARCHED_CHARACTERS = 20 * 10**6


class Format(Protocol):
    def conversation(self, page: Page) -> Iterable[str]: ...

    def index(self, listed: list[Listed]) -> Iterable[str]: ...


class TakenError(StoremendError):
    """The folder holds a file of the export's name."""


def export(
    shelf: Shelf, folder: Path, format_name: str, progress: Progress
) -> tuple[Path, list[Listed]]:
    """Returns the index, which is written last, and what it lists."""
    form: Format = import_module(f".pages.{format_name}", __package__)
    index, names = (
        folder / f"index{ENDINGS[format_name]}",
        list(_names(shelf.entries, ENDINGS[format_name])),
    )
    for taken in filter(os.path.lexists, (index, *(folder / name for name in names))):
        raise TakenError(
            f"{taken} exists already, and nothing is overwritten", "Name a new folder."
        )
    files.make_folder(folder)
    listed, room = [], _SEARCHED_CHARACTERS * (format_name == "html")
    for n, (entry, name) in enumerate(zip(shelf.entries, names, strict=True)):
        progress("Writing", n, len(names))
        page = shelf.page(entry)
        _write(folder / name, form.conversation(page))
        listed.append(page.listed(name, room // (len(names) - n)))
        room -= len(listed[-1].words)
    _write(index, form.index(listed))
    return index, listed


def _names(entries: list[Entry], ending: str) -> Iterator[str]:
    taken = set()
    for entry in entries:
        day = f"{entry.heading.started.date()} " if entry.heading.started else ""
        stem = safe_name(f"{day}{entry.volume.app.name or 'store'} {entry.title()}").replace(
            " ", "-"
        )
        names = (f"{stem}-{n}{ending}" if n > 1 else stem + ending for n in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        yield name


def _write(path: Path, pieces: Iterable[str]) -> None:
    files.create(path)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(pieces)
