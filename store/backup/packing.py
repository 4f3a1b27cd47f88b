"""The two kinds of backup file, each read as a stream of the database's blocks.

A full backup is one zstd frame. An increment holds what differs from an earlier backup, its base:
docs/formats.md has the layout.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

from .backup_records import DATA_ENDINGS, INCREMENT_MAGIC, stamp_of

BLOCK, PIECE = 2**20, 2**12
_VERSION = 1
# Both are zstd's skippable frames: a magic number, a length, and then these fields.
_HEAD = struct.Struct("<4sIHHQ23s")  # Version, generation, the database's size, the base's stamp.
_RECORD = struct.Struct("<4sII32sI")  # Block, its changed pieces, the length of the next frame.
_END = 0xFFFFFFFF  # In place of a block's number; the database's SHA-256 stands for the pieces.
_STAMP = re.compile(rb"\d{8}T\d{6}\.\d{6}Z")

Blocks = Generator[bytearray, None, None]
"""Each link of a chain changes them in place: copies would take most of the time."""


class DamagedError(Exception):
    """Its argument says what is wrong with a backup's file, or with one that it builds on."""


class Link(NamedTuple):
    path: Path
    generation: int = 0
    """Zero for a full backup. The increments after it count up."""
    size: int = 0
    base: str = ""


def read_link(path: Path) -> Link:
    with path.open("rb") as file:
        head = file.read(_HEAD.size)
    if not head.startswith(INCREMENT_MAGIC):
        return Link(path)
    _, _, version, generation, size, base = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
    if version != _VERSION or not generation or not _STAMP.fullmatch(base):
        raise DamagedError(f"the head of {path.name} is ruined, or of a later version")
    return Link(path, generation, size, base.decode())


def lineage(path: Path) -> list[Link]:
    """The file, its base, and so on down to a full backup."""
    links = [read_link(path)]
    while base := links[-1].base:
        names = (path.with_name(base + ending) for ending in DATA_ENDINGS)
        if not (found := next(filter(Path.is_file, names), None)):
            raise DamagedError(f"it builds on the backup {base}, which is not in its folder")
        links.append(read_link(found))
        if links[-1].generation >= links[-2].generation:
            raise DamagedError(f"{found.name} is not the backup that it builds on")
    return links


def blocks(links: list[Link], *, checked: bool = True) -> Blocks:
    """The database of the first link. `checked` compares an increment's hash at the end."""
    try:
        with links[0].path.open("rb") as file:
            if links[1:]:
                with closing(blocks(links[1:], checked=False)) as base:
                    yield from _patched(file, links[0], base, checked)
            else:
                yield from _whole(file)
    except (zstandard.ZstdError, struct.error) as error:
        raise DamagedError(f"{links[0].path.name} cannot be unpacked ({error})") from None


def _whole(file: BinaryIO) -> Blocks:
    left = zstandard.frame_content_size(file.read(18))
    file.seek(0)
    with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as reader:
        while block := reader.read(BLOCK):
            left -= len(block)
            yield bytearray(block)
    if left > 0:
        raise zstandard.ZstdError("it is cut short")


def _dictionary(old: bytearray, starts: list[int]) -> zstandard.ZstdCompressionDict | None:
    """A page mostly changes a little, so its earlier bytes foretell it."""
    with memoryview(old) as view:
        content = b"".join([view[at : at + PIECE] for at in starts])
    raw = zstandard.DICT_TYPE_RAWCONTENT
    return zstandard.ZstdCompressionDict(content, dict_type=raw) if content else None


def _patched(file: BinaryIO, link: Link, base: Blocks, checked: bool) -> Blocks:
    file.seek(_HEAD.size)
    digest, (_, _, due, pieces, length) = hashlib.sha256(), _RECORD.unpack(file.read(_RECORD.size))
    for number, start in enumerate(range(0, link.size, BLOCK)):
        block, size = next(base, bytearray()), min(BLOCK, link.size - start)
        if number == due:
            _patch(block, size, int.from_bytes(pieces), file.read(min(length, 2 * BLOCK)))
            _, _, due, pieces, length = _RECORD.unpack(file.read(_RECORD.size))
        del block[size:]
        if len(block) < size:
            raise zstandard.ZstdError("a part is missing")
        if checked:
            digest.update(block)
        yield block
    if due != _END or (checked and pieces != digest.digest()):
        raise DamagedError(f"{link.path.name} does not give the database that was saved")


def _patch(block: bytearray, size: int, pieces: int, frame: bytes) -> None:
    starts = [one.start() * PIECE for one in re.finditer("1", f"{pieces:b}"[::-1])]
    if not 0 < zstandard.frame_content_size(frame) <= size:
        raise zstandard.ZstdError("a part has the wrong size")
    changed = memoryview(zstandard.ZstdDecompressor(_dictionary(block, starts)).decompress(frame))
    for n, at in enumerate(starts):
        block[at : at + PIECE] = changed[n * PIECE : (n + 1) * PIECE]


def write_full(new: Iterable[bytes], size: int, target: BinaryIO) -> None:
    # A stream writer would end the frame on its way out, and hide Ctrl-C behind its own error.
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj(size)
    target.writelines(map(compressor.compress, new))
    target.write(compressor.flush())


def write_increment(
    new: Iterable[bytes], link: Link, sha256: str, base: list[Link], target: BinaryIO, most: int
) -> bool:
    """False as soon as it takes more than `most` bytes. Raises DamagedError if the base is."""
    fields = (_VERSION, link.generation, link.size, stamp_of(base[0].path).encode())
    target.write(_HEAD.pack(INCREMENT_MAGIC, _HEAD.size - 8, *fields))
    with closing(blocks(base, checked=False)) as earlier:
        for number, block in enumerate(new):
            if block != (old := next(earlier, bytearray()))[: len(block)]:
                pieces, frame = _difference(old, block)
                target.write(_record(number, pieces.to_bytes(32), len(frame)) + frame)
            if target.tell() > most:
                return False
        for _ in earlier:  # Its checksum comes last.
            pass
    target.write(_record(_END, bytes.fromhex(sha256), 0))
    return True


def _record(block: int, pieces: bytes, length: int) -> bytes:
    return _RECORD.pack(INCREMENT_MAGIC, _RECORD.size - 8, block, pieces, length)


def _difference(old: bytearray, new: bytes) -> tuple[int, bytes]:
    starts = [n for n in range(0, len(new), PIECE) if new[n : n + PIECE] != old[n : n + PIECE]]
    compressor = zstandard.ZstdCompressor(dict_data=_dictionary(old, starts), write_checksum=True)
    frame = compressor.compress(b"".join(new[at : at + PIECE] for at in starts))
    return sum(1 << at // PIECE for at in starts), frame
