"""What a tree's rows look like, to tell apart trees whose columns are the same."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from ...fileformat.image import Image
from ...fileformat.pages import Cell
from ...fileformat.records import Text, decode
from .ownership import UNKNOWN
from .scans import Scan

_SAMPLED_LEAVES = 120
_FEWEST_ROWS = 4
_RARELY_NEW = 0.12
_NUMBER = re.compile(rb"[0-9]+")

Trait = tuple[int, str]


def _traits(cell: Cell, data: bytes) -> Iterator[tuple[Trait, Hashable]]:
    yield (0, "columns"), len(cell.types)
    for n, value in enumerate(decode(data[cell.body : cell.local_end], 12)):
        if value is None:
            continue
        yield (n, "class"), float if isinstance(value, int) else type(value)
        if isinstance(value, bytes):
            yield (n, "length"), len(value)
            yield (n, "magnitude"), len(value).bit_length() // 2
            start = _NUMBER.sub(b"0", value[:16])  # Counters differ from page to page.
            for length in (1, 2, 4, 8) if isinstance(value, Text) or value[:1] == b"{" else ():
                yield (n, f"first {length}"), start[:length]
        else:
            yield (n, "magnitude"), int(min(abs(value), 2**63)).bit_length() // 8


class Profile:
    def __init__(self) -> None:
        self._seen: dict[Trait, Counter[Hashable]] = defaultdict(Counter)
        self.rows = 0

    @classmethod
    def of(cls, image: Image, scan: Scan, without: int = 0) -> Profile:
        profile, step = cls(), max(1, len(scan.content) // _SAMPLED_LEAVES)
        per_leaf = max(1, _SAMPLED_LEAVES // max(1, len(scan.content)))
        for ref in scan.content[::step]:
            data, cells = image.cells(ref)
            if cells and cells[0].page != without:
                profile.learn(cells[:: max(1, len(cells) // per_leaf)][:per_leaf], data)
        return profile

    def learn(self, cells: Sequence[Cell], data: bytes) -> None:
        for cell in cells:
            self.rows += 1
            for trait, value in _traits(cell, data):
                self._seen[trait][value] += 1

    @property
    def known(self) -> bool:
        return self.rows >= _FEWEST_ROWS

    def surprise(self, cells: Sequence[Cell], data: bytes) -> float:
        """How many steady traits all of these rows break. See UNKNOWN."""
        if not self.known:
            return UNKNOWN
        broken = [
            {t for t, value in _traits(cell, data) if self._is_steady_without(t, value)}
            for cell in cells
        ]
        return len(set.intersection(*broken)) if broken else 0

    def _is_steady_without(self, trait: Trait, value: Hashable) -> bool:
        seen = self._seen.get(trait)
        if not seen or value in seen:
            return False
        # The share of values seen once estimates how often a new one turns up.
        once = list(seen.values()).count(1)
        return (once + 0.4) / seen.total() < _RARELY_NEW
