"""Stage 4: which table a stray belongs to, and whether its rows were still in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from ...fileformat import contents
from ...fileformat.pages import INDEX_INTERIOR, Cell, leaf_ref
from ...fileformat.records import Key
from ...fileformat.trees import Table, Tree
from ...progress import Progress
from ..survey.examination import Examination, holds_history
from ..survey.identity import Identity, Rows
from ..survey.scans import Scan, within
from .candidates import Candidate, best_without_overlap
from .liveness import continuing, is_live
from .owners import Owners
from .strays import Stray, Strays

CUT = "it runs into the damage on a torn page"
IN_FREE_SPACE = "it lies in what seems to be free space on a torn page"
NO_TABLE = "it fits no known table"
NOT_LISTED = "the table's index does not list it, so it was probably deleted"
MAYBE_DELETED = "its page may be a freed one, so it may be deleted or out of date"
OTHER_VERSION = "the table holds another version of it"
NO_ORDER = "its place in the table depends on a collation that only the app has"
NO_PLACE = "no damaged part of the table explains it"
MISFIT = "it does not fit the columns or the key range of its page"
REFUSED = "SQLite refuses it"
WAS_LIVE = (CUT, *contents.FAULTS, MISFIT, f"{REFUSED}: NOT NULL", f"{REFUSED}: CHECK")
"""How the reason starts, for a row that nothing shows to be deleted or replaced."""


@dataclass(slots=True)
class Aside:
    ref: int
    table: Table | None
    reason: str


@dataclass
class Placement:
    candidates: dict[Tree, list[Candidate]] = field(default_factory=lambda: defaultdict(list))
    """In key order."""
    singles: dict[Tree, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Rows that only SQLite can put in their place."""
    aside: list[Aside] = field(default_factory=list)
    torn: set[int] = field(default_factory=set)
    renumbered: set[int] = field(default_factory=set)
    """Those of the singles whose rowid another writer took."""
    rejected: dict[Tree, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """Rows that were reached or chosen, and why they are to be set aside after all."""

    @property
    def unexplained(self) -> bool:
        """Whether sound pages hold rows that no destroyed page accounts for."""
        doubted = (
            row.ref
            for row in self.aside
            if row.reason in (NOT_LISTED, NO_PLACE, MAYBE_DELETED, OTHER_VERSION)
        )
        return any(ref >> 20 not in self.torn for ref in chain(doubted, *self.singles.values()))


def place(exam: Examination, progress: Progress) -> Placement:
    return _Placer(exam).run(progress)


class _Placer:
    def __init__(self, exam: Examination) -> None:
        self._exam, self._image, self._identity = (
            exam,
            exam.image,
            Identity(exam.survey, exam.mixed),
        )
        self._lookup, self._strays = self._identity.lookup, Strays(exam)
        self._result = Placement(torn=self._strays.torn)
        self._candidates: dict[Scan, list[Candidate]] = defaultdict(list)
        self._stale: set[Scan] = set()
        """Tables of which an out-of-date page was seen, so that others are to be feared."""
        self._owners = Owners(exam)

    def run(self, progress: Progress) -> Placement:
        undecided = []
        for stray in self._strays:
            progress("Placing stray pages", stray.page, self._image.page_count)
            if freed := self._owners.freed_from(stray):
                self._stale.update(freed)
            elif len(scans := self._owners.by_evidence(stray, self._strays.is_pinned)) > 1:
                undecided.append((stray.page, scans))
            else:
                self._consider(stray, scans)
        # Looks come second, once the pages that an index could place have shown them.
        for page, scans in undecided:
            if again := self._strays.at(page):
                self._consider(again, self._owners.by_looks(again, scans))
        for scan, candidates in self._candidates.items():
            self._settle(scan, candidates)
        return self._result

    def _set_aside(self, refs: Iterable[int], scan: Scan | None, reason: str) -> None:
        table = scan.tree if scan and isinstance(scan.tree, Table) else None
        self._result.aside += [Aside(ref, table, reason) for ref in refs]

    def _consider(self, stray: Stray, scans: list[Scan]) -> None:
        cells = stray.rows.cells
        refs = [leaf_ref(stray.page)] if stray.node else [cell.ref for cell in cells]
        if scans and holds_history(scans[0]) and self._owners.are_one(scans):
            self._set_aside((cell.ref for cell in stray.cut), scans[0], CUT)
            for scan in scans:
                self._offer(scan, stray)
        elif not scans:
            if stray.not_freed or self._exam.schema.damaged:
                self._set_aside(refs, None, NO_TABLE)
                self._set_aside((cell.ref for cell in stray.cut), None, CUT)
        elif any(
            holds_history(scan) and (scan.holes or stray.not_freed) for scan in scans
        ) and not any(self._identity.holds_copy(scan, stray.rows.sample()) for scan in scans):
            names = ", ".join(sorted(scan.tree.name for scan in scans))
            self._set_aside(refs, None, f"it could belong to any of {names}")
            self._set_aside((cell.ref for cell in stray.cut), None, CUT)

    def _offer(self, scan: Scan, stray: Stray) -> None:
        tree, (data, cells) = scan.tree, stray.rows
        if not tree.ordered:
            refs = [leaf_ref(stray.page)] if stray.node else [cell.ref for cell in cells]
            self._set_aside(refs if scan.holes else (), scan, NO_ORDER)
            return
        bounds = self._strays.bounds(stray, tree)
        if not stray.node:
            listed = self._listed_among_freed(scan, stray)
            self._offer_cells(scan, stray, [*listed, *cells], bounds)
            return
        first, last = (tree.key(self._image, cells[n], data) for n in (0, -1))
        position = None if last < first else self._lookup.gap(scan, first, last)
        if position is None:
            self._overlapping(scan, stray)
            return
        leaf = self._candidate(scan, stray, leaf_ref(stray.page), position, (first, last), bounds)
        leaf.rows = len(stray.node.pointers)
        if leaf.parent_agrees and leaf.fills_hole and self._owners.has_listed_sibling(stray, scan):
            return
        leaf.in_index = self._identity.listed(scan, stray.rows)
        if leaf.in_index and leaf.parent_agrees:
            self._owners.note_listed(stray, scan)
        if leaf.in_index is False:
            self._stale.add(scan)

    def _listed_among_freed(self, scan: Scan, stray: Stray) -> list[Cell]:
        data = stray.rows.data
        pairs = [(c, self._identity.listed(scan, Rows(data, [c]))) for c in stray.maybe_freed]
        self._set_aside((cell.ref for cell, listed in pairs if listed is None), scan, IN_FREE_SPACE)
        return [cell for cell, listed in pairs if listed]

    def _candidate(
        self,
        scan: Scan,
        stray: Stray,
        ref: int,
        position: int,
        keys: tuple[Key, Key],
        bounds: tuple[Key, Key],
    ) -> Candidate:
        tree = scan.tree
        holes = [
            hole
            for hole in scan.holes_at(position)
            if any(within(tree, hole.low, key, key, hole.high) for key in keys)
        ]
        own = stray.hole is not None and stray.hole[1] in holes
        agrees = own or (stray.parent is not None and within(tree, bounds[0], *keys, bounds[1]))
        # A leaf that was destroyed where it stood cannot also lie elsewhere, except as a copy.
        fills_hole = own or any(
            not (scan.is_one_leaf(hole) and hole.destroyed) or stray.displaced for hole in holes
        )
        candidate = Candidate(ref, position, *keys, stray.not_freed, agrees, fills_hole)
        candidate.displaced, candidate.in_hole = stray.displaced and not own, bool(holes)
        candidate.foreign = stray.is_foreign_to(scan)
        if agrees and stray.node:
            # Most leaves end on their bound, and a store may have millions of them.
            candidate.low, candidate.high = (
                bounds[0],
                keys[1] if keys[1] == bounds[1] else bounds[1],
            )
        self._candidates[scan].append(candidate)
        return candidate

    def _offer_cells(
        self, scan: Scan, stray: Stray, cells: list[Cell], bounds: tuple[Key, Key]
    ) -> None:
        data = stray.rows.data
        for cell in reversed(cells):
            key = scan.tree.key(self._image, cell, data)
            position = self._lookup.gap(scan, key, key)
            if position is None or not scan.tree.fits(self._image.types(cell, data)):
                self._lone_row(scan, stray, cell)
                continue
            candidate = self._candidate(scan, stray, cell.ref, position, (key, key), bounds)
            candidate.in_index = self._identity.listed(scan, Rows(data, [cell]))
            if cell.kind == INDEX_INTERIOR:
                candidate.low = candidate.high = key

    def _overlapping(self, scan: Scan, stray: Stray) -> None:
        """The page shares keys with what was reached: a copy, or from another time."""
        if not stray.not_freed and not scan.holes:
            return
        for cell in self._image.cells(leaf_ref(stray.page))[1]:
            self._lone_row(scan, stray, cell)

    def _lone_row(self, scan: Scan, stray: Stray, cell: Cell) -> None:
        data, tree = stray.rows.data, scan.tree
        held = self._lookup.payload_at(scan, tree.key(self._image, cell, data))
        if held == data[cell.body : cell.local_end]:
            if not stray.displaced:
                self._stale.add(scan)
            return
        if stray.node:
            self._stale.add(scan)
        if not stray.not_freed:
            return
        listed = self._identity.listed(scan, Rows(data, [cell]))
        if not tree.fits(self._image.types(cell, data)):
            self._set_aside([cell.ref], scan, MISFIT)
        elif held is not None:
            self._set_aside([cell.ref], scan, OTHER_VERSION)
        elif listed and not stray.is_foreign_to(scan):
            self._result.singles[tree].append(cell.ref)
        else:
            self._set_aside([cell.ref], scan, NOT_LISTED if listed is False else NO_PLACE)

    def _all_in_index(self, scan: Scan, candidate: Candidate) -> bool | None:
        if candidate.rows > 1:  # So far only a sample was looked up.
            data, cells = self._image.cells(candidate.ref, typed=False)
            answers = {self._identity.listed(scan, Rows(data, [cell])) for cell in cells}
            candidate.in_index = False if False in answers else True if True in answers else None
        return candidate.in_index

    def _settle(self, scan: Scan, offered: list[Candidate]) -> None:
        stale = scan in self._stale or bool(best_without_overlap(offered)[1])
        live = {c for c in offered if is_live(c, stale, partial(self._all_in_index, scan, c))}
        if scan.tree.by_rowid and len(live) < len(offered):
            apart, _ = best_without_overlap([c for c in offered if c.in_index is not False])
            live.update(continuing(scan.holes, apart, live))
        for c in offered:
            if c not in live and (c.not_freed or (c.in_hole and c.in_index is not False)):
                doubt = MAYBE_DELETED if c.in_hole else NO_PLACE
                self._set_aside([c.ref], scan, NOT_LISTED if c.in_index is False else doubt)
        chosen, rivals = best_without_overlap([c for c in offered if c in live])
        self._result.candidates[scan.tree] = chosen
        for rival in rivals:
            kept = set()
            for candidate in rival.overlapped_in(chosen):
                data, cells = self._image.cells(candidate.ref)
                kept |= {(cell.rowid, data[cell.body : cell.local_end]) for cell in cells}
            data, cells = self._image.cells(rival.ref)
            differing = [c for c in cells if (c.rowid, data[c.body : c.local_end]) not in kept]
            self._set_aside((cell.ref for cell in differing), scan, MAYBE_DELETED)
