"""What goes into each tree of the output, once survey and placement have had their say."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat

from ...fileformat.contents import OVERWRITTEN
from ...fileformat.pages import is_whole_leaf, parts_of
from ...fileformat.records import BLOB, TEXT
from ...fileformat.trees import Index, Table, Tree
from ...text import counted
from ..survey.examination import Examination, holds_history
from ..survey.scans import Scan
from ..survey.survey import Survey
from .candidates import Candidate
from .placement import Aside, Placement


@dataclass(eq=False)
class Load:
    """The rows of one tree."""

    scan: Scan
    candidates: list[Candidate]
    refs: array[int] = field(default_factory=lambda: array("Q"))
    """To be copied, in key order."""
    singles: list[int] = field(default_factory=list)
    """To be inserted by SQL."""
    in_place: int = 0
    put_back: int = 0
    unreadable: int = 0
    """Rows that their page lists, and that cannot even be set aside."""

    @property
    def damaged(self) -> bool:
        return self.scan.damaged or bool(self.put_back or self.singles)


@dataclass
class Plan:
    loads: dict[Tree, Load]
    aside: list[Aside]
    notes: list[str]
    survey: Survey
    """With the strays that were placed."""
    torn: set[int]
    renumbered: set[int] = field(default_factory=set)

    @property
    def unused_pages(self) -> int:
        """About how many of the store's pages are free, destroyed or left out."""
        placed = sum(is_whole_leaf(c.ref) for load in self.loads.values() for c in load.candidates)
        return self.survey.owners[1:-2].count(0) - placed


def make_plan(exam: Examination, placement: Placement) -> Plan:
    refs = {tree: [c.ref for c in found] for tree, found in placement.candidates.items()}
    for tree, singles in placement.singles.items():
        refs[tree] = [*refs.get(tree, ()), *singles]
    survey = exam.survey.with_cells(refs, placement.rejected)
    plan = Plan({}, list(placement.aside), [], survey, placement.torn)
    plan.renumbered, scans = placement.renumbered, survey.scans.values()
    steady = (scan for scan in scans if holds_history(scan) and not scan.naturally_odd)
    damaged = exam.schema.damaged or bool(placement.torn) or any(scan.damaged for scan in scans)
    damaged = damaged or any(looks.plainly for scan in steady for _, looks in scan.suspects)
    for tree, scan in survey.scans.items():
        if tree.root == 1 or (isinstance(tree, Index) and not tree.needs_app):
            continue
        if holds_history(scan):
            _weigh_suspects(scan, damaged, plan)
        load = plan.loads[tree] = Load(scan, placement.candidates.get(tree, []))
        load.in_place = scan.rows
        load.put_back = sum(candidate.rows for candidate in load.candidates)
        if not load.candidates and not scan.rejected_cells:
            load.refs = scan.content
        for ref, found in _in_key_order(load) if load.refs is not scan.content else ():
            if ref >> 20 not in scan.rejected_cells:
                load.refs.append(ref)
                continue
            kept, dropped = _without_rejected(exam, load, ref, plan)
            load.refs.extend(kept)
            load.put_back -= dropped if found else 0
            load.in_place -= 0 if found else dropped
        for ref in placement.singles.get(tree, ()):
            load.singles += _without_rejected(exam, load, ref, plan)[0]
    return plan


def _weigh_suspects(scan: Scan, damaged: bool, plan: Plan) -> None:
    """Values that only look overwritten: healthy data can too, if the app stores such things."""
    for kind, odds in ((TEXT, 1), (BLOB, 4)):
        suspects = [
            cell
            for cell, looks in scan.suspects
            if looks.overwritten & kind and (damaged or looks.plainly)
        ]
        natural = sum(count for kinds, count in scan.naturally_odd.items() if kinds & kind)
        if odds * natural < len(suspects):
            for cell in suspects:
                scan.rejected_cells[cell.page].setdefault(cell.start, OVERWRITTEN)
        elif suspects and damaged:
            plan.notes.append(
                f"{scan.tree.name} keeps {counted(len(suspects), 'row')} that may be overwritten "
                "in part, because other values there hold zeros or noise by nature"
            )


def _in_key_order(load: Load) -> Iterator[tuple[int, bool]]:
    content, done = load.scan.content, 0
    for stray in load.candidates:
        yield from zip(content[done : stray.position], repeat(False))
        yield stray.ref, True
        done = max(done, stray.position)
    yield from zip(content[done:], repeat(False))


def _without_rejected(exam: Examination, load: Load, ref: int, plan: Plan) -> tuple[list[int], int]:
    """What is left of a reference, and how many of its rows were set aside."""
    tree, (page, start, _) = load.scan.tree, parts_of(ref)
    why = load.scan.rejected_cells.get(page)
    if not why or not (is_whole_leaf(ref) or start in why):
        return [ref], 0
    cells = exam.image.cells(ref)[1]
    if holds_history(load.scan) and isinstance(tree, Table):
        plan.aside += [
            Aside(cell.ref, tree, why[cell.start]) for cell in cells if cell.start in why
        ]
    kept = [cell.ref for cell in cells if cell.start not in why]
    node = exam.image.node(page)[1]
    listed = len(node.pointers) if node and not start else 1
    load.unreadable += listed - len(cells)
    return kept, listed - len(kept)
