"""Say what a file that is no SQLite database seems to be."""

from __future__ import annotations

import os
import zlib
from typing import BinaryIO

from ..fs.system import read_at

MAGIC = b"SQLite format 3\0"
_SIGNATURES = {
    b"\x28\xb5\x2f\xfd": "a zstd archive (unpack it with `zstd -d`)",
    b"\x1f\x8b": "a gzip archive (unpack it with `gunzip`)",
    b"PK\x03\x04": "a zip archive",
    b"\xfd7zXZ": "an xz archive",
    b"%PDF": "a PDF document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x7fELF": "a program",
    b"\x37\x7f\x06": "a SQLite WAL (name its database instead)",
    b"\xd9\xd5\x05\xf9": "a SQLite journal (name its database instead)",
    b"** This file contains an SQLite 2": "a SQLite 2 database",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
}
ONLY_ZEROS = "seems to hold only zeros"
_SAMPLE, _SAMPLES = 4096, 16
TEXT_BYTES = bytes([9, 10, 13, 27, *range(32, 127), *range(0x80, 0xC0), *range(0xC2, 0xF5)])


def what_it_seems(file: BinaryIO) -> str | None:
    """The rest of a sentence that starts with "it"; None if it may be a damaged database."""
    size = file.seek(0, os.SEEK_END)
    starts = range(0, size, max(_SAMPLE, size // _SAMPLES))
    sample = b"".join(read_at(file.fileno(), _SAMPLE, start) for start in starts)
    if not sample:
        return "is empty"
    if sample.startswith(MAGIC):
        return None
    for signature, name in _SIGNATURES.items():
        if sample.startswith(signature):
            return f"seems to be {name}"
    if not any(sample):
        return ONLY_ZEROS
    if not sample.translate(None, TEXT_BYTES):
        return "seems to be JSON text" if sample.lstrip()[:1] in b"{[" else "seems to be text"
    if len(sample) >= 512 and len(zlib.compress(sample)) >= len(sample):
        return "seems to be encrypted (as by SQLCipher) or random; only its app's key can open it"
    return None
