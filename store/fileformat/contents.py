"""Is a row whole? Its overflow chain must hold, and no sector of it be zeros or noise.

SQLite keeps no checksums, so a value that was overwritten in place can be told only by its
looks, and by the fact that disks fail in whole sectors.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from .image import Image
from .pages import Cell
from .records import TEXT, Text, Value, class_of, decode, read_header, size_of
from .sectors import SECTOR, ZEROS, has_wrecked_sector, is_noise

BROKEN_CHAIN = "its overflow chain is broken"
MISSING_BYTES = "part of it is missing from the file"
OVERWRITTEN = "part of it is overwritten with zeros or noise"
BAD_RECORD = "its record is malformed"
SHARED_CHAIN = "another row claims its overflow pages"
SPLICED = "its overflow pages hold another row, or another version of it"
FAULTS = (BROKEN_CHAIN, MISSING_BYTES, OVERWRITTEN, BAD_RECORD, SHARED_CHAIN, SPLICED)
_SHORTEST_EVIDENCE, _LONGEST_CHARACTER = 24, 4


class Looks(NamedTuple):
    """Storage classes, as masks, of a row's values that touch a wrecked sector."""

    overwritten: int = 0
    """Those that change exactly at its edge, as healthy values do only by chance."""
    plainly: bool = False
    """Whether one of them is text that reads well elsewhere."""
    natural: int = 0
    """Those that are as odd in other sectors, which shows that the app stores such things."""


_PLAIN = Looks()


class Verdict(NamedTuple):
    fault: str = ""
    pages: tuple[int, ...] = ()
    """The overflow pages, as far as they hold."""
    looks: Looks = _PLAIN


def judge(image: Image, cell: Cell, data: bytes, *, by_looks: bool = True) -> Verdict:
    if image.gaps and image.lacks(cell.page, cell.start, cell.end):
        return Verdict(MISSING_BYTES)
    odd = by_looks and has_wrecked_sector(data, cell.body, cell.local_end)
    pages: list[int] = []
    if cell.spills:
        left = cell.size - (cell.local_end - cell.body)
        for page, more, end in image.chain(cell):
            left -= end - 4
            following = int.from_bytes(more[:4])
            if image.gaps and image.lacks(page, 0, end):
                return Verdict(MISSING_BYTES, tuple(pages))
            if following > image.page_count + 2**20 or bool(following) != bool(left):
                return Verdict(BROKEN_CHAIN, tuple(pages))
            pages.append(page)
            if by_looks and not odd:
                odd = more.startswith(ZEROS) or has_wrecked_sector(more, 4, end)
        if left:
            return Verdict(BROKEN_CHAIN, tuple(pages))
    looks = _looks(image, cell, data) if odd else _PLAIN
    return Verdict("", tuple(pages), looks) if looks else Verdict(BAD_RECORD)


class _Sector(NamedTuple):
    part: bytes
    """What it holds of the payload."""
    whole: bytes
    may_be_noise: bool
    """Noise cannot have spared a cell's header or a chain's link."""

    @property
    def wrecked(self) -> bool:
        return self.whole == ZEROS or (self.may_be_noise and is_noise(self.whole))


def _sectors(image: Image, cell: Cell, data: bytes) -> Iterator[_Sector]:
    """The payload, cut where the sectors of the file end."""
    local = [(data, cell.body, cell.local_end)]
    for page, start, end in chain(local, ((more, 4, end) for _, more, end in image.chain(cell))):
        for at in range(start - start % SECTOR, end, SECTOR):
            part = page[max(at, start) : min(at + SECTOR, end)]
            yield _Sector(part, page[at : at + SECTOR], at >= start)


def _looks(image: Image, cell: Cell, data: bytes) -> Looks | None:
    header = read_header(data[cell.body : cell.local_end])
    header = header or read_header(image.payload(cell, data))
    if not header or header[2] != cell.size:
        return None
    types, at, _ = header
    sectors, sector, sector_start = _sectors(image, cell, data), _Sector(b"", b"", False), 0
    overwritten, plainly, natural = 0, False, 0
    for serial_type in types:
        end = at + size_of(serial_type)
        value = _Value(image.encoding, class_of(serial_type) == TEXT)
        while at < end and serial_type > 11:
            while sector_start + len(sector.part) <= at:
                sector_start, sector = sector_start + len(sector.part), next(sectors)
            span = sector.part[at - sector_start : end - sector_start]
            value.add(span, sector)
            at += len(span)
        at = end
        sudden = value.wrecked and not value.strange and (value.is_text or value.readable)
        if sudden or value.abrupt:
            overwritten |= class_of(serial_type)
            plainly = plainly or (sudden and value.is_text and value.readable)
        elif value.strange and (
            value.readable or value.zeroed or (value.is_text and value.wrecked)
        ):
            natural |= class_of(serial_type)
    return Looks(overwritten, plainly, natural)


class _Value:
    """Watches one value go by, sector after sector."""

    def __init__(self, encoding: str, is_text: bool) -> None:
        self.is_text = is_text
        self.readable = False
        self.wrecked = False
        """Whether it is unreadable in a sector that is all zeros or noise."""
        self.strange = 0
        """The other sectors in which it is unreadable, as binary data is."""
        self.zeroed = self.abrupt = False
        """Whether a sector's worth of it is zeros, and whether they start exactly with it."""
        self._decoder = codecs.getincrementaldecoder(encoding if is_text else "utf-8")("replace")
        self._earlier = b""

    def add(self, span: bytes, sector: _Sector) -> None:
        earlier, self._earlier = self._earlier, span
        if len(span) >= _SHORTEST_EVIDENCE and ZEROS.startswith(span):
            self.zeroed = True
            self.abrupt = self.abrupt or (bool(earlier) and earlier[-8:].count(0) < 5)
        if not self.is_text and self.strange > 1:
            return  # Binary data: noise cannot be told from it.
        text = self._decoder.decode(span)
        if self.wrecked:
            text = text[3:]  # The damage may have cut a character.
        if "\0" not in text and "\ufffd" not in text:
            self.readable = self.readable or len(span) >= _SHORTEST_EVIDENCE
        elif sector.wrecked:
            self.wrecked = True
        else:
            self.strange += 1


def _unsound_spans(image: Image, cell: Cell, data: bytes, fault: str) -> list[tuple[int, int]]:
    """Of the payload."""
    linked = len(judge(image, cell, data, by_looks=False).pages) * (image.format.usable - 4)
    end = cell.local_end - cell.body + (0 if fault in (SHARED_CHAIN, SPLICED) else linked)
    if fault not in (OVERWRITTEN, SHARED_CHAIN, SPLICED) and not cell.spills:
        end = len(data[cell.body : cell.local_end].rstrip(b"\0"))  # A file may end anywhere.
    spans, at = [(end, cell.size)], 0
    for sector in _sectors(image, cell, data):
        spans += [(at, at + len(sector.part))] if sector.wrecked else []
        at += len(sector.part)
    return spans


def what_is_left(
    image: Image, cell: Cell, data: bytes, fault: str
) -> tuple[dict[int, Value], dict[int, Value]]:
    """Of a damaged row, by position: the whole values, and the start of each that is cut."""
    payload, unsound = image.payload(cell, data), _unsound_spans(image, cell, data, fault)
    whole, cut = dict[int, Value](), dict[int, Value]()
    types, at, _ = read_header(payload) or ([], 0, 0)
    if any(start < at for start, _ in unsound):
        return whole, cut
    values = decode(payload.ljust(min(cell.size, len(payload) + 2**24), b"\0"))
    for n, (serial_type, value) in enumerate(zip(types, values, strict=False)):
        start, at = at, at + size_of(serial_type)
        sound = min((max(a, start) for a, b in unsound if a < at and start < b), default=at) - start
        if isinstance(value, Text):
            text = re.split("\0\0|\0$|\ufffd", value[:sound].decode(image.encoding, "replace"))[0]
            readable = len(text.encode(image.encoding))
            if readable + _LONGEST_CHARACTER <= sound or readable < sound == at - start:
                unsound.append((start + readable, cell.size))  # Not at a sector's edge.
            sound = readable
        if sound == at - start:
            whole[n] = value
        elif isinstance(value, bytes) and sound:
            cut[n] = type(value)(value[:sound])
    return whole, cut


def reads_cleanly(image: Image, cell: Cell, data: bytes, edge: int) -> bool:
    """For a cell that reaches past `edge` into a sector known to be wrecked in part.

    Only text can vouch for itself there.
    """
    header = read_header(data, cell.body)
    if not header or cell.spills:
        return cell.spills  # The pointer to a sound chain is the cell's last four bytes.
    at = cell.body + header[1]
    for serial_type in header[0]:
        start, at = at, at + size_of(serial_type)
        if at > max(start, edge) and serial_type > 11:
            text = data[start:at].decode(image.encoding if serial_type & 1 else "utf-8", "replace")
            if "\0" in text or "\ufffd" in text:
                return False
    return True
