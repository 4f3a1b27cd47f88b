"""Strict JSON, and edits that leave every other byte of an object as it was."""

from __future__ import annotations

import gc
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from . import limits

Object = dict[str, Any]
REMOVE = object()
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_NOT_JSON = "is not JSON"
_TOO_DEEP = f"JSON is nested more than {limits.NESTING} levels deep"
_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_LAST_MOMENT = 253_402_300_799_999  # The end of the year 9999.


class Raw(str):
    """A value for `edit` that is JSON already."""


def _not_json(word: str) -> None:
    raise json.JSONDecodeError(f"{word} {_NOT_JSON}", "", 0)


def _number(digits: str) -> int | float | None:
    """As JavaScript would write it back: `1.0` is `1`, and an overflow is null."""
    value = float(digits)
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _integer(digits: str) -> int | None:
    return int(digits) if len(digits) < 600 else None


_QUICK = json.JSONDecoder(parse_constant=_not_json).raw_decode
_NUMBERS: Object = {"parse_constant": _not_json, "parse_float": _number, "parse_int": _integer}
_CAREFUL = json.JSONDecoder(**_NUMBERS).raw_decode


def parse_at(text: str, start: int) -> tuple[Any, int]:
    """One value, and where it ends. Raises JSONDecodeError or LimitError."""
    try:
        try:
            value, end = _QUICK(text, start)
        except json.JSONDecodeError:
            raise
        except ValueError:  # More digits than Python will convert.
            value, end = _CAREFUL(text, start)
    except RecursionError:
        raise limits.LimitError(_TOO_DEEP) from None
    if end - start > 2 * limits.NESTING:
        _check_nesting(value)
    return value, end


def parse(document: str | bytes) -> Any:
    """A whole document, with numbers spelled one way. Raises ValueError or LimitError."""
    if isinstance(document, bytes):
        document = document.decode(json.detect_encoding(document), "surrogatepass")
    try:
        value = json.loads(document, **_NUMBERS)
    except RecursionError:
        raise limits.LimitError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        if not error.msg.endswith(_NOT_JSON):
            raise
        # Python takes NaN and Infinity for JSON, so it does not say where they stand.
        tokens = re.finditer(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)', document)
        place = next(token.start() for token in tokens if token[1])
        raise json.JSONDecodeError(error.msg, document, place) from None
    _check_nesting(value)
    return value


def object_in(text: str) -> Object:
    """The object that a stored text holds; empty if it holds none."""
    try:
        value = parse(text)
    except (ValueError, limits.LimitError):
        return {}
    return value if isinstance(value, dict) else {}


def _check_nesting(value: object) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1):
        # The members of every list and dict of one level, gathered in C.
        if not (level := gc.get_referents(*level)):
            return
    raise limits.LimitError(_TOO_DEEP)


def read_document(path: Path) -> bytes:
    if path.stat().st_size > limits.DOCUMENT_BYTES:
        raise limits.LimitError(f"it is larger than {limits.DOCUMENT_BYTES // limits.MIB} MiB")
    return path.read_bytes()


def dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def pretty(value: object) -> bytes:
    """Piece by piece: `dumps` would hold a manifest's every token as an object of its own."""
    text = io.BytesIO()
    text.writelines(map(str.encode, json.JSONEncoder(indent=2).iterencode(value)))
    return text.getvalue() + b"\n"


def members(text: str) -> Iterator[tuple[str, str, str]]:
    """Each member of a valid object: its name, its text up to the value, and the value's text."""
    at = _skip(text, text.index("{") + 1)
    while text[at] != "}":
        name, after_name = parse_at(text, at)
        start = _skip(text, after_name)
        end = parse_at(text, start)[1]
        yield name, text[at:start], text[start:end]
        at = _skip(text, end)


def _skip(text: str, at: int) -> int:
    match = _SEPARATORS.match(text, at)
    return match.end() if match else at


def edit(text: str, changes: Mapping[str, object]) -> str:
    """Set, add or REMOVE members of an object. Other values keep their spelling."""
    spelled = {
        name: value if isinstance(value, Raw) else dump(value)
        for name, value in changes.items()
        if value is not REMOVE
    }
    parts, absent = [], dict(spelled)
    for name, head, value in members(text):
        absent.pop(name, None)
        if changes.get(name) is not REMOVE:
            parts.append(head + spelled.get(name, value))
    parts += (f"{dump(name)}:{value}" for name, value in absent.items())
    return "{" + ",".join(parts) + "}"


def name_in(value: object) -> str | None:
    """The value, if it is text that is not blank and that SQLite can hold."""
    if type(value) is not str or not value or value.isspace():
        return None
    return value if value.isascii() or value.encode(errors="replace").decode() == value else None


def milliseconds(value: object) -> int | None:
    """A moment, given as epoch milliseconds or in ISO 8601."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND
    elif isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if 0 <= value <= _LAST_MOMENT else None


def iso(at: int) -> str:
    return (_EPOCH + at * _MILLISECOND).isoformat(timespec="milliseconds")[:-6] + "Z"
