"""Stage 4 as a whole: place pages, and where their ages are mixed, single rows as well."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...fileformat.trees import Table
from ...progress import Progress
from ..survey.examination import Examination, holds_history
from .entries import Entries
from .gleaning import glean
from .losses import Loss, loss_of
from .placement import place
from .plan import Plan, make_plan


class Planned(NamedTuple):
    exam: Examination
    """With what placement has shown of the pages' ages."""
    plan: Plan
    losses: dict[Table, Loss]
    entries: Entries


def plan_of(exam: Examination, progress: Progress) -> Planned:
    placement = place(exam, progress)
    accounted_for = exam.freelist.sound and not exam.schema.may_lack_tables
    if not exam.mixed and placement.unexplained and accounted_for:
        return plan_of(replace(exam, mixed=True), progress)
    plan = make_plan(exam, placement)
    if exam.mixed:
        plan = make_plan(exam, glean(exam, placement, plan, progress))
    loads = {table: plan.loads[table] for table in exam.schema.catalog.tables}
    entries = Entries(exam, {t: replace(load.scan, content=load.refs) for t, load in loads.items()})
    losses = {
        table: loss_of(exam, table, load, entries)
        for table, load in loads.items()
        if holds_history(load.scan)
    }
    return Planned(exam, plan, losses, entries)
