"""The rows of commits that follow a bad frame of the WAL."""

from __future__ import annotations

from ...fileformat.pages import TABLE_INTERIOR
from ...fileformat.trees import Table
from ..survey.examination import holds_history
from ..survey.identity import Rows
from ..survey.sources import Source
from .placement import Aside

AFTER_BAD_FRAME = "it was committed after a bad frame of the WAL"


def rows_of_lost_commits(source: Source) -> list[Aside]:
    """They cannot be applied, for they build on the bad frame; but they can be read."""
    exam, image, found = source.exam, source.lost_commits, []
    if not (exam and image and source.wal):
        return []
    for page in sorted(source.wal.lost_offsets):
        data, node = image.node(page)
        if not node or node.kind == TABLE_INTERIOR or not image.format.is_sound(page, data, node):
            continue
        rows = Rows(data, image.format.cells(page, data, node))
        fitting = exam.identity.fitting(rows.sample())
        owner = exam.survey.scan_of(page)
        scans = [owner] if owner and owner in fitting else fitting
        scans = exam.identity.by_looks(exam.identity.by_index(scans, rows.sample()), rows.sample())
        if page > 1 and (any(map(holds_history, scans)) or (not scans and not owner)):
            table = scans[0].tree if len(scans) == 1 else None
            found += [
                Aside(cell.ref, table if isinstance(table, Table) else None, AFTER_BAD_FRAME)
                for cell in rows.cells
                if not any(exam.identity.holds_copy(scan, Rows(data, [cell])) for scan in scans)
            ]
    return found
