"""Disks fail in whole sectors, which then read as zeros or as something else's bytes."""

from __future__ import annotations

from .sniff import TEXT_BYTES

SECTOR = 512
ZEROS = bytes(SECTOR)
_ALL_BYTES = bytes(range(256))
TEXT_AS_ASCII = bytes(0 if byte in TEXT_BYTES else 128 for byte in _ALL_BYTES)
"""A table to translate with, which is quicker on a few bytes than deleting those of text."""


def is_noise(span: bytes) -> bool:
    """Random bytes use most values that they can, which text and b-tree pages do not."""
    if len(span.translate(None, TEXT_BYTES)) <= len(span) // 12:
        return False
    unused = len(_ALL_BYTES.translate(None, span))
    return 256 - unused > 0.85 * 256 * (1 - (255 / 256) ** len(span))


def is_wrecked(span: bytes) -> bool:
    return span == ZEROS or is_noise(span)


def has_wrecked_sector(data: bytes, start: int, end: int) -> bool:
    """Among the sectors that start in this span."""
    start += -start % SECTOR
    # A look at every eighth byte clears most: neither zeros nor noise would pass for text.
    if data[start:end:8].translate(TEXT_AS_ASCII).isascii():
        short_end = (end - 1) % SECTOR <= SECTOR // 2 and start < end
        return short_end and is_wrecked(data[(end - 1) & -SECTOR :][:SECTOR])
    sectors = (data[at : at + SECTOR] for at in range(start, end, SECTOR))
    return any(is_wrecked(sector) for sector in sectors if sector[::8].translate(None, TEXT_BYTES))
