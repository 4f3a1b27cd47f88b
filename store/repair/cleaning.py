"""What we have left beside a store, and whether the store has all that it holds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..custody.elsewhere import folder_name
from ..custody.repair_record import read_record
from ..custody.store_lock import require_unused, store_lock
from ..errors import StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..progress import Progress
from ..text import command
from .surplus import Comparison, Surplus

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
    records_only_here: dict[str, int] | None
    """By table: titles, settings and all else, with the rows of those messages."""
    store_is_sound: bool
    needed: bool
    """Whether a repair that is not finished needs it."""
    deleted: bool = False

    @property
    def is_spare(self) -> bool:
        return self.messages_only_here == 0 and self.records_only_here == {} and not self.needed


def is_leftover_name(path: Path) -> bool:
    return parse(path.name).kind not in ("live", "copy")


def ours_beside(store: Path) -> list[FileSet]:
    """Apps name their own quarantines alike, so only those in our record count."""
    history = read_record(store).history
    entries = [*history, *(replace(q, folder=q.left_in) for q in history if q.left_in)]
    # A copy of the store's folder has its record too, but no claim to what lies elsewhere.
    own = ("", folder_name(store))
    quarantines = [q.files(store) for q in entries if Path(q.folder).name in own]
    found = [members for members in quarantines if members.present()]
    for folder in dict.fromkeys((store.parent, *(each.store.parent for each in quarantines))):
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


def leftovers_of(
    store: Path, only: Collection[Path] | None, progress: Progress
) -> Iterator[Leftover]:
    record, comparison = read_record(store), Comparison(store, progress)
    unfinished = {
        q.files(store).main
        for q in record.history
        if q.awaits_app and not record.has_examined(q.files(store))
    }
    for members in ours_beside(store):
        if only is not None and members.main not in only:
            continue
        progress(f"Comparing {members.main.name}", 0, 0)
        needed = bool(record.swap) or members.main in unfinished or not store.exists()
        kind: str = parse(members.main.name).kind
        kind = kind if kind in _OUR_MARKS else "quarantine"  # Of a copy, perhaps.
        # Rows set aside are no whole messages, so nothing shows them spare.
        surplus = Surplus() if kind == "aside" else comparison.lacked_of(members.main)
        yield Leftover(
            members.main, store, kind, members.size(), *surplus, comparison.is_sound, needed
        )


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
