"""The lines of a plain or zstd file, in bounded memory."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

from . import limits

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK = 256 * 1024
_ZSTD_STEP = 256  # Bytes of input at a time: so few cannot grow past 8 MiB.


class Lines:
    """Iterates over lines. Raises LimitError."""

    def __init__(self, file: IO[bytes], saw: Callable[[bytes], object] = len) -> None:
        """`saw` is given the file's own bytes, each once, as they are read."""
        self._file, self._saw = file, saw
        self.broken = False
        """Whether some compressed data could not be decoded."""

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(_split(_as_utf8(self._blocks())))

    def _blocks(self) -> Iterator[bytes]:
        file = self._file
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        start = file.read(4)
        # A frame of data, or one of the frames of metadata that may come first.
        if start == ZSTD_MAGIC or (start[1:] == b"\x2a\x4d\x18" and start[0] >> 4 == 5):
            self._check_expansion(limits.decompressed_bytes(size))
            return self._decompress(self._read(self._saw))
        return self._read(self._saw)

    def _read(self, saw: Callable[[bytes], object]) -> Iterator[bytes]:
        self._file.seek(0)
        while block := self._file.read(_BLOCK):
            saw(block)
            yield block

    def _check_expansion(self, limit: int) -> None:
        """A pass of its own, since it is a hundred times quicker than parsing."""
        total = 0
        for block in self._decompress(self._read(len)):
            if (total := total + len(block)) > limit:
                raise limits.LimitError(f"it decompresses to more than {limit // limits.MIB} MiB")

    def _decompress(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Every frame; after a damaged one, from the next frame's start."""
        import zstandard

        frame, searching, tail = None, False, b""
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        for block in blocks:
            for piece in iter(partial(io.BytesIO(block).read, _ZSTD_STEP), b""):
                while piece:
                    if searching:
                        piece = tail + piece
                        if (found := piece.find(ZSTD_MAGIC)) < 0:
                            tail = piece[-3:]
                            break
                        piece, searching, tail = piece[found:], False, b""
                    frame = frame or decompressor.decompressobj()
                    try:
                        yield frame.decompress(piece)
                    except zstandard.ZstdError:
                        self.broken, searching, frame, piece = True, True, None, piece[1:]
                        yield b"\n"
                        continue
                    piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        self.broken |= frame is not None


def _as_utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Windows tools save UTF-16, and say so in a byte-order mark."""
    blocks = filter(None, blocks)
    first = next(blocks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" in first[2:4]:
        return map(str.encode, codecs.iterdecode(chain([first], blocks), "utf-16", "replace"))
    return chain([first], blocks)


def _split(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    unfinished: list[bytes] = []
    size = count = 0
    for block in blocks:
        lines = io.BytesIO(block).readlines()
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        size += len(lines[0]) - 1 if lines else len(rest)
        if size > limits.LINE_BYTES:
            raise too_long(count + 1)
        if lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished, size, count = [], len(rest), count + len(lines)
            yield lines
        unfinished.append(rest)
    if size:
        yield [b"".join(unfinished)]


def too_long(line: int) -> limits.LimitError:
    return limits.LimitError(f"a line is longer than {limits.LINE_BYTES // limits.MIB} MiB", line)
