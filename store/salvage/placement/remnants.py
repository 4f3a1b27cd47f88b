"""What is left of the rows that the output lacks, as the evidence that a repair works with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from ...conversations.evidence import Evidence, Remnant
from ...fileformat import contents
from ...fileformat.records import Key, Text, Value
from ...fileformat.trees import Table
from .losses import Gap, Loss
from .placement import CUT, MISFIT, WAS_LIVE, Aside
from .planning import Planned


def lacks_of(planned: Planned, refused: list[Aside]) -> list[Lack]:
    """One for each table that may lack rows."""
    partial = defaultdict(list)
    for row in (*planned.plan.aside, *refused):
        if row.reason.startswith(WAS_LIVE) and row.reason != MISFIT:
            partial[row.table].append(row)
    return [
        Lack(planned, table, partial[table])
        for table, loss in planned.losses.items()
        if loss.gaps or loss.unmatched or partial[table]
    ]


def evidence_of(lacks: list[Lack], filled: Mapping[Table, set[Key]]) -> Evidence:
    """`filled` holds the keys of the rows that came from backups."""
    by_name = {lack.table.name.lower(): lack for lack in lacks}

    def remnants(table: str) -> list[Remnant]:
        if not (lack := by_name.get(table.lower())):
            return []
        back = filled.get(lack.table, ())
        return [remnant for key, remnant in lack.remnants.items() if key not in back]

    def may_lack(table: str, values: Mapping[str, Any]) -> bool:
        return table.lower() in by_name and by_name[table.lower()].may_lack(values)

    return Evidence(remnants, may_lack, frozenset(lack.table.name for lack in lacks))


class Lack:
    """The rows that one table lacks."""

    def __init__(self, planned: Planned, table: Table, partial: list[Aside]) -> None:
        self.table, self._exam, self._image = table, planned.exam, planned.exam.image
        self._entries, self._load = planned.entries, planned.plan.loads[table]
        self._loss, self._known_as = planned.losses[table], cache(self._group_by)
        self._partial = {
            table.key(self._image, cell, data): replace(row, ref=cell.ref)
            for row in partial
            for data, cells in [self._image.cells(row.ref)]
            for cell in cells
        }

    def ranges(self) -> list[Gap]:
        """Those of the rowids that it may lack."""
        unmatched = {*self._loss.unmatched, *self._partial}
        return Loss(self._loss.gaps, None, unmatched).rowid_ranges() if self.table.by_rowid else []

    @cached_property
    def remnants(self) -> dict[Key, Remnant]:
        table, known = self.table, dict[Key, dict[str, Value]]()
        cut: dict[Key, dict[str, Value]] = {}
        for index in table.indexes if table.ordered else ():
            for entry in self._entries.of(index):
                if (key := index.row_key(entry)) is not None and self._is_missing(key):
                    known.setdefault(key, {}).update(self._named(index.columns_in(entry)))
        for key, row in self._partial.items():
            unlisted = self._loss.indexed is not None and key not in known
            if key is not None and self._is_missing(key) and not unlisted:
                data, (cell,) = self._image.cells(row.ref)
                whole, started = contents.what_is_left(self._image, cell, data, row.reason)
                known[key] = dict(self._named(whole)) | known.get(key, {})
                cut[key] = {c: v for c, v in self._named(started) if c not in known[key]}
        for key in known if table.rowid_alias else ():
            known[key][str(table.rowid_alias)] = key
        return {
            key: Remnant(
                key if table.by_rowid else None,
                self._plain(known[key]),
                self._plain(cut.get(key, {})),
            )
            for key in sorted(known)
        }

    def _named(self, values: dict[int, Value]) -> Iterator[tuple[str, Value]]:
        columns = self.table.columns
        return ((columns[at], value) for at, value in values.items() if at < len(columns))

    def _plain(self, values: dict[str, Value]) -> dict[str, Any]:
        encoding = self._image.encoding
        return {
            column: value.decode(encoding, "replace") if isinstance(value, Text) else value
            for column, value in values.items()
        }

    @cached_property
    def _inserted(self) -> set[Key]:
        found = map(self._image.cells, self._load.singles)
        return {self.table.key(self._image, c, data) for data, cells in found for c in cells}

    def _is_missing(self, key: Key) -> bool:
        # What is carved from a torn page may be a copy of a row that is saved.
        reached = key in self._partial and self._partial[key].reason != CUT
        return (reached or self._loss.may_hold(key)) and key not in self._inserted

    def may_lack(self, given: Mapping[str, Any]) -> bool:
        table = self.table
        by_name = {name.lower(): value for name, value in given.items()}
        values = {c: by_name[c.lower()] for c in table.columns if c.lower() in by_name}
        rowid = values.get(table.rowid_alias or "", by_name.get("rowid"))
        declared = bool(table.primary_key) and set(table.primary_key) <= set(values)
        if declared or rowid is not None:  # Other columns may have changed since the copy was made.
            links = self._exam.schema.catalog.foreign_keys[table.name]
            naming = {*table.primary_key, *(column for key in links for column in key.columns)}
            values = {column: value for column, value in values.items() if column in naming}
        # A row that is replaced under its declared key gets another rowid.
        if not declared and rowid is not None:
            values["rowid"] = rowid
        groups = self._known_as(tuple(values)).items()
        agreeing = [by for by, found in groups if tuple(values[name] for name in by) in found]
        if self._loss.indexed is not None:  # So every lost row has left a remnant.
            return any(by or not self._is_denied(values, rowid) for by in agreeing)
        return any(agreeing) or not self._is_denied(values, rowid)

    def _group_by(self, names: Iterable[str]) -> dict[tuple[str, ...], set[tuple[Any, ...]]]:
        """The remnants' values, by those of the named columns that each has."""
        groups: dict[tuple[str, ...], set[tuple[Any, ...]]] = {}
        for remnant in self.remnants.values():
            known = {"rowid": remnant.rowid, **remnant.values}
            shared = tuple(name for name in names if name in known)
            groups.setdefault(shared, set()).add(tuple(known[name] for name in shared))
        return groups

    def _is_denied(self, values: Mapping[str, Any], rowid: int | None) -> bool:
        """Whether the row would lie in a sound part of the table, or of one of its indexes."""
        table, encoding = self.table, self._image.encoding
        stored: dict[int, Value] = {
            at: Text(v.encode(encoding, "replace")) if isinstance(v := values[c], str) else v
            for at, c in enumerate(table.columns)
            if c in values
        }
        key: Key = rowid
        if table.order and stored.keys() >= set(range(table.key_columns)):
            key = table.order([stored[at] for at in range(table.key_columns)])
        if key is not None and (table.by_rowid or table.order) and not self._is_missing(key):
            return True
        return self._exam.identity.lookup.denies(table, stored)
