"""Tell, without writing, whether the damage has spared every table."""

from __future__ import annotations

from ..fileformat.trees import Table
from ..fs.fileset import FileSet
from ..progress import silent
from .placement.losses import rows_by_index
from .placement.placement import place
from .placement.plan import make_plan
from .survey.sources import open_source


def tables_are_intact(files: FileSet) -> bool:
    with open_source(files, "auto", (), silent) as source:
        seen = source.seen
        if not seen or seen.schema.damaged or source.may_lack_commits:
            return False
        for walk in seen.walks:
            assert isinstance(walk.tree, Table)
            if walk.hit or walk.suspects or (rows_by_index(seen, walk.tree) or 0) > walk.rows:
                return False
        plan = make_plan(seen, place(seen, silent))
        return not plan.aside and not any(load.singles for load in plan.loads.values())
