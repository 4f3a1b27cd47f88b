"""Which pages are free, so that deleted rows stay deleted, and which are pointer maps."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence

from .image import Image

# The kinds of entry in a pointer map.
ROOT, FREE, FIRST_OVERFLOW, LATER_OVERFLOW, CHILD = 1, 2, 3, 4, 5


def map_page_of(page: int, usable: int, lock_page: int) -> int:
    """The pointer map that describes a page; a pointer map's is itself."""
    span = usable // 5 + 1
    first = (page - 2) // span * span + 2
    return first + (first == lock_page)


def pointer_maps(image: Image) -> Iterator[int]:
    if image.header.auto_vacuum:
        for page in range(2, image.page_count + 1, image.format.usable // 5 + 1):
            yield page + (page == image.lock_page)


def mapped(image: Image, page: int) -> tuple[int, int]:
    """A page's kind and parent by the pointer map; zeros where there is none, or it is hit."""
    if not image.header.auto_vacuum or page < 3:
        return 0, 0
    holder = map_page_of(page, image.format.usable, image.lock_page)
    if holder >= page:
        return 0, 0
    kind, parent = struct.unpack_from(">BI", image.page(holder), 5 * (page - holder - 1))
    sound = parent == 0 if kind in (ROOT, FREE) else kind <= CHILD and 0 < parent < 2**28
    return (kind, parent) if sound else (0, 0)


def _trunk(image: Image, page: int) -> tuple[int, tuple[int, ...]] | None:
    """The next trunk and the leaves, if the page could be a trunk."""
    if not 1 < page <= image.page_count:
        return None
    data = image.page(page)
    following, count = struct.unpack_from(">II", data)
    # A truncated file's freelist still names the pages that were cut off.
    last = max(image.page_count, min(image.header.page_count, 2**28))
    if following > last or count > image.format.usable // 4 - 2 or image.lacks(page, 0, 8):
        return None
    leaves = struct.unpack_from(f">{count}I", data, 8)
    if leaves and (min(leaves) < 2 or max(leaves) > last or len(set(leaves)) < count):
        return None
    return following, leaves


class Freelist:
    def __init__(self, image: Image, unclaimed: Iterable[int], in_use: Sequence[int]) -> None:
        self._image = image
        self.pages: set[int] = set()
        self.trunks: set[int] = set()
        header = image.header
        self.broken_at = self._follow(header.first_trunk)
        """The page that should have been a trunk, or 0."""
        self.sound = (
            header.back_sound and not self.broken_at and len(self.pages) == header.free_pages
        )
        """Whether the header and the list agree."""
        self.complete = self.sound
        """Whether every free page is known."""
        if not self.sound:
            self._adopt_lost_trunks(unclaimed, in_use)

    def _follow(self, page: int) -> int:
        while page and page not in self.pages and (trunk := _trunk(self._image, page)):
            self.pages.update((page, *trunk[1]))
            self.trunks.add(page)
            page = trunk[0]
        return page

    def _adopt_lost_trunks(self, unclaimed: Iterable[int], in_use: Sequence[int]) -> None:
        """Find the trunks that a ruined header or an earlier trunk no longer leads to."""
        trunks, listed = {}, set[int]()
        for page in unclaimed:
            if page not in self.pages and (trunk := _trunk(self._image, page)) and trunk[1]:
                used = sum(leaf < len(in_use) and in_use[leaf] > 0 for leaf in trunk[1])
                if not used:
                    trunks[page] = trunk[0]
                    listed.update(trunk[1])
        header, had_any = self._image.header, bool(self.pages)
        heads = trunks.keys() - trunks.values() - listed
        ended = [not self._follow(head) for head in sorted(heads)]
        if header.back_sound and len(self.pages) == header.free_pages:
            self.complete = True
        elif header.back_sound and header.free_pages:
            self.complete = False
        else:  # No count to go by: one unbroken chain is the best sign there is.
            self.complete = all(ended) and len(ended) + had_any <= 1
        self.sound = self.sound and not heads
