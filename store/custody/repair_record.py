"""The record beside a store of what was done to it, and of the renames under way."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import StoremendError
from ..fs import files, programs, system
from ..fs.fileset import FileSet
from ..fs.safe_names import is_plain_name

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Quarantine:
    stamp: str
    """What follows `.corrupt-` and `.salvaged-`."""
    by: str = "repair"
    """`repair` or `restore`."""
    outcome: str = ""
    """The salvage in one sentence; empty until there was one."""
    usable: bool = False
    """Whether the salvage was verified and has a schema."""
    publishing: bool = False
    """Set until the salvage surely has its name."""
    hopeless: bool = False
    """Whether nothing could be salvaged."""
    reinstated: bool = False
    undone: bool = False
    was_healthy: bool = False
    """A restore or a merge may replace a store that has nothing wrong with it."""
    mended: bool = False
    """Whether what took the store's place was mended for its app."""
    awaits_app: bool = False
    """Whether its history is to be merged once the app has made or upgraded its store."""
    had_no_store: bool = False
    folder: str = ""
    """Where its files went, if not beside the store."""
    left_in: str = ""
    """That folder after an undo, which leaves a copy there."""

    def files(self, store: Path) -> FileSet:
        return FileSet(
            Path(self.folder, store.name) if self.folder else store, f".corrupt-{self.stamp}"
        )

    def salvaged(self, store: Path) -> Path:
        return Path(f"{store}.salvaged-{self.stamp}")


@dataclass(frozen=True)
class Swap:
    """The store's files go to `away`; then another set, named by its files, takes their place."""

    away: str
    leaving: list[str]
    """Their endings, the empty one for the database."""
    arriving: dict[str, str]
    """By ending, the name in the store's folder."""
    history_before: list[Quarantine]


@dataclass
class Record:
    store: Path
    history: list[Quarantine] = field(default_factory=list)
    swap: Swap | None = None
    merged: dict[str, dict[str, object]] = field(default_factory=dict)
    """By the name of each salvage that a merge began on, how to know it again."""
    examined: dict[str, dict[str, object]] = field(default_factory=dict)
    """By the name of each earlier store that a repair dealt with: its size, and which repair."""

    @property
    def path(self) -> Path:
        return record_path(self.store)

    @property
    def latest(self) -> Quarantine | None:
        """The last quarantine, if its files still lie where it put them."""
        last = self.history[-1] if self.history else None
        return last if last and (last.had_no_store or last.files(self.store).present()) else None

    @property
    def awaits_salvage(self) -> bool:
        last = self.latest
        if not last or last.by != "repair" or last.hopeless or last.reinstated or last.undone:
            return False
        if self.has_examined(last.files(self.store)):
            return False
        return not last.salvaged(self.store).exists() and (last.publishing or not last.outcome)

    def has_merged(self, source: Path) -> bool:
        return bool(self.merged.get(source.name, {}).get("done"))

    def has_examined(self, earlier: FileSet, *, merged: bool = False) -> bool:
        """A merge that was undone no longer counts."""
        noted = self.examined.get(self._name_of(earlier), {})
        standing = [q.stamp for q in self.history if q.reinstated and not q.undone] + [""] * (
            not merged
        )
        return noted.get("bytes") == earlier.size() and noted.get("merged_by") in standing

    def note_examined(self, earlier: FileSet, merged_by: str = "") -> None:
        self.examined[self._name_of(earlier)] = {"bytes": earlier.size(), "merged_by": merged_by}

    def _name_of(self, earlier: FileSet) -> str:
        path, folder = earlier.main, self.store.parent
        return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()

    def save(self) -> None:
        document = {
            "format_version": FORMAT_VERSION,
            "history": list(map(asdict, self.history)),
            "merged": self.merged,
            "examined": self.examined,
            "swap": self.swap and asdict(self.swap),
        }
        files.write_record(self.path, json.dumps(document, indent=2).encode())
        folder = self.path.parent.stat()
        if system.user_id() == 0 and folder.st_uid:  # After sudo, the user must be able to undo.
            with suppress(OSError):
                files.set_access(self.path, files.PRIVATE_FILE, (folder.st_uid, folder.st_gid))


def record_path(store: Path) -> Path:
    return store.with_name(f".{store.name}.storemend.json")


def read_record(store: Path) -> Record:
    path = record_path(store)
    try:
        document = json.loads(path.read_bytes())
        if document["format_version"] != FORMAT_VERSION:
            raise StoremendError(f"{path} is from a later storemend", "Upgrade storemend.")
        history, swap = _history(document["history"]), document["swap"]
        merged = {name: dict(receipt) for name, receipt in document["merged"].items()}
        examined = {name: dict(noted) for name, noted in document.get("examined", {}).items()}
        if swap:
            swap = Swap(**swap | {"history_before": _history(swap["history_before"])})
            _require_plain([swap.away, *swap.leaving, *swap.arriving, *swap.arriving.values()])
    except (FileNotFoundError, NotADirectoryError):
        return Record(store)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise StoremendError(
            f"{path}, the record of earlier repairs, is damaged",
            f"Move it away, then try again: {programs.moving(path, Path(f'{path}.damaged'))}",
        ) from error
    return Record(store, history, swap or None, merged, examined)


def _history(listed: list[dict[str, object]]) -> list[Quarantine]:
    history = [Quarantine(**entry) for entry in listed]  # type: ignore[arg-type]
    _require_plain([entry.stamp for entry in history])
    if any("\0" in entry.folder + entry.left_in for entry in history):
        raise ValueError(history)
    return history


def _require_plain(names: list[str]) -> None:
    """A record may come with a cloned workspace: it must not lead out of its folder."""
    if not all(is_plain_name(name) for name in names if name):
        raise ValueError(names)
