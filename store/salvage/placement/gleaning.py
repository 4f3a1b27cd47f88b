"""Where pages of different ages are mixed, look at every row that the plan leaves out.

The freelist, the header and each index page may then be older than the rows that they deny.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...fileformat import contents
from ...fileformat.pages import TABLE_INTERIOR, Cell, leaf_ref
from ...fileformat.records import Key
from ...fileformat.seams import is_spliced
from ...fileformat.trees import Table
from ...progress import Progress
from ..survey.examination import Examination, holds_history
from ..survey.identity import Identity, Rows
from ..survey.scans import Scan
from .fates import Facts, Fate, Held, fate_of
from .losses import Loss, gaps
from .placement import MAYBE_DELETED, MISFIT, NOT_LISTED, OTHER_VERSION, Aside, Placement
from .plan import Plan


class _Offer(NamedTuple):
    cell: Cell
    facts: Facts
    name: object
    """What tells it from another row under the same rowid."""


def glean(exam: Examination, first: Placement, plan: Plan, progress: Progress) -> Placement:
    """`plan` is what came of the `first` placement, which judged whole pages."""
    result = Placement(first.candidates, torn=first.torn)
    identity, image = Identity(exam.survey, mixed=True), exam.image
    tables = {scan: _Table(exam, identity, plan, scan, result) for scan in exam.scans}
    taken, read = {c.ref for chosen in first.candidates.values() for c in chosen}, set()
    for page in (*exam.survey.unclaimed(), *image.spares):
        progress("Looking for newer rows", min(page, image.page_count), image.page_count)
        data, node = image.node(page)
        if not node or node.kind == TABLE_INTERIOR or page in exam.schema.stray_pages:
            continue
        if (
            node.pointers
            and leaf_ref(page) not in taken
            and image.format.is_sound(page, data, node)
        ):
            rows = Rows(data, image.format.cells(page, data, node))
            for scan in _owners(identity, rows.sample(), exam.schema.may_lack_tables):
                tables[scan].read(rows, free=page in exam.freelist.pages or page in image.spares)
                read.add(page)
    result.aside += [row for row in first.aside if row.ref >> 20 not in read]
    for tree, refs in first.singles.items():
        result.singles[tree] += [ref for ref in refs if ref >> 20 not in read]
    for table in tables.values():
        table.settle()
    return result


def _owners(identity: Identity, rows: Rows, unknown_tables: bool) -> list[Scan]:
    """One table, or twins that hold the same rows; none if it cannot be told."""
    scans = identity.fitting(rows)
    if not any(map(holds_history, scans)):
        return []
    if (scans := identity.by_index(scans, rows))[1:]:
        scans = [scan for scan in scans if identity.holds_copy(scan, rows)] or scans
    scans = identity.by_looks(scans, rows)
    if not all(identity.are_mirrors(scans[0], other) for other in scans[1:]):
        return []
    usable = (scan for scan in scans if holds_history(scan) and scan.tree.ordered)
    return [scan for scan in usable if not identity.is_unlike(scan, rows, unknown_tables)]


class _Table:
    """Gathers the versions of each of one table's rows, and enters the best in the result."""

    def __init__(
        self, exam: Examination, identity: Identity, plan: Plan, scan: Scan, result: Placement
    ) -> None:
        assert isinstance(scan.tree, Table)
        self._exam, self._image, self._identity, self._result = exam, exam.image, identity, result
        self._scan, self._table, self._spills = scan, scan.tree, plan.survey.chains.spills
        load = plan.loads[scan.tree]
        self._held, self._loss = replace(scan, content=load.refs), Loss(gaps(load))
        self._offers: dict[Key, list[_Offer]] = defaultdict(list)
        # An open end of the tree says nothing of how far it went, but the pages put there do.
        open_ended = any(hole.high is None for hole in scan.holes)
        self._horizon = self._table.by_rowid and identity.lookup.highest(
            self._held if open_ended else scan
        )

    def read(self, rows: Rows, free: bool) -> None:
        # Most free pages are what they seem, and a few of their rows show it.
        if not free or any(self._offers_on(rows.sample(), free)):
            for key, offer in self._offers_on(rows, free):
                self._offers[key].append(offer)

    def _offers_on(self, rows: Rows, free: bool) -> Iterator[tuple[Key, _Offer]]:
        table, (data, cells) = self._table, rows
        newest = table.by_rowid and (cells[-1].rowid or 0) > self._horizon
        header, page = self._image.header, cells[0].page
        newest = newest or (
            header.back_sound and header.page_count < page <= self._image.page_count
        )
        for cell in cells:
            if not table.fits(self._image.types(cell, data)):
                self._result.aside += [] if free else [Aside(cell.ref, table, MISFIT)]
                continue
            key, name, held = (
                table.key(self._image, cell, data),
                self._name(cell, data),
                Held.NOTHING,
            )
            if found := self._identity.lookup.row_at(self._held, key):
                if _start(*found) == _start(cell, data):
                    continue
                held = Held.OTHER_VERSION if self._name(*found) == name else Held.OTHER_ROW
            listed = self._identity.listed(self._scan, Rows(data, [cell]))
            facts = Facts(held, listed, free, newest, self._loss.may_hold(key))
            if fate_of(facts, stale_freelist=self._exam.stale_freelist) is not Fate.DROP:
                yield key, _Offer(cell, facts, name)

    def _name(self, cell: Cell, data: bytes) -> object:
        key = self._table.own_key
        values = self._image.values(cell, data, max(key) + 1) if key else []
        return tuple(values[at] for at in key if at < len(values))

    def settle(self) -> None:
        # From where two writers gave out the same rowids, each one's index lacks the other's.
        fork = min((k for k, offers in self._offers.items() if _is_contested(offers)), default=None)
        rejected = self._result.rejected[self._table]
        for ref in (ref for ref in self._held.content if ref >> 20 in self._spills):
            data, cells = self._image.cells(ref, typed=False)
            spliced = (c.ref for c in cells if c.spills and is_spliced(self._image, c, data))
            rejected |= dict.fromkeys(spliced, contents.SPLICED)
        for key in sorted(self._offers, reverse=True):
            self._choose(key, forked=fork is not None and key >= fork)

    def _choose(self, key: Key, forked: bool) -> None:
        result, table, taken = self._result, self._table, dict[object, bytes]()
        offers = [(self._fault(offer), offer) for offer in self._offers[key]]
        for fault, (cell, facts, name) in sorted(offers, key=_rank):
            start = _start(cell, self._image.page(cell.page))
            if name in taken:
                same = taken[name] == start
                facts = Facts(Held.SAME if same else Held.OTHER_VERSION, free=facts.free)
            elif taken and facts.held is Held.NOTHING:
                facts = facts._replace(held=Held.OTHER_ROW)
            if forked and not facts.free:
                facts = facts._replace(in_index=facts.in_index or None)
            fate = fate_of(facts, stale_freelist=self._exam.stale_freelist)
            if fate is Fate.DROP:
                continue
            if fate is Fate.ASIDE or fault:
                doubt = NOT_LISTED if facts.in_index is False else MAYBE_DELETED
                doubt = doubt if fate is Fate.ASIDE else fault
                reason = OTHER_VERSION if facts.held is Held.OTHER_VERSION else doubt
                result.aside.append(Aside(cell.ref, table, reason))
                continue
            taken[name] = start
            result.singles[table].append(cell.ref)
            if fate is Fate.RENUMBER:
                result.renumbered.add(cell.ref)
            if fate is Fate.REPLACE and (found := self._identity.lookup.row_at(self._held, key)):
                result.rejected[table][found[0].ref] = OTHER_VERSION

    def _fault(self, offer: _Offer) -> str:
        cell, data = offer.cell, self._image.page(offer.cell.page)
        fault, pages, _ = contents.judge(self._image, cell, data)
        if fault or not pages:
            return fault
        is_new_row = offer.facts.held is not Held.OTHER_VERSION
        if offer.facts.free and is_new_row and any(self._exam.survey.owners[p] for p in pages):
            return contents.SHARED_CHAIN
        return contents.SPLICED if is_spliced(self._image, cell, data) else ""


def _start(cell: Cell, data: bytes) -> bytes:
    return data[cell.body : cell.local_end]


def _rank(judged: tuple[str, _Offer]) -> tuple[bool, ...]:
    fault, (_, facts, _) = judged
    return bool(fault), facts.free, not facts.in_index, not facts.newest


def _is_contested(offers: list[_Offer]) -> bool:
    live = [offer for offer in offers if not offer.facts.free]
    return len({o.name for o in live}) > 1 or any(o.facts.held is Held.OTHER_ROW for o in live)
