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
from ..survey.survey import Walk
from .finds import Find
from .placement import Aside, Placement


@dataclass(eq=False)
class Load:
    """The rows of one tree."""

    walk: Walk
    finds: list[Find]
    refs: array[int] = field(default_factory=lambda: array("Q"))
    """To be copied, in key order."""
    singles: list[int] = field(default_factory=list)
    """To be inserted by SQL."""
    doubted: list[Key] = field(default_factory=list)
    """The keys of the rows that were set aside."""
    in_place: int = 0
    put_back: int = 0

    @property
    def hit(self) -> bool:
        return self.walk.hit or bool(self.put_back)


@dataclass
class Plan:
    loads: dict[Tree, Load]
    aside: list[Aside]
    notes: list[str]


def make_plan(seen: Examination, placement: Placement) -> Plan:
    plan = Plan({}, list(placement.aside), [])
    plainly = any(
        looks.plainly for w in seen.walks if not w.naturally_odd for _, looks in w.suspects
    )
    damaged = seen.hit or bool(placement.torn) or plainly
    for tree, walk in seen.survey.walks.items():
        if tree.root == 1 or (isinstance(tree, Index) and not tree.needs_app):
            continue
        if holds_history(walk):
            _weigh_suspects(walk, damaged, plan)
        load = plan.loads[tree] = Load(walk, placement.finds.get(walk, []))
        load.in_place = walk.rows
        load.put_back = sum(find.rows for find in load.finds)
        if not load.finds and not walk.doubts:
            load.refs = walk.content
        for ref, found in _in_key_order(load) if load.refs is not walk.content else ():
            kept, dropped = _without_doubts(seen, load, ref, plan)
            load.refs.extend(kept)
            load.put_back -= dropped if found else 0
            load.in_place -= 0 if found else dropped
        for ref in placement.singles.get(walk, ()):
            for cell in seen.image.cells(ref)[1]:
                load.singles += _without_doubts(seen, load, cell.ref, plan)[0]
    return plan


def _weigh_suspects(walk: Walk, damaged: bool, plan: Plan) -> None:
    """Values that only look overwritten: healthy data can too, if the app stores such things."""
    for kind, odds in ((TEXT, 1), (BLOB, 4)):
        suspects = [
            cell
            for cell, looks in walk.suspects
            if looks.overwritten & kind and (damaged or looks.plainly)
        ]
        natural = sum(count for kinds, count in walk.naturally_odd.items() if kinds & kind)
        if odds * natural < len(suspects):
            for cell in suspects:
                walk.doubts[cell.page].setdefault(cell.start, OVERWRITTEN)
        elif suspects and damaged:
            plan.notes.append(
                f"{walk.tree.name} keeps {counted(len(suspects), 'row')} that may be overwritten "
                "in part, because other values there hold zeros or noise by nature"
            )


def _in_key_order(load: Load) -> Iterator[tuple[int, bool]]:
    found = ((find.position, find.ref, True) for find in load.finds)
    reached = ((position, ref, False) for position, ref in enumerate(load.walk.content))
    return (item[1:] for item in heapq.merge(found, reached, key=lambda item: item[0]))


def _without_doubts(seen: Examination, load: Load, ref: int, plan: Plan) -> tuple[list[int], int]:
    """What is left of a reference, and how many of its rows were set aside."""
    walk, (page, start, _) = load.walk, parts_of(ref)
    doubts = walk.doubts.get(page)
    if not doubts or not (is_whole_leaf(ref) or start in doubts):
        return [ref], 0
    data, cells = seen.image.cells(ref)
    load.doubted += [walk.tree.key(seen.image, c, data) for c in cells if c.start in doubts]
    if holds_history(walk) and isinstance(walk.tree, Table):
        plan.aside += [Aside(c.ref, walk.tree, doubts[c.start]) for c in cells if c.start in doubts]
    kept = [cell.ref for cell in cells if cell.start not in doubts]
    node = seen.image.node(page)[1]
    return kept, (len(node.pointers) if node and not start else 1) - len(kept)
