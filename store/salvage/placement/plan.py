"""What goes into each tree of the output, once survey and placement have had their say."""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...fileformat.contents import OVERWRITTEN
from ...fileformat.pages import is_whole_leaf, parts_of
from ...fileformat.records import BLOB, TEXT, Key
from ...fileformat.trees import Index, Table, Tree
from ...text import counted
from ..survey.examination import Examination, holds_history
from ..survey.survey import Scan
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
    doubted: list[Key] = field(default_factory=list)
    """The keys of the rows that were set aside."""
    in_place: int = 0
    put_back: int = 0

    @property
    def damaged(self) -> bool:
        return self.scan.damaged or bool(self.put_back)


@dataclass
class Plan:
    loads: dict[Tree, Load]
    aside: list[Aside]
    notes: list[str]


def make_plan(exam: Examination, placement: Placement) -> Plan:
    plan = Plan({}, list(placement.aside), [])
    plainly = any(
        looks.plainly for w in exam.scans if not w.naturally_odd for _, looks in w.suspects
    )
    damaged = exam.damaged or bool(placement.torn) or plainly
    for tree, scan in exam.survey.scans.items():
        if tree.root == 1 or (isinstance(tree, Index) and not tree.needs_app):
            continue
        if holds_history(scan):
            _weigh_suspects(scan, damaged, plan)
        load = plan.loads[tree] = Load(scan, placement.candidates.get(scan, []))
        load.in_place = scan.rows
        load.put_back = sum(candidate.rows for candidate in load.candidates)
        if not load.candidates and not scan.rejected_cells:
            load.refs = scan.content
        for ref, found in _in_key_order(load) if load.refs is not scan.content else ():
            kept, dropped = _without_rejected(exam, load, ref, plan)
            load.refs.extend(kept)
            load.put_back -= dropped if found else 0
            load.in_place -= 0 if found else dropped
        for ref in placement.singles.get(scan, ()):
            for cell in exam.image.cells(ref)[1]:
                load.singles += _without_rejected(exam, load, cell.ref, plan)[0]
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
    found = ((candidate.position, candidate.ref, True) for candidate in load.candidates)
    reached = ((position, ref, False) for position, ref in enumerate(load.scan.content))
    return (item[1:] for item in heapq.merge(found, reached, key=lambda item: item[0]))


def _without_rejected(exam: Examination, load: Load, ref: int, plan: Plan) -> tuple[list[int], int]:
    """What is left of a reference, and how many of its rows were set aside."""
    scan, (page, start, _) = load.scan, parts_of(ref)
    rejected_cells = scan.rejected_cells.get(page)
    if not rejected_cells or not (is_whole_leaf(ref) or start in rejected_cells):
        return [ref], 0
    data, cells = exam.image.cells(ref)
    load.doubted += [scan.tree.key(exam.image, c, data) for c in cells if c.start in rejected_cells]
    if holds_history(scan) and isinstance(scan.tree, Table):
        plan.aside += [
            Aside(c.ref, scan.tree, rejected_cells[c.start])
            for c in cells
            if c.start in rejected_cells
        ]
    kept = [cell.ref for cell in cells if cell.start not in rejected_cells]
    node = exam.image.node(page)[1]
    return kept, (len(node.pointers) if node and not start else 1) - len(kept)
