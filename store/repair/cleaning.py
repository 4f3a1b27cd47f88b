"""What we have left beside a store, and whether the store has all that it holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..conversations.model import Message
from ..custody.repair_record import read_record
from ..custody.store_lock import require_unused, store_lock
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..history.shelf import Wanted, shelf
from ..progress import Progress
from ..text import command

_OUR_STAMP = re.compile(r"\d{9,10}(\.\d+)?(\.aside(\.\d+)?)?")
_OUR_MARKS = {
    "salvaged": "salvaged",
    "aside": "salvaged",
    "replaced": "replaced",
    "undone": "undone",
}


@dataclass(frozen=True)
class Leftover:
    path: Path
    store: Path
    kind: str
    bytes: int
    """With its sidecars."""
    messages_only_here: int | None
    """None if that could not be told."""
    needed: bool
    """Whether a repair that is not finished needs it."""
    deleted: bool = False

    @property
    def is_spare(self) -> bool:
        return self.messages_only_here == 0 and not self.needed


def is_leftover_name(path: Path) -> bool:
    return parse(path.name).kind not in ("live", "copy")


def ours_beside(store: Path) -> list[FileSet]:
    """Apps name their own quarantines alike, so only those in our record count."""
    record = read_record(store)
    quarantines = [q.files(store) for q in record.history]
    found = [members for members in quarantines if members.present()]
    for folder in dict.fromkeys((store.parent, *(members.store.parent for members in found))):
        for path in sorted(folder.glob("*")):
            name = parse(path.name)
            mark = _OUR_MARKS.get(name.kind)
            if (
                mark
                and path.name == f"{store.name}.{mark}-{name.stamp}"
                and _OUR_STAMP.fullmatch(name.stamp)
            ):
                found.append(FileSet.of(path))
    return list(dict.fromkeys(found))


class Comparison:
    """Messages are told apart by their words alone, since a merge may change their keys."""

    def __init__(self, store: Path, progress: Progress) -> None:
        self._store, self._progress = store, progress

    def leftovers(self, only: Collection[Path] | None = None) -> Iterator[Leftover]:
        record = read_record(self._store)
        unfinished = {
            q.files(self._store).main
            for q in record.history
            if q.awaits_app and not record.has_examined(q.files(self._store))
        }
        for members in ours_beside(self._store):
            if only is not None and members.main not in only:
                continue
            self._progress(f"Comparing {members.main.name}", 0, 0)
            needed = bool(record.swap) or members.main in unfinished or not self._store.exists()
            kind: str = parse(members.main.name).kind
            kind = kind if kind in _OUR_MARKS else "quarantine"  # Of a copy, perhaps.
            yield Leftover(
                members.main,
                self._store,
                kind,
                members.size(),
                self._only_in(members.main, kind),
                needed,
            )

    def _only_in(self, path: Path, kind: str) -> int | None:
        try:
            theirs = self._words(path)
            if kind == "aside":  # Its rows are no whole messages, so nothing shows them spare.
                return None if theirs else 0
            return (theirs - self._live).total()
        except StoremendError:
            return None

    @cached_property
    def _live(self) -> Counter[int]:
        return self._words(self._store, as_it_is=True) if self._store.exists() else Counter()

    def _words(self, path: Path, *, as_it_is: bool = False) -> Counter[int]:
        with explained(), shelf(Wanted([path]), self._progress) as found:
            for _, error in found.unread:
                raise error
            if as_it_is and any(volume.notes for volume in found.volumes):
                return Counter()  # A damaged store is no safe place for anything.
            if not found.entries and any(v.app.name and not v.app.witnesses for v in found.volumes):
                raise StoremendError(f"{path} holds more than conversations", "")
            said = (m for entry in found.entries for m in entry.volume.messages(entry.heading.id))
            return Counter(_mark(message) for message in said if message.damage != "lost")


def _mark(message: Message) -> int:
    return hash(tuple(part.text for part in message.parts))


@explained()
def delete(leftover: Leftover) -> None:
    members = FileSet.of(leftover.path)
    with store_lock(FileSet(leftover.store)):
        if read_record(leftover.store).swap:
            way_on = command("storemend", "repair", leftover.store)
            raise StoremendError(f"a repair of {leftover.store} is not finished", way_on)
        require_unused(members)
        for path in reversed(members.present()):  # So a stopped run leaves it in the list.
            files.remove_own(path)
