"""Read a write-ahead log: which frames are committed, and what a break in it has cost."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

PAGE_SIZES = tuple(512 << n for n in range(8))
HEADER_SIZE, FRAME_HEADER_SIZE = 32, 24
_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}
_FRAME = struct.Struct(">II8sII")
_FRAMES_SEARCHED = 64

Checksum = tuple[int, int]


@dataclass
class Wal:
    page_size: int
    header_ruined: bool = False
    offsets: dict[int, int] = field(default_factory=dict)
    """Where the newest committed copy of each page lies."""
    salts: bytes = b""
    page_count: int = 0
    commits: int = 0
    frames_skipped: int = 0
    """Frames that were destroyed along with the header."""
    commits_lost: int = 0
    """Commits at or after a bad frame."""
    lost_offsets: dict[int, int] = field(default_factory=dict)
    """The sound pages of the lost commits."""


def checksum(data: bytes, seed: Checksum, order: str) -> Checksum:
    first, second = seed
    words = iter(struct.unpack(f"{order}{len(data) // 4}I", data))
    for even, odd in zip(words, words, strict=True):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second


def read_wal(file: BinaryIO, *, stop_at_first_commit: bool = False) -> Wal | None:
    """None if the file holds nothing that looks like a log."""
    file.seek(0)
    head = file.read(HEADER_SIZE)
    order, page_size = _BYTE_ORDERS.get(head[:4]), int.from_bytes(head[8:12])
    if order and len(head) == HEADER_SIZE and page_size in PAGE_SIZES:
        seed = checksum(head[:24], (0, 0), order)
        if seed == struct.unpack(">II", head[24:]):
            return _replay(file, Wal(page_size), head[16:24], order, seed, stop_at_first_commit)
    for page_size in PAGE_SIZES:
        if found := _first_generation(file, page_size):
            salts, order, skipped = found
            wal = Wal(page_size, header_ruined=True, frames_skipped=skipped)
            return _replay(file, wal, salts, order, None, stop_at_first_commit)
    return None


def earlier_generations(file: BinaryIO, wal: Wal) -> list[tuple[int, dict[int, int]]]:
    """A log starts again from its front, so its end keeps the last commits of earlier logs.

    For each, the newest first: the database's size, and where its committed pages lie.
    """
    found: dict[bytes, tuple[int, dict[int, int]]] = {}
    pending, earlier = dict[int, int](), bytes(FRAME_HEADER_SIZE)
    for at, frame in _frames(file, wal.page_size):
        page, page_count, salts, *_ = _FRAME.unpack_from(frame)
        _, _, earlier_salts, first, second = _FRAME.unpack_from(earlier)
        if salts != earlier_salts or salts == wal.salts:
            pending = {}
        elif page and any(_follows(frame, (first, second), order) for order in "<>"):
            pending[page] = at + FRAME_HEADER_SIZE
            if page_count:
                offsets = found.get(salts, (0, {}))[1]
                offsets |= pending
                found[salts], pending = (page_count, offsets), {}
        earlier = frame
    return list(found.values())


def _frames(file: BinaryIO, page_size: int, first: int = 0) -> Iterator[tuple[int, bytes]]:
    size = FRAME_HEADER_SIZE + page_size
    at = HEADER_SIZE + first * size
    while True:
        try:
            file.seek(at)
            frame = file.read(size)
        except OSError:
            frame = bytes(size)  # An unreadable sector is a bad frame.
            if at > file.seek(0, 2):
                return
        if len(frame) < size:
            return
        yield at, frame
        at += size


def _follows(frame: bytes, seed: Checksum, order: str) -> bool:
    summed = checksum(frame[:8] + frame[FRAME_HEADER_SIZE:], seed, order)
    return summed == _FRAME.unpack_from(frame)[3:]


def _first_generation(file: BinaryIO, page_size: int) -> tuple[bytes, str, int] | None:
    """Without a header: the salts, byte order and position of the first frames that chain."""
    earlier, seen = b"", Counter[bytes]()
    for n, (_, frame) in zip(range(_FRAMES_SEARCHED), _frames(file, page_size), strict=False):
        salts = frame[8:16]
        seen[salts] += 1
        if earlier[8:16] == salts and any(salts):
            for order in "<>":
                if _follows(frame, _FRAME.unpack_from(earlier)[3:], order):
                    return salts, order, n + 1 - seen[salts]
        earlier = frame
    return None


def _replay(
    file: BinaryIO, wal: Wal, salts: bytes, order: str, seed: Checksum | None, stop_early: bool
) -> Wal:
    pending: dict[int, int] = {}
    wal.salts = salts
    broken = False
    unsound_commits = 0
    for at, frame in _frames(file, wal.page_size, wal.frames_skipped):
        page, page_count, frame_salts, first, second = _FRAME.unpack_from(frame)
        if frame_salts != salts:  # An earlier generation's frame, or a destroyed one.
            broken, seed = True, None
            continue
        sound = page > 0 and (seed is None or _follows(frame, seed, order))
        seed, broken = (first, second), broken or not sound
        if sound:
            pending[page] = at + FRAME_HEADER_SIZE
        if page_count and not sound:
            unsound_commits += 1
        elif page_count and broken:
            wal.commits_lost += 1
            wal.lost_offsets |= pending
            pending = {}
        elif page_count:
            wal.commits += 1
            wal.page_count = page_count
            wal.offsets |= pending
            pending = {}
            if stop_early:
                break
    wal.commits_lost += unsound_commits
    return wal
