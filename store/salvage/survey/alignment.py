"""Which of a donor's columns the stored ones are, where their types rule out the donor's order.

A newer app may define a column in the middle, which an older store lacks or got at its end.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ...fileformat.records import NULL
from ...fileformat.trees import ROWID, Table

Mapped = tuple[tuple[int, int], ...]


def align(stored: Sequence[int], usual: Sequence[int], required: set[int]) -> list[int] | None:
    """The donor's column for each stored one, both given as masks; None unless one way fits."""
    everyone = tuple(range(len(usual)))

    def ways(positions: range, among: tuple[int, ...], needed: set[int]) -> list[Mapped]:
        @cache
        def onward(n: int, at: int) -> list[Mapped]:
            if n == len(positions):
                return [] if needed.intersection(among[at:]) else [()]
            if at == len(among):
                return []
            here, column = positions[n], among[at]
            fits = not stored[here] & ~usual[column]
            found = [((here, column), *rest) for rest in onward(n + 1, at + 1)] if fits else []
            return distinct(found + ([] if column in needed else onward(n, at + 1)))

        return onward(0, 0)

    def distinct(found: list[Mapped]) -> list[Mapped]:
        """Two are enough, and where a column that is always NULL goes makes no difference."""
        told = {tuple(p for p in way if stored[p[0]] != NULL): way for way in reversed(found)}
        return list(told.values())[:2]

    found = ways(range(len(stored)), everyone, required)
    for split in range(1, len(stored)) if not found else ():
        for start in ways(range(split), everyone, required):
            rest = tuple(sorted(set(everyone).difference(column for _, column in start)))
            found += [start + end for end in ways(range(split, len(stored)), rest, set())]
    found = distinct(found)
    return [column for _, column in found[0]] if len(found) == 1 else None


def store_as(table: Table, order: list[int]) -> None:
    """Describe a donor's table as the store has it. Its rows then go in by their columns' names."""
    order = [*order, *(n for n in range(len(table.columns)) if n not in order)]
    table.least_columns = 1 + max(map(order.index, table.required), default=0)
    table.columns = [table.columns[n] for n in order]
    table.allowed, table.usual = [table.allowed[n] for n in order], [table.usual[n] for n in order]
    table.own_key, table.realigned = list(map(order.index, table.own_key)), True
    for index in table.indexes:
        index.sources = [
            at if at in (None, ROWID) else order.index(at or 0) for at in index.sources
        ]
