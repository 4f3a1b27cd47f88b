"""Which files the latest `storemend repair` changed, so that one bare `undo` reverses it."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from ..custody.repair_record import read_record
from ..errors import StoremendError
from ..fs import files, system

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
        stamps, finished = _read()
        self._stamps = {} if finished else stamps

    def note(self, store: Path, stamp: str) -> None:
        self._stamps[str(store)] = stamp
        self._save(finished=False)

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


def repaired_last() -> list[Path]:
    """Those that nothing has replaced since."""
    found = [
        Path(store)
        for store, stamp in _read()[0].items()
        if stamp in [entry.stamp for entry in read_record(Path(store)).history[-1:]]
    ]
    if not found:
        raise StoremendError("there is no repair to undo", "To undo a restore, name its store.")
    return found
