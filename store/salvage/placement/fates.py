"""Where pages of different ages are mixed: what becomes of one row that no tree reaches."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Held(Enum):
    """What the table has under a row's key."""

    NOTHING, SAME, OTHER_VERSION, OTHER_ROW = range(4)


class Fate(Enum):
    DROP, ASIDE, INSERT, REPLACE, RENUMBER = range(5)


class Facts(NamedTuple):
    held: Held
    in_index: bool | None = None
    """False only by an index page that is newer than the row."""
    free: bool = False
    """The freelist names its page, or a later version of that page exists."""
    newest: bool = False
    """Its page lies past the header's count, or has rowids past all that the tree knows of."""
    in_gap: bool = False


def fate_of(row: Facts, *, stale_freelist: bool) -> Fate:
    """A row is dropped only as a copy, or if it lies on a free page and nothing speaks for it."""
    newer = row.newest and (stale_freelist or not row.free)
    otherwise = Fate.DROP if row.free else Fate.ASIDE
    if row.held is Held.SAME:
        return Fate.DROP
    if row.held is Held.OTHER_VERSION:
        return Fate.REPLACE if newer and row.in_index is not False else otherwise
    if row.in_index is False:
        return otherwise
    if row.in_index or newer or row.in_gap or not row.free:
        return Fate.INSERT if row.held is Held.NOTHING else Fate.RENUMBER
    return Fate.ASIDE if row.newest else Fate.DROP
