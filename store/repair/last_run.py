"""Which files the latest repair or restore changed, so that one bare `undo` reverses it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..custody.repair_record import Quarantine, read_record
from ..errors import StoremendError
from ..fs import files, system
from ..fs.fileset import FileSet

FORMAT_VERSION = 1


def _path() -> Path:
    return system.data_folder() / "last-repair.json"


def _read() -> tuple[dict[str, str], bool]:
    try:
        document = json.loads(_path().read_bytes())
        if document["format_version"] == FORMAT_VERSION:
            return {str(k): str(v) for k, v in document["stamps"].items()}, bool(
                document["finished"]
            )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass  # Each store's own record is what counts, and `undo STORE` goes by it.
    return {}, True


class Run:
    """A run that was stopped, and the one that finishes it, are one."""

    def __init__(self) -> None:
        files.sweep(_path().parent)
        self._last, finished = _read()
        self._stamps = {} if finished else self._last

    def note(self, store: Path, stamp: str) -> None:
        self._stamps[str(store)] = stamp
        self._save(finished=False)

    @contextmanager
    def watching(self, path: Path) -> Iterator[None]:
        """Note the store if the block changes its latest quarantine, also if it then fails."""
        store = FileSet.of(path).main
        before = _state_of(store)
        try:
            yield
        finally:
            if (after := _state_of(store)) != before:
                stamp = after[0].stamp if after[0] else ""
                if before[0] and not before[0].undone and self._last.get(str(store)) == stamp:
                    self._stamps = self._last | self._stamps  # It carries the last run on.
                self.note(store, stamp)

    def stamp_of(self, store: Path) -> str | None:
        return self._stamps.get(str(store))

    def finish(self) -> None:
        if self._stamps:
            self._save(finished=True)

    def _save(self, *, finished: bool) -> None:
        document = {"format_version": FORMAT_VERSION, "stamps": self._stamps, "finished": finished}
        with suppress(OSError):  # A full disk here must not stand in the way of a repair.
            files.make_folder(_path().parent)
            files.write_record(_path(), json.dumps(document, indent=2).encode())


@contextmanager
def as_the_latest(path: Path) -> Iterator[None]:
    """For a command that replaces one store."""
    with (run := Run()).watching(path):
        yield
    run.finish()


def _state_of(store: Path) -> tuple[Quarantine | None, bool]:
    """A restore where there is no store quarantines nothing."""
    with suppress(StoremendError, OSError):  # The command itself will say what is wrong.
        return next(reversed(read_record(store).history), None), store.exists()
    return None, False


def repaired_last() -> list[Path]:
    """Those that nothing has replaced since."""
    found = [
        Path(store)
        for store, stamp in _read()[0].items()
        if stamp in [entry.stamp for entry in read_record(Path(store)).history[-1:]]
    ]
    if not found:
        way_on = "To undo an earlier one, name its store after `storemend undo`."
        raise StoremendError("there is no repair to undo", way_on)
    return found
