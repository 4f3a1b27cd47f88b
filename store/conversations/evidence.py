"""What a salvage knows of the rows that it could not save. It hands on values, never pages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Remnant(NamedTuple):
    """What is left of a row that was live, and that its table now lacks."""

    rowid: int | None
    values: Mapping[str, Any]
    """The columns that are known whole, from index entries and from the row's own cell."""
    cut: Mapping[str, str | bytes]
    """The start of a value whose end is lost."""


class Evidence(NamedTuple):
    remnants: Callable[[str], list[Remnant]]
    """Those of the named table: one for each row, however many indexes list it."""
    may_lack: Callable[[str, Mapping[str, Any]], bool]
    """Whether damage may have taken a table's row with these values, `rowid` among them if known.

    False if the row would lie in a sound part of the table, or if a sound index does not list it.
    So a copy of a row that the user deleted is told from a copy of a lost one.
    """
    damaged: frozenset[str]
    """The tables that may lack rows."""


NO_DAMAGE = Evidence(lambda table: [], lambda table, row: False, frozenset())
