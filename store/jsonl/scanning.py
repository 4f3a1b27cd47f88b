"""Every record of a file, and whether a program that parses it line by line would see it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import orjson

from . import limits
from .jsontext import Object, parse_at
from .lines import Lines
from .records import Damage, IsEvent, records

SOUND, GARBLED, BURIED = range(3)
"""A line of its own; the same, but with bad characters; inside a line that does not parse."""
Scanned = tuple[int, int, bytes, Object, int]
"""A record's line, where that ends in the file, its bytes, its members, and one of the above."""

_HALF = r"\\u[dD][89abAB]\w\w"
_ESCAPES = re.compile(rf"\\\\|{_HALF}\\u[dD][c-fC-F]\w\w|(?P<lone>\\u[dD][89a-fA-F]\w\w)")


def scan(file: IO[bytes], is_event: IsEvent) -> Iterator[Scanned | Damage]:
    """Sound lines take a quick parser, and all others go to `records`. Raises LimitError."""
    file.seek(0)
    is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if is_wide:
        yield Damage(1, "utf16")
    source = Lines(file)
    lines, loads, state = iter(source), orjson.loads, BURIED if is_wide else SOUND
    number = end = 0
    for raw in lines:
        try:
            fields = loads(raw)
        except ValueError:
            fields = None
        if type(fields) is dict:
            number, end = number + 1, end + len(raw)
            yield number, end, raw, fields, state
        else:
            stretch = _Stretch(number, end, raw)
            yield from stretch.picked(chain([raw], lines), is_event)
            number, end = stretch.number, stretch.end
    if source.broken:
        yield Damage(number, "broken_compression")


class _Stretch:
    """A line that the quick parser refused; if it opens a spread object, all of that."""

    def __init__(self, number: int, end: int, first: bytes) -> None:
        self._before, self.number, self.end, self.last = number, number, end, first

    def _lines(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for raw in lines:
            self.number, self.end, self.last = self.number + 1, self.end + len(raw), raw
            yield raw
            opens = raw.removeprefix(codecs.BOM_UTF8).strip() == b"{"
            if not (opens or (self.number > self._before + 1 and raw[:1].isspace())):
                return

    def picked(self, lines: Iterable[bytes], is_event: IsEvent) -> Iterator[Scanned | Damage]:
        if self.last.startswith(codecs.BOM_UTF8):
            yield Damage(self._before + 1, "inner_bom" if self._before else "bom")
        try:
            found = list(records(self._lines(lines), is_event))
        except limits.LimitError as error:
            error.line = self._before + 1
            raise
        if self.number > self._before + 1:
            yield Damage(self._before + 1, "spread")
        alone = self.last.decode(errors="replace").strip(" \t\r\n")
        told = any(isinstance(item, Damage) for item in found)
        for item in found:
            line = self._before + item[0]
            if isinstance(item, Damage):
                yield item._replace(line=line)
                continue
            _, text, fields = item
            state = SOUND if text.encode() in self.last else GARBLED
            if text != alone:
                state = BURIED
                if not told and alone.lstrip("\ufeff") != text and self.number == line:
                    yield Damage(line, "run_together")
            if (whole := _ESCAPES.sub(_replaced, text)) != text:
                fields, state = parse_at(whole, 0)[0], max(state, GARBLED)
                yield Damage(line, "lone_surrogate")
            raw = self.last if state == SOUND else whole.encode()
            yield line, self.end, raw, fields, state


def _replaced(escape: re.Match[str]) -> str:
    return "\ufffd" if escape["lone"] else escape[0]
