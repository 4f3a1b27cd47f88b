"""A brief look at a table's leaf, which clears nearly all. Any doubt is for the full look.

This sees every row of a store, so it is written for speed.
"""

from __future__ import annotations

from .pages import NODE_HEADER, TABLE_LEAF, Format, shorts
from .records import varint
from .sectors import SECTOR, TEXT_AS_ASCII


def plain_leaf(
    layout: Format, data: bytes, low: bytes, high: bytes
) -> tuple[int, list[int]] | None:
    """The number of rows and where those start that spill, if nothing about the page is odd.

    The rowids must run from above `low` to `high`. These are spelled as varints of one length,
    which is then that of all between them.
    """
    kind, first_free, count, content_start, fragments = NODE_HEADER.unpack_from(data)
    if kind != TABLE_LEAF or not 0 < 6 * count <= layout.usable - 8:
        return None
    starts, width, most, spilling = shorts(count)(data, 8), len(high), layout.most_in_table, []
    room = layout.usable - content_start - fragments - count * (width + 1)
    if first_free:
        room -= layout.freed(data, first_free)
    try:
        for start in starts:
            if (size := data[start]) < 128:
                room -= size
                continue
            if (second := data[start + 1]) < 128:
                size, at = (size << 7) + second - 0x4000, start + 2
            else:
                size, at = varint(data, start)
            if size > most:
                spilling.append(start)
                size = layout.local_size(size, kind) + 4
            elif size + width >= SECTOR:
                sectors = data[at + -at % SECTOR : (at + width + size) & -SECTOR : 8]
                if not sectors.translate(TEXT_AS_ASCII).isascii():
                    return None
            room -= at + size - start - 1
        first, last = starts[0] + 1, starts[-1] + 1
        while data[first - 1] > 127:
            first += 1
        while data[last - 1] > 127:
            last += 1
    except IndexError:
        return None
    as_promised = low < data[first : first + width] <= data[last : last + width] == high
    return (count, spilling) if as_promised and not room else None
