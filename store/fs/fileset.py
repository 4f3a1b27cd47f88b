"""A database and its `-wal`, `-shm` and `-journal` are one thing."""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..text import command
from . import system
from .names import DATABASE_ENDINGS, SIDECARS, parse

ENDINGS = ("", *SIDECARS)


class FileSet(NamedTuple):
    """The set of `store`, or with a suffix the same set after it was renamed."""

    store: Path
    suffix: str = ""

    @classmethod
    def of(cls, path: Path) -> FileSet:
        """The set that holds this file, where it really lives."""
        plain = cls(real := Path(os.path.realpath(path)))
        name = parse(real.name)
        if name.suffix and not name.ending and not plain.sidecars():
            moved = cls(real.with_name(name.store), name.suffix)
            if moved.sidecars():
                return moved
        return plain

    def member(self, ending: str) -> Path:
        return Path(f"{self.store}{ending}{self.suffix}")

    @property
    def main(self) -> Path:
        return self.member("")

    @property
    def original(self) -> Path:
        """The name that the store had before it was renamed or copied, if it was."""
        name = parse(self.main.name)
        return self.main if name.ending else self.main.with_name(name.store)

    @property
    def is_quarantine(self) -> bool:
        """Also true of any set whose sidecars are renamed along with it."""
        return bool(self.suffix) or parse(self.main.name).kind == "quarantine"

    @property
    def is_kept(self) -> bool:
        """Whether it is a former store, which no app reads."""
        return self.is_quarantine or parse(self.main.name).kind in ("undone", "replaced")

    def salvage_command(self) -> str:
        """For a quarantine: into a free name, which the doctor then notices."""
        first = f"{self.original}.salvaged-{parse(self.main.name).stamp or 1}"
        names = (f"{first}.{n}" if n > 1 else first for n in count(1))
        output = Path(next(name for name in names if not os.path.lexists(name)))
        return command("storemend", "salvage", self.main, "-o", output)

    @property
    def wal(self) -> Path:
        return self.member("-wal")

    @property
    def journal(self) -> Path:
        return self.member("-journal")

    def names(self) -> list[Path]:
        return [self.member(ending) for ending in ENDINGS]

    def present(self) -> list[Path]:
        return [path for path in self.names() if is_there(path)]

    def sidecars(self) -> list[Path]:
        return [path for path in self.present() if path != self.main]

    def size(self) -> int:
        return sum(map(size_of, self.names()))

    def fingerprint(self) -> list[object]:
        """Differs after any write that could change what a reader sees."""
        marks: list[object] = []
        for path in (self.main, self.wal, self.journal):
            try:
                status = system.status(path)
                marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
            except FileNotFoundError:
                marks.append(None)
        return marks


def database_of(path: Path) -> Path:
    """For a `-wal`, `-shm` or `-journal`, its database. For any other file, that file."""
    name = parse(path.name)
    if not name.ending or os.path.isdir(path):
        return path
    is_last = path.name.endswith(name.ending)
    main = path.with_name(
        path.name.removesuffix(name.ending) if is_last else name.store + name.suffix
    )
    return main if name.store.endswith(DATABASE_ENDINGS) or os.path.isfile(main) else path


def is_there(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return bool(system.status(path, follow_symlinks=False))
    return False


def size_of(path: Path) -> int:
    try:
        return system.status(path).st_size
    except FileNotFoundError:
        return 0
