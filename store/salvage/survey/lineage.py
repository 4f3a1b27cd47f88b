"""Is a WAL this database's, and is it older or newer? `laid` is the file with the WAL over it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import apsw

from ...errors import StoremendError
from ...fileformat.header import Header
from ...fileformat.image import Image
from ...fileformat.pages import TABLE_INTERIOR
from ...fileformat.trees import Index
from ...fs.fileset import FileSet
from ...sql.integrity import DAMAGE
from ...sql.outdated.wal_age import Frames, is_outdated
from .examination import Examination, holds_history
from .identity import Rows

_PAGES_COMPARED, _ROWS_COMPARED = 400, 8
_TELLING_BYTES = 16


def foreign_header(file: Header, laid: Header) -> str:
    if not (file.back_sound and laid.back_sound and file.schema_cookie):
        return ""
    if file.encoding != laid.encoding:
        return "its text has another encoding"
    if file.application_id and file.application_id != laid.application_id:
        return "it names another application"
    return ""


def is_older(files: FileSet, main: BinaryIO, wal: BinaryIO, plain: Image, laid: Image) -> bool:
    old, new = plain.header, laid.header
    if not (old.front_sound and old.back_sound and new.back_sound and old.schema_cookie):
        return False
    # Only auto-vacuum and VACUUM, which counts as a change of schema, make a file smaller.
    shrunk = laid.page_count < min(old.page_count, plain.page_count) and not old.auto_vacuum
    if new.schema_cookie < old.schema_cookie + shrunk:
        return True
    with suppress(StoremendError, OSError, apsw.Error, *DAMAGE):
        return bool((frames := Frames(wal)).sizes) and is_outdated(files, main, frames)
    return False


def _sample(pages: Collection[int], last: int) -> list[int]:
    chosen = sorted(page for page in pages if 1 < page <= last)
    return chosen[:: 1 + len(chosen) // _PAGES_COMPARED]


class Kinship(NamedTuple):
    """The WAL's leaves, by what the file alone has under their keys."""

    same: int
    different: int
    absent: int

    @property
    def is_kin(self) -> bool:
        return self.same > self.different

    @property
    def is_contained(self) -> bool:
        """But for the few rows that may have been edited or deleted since."""
        return self.same > 4 * (self.different + self.absent)


def kinship(alone: Examination, laid: Image, pages: Collection[int]) -> Kinship:
    identity, votes = alone.identity, Counter[bool | None]()
    for page in _sample(pages, laid.page_count):
        data, node = laid.node(page)
        if node and node.pointers and node.kind != TABLE_INTERIOR:
            cells = [
                c
                for c in laid.format.cells(page, data, node)
                if c.types and c.size >= _TELLING_BYTES
            ]
            rows = Rows(data, cells[:: 1 + len(cells) // _ROWS_COMPARED])
            scans = identity.by_looks(identity.fitting(rows), rows)
            answers = {
                identity.lookup.has(scan, cell, data)
                for scan in scans
                if holds_history(scan) or isinstance(scan.tree, Index)
                for cell in rows.cells
            }
            if answers:
                votes[True if True in answers else False if False in answers else None] += 1
    return Kinship(votes[True], votes[False], votes[None])


def has_taken(plain: Image, laid: Image, pages: Collection[int]) -> bool:
    """Whether a checkpoint has copied these frames to the file, which may have gone on since."""
    sample = _sample(pages, plain.page_count)
    same = sum(plain.page(page) == laid.page(page) for page in sample)
    return laid.page_count <= plain.page_count and 10 * same >= max(1, len(sample))
