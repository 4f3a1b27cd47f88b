"""How each app spells a record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from ..errors import StoremendError
from ..jsonl.jsontext import Object
from ..jsonl.limits import LimitError
from ..jsonl.records import Damage, IsEvent, is_tree_event
from ..jsonl.scanning import Scanned, scan

NO_TRANSCRIPT = "it is no transcript of Codex, pi or Claude Code"
_SNIFFED = 200


def _is_codex_event(fields: Object) -> bool:
    return "payload" in fields and "type" in fields and "timestamp" in fields


def _is_claude_event(fields: Object) -> bool:
    if "parentUuid" in fields:
        return "uuid" in fields
    return "type" in fields and ("sessionId" in fields or "leafUuid" in fields)


IS_EVENT: dict[str, IsEvent] = {
    "codex": _is_codex_event,
    "claude": _is_claude_event,
    "pi": is_tree_event,
}


def read(path: Path, app: str | None) -> Iterator[Scanned | Damage]:
    """Raises StoremendError for a file past a limit."""
    is_event = IS_EVENT[app] if app else lambda fields: bool(_app_of(fields))
    if path.exists() and not path.is_file() and not path.is_dir():
        raise StoremendError(f"{path} is not a regular file", "Move it out of the app's folder.")
    with path.open("rb") as file, within_limits():
        yield from scan(file, is_event)


@contextmanager
def within_limits() -> Iterator[None]:
    """The quick parser takes deeper JSON than can be edited or shown."""
    way_on = "The file is left as it is. To have the rest read, take that part out of a copy."
    try:
        yield
    except LimitError as error:
        where = f" (line {error.line:,})" if error.line else ""
        raise StoremendError(f"{error}{where}, which is past storemend's limit", way_on) from None
    except RecursionError:
        raise StoremendError("its JSON is nested too deeply", way_on) from None


def first_record(path: Path, app: str) -> Object:
    """Empty if there is none at the very start, or the file cannot be read."""
    with suppress(OSError, StoremendError):
        for item in islice(read(path, app), 4):
            if not isinstance(item, Damage):
                return item[3]
    return {}


def _app_of(fields: Object) -> str | None:
    return next((app for app, is_event in IS_EVENT.items() if is_event(fields)), None)


def app_by_content(path: Path) -> str | None:
    with suppress(StoremendError):
        for item in islice(read(path, None), _SNIFFED):
            if not isinstance(item, Damage) and (app := _app_of(item[3])):
                return app
    return None
