"""A database and its `-wal`, `-shm` and `-journal` are one thing."""

from __future__ import annotations

import os
import re
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..text import command

SIDECARS = ("-wal", "-shm", "-journal")
ENDINGS = ("", *SIDECARS)
# Ours is `.corrupt-<seconds>`; apps and people use the others.
DAMAGED = "corrupt|malformed|broken|quarantine"
_QUARANTINE = re.compile(r".\.corrupt-\d[\d.]*$")
_MOVED_ASIDE = re.compile(rf"(.+?)([.-](?:{DAMAGED}|bak|backup|replaced|undone).*)", re.S)


class FileSet(NamedTuple):
    """The set of `store`, or with a suffix the same set after it was moved aside."""

    store: Path
    suffix: str = ""

    @classmethod
    def of(cls, path: Path) -> FileSet:
        """The set that holds this file, where it really lives."""
        real = Path(os.path.realpath(path))
        plain = cls(real)
        if (match := _MOVED_ASIDE.fullmatch(real.name)) and not plain.sidecars():
            moved = cls(real.with_name(match[1]), match[2])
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
        """The name that the store had before it was moved aside, if it was."""
        match = None if self.suffix else _MOVED_ASIDE.fullmatch(self.store.name)
        return self.store.with_name(match[1]) if match else self.store

    @property
    def is_moved_aside(self) -> bool:
        """Whether it is a quarantine, or a set whose sidecars are renamed along with it."""
        return bool(self.suffix or _QUARANTINE.search(self.store.name))

    def salvage_command(self) -> str:
        """For a set that was moved aside: into a free name, which the doctor then notices."""
        tail = self.main.name.removeprefix(self.original.name)
        first = f"{self.original}.salvaged-{re.sub(r'^.[a-z]+[._-]?', '', tail) or 1}"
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
        return [path for path in self.names() if os.path.lexists(path)]

    def sidecars(self) -> list[Path]:
        return [path for path in self.present() if path != self.main]

    def size(self) -> int:
        return sum(map(size_of, self.names()))

    def fingerprint(self) -> list[object]:
        """Differs after any write that could change what a reader sees."""
        marks: list[object] = []
        for path in (self.main, self.wal, self.journal):
            try:
                status = path.stat()
                marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
            except FileNotFoundError:
                marks.append(None)
        return marks


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
