"""JSON objects out of JSONL lines. Damage costs only the record that it touches."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import limits
from .jsontext import Object, parse_at
from .lines import too_long

Record = tuple[int, str, Object]
"""A line number, an object's text as the file spells it, and its members."""
IsEvent = Callable[[Object], bool]
"""Tells an event from the parts of a torn one, which have a `type` too."""

TREE_TYPES = (
    *("message", "compaction", "reset", "branch_summary", "custom", "custom_message", "label"),
    *("model_change", "thinking_level_change", "session_info"),
)
_BLANK = " \t\r\n\ufeff\x1a"  # With a byte-order mark, and DOS's end of file.
_OBJECT_START = re.compile(r'\{\s*"\w+"\s*:')
_STILL_INSIDE = re.compile(r'\s*(?:[\]}]|,\s*["{\[])')
_CONTROL = re.compile("[\x01-\x1f]")
_LOOSE = re.compile(r'(?P<text>"(?:[^"\\]++|\\.)*+"?)|(?P<number>NaN|-?Infinity)|,(?= *+[\]}])')
_SEARCH_EFFORT = 1_000_000_000  # Characters that failed attempts may cost on one line.


class Damage(NamedTuple):
    line: int
    kind: str
    lost: str = ""
    """The start of what could not be read, which may still show an id. Never reported."""


def is_tree_event(fields: Object) -> bool:
    """In the format of pi and OpenClaw."""
    kind = fields.get("type")
    if kind == "session" or (kind and "parentId" in fields):
        return "id" in fields
    return kind in TREE_TYPES and ("timestamp" in fields or "message" in fields)


def records(lines: Iterable[bytes], is_event: IsEvent = is_tree_event) -> Iterator[Record | Damage]:
    """Raises LimitError, with the line."""
    number = 0
    try:
        for number, raw in _unfolded(lines):
            try:
                text = raw.decode()
                fields, end = parse_at(text, 0)
                whole = end == len(text) and type(fields) is dict
            except ValueError:
                whole = False
            if whole:
                yield number, text, fields
            elif raw:
                yield from _pick_apart(number, raw, is_event)
    except limits.LimitError as error:
        error.line = error.line or number or None
        raise


def _unfolded(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Numbered and trimmed. An object that a formatter spread over lines becomes one again."""
    spread, first = bytearray(), 0
    for number, line in enumerate(lines, 1):
        raw = line.strip()
        if spread:
            if raw == b"}" or line[:1].isspace():
                spread += raw
                if len(spread) > limits.LINE_BYTES:
                    raise too_long(first)
                if line[:1] != b"}":
                    continue
                raw = b""
            yield first, bytes(spread)
            spread.clear()
        if raw in (b"{", b"\xef\xbb\xbf{"):
            spread, first = bytearray(raw), number
        elif raw:
            yield number, raw
    if spread:
        yield first, bytes(spread)


def _pick_apart(line: int, raw: bytes, is_event: IsEvent) -> Iterator[Record | Damage]:
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        text = raw.decode(errors="replace")
        yield Damage(line, "invalid_utf8")
    if "\0" in text:
        yield Damage(line, "nul_run")
    # Never joined across NULs: the two sides may be halves of different records.
    for stretch in re.finditer("[^\0]+", text):
        if mended := _whole(line, stretch[0].strip(_BLANK)):
            yield from mended
            continue
        for part in re.finditer("[^\r]+", stretch[0]):
            piece = part[0].strip(_BLANK)
            yield from _whole(line, piece) or _carve(line, piece, is_event)


def _whole(line: int, text: str) -> list[Record | Damage]:
    """The text as one object, if need be after mending what a careless writer leaves."""
    if not (text.startswith("{") and text.endswith("}")):
        return []
    for attempt, kinds in _attempts(text):
        with suppress(ValueError):
            fields, end = parse_at(attempt, 0)
            if end == len(attempt):
                return [*(Damage(line, kind) for kind in kinds), (line, attempt, fields)]
    return []


def _attempts(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each with the kinds of change that led to it."""
    yield text, []
    escaped = _CONTROL.sub(lambda match: json.dumps(match[0])[1:-1], text)
    if kinds := ["control_character"] * (escaped != text):
        yield escaped, kinds
    strict = _LOOSE.sub(lambda match: match["text"] or ("null" if match["number"] else ""), escaped)
    if strict != escaped:
        yield strict, [*kinds, "loose_json"]


def _carve(line: int, text: str, is_event: IsEvent) -> Iterator[Record | Damage]:
    """The whole events in a line that is not one, and what lies between them."""
    done = at = found = effort = 0
    while effort < _SEARCH_EFFORT and (match := _OBJECT_START.search(text, at)):
        start = match.start()
        try:
            fields, at = parse_at(text, start)
        except ValueError:
            at, effort = start + 1, effort + len(text) + 2000
            continue
        sure = is_event(fields)
        if not sure and not (start == done and "type" in fields):
            continue
        if _STILL_INSIDE.match(text, at) and (not sure or text.find('"', done, start) >= 0):
            continue
        if gap := text[done:start].strip(_BLANK):
            yield _unreadable(line, gap)
        elif found:
            yield Damage(line, "run_together")
        yield line, text[start:at], fields
        done, found = at, found + 1
    if rest := text[done:].strip(_BLANK):
        yield _unreadable(line, rest)


def _unreadable(line: int, text: str) -> Damage:
    return Damage(line, "torn_record" if text.startswith("{") else "junk", text[:300])
