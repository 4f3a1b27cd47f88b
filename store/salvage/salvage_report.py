"""What a salvage saved and what it lost. Field names are those of `--json`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

KeyValues = tuple[int | float | str | None, ...]
"""A rowid or a primary key. A blob stands as `x'…'`."""


@dataclass(frozen=True)
class KeyRange:
    """Rows with keys strictly between these may be lost. None is no bound."""

    after: KeyValues | None
    before: KeyValues | None


@dataclass(frozen=True)
class TableReport:
    name: str
    rows_saved: int
    read_in_place: int
    put_back: int
    set_aside: int
    lost: int | None
    """Not counting those set aside. None if rows may be lost and no index says how many."""
    lost_ranges: tuple[KeyRange, ...] = ()
    orphans: int = 0
    filled_from_backup: int = 0
    invented: tuple[KeyValues, ...] = ()
    lost_at_least: int = 0
    """`lost`, or where that is unknown, the rows that an index shows to be lost."""


@dataclass(frozen=True)
class WalReport:
    commits_applied: int
    commits_lost: int
    left_out: str | None
    """Why, if it was."""
    usable_by_force: bool = False
    """Whether `wal="use"` would apply it."""


@dataclass(frozen=True)
class PageMap:
    page_size: int
    page_count: int
    damaged: tuple[tuple[int, int], ...]
    """Runs of pages, first and last."""
    put_back: tuple[tuple[int, int], ...]
    free: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Salvage:
    source: Path
    output: Path
    aside: Path | None
    """The database of partial and unplaced rows, if there are any."""
    verified: bool
    problems: tuple[str, ...]
    """What verification found."""
    schema: Literal["intact", "recovered", "partial", "donor", "none"]
    schema_from: Path | None
    rows_saved: int
    rows_set_aside: int
    lossless: bool
    """Whether no row is known or suspected to be missing from the output."""
    tables: tuple[TableReport, ...]
    wal: WalReport | None
    rebuilt: tuple[str, ...]
    left_to_app: tuple[str, ...]
    notes: tuple[str, ...]
    pages: PageMap
    summary: str = ""
    next_action: str | None = None
    donor_fits: bool = True
    """False if a table stayed empty because rows fit none of the donor's definitions."""
