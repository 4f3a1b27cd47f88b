"""Find the live cells of a torn page, and leave its deleted ones alone.

Live cells and freeblocks fill a page without a gap from the start of its content to its end.
So the search works back from the end, and stops at the first gap that damage does not explain:
whatever lies below that is a remnant in unallocated space.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import contents
from .image import Image
from .pages import INDEX_INTERIOR, TABLE_LEAF, Cell, Node
from .records import Text, decode, read_header, to_varint
from .sectors import SECTOR, ZEROS, is_noise, is_wrecked

Fits = Callable[[list[int]], bool]
_FRAGMENT = 3
_NO_CHANCE = 20
"""Shorter cells turn up by chance among the bytes of others."""


class Carved(NamedTuple):
    whole: list[Cell]
    cut: list[Cell]
    """Cells that run into the damage."""
    maybe_freed: list[Cell]
    """Whole cells inside what looks like a freeblock, which may be an old look."""


def carve(
    image: Image, page: int, data: bytes, kind: int, fits: Fits, columns: int, node: Node | None
) -> Carved:
    """`node` is the page's header, if that survives; `columns` the most that a row can have."""
    listed = [c for c in image.format.cells(page, data, node) if c.types] if node else []
    listed = [cell for cell in listed if fits(cell.types)]
    found = {cell.start: cell for cell in _candidates(image, page, data, kind, fits, columns)}
    if node and listed and node.content_start <= min(cell.start for cell in listed):
        free = list(image.format.freeblocks(data, node.first_free))
        found = {
            start: cell
            for start, cell in found.items()
            if start >= node.content_start and not any(a <= start < b for a, b in free)
        }
    live = _joined(listed, _live(image, data, found, trust_freeblocks=True))
    either = _joined(live, _live(image, data, found, trust_freeblocks=False))
    whole, cut = _split_at_damage(image, data, live)
    return Carved(
        whole, cut, [c for c in _split_at_damage(image, data, either)[0] if c not in live]
    )


def _joined(cells: list[Cell], more: list[Cell]) -> list[Cell]:
    apart = [new for new in more if not any(c.start < new.end and new.start < c.end for c in cells)]
    return sorted([*cells, *apart], key=lambda cell: cell.start)


def _candidates(
    image: Image, page: int, data: bytes, kind: int, fits: Fits, columns: int
) -> list[Cell]:
    """Every record header whose size stands just before it, as a cell's would."""
    longest = 1 + 3 * columns
    sizes = b"[\2-%s]" % re.escape(bytes([min(longest, 255)]))
    found = []
    for match in re.finditer(sizes, data[: image.format.usable]):
        body = match.start()
        if not (header := read_header(data, body)) or not fits(header[0]):
            continue
        size = to_varint(header[2])
        for rowid_bytes in range(1, 10) if kind == TABLE_LEAF else (0,):
            start = body - rowid_bytes - len(size)
            if start > 0 and data.startswith(size, start):
                start -= 4 if kind == INDEX_INTERIOR else 0
                cell = image.format.cell(page, data, start, kind)
                if cell and cell.body == body and not _is_chance(image, cell, data):
                    found.append(cell)
    return found


def _is_chance(image: Image, cell: Cell, data: bytes) -> bool:
    """Noise now and then parses as a cell, but not as one whose text reads."""
    sector = data[cell.body - cell.body % SECTOR :][:SECTOR]
    texts = (v for v in decode(data[cell.body : cell.local_end]) if isinstance(v, Text))
    return is_noise(sector) and any(
        "\ufffd" in t[:64].decode(image.encoding, "replace")[:-1] for t in texts
    )


def _freeblock_end(image: Image, data: bytes, at: int) -> int:
    """Where a freeblock that starts here would end, or 0. The list after it must be sound too."""
    blocks = list(image.format.freeblocks(data, at))
    if blocks and not any(data[blocks[-1][0] : blocks[-1][0] + 2]):
        return blocks[0][1]
    return 0


def _heads_linking_to(data: bytes, following: int) -> dict[int, list[int]]:
    """Whatever looks like the head of a freeblock before that one, by where the block would end."""
    heads = defaultdict(list)
    for match in re.finditer(
        rb"(?=%s(?!\0[\0-\3])..)" % re.escape(following.to_bytes(2)), data, re.S
    ):
        at = match.start()
        if at > 7 and not data.startswith(ZEROS, at - at % SECTOR):
            heads[at + int.from_bytes(data[at + 2 : at + 4])].append(at)
    return heads


def _live(image: Image, data: bytes, found: dict[int, Cell], trust_freeblocks: bool) -> list[Cell]:
    live, edge, linking = list[Cell](), image.format.usable, _heads_linking_to(data, 0)
    runs, ending = _runs(found.values())

    def likelihood(cell: Cell) -> tuple[int, ...]:
        # A new cell is written over the tail of a freed one, whose head then still looks right.
        if cell.end - cell.start >= _NO_CHANCE:
            return 1, len(cell.types), cell.start
        lowest, gaps = runs[cell.start]
        return 0, -lowest, cell.end - gaps

    def is_inside_a_cell(at: int) -> bool:
        """Numbers and overflow pointers often look like a freeblock's head."""
        attested = (c for c in found.values() if c.end in found or c.end == image.format.usable)
        return any(cell.start - 4 < at < cell.end for cell in attested)

    while True:
        ends = range(edge - _FRAGMENT, edge + 1)
        touching = [cell for end in ends for cell in ending[end]]
        # A freeblock wins over cells, for merging leaves deleted ones intact inside it.
        heads = sorted(at for end in ends for at in linking[end] if not is_inside_a_cell(at))
        if heads and (trust_freeblocks or not touching):
            adjoined = [at for at in heads if ending[at]] or heads  # Others are left from earlier.
            start = adjoined[0 if trust_freeblocks else -1]
            edge, linking = start, _heads_linking_to(data, start)
            continue
        if not touching:
            nearest = max((c for c in found.values() if c.end <= edge), key=_end, default=None)
            if not nearest or not _damage_between(image, data, nearest, edge):
                return live
            touching = ending[nearest.end]
        live.append(max(touching, key=likelihood))
        edge = live[-1].start


def _runs(cells: Iterable[Cell]) -> tuple[dict[int, tuple[int, int]], dict[int, list[Cell]]]:
    """By start, how far down adjoining cells lead and over how many loose bytes; cells by end."""
    runs: dict[int, tuple[int, int]] = {}
    ending: dict[int, list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell.start):
        onward = (
            (runs[below.start][0], runs[below.start][1] + gap)
            for gap in range(_FRAGMENT + 1)
            for below in ending[cell.start - gap]
        )
        runs[cell.start] = min(onward, default=(cell.start, 0))
        ending[cell.end].append(cell)
    return runs, ending


def _end(cell: Cell) -> int:
    return cell.end


def _damage_between(image: Image, data: bytes, cell: Cell, edge: int) -> bool:
    sectors = range(cell.start - cell.start % SECTOR, edge - SECTOR + 1, SECTOR)
    return image.lacks(cell.page, cell.start, edge) or any(
        is_wrecked(data[at : at + SECTOR]) for at in sectors
    )


def _split_at_damage(image: Image, data: bytes, cells: list[Cell]) -> tuple[list[Cell], list[Cell]]:
    """A cell is vouched for by what starts where it ends. If nothing does, its tail is suspect."""
    whole, cut, usable = list[Cell](), list[Cell](), image.format.usable
    for cell, following in zip(cells, [*(c.start for c in cells[1:]), usable], strict=False):
        last_sector = (cell.end - 1) // SECTOR * SECTOR
        followed = following < usable and 0 <= following - cell.end <= _FRAGMENT
        followed = followed or any(
            _freeblock_end(image, data, cell.end + gap) for gap in range(_FRAGMENT + 1)
        )
        if cell.end > following:
            sound = False
        elif followed or last_sector <= cell.start:
            sound = True
        elif following == usable and usable - cell.end <= _FRAGMENT:
            sound = True  # Nothing can follow; its contents are judged like any other cell's.
        else:
            sound = not is_wrecked(data[last_sector : last_sector + SECTOR])
            sound = sound and contents.reads_cleanly(image, cell, data, last_sector)
        (whole if sound else cut).append(cell)
    return whole, cut
