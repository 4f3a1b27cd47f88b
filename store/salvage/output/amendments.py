"""Rows that the user asks for beyond the store's own: a backup's, and invented parents."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import apsw

from ...conversations.orphans import stub_parents
from ...fileformat.trees import Table
from ..placement.losses import gaps, rows_by_index
from ..placement.plan import Plan
from ..survey.examination import Examination
from .filling import fill


@dataclass
class Amendments:
    seen: Examination
    plan: Plan
    backup: apsw.Connection | None
    wants_stubs: bool
    filled: Counter[Table] = field(default_factory=Counter)
    invented: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __call__(self, db: apsw.Connection) -> dict[Table, int]:
        encoding, catalog = self.seen.image.encoding, self.seen.schema.catalog
        for table in catalog.tables:
            load = self.plan.loads[table]
            own = not table.derived and not table.name.startswith("sqlite_")
            whole = rows_by_index(self.seen, table) == load.in_place + load.put_back
            if self.backup and own and load.walk.hit and not whole:
                lacking = gaps(load), set(load.doubted)
                self.filled[table] = fill(db, self.backup, table, *lacking, encoding)
        if self.wants_stubs:
            with db:
                self.invented, self.notes = stub_parents(db, catalog, encoding)
        return {t: self.filled[t] + len(self.invented.get(t.name, ())) for t in catalog.tables}
