"""Which tree a stray page belongs to: by hard evidence first, then by the looks of its rows."""

from __future__ import annotations

from collections.abc import Callable

from ...fileformat.freelist import CHILD, mapped
from ...fileformat.records import NULL
from ..survey.examination import Examination, holds_history
from ..survey.identity import Rows, narrowed
from ..survey.survey import Walk, within
from .strays import Stray

_DEEPEST = 8


class Owners:
    def __init__(self, seen: Examination) -> None:
        self._seen, self._image, self._identity = seen, seen.image, seen.identity
        self._parents: dict[int, Walk] = {}
        """The table of each unreached interior page, once an index has listed a row under it."""

    def has_listed_sibling(self, stray: Stray, walk: Walk) -> bool:
        return (
            stray.sure and stray.parent is not None and self._parents.get(stray.parent[0]) is walk
        )

    def note_listed(self, stray: Stray, walk: Walk) -> None:
        if stray.sure and stray.parent and stray.node:
            self._parents[stray.parent[0]] = walk

    def freed_from(self, stray: Stray) -> list[Walk]:
        """If it may be a freed page, and touches no hole: the tables that it could be from."""
        if stray.sure or not stray.node:
            return []
        data, cells = rows = stray.sample
        walks = self._identity.fitting(rows)
        for walk in filter(holds_history, walks):
            if not walk.tree.ordered:
                return []
            for key in (walk.tree.key(self._image, cell, data) for cell in (cells[0], cells[-1])):
                at = self._identity.lookup.gap(walk, key, key)
                if at is not None and walk.holes_at(at):
                    return []
        return walks

    def by_evidence(self, stray: Stray, in_bounds: Callable[[Stray, Walk], bool]) -> list[Walk]:
        if stray.hole and not stray.displaced and not stray.node:
            return [stray.hole[0]]
        rows = stray.sample
        walks = fitting = self._identity.fitting(rows)
        if not any(map(holds_history, walks)):
            return walks[:1]
        for walk in walks:
            if self.has_listed_sibling(stray, walk) and in_bounds(stray, walk):
                return [walk]
        kind, parent = mapped(self._image, stray.page)
        if kind == CHILD and not stray.displaced:
            walks = narrowed(walks, lambda walk: self._is_under(walk, parent))
        walks = self._identity.by_index(walks, rows)
        if stray.sure and not stray.displaced:
            walks = narrowed(walks, lambda walk: self._has_room(walk, rows))
        if len(walks) > 1:
            return walks
        if self._is_unlike(walks[0], rows):
            return []
        if len(fitting) > 1:
            self._identity.profile(walks[0]).learn(rows.cells[-1:], rows.data)
        return walks

    def by_looks(self, stray: Stray, walks: list[Walk]) -> list[Walk]:
        rows = stray.sample
        walks = self._identity.by_looks(walks, rows)
        width = max(len(cell.types) for cell in rows.cells)
        walks = narrowed(walks, lambda walk: len(walk.tree.allowed) == width)
        # The column that stands for the rowid is stored as NULL, which an ordinary one seldom is.
        walks = narrowed(walks, lambda walk: NULL in walk.tree.allowed)
        return [] if len(walks) == 1 and self._is_unlike(walks[0], rows) else walks

    def are_one(self, walks: list[Walk]) -> bool:
        """Twins that hold the same rows may each take the page, if they lack them."""
        return all(self._identity.are_mirrors(walks[0], other) for other in walks[1:])

    def _is_under(self, walk: Walk, page: int) -> bool:
        """By the pointer map, which still leads up through pages that are lost."""
        for _ in range(_DEEPEST):
            if page == walk.tree.root or self._seen.survey.walk_of(page) is walk:
                return True
            kind, page = mapped(self._image, page) if page <= self._image.page_count else (0, 0)
            if kind != CHILD:
                break
        return False

    def _has_room(self, walk: Walk, rows: Rows) -> bool:
        """Whether a hole could have had these rows under it."""
        if not holds_history(walk) or not walk.tree.ordered:
            return not all(map(walk.is_one_leaf, walk.holes))
        keys = sorted(walk.tree.key(self._image, cell, rows.data) for cell in rows.cells)
        at = self._identity.lookup.gap(walk, keys[0], keys[-1])
        return at is not None and any(
            within(walk.tree, hole.low, keys[0], keys[-1], hole.high)
            and not (walk.is_one_leaf(hole) and hole.destroyed)
            for hole in walk.holes_at(at)
        )

    def _is_unlike(self, walk: Walk, rows: Rows) -> bool:
        """Rows of a table that is unknown or dropped may still fit loosely typed columns."""
        usual = any(walk.tree.fits_well(self._image.types(c, rows.data)) for c in rows.cells)
        unknown_tables = self._seen.schema.damaged and not self._seen.schema.donor
        if (usual and not unknown_tables) or self._identity.listed(walk, rows):
            return False
        profile = self._identity.profile(walk)
        if not profile.known:
            return not usual
        return profile.surprise(rows.cells, rows.data) > usual
