"""Stage 4: which table a stray belongs to, and whether its rows were still in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...fileformat.pages import INDEX_INTERIOR, Cell, leaf_ref
from ...fileformat.records import Key
from ...fileformat.trees import Table
from ...progress import Progress
from ..survey.examination import Examination, holds_history
from ..survey.identity import Rows
from ..survey.survey import Walk, within
from .finds import Find, best_without_overlap
from .liveness import sift
from .owners import Owners
from .strays import Stray, Strays

CUT = "it runs into the damage on a torn page"
REMNANT = "it lies in what seems to be free space on a torn page"
NO_TABLE = "it fits no known table"
NOT_LISTED = "the table's index does not list it, so it was probably deleted"
MAYBE_DELETED = "its page may be a freed one, so it may be deleted or out of date"
OTHER_VERSION = "the table holds another version of it"
NO_ORDER = "its place in the table depends on a collation that only the app has"
NO_PLACE = "no damaged part of the table explains it"
MISFIT = "it does not fit the columns or the key range of its page"


@dataclass(slots=True)
class Aside:
    ref: int
    table: Table | None
    reason: str


@dataclass
class Placement:
    finds: dict[Walk, list[Find]] = field(default_factory=lambda: defaultdict(list))
    """In key order."""
    singles: dict[Walk, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Rows that only SQLite can put in their place."""
    aside: list[Aside] = field(default_factory=list)
    torn: set[int] = field(default_factory=set)


def place(seen: Examination, progress: Progress) -> Placement:
    return _Placer(seen).run(progress)


class _Placer:
    def __init__(self, seen: Examination) -> None:
        self._seen, self._image, self._identity = seen, seen.image, seen.identity
        self._lookup, self._strays = seen.identity.lookup, Strays(seen)
        self._result = Placement(torn=self._strays.torn)
        self._candidates: dict[Walk, list[Find]] = defaultdict(list)
        self._stale: set[Walk] = set()
        """Tables of which an out-of-date page was seen, so that others are to be feared."""
        self._owners = Owners(seen)

    def run(self, progress: Progress) -> Placement:
        undecided = []
        for stray in self._strays:
            progress("Placing stray pages", stray.page, self._image.page_count)
            if freed := self._owners.freed_from(stray):
                self._stale.update(freed)
            elif len(walks := self._owners.by_evidence(stray, self._strays.is_pinned)) > 1:
                undecided.append((stray.page, walks))
            else:
                self._consider(stray, walks)
        # Looks come second, once the pages that an index could place have shown them.
        for page, walks in undecided:
            if again := self._strays.at(page):
                self._consider(again, self._owners.by_looks(again, walks))
        for walk, finds in self._candidates.items():
            self._settle(walk, finds)
        return self._result

    def _set_aside(self, refs: Iterable[int], walk: Walk | None, reason: str) -> None:
        table = walk.tree if walk and isinstance(walk.tree, Table) else None
        self._result.aside += [Aside(ref, table, reason) for ref in refs]

    def _consider(self, stray: Stray, walks: list[Walk]) -> None:
        cells = stray.rows.cells
        refs = [leaf_ref(stray.page)] if stray.node else [cell.ref for cell in cells]
        if walks and holds_history(walks[0]) and self._owners.are_one(walks):
            self._set_aside((cell.ref for cell in stray.cut), walks[0], CUT)
            for walk in walks:
                self._offer(walk, stray)
        elif not walks:
            if stray.sure or self._seen.schema.damaged:
                self._set_aside(refs, None, NO_TABLE)
                self._set_aside((cell.ref for cell in stray.cut), None, CUT)
        elif any(holds_history(walk) and (walk.holes or stray.sure) for walk in walks) and not any(
            self._identity.holds_copy(walk, stray.rows.sample()) for walk in walks
        ):
            names = ", ".join(sorted(walk.tree.name for walk in walks))
            self._set_aside(refs, None, f"it could belong to any of {names}")
            self._set_aside((cell.ref for cell in stray.cut), None, CUT)

    def _offer(self, walk: Walk, stray: Stray) -> None:
        tree, (data, cells) = walk.tree, stray.rows
        if not tree.ordered:
            refs = [leaf_ref(stray.page)] if stray.node else [cell.ref for cell in cells]
            self._set_aside(refs if walk.holes else (), walk, NO_ORDER)
            return
        bounds = self._strays.bounds(stray, tree)
        if not stray.node:
            listed = self._listed_remnants(walk, stray)
            self._offer_cells(walk, stray, [*listed, *cells], bounds)
            return
        first, last = (tree.key(self._image, cells[n], data) for n in (0, -1))
        position = None if last < first else self._lookup.gap(walk, first, last)
        if position is None:
            self._overlapping(walk, stray)
            return
        find = self._find(walk, stray, leaf_ref(stray.page), position, (first, last), bounds)
        find.rows = len(stray.node.pointers)
        if find.vouched and find.expected and self._owners.has_listed_sibling(stray, walk):
            return
        find.listed = self._identity.listed(walk, stray.rows)
        if find.listed and find.vouched:
            self._owners.note_listed(stray, walk)
        if find.listed is False:
            self._stale.add(walk)

    def _listed_remnants(self, walk: Walk, stray: Stray) -> list[Cell]:
        answers = [self._identity.listed(walk, Rows(stray.rows.data, [c])) for c in stray.remnants]
        pairs = list(zip(stray.remnants, answers, strict=True))
        self._set_aside((cell.ref for cell, listed in pairs if listed is None), walk, REMNANT)
        return [cell for cell, listed in pairs if listed]

    def _find(
        self,
        walk: Walk,
        stray: Stray,
        ref: int,
        position: int,
        keys: tuple[Key, Key],
        bounds: tuple[Key, Key],
    ) -> Find:
        tree = walk.tree
        holes = [
            hole
            for hole in walk.holes_at(position)
            if any(within(tree, hole.low, key, key, hole.high) for key in keys)
        ]
        own = stray.hole is not None and stray.hole[1] in holes
        vouched = own or (stray.parent is not None and within(tree, bounds[0], *keys, bounds[1]))
        # A leaf that was destroyed where it stood cannot also lie elsewhere, except as a copy.
        expected = own or any(
            not (walk.is_one_leaf(hole) and hole.destroyed) or stray.displaced for hole in holes
        )
        find = Find(ref, position, *keys, sure=stray.sure, vouched=vouched, expected=expected)
        find.displaced, find.in_hole = stray.displaced and not own, bool(holes)
        find.foreign = stray.is_foreign_to(walk)
        if vouched and stray.node:
            find.bounds = bounds
        self._candidates[walk].append(find)
        return find

    def _offer_cells(
        self, walk: Walk, stray: Stray, cells: list[Cell], bounds: tuple[Key, Key]
    ) -> None:
        data = stray.rows.data
        for cell in reversed(cells):
            key = walk.tree.key(self._image, cell, data)
            position = self._lookup.gap(walk, key, key)
            if position is None or not walk.tree.fits(self._image.types(cell, data)):
                self._lone_row(walk, stray, cell)
                continue
            find = self._find(walk, stray, cell.ref, position, (key, key), bounds)
            find.listed = self._identity.listed(walk, Rows(data, [cell]))
            if cell.kind == INDEX_INTERIOR:
                find.bounds = (key, key)

    def _overlapping(self, walk: Walk, stray: Stray) -> None:
        """The page shares keys with what was reached: a copy, or from another time."""
        if not stray.sure and not walk.holes:
            return
        for cell in self._image.cells(leaf_ref(stray.page))[1]:
            self._lone_row(walk, stray, cell)

    def _lone_row(self, walk: Walk, stray: Stray, cell: Cell) -> None:
        data, tree = stray.rows.data, walk.tree
        held = self._lookup.payload_at(walk, tree.key(self._image, cell, data))
        if held == data[cell.body : cell.local_end]:
            if not stray.displaced:
                self._stale.add(walk)
            return
        if stray.node:
            self._stale.add(walk)
        if not stray.sure:
            return
        listed = self._identity.listed(walk, Rows(data, [cell]))
        if not tree.fits(self._image.types(cell, data)):
            self._set_aside([cell.ref], walk, MISFIT)
        elif held is not None:
            self._set_aside([cell.ref], walk, OTHER_VERSION)
        elif listed and not stray.is_foreign_to(walk):
            self._result.singles[walk].append(cell.ref)
            self._vet(walk, cell.ref)
        else:
            self._set_aside([cell.ref], walk, NOT_LISTED if listed is False else NO_PLACE)

    def _settle(self, walk: Walk, finds: list[Find]) -> None:
        stale = walk in self._stale or bool(best_without_overlap(finds)[1])
        believed, doubted = sift(self._seen, walk, finds, stale)
        for find in doubted:
            if find.sure or (find.in_hole and find.listed is not False):
                doubt = MAYBE_DELETED if find.in_hole else NO_PLACE
                self._set_aside([find.ref], walk, NOT_LISTED if find.listed is False else doubt)
        chosen, rivals = best_without_overlap(believed)
        self._result.finds[walk] = chosen
        for find in chosen:
            self._vet(walk, find.ref)
        self._set_rivals_aside(walk, chosen, rivals)

    def _set_rivals_aside(self, walk: Walk, chosen: list[Find], rivals: list[Find]) -> None:
        for rival in rivals:
            kept = set()
            for find in rival.overlapped_in(chosen):
                data, cells = self._image.cells(find.ref)
                kept |= {(cell.rowid, data[cell.body : cell.local_end]) for cell in cells}
            data, cells = self._image.cells(rival.ref)
            differing = [c for c in cells if (c.rowid, data[c.body : c.local_end]) not in kept]
            self._set_aside((cell.ref for cell in differing), walk, MAYBE_DELETED)

    def _vet(self, walk: Walk, ref: int) -> None:
        survey, page = self._seen.survey, ref >> 20
        data, node = self._image.node(page)
        if ref == leaf_ref(page) and node:
            survey.vet(
                walk, page, data, node.kind, survey.large_cells(walk, page, data, node) or ()
            )
        else:
            for cell in self._image.cells(ref)[1]:
                survey.vet(walk, page, data, cell.kind, [cell.start])
