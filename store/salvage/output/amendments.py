"""Rows that the user asks for beyond the store's own: a backup's, and invented parents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import apsw

from ...conversations.orphans import links_of, stub_parents
from ...fileformat.records import Key
from ...fileformat.trees import Table
from ..placement.placement import Aside
from ..placement.planning import Planned
from ..placement.remnants import evidence_of, lacks_of
from .filling import fill


@dataclass
class Amendments:
    filled: dict[Table, set[Key]] = field(default_factory=lambda: defaultdict(set))
    invented: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def added(self, table: Table) -> int:
        return len(self.filled[table]) + len(self.invented.get(table.name, ()))


def amend(
    planned: Planned,
    backups: Sequence[apsw.Connection],
    wants_stubs: bool,
    db: apsw.Connection,
    refused: list[Aside],
) -> Amendments:
    done, encoding = Amendments(), planned.exam.image.encoding
    lacks = lacks_of(planned, refused) if backups else []
    evidence = evidence_of(lacks, {})
    with db:
        for backup in backups:
            for lack in lacks:
                if not (table := lack.table).name.startswith("sqlite_"):
                    done.filled[table].update(
                        fill(db, backup, table, lack.ranges(), evidence, encoding)
                    )
        if wants_stubs:
            done.invented, done.notes = stub_parents(db, links_of(db), encoding)
    return done
