"""Do a cell and its overflow pages belong together? They may be of different ages.

SQLite gives a row's next version, or another row, the same overflow pages. If the chain is as
long as the old cell wants, only the values themselves can show it.
"""

from __future__ import annotations

from .image import Image
from .pages import Cell
from .records import TEXT, class_of, read_header, size_of
from .sniff import TEXT_BYTES

_SHORTEST_EVIDENCE = 24
_LAST_VALUES = range(6, 33)
_SPILLED_OVER = 8


def is_spliced(image: Image, cell: Cell, data: bytes) -> bool:
    payload, seam = image.payload(cell, data), cell.local_end - cell.body
    types, at, size = read_header(payload) or ([], 0, 0)
    if not cell.spills or size != len(payload) or image.encoding != "utf-8":
        return False
    text_ends = 0
    for serial_type in types:
        start, at = at, at + size_of(serial_type)
        head = payload[start : min(at, seam)]
        reads = len(head) >= _SHORTEST_EVIDENCE and not head.translate(None, TEXT_BYTES)
        if at > seam and (class_of(serial_type) == TEXT or (reads and _decodes(head[:-3], True))):
            text_ends = at
            if payload[start:at].endswith(b"\0") or not _decodes(payload[start:at], False):
                return _decodes(head, True)
    # A longer text runs on where the row's last numbers should be, and past its end.
    *_, (_, last_page, end) = image.chain(cell)
    last_values, beyond = payload[text_ends:], last_page[end : end + _SPILLED_OVER]
    if not text_ends or len(last_values) not in _LAST_VALUES or len(beyond) < _SPILLED_OVER:
        return False
    if len(last_values) < 2 * _SPILLED_OVER and not last_values.isascii():
        return False  # A time in seconds, as a float, starts like a letter with an accent.
    run = payload[text_ends - _SPILLED_OVER :] + beyond
    return not run.translate(None, TEXT_BYTES) and _decodes(
        run.lstrip(bytes(range(128, 192))), True
    )


def _decodes(text: bytes, may_be_cut: bool) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        return may_be_cut and error.reason == "unexpected end of data"
    return True
