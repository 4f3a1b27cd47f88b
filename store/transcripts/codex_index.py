"""The two stores in which Codex points at its rollouts, and the changes that put them in step."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import apsw

from ..apps.discovery import stores_of
from ..apps.known import APPS
from ..apps.known.codex import PROJECTION, home_of, rollout_id
from ..conversations.tables import Row, Tables
from ..fs.fileset import size_of
from ..sql.reading import reading
from ..text import command, counted
from . import dialects
from .plan import Plan
from .rollouts import Mark, Rollout, thread_of

_STATE, _TURNS, _ITEMS = "thread_history_projection_state", "thread_turns", "thread_items"
# A table, its columns of an ordinal and an offset, and 1 if that is where the record ends.
_POINTERS = (
    (_STATE, "next_rollout_ordinal", "next_rollout_byte_offset", 0),
    (_TURNS, "rollout_ordinal", "rollout_byte_offset", 0),
    (_TURNS, "rollout_end_ordinal", "rollout_end_byte_offset", 1),
)
_DAMAGE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError)


@dataclass
class Changes:
    """To one store."""

    path: Path
    home: Path
    statements: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)
    dead_paths: int = 0
    unlisted: int = 0
    stale: list[Path] = field(default_factory=list)
    """The rollouts whose projection no longer fits them."""
    forked: list[str] = field(default_factory=list)
    """The threads whose forks show no inherited turns until they are resumed."""
    only_here: int = 0
    """Items of those projections that the rollouts have lost."""


class _Store:
    """One that is missing or damaged says nothing: it has a check and a repair of its own."""

    def __init__(self, stack: ExitStack, home: Path | None, kind: str) -> None:
        path = _newest(home, kind) if home else None
        self.changes = Changes(path, home) if path and home else None
        self._tables: Tables | None = None
        try:
            if path:
                self._tables = Tables(stack.enter_context(reading(path)), path)
        except _DAMAGE:
            pass

    def has(self, table: str, *columns: str) -> bool:
        try:
            return bool(self._tables and self._tables.has(table, *columns))
        except _DAMAGE:
            self._tables = None
            return False

    def select(self, sql: str, *values: object) -> list[Row]:
        try:
            return list(self._tables.select(sql, *values)) if self._tables else []
        except _DAMAGE:
            self._tables = None
            return []

    def found(self) -> list[Changes]:
        return [self.changes] if self._tables and self.changes and self.changes.statements else []


def _newest(home: Path, kind: str) -> Path | None:
    """The stores may lie apart from the rollouts, if the settings say so."""
    real = os.path.realpath
    known = [f.path for f in stores_of(APPS["codex"]) if real(home_of(f.path.parent)) == str(home)]
    found = [
        (int(version), path.stat().st_mtime, path)
        for path in (*known, *home.glob(f"{kind}_*.sqlite"))
        if (version := path.stem.removeprefix(f"{kind}_")).isdecimal() and path.is_file()
    ]
    return Path(real(max(found)[2])) if found else None


class Threads(_Store):
    def __init__(self, stack: ExitStack, home: Path | None) -> None:
        super().__init__(stack, home, "state")

    def row(self, rollout: Path) -> Row:
        rows = self.select("SELECT * FROM threads WHERE id = ?", thread_of(rollout))
        return rows[0] if rows else {}

    def copies_among(self, rollouts: Iterable[Path]) -> dict[Path, Path]:
        """Each spare file of a rollout, with the one in use: as listed, or else the longest."""
        files: dict[str, list[Path]] = defaultdict(list)
        for path in dict.fromkeys(rollouts):
            files[rollout_id(path)].append(path)
        copies: dict[Path, Path] = {}
        for alike in (alike for alike in files.values() if alike[1:]):
            stored = os.path.realpath(str(self.row(alike[0]).get("rollout_path")))
            ranks = [(str(p) == stored, str(p) == f"{stored}.zst", size_of(p), p) for p in alike]
            in_use = max(ranks)[-1]
            copies |= {path: in_use for path in alike if path != in_use}
        return copies

    def compare(self, rollouts: list[Path], mended: set[Path]) -> None:
        """Every thread needs a row, and every row a path that leads to its rollout."""
        if not (self.changes and self.has("threads", "id", "rollout_path")):
            return
        rows = self.select("SELECT id, rollout_path FROM threads")
        listed = {row["id"]: str(row["rollout_path"]) for row in rows}
        present, unlisted = set(map(str, rollouts)), []
        by_name = {path.name.removesuffix(".zst"): path for path in rollouts}
        for thread, path in {thread_of(path): path for path in rollouts}.items():
            if (stored := listed.get(thread)) is None:
                unlisted.append(path)
            elif stored not in present and not any(map(os.path.exists, (stored, f"{stored}.zst"))):
                path = by_name.get(stored.replace("\\", "/").rpartition("/")[2], path)
                self.changes.dead_paths += 1
                self.changes.statements.append(
                    ("UPDATE threads SET rollout_path = ? WHERE id = ?", (str(path), thread))
                )
        listable = any(path in mended or _would_be_listed(path) for path in unlisted)
        if listable and self.has("backfill_state", "status", "last_watermark"):
            scan = "UPDATE backfill_state SET status = 'pending', last_watermark = NULL"
            if self.select("SELECT 1 FROM backfill_state WHERE status = 'complete'"):
                self.changes.unlisted = len(unlisted)
                self.changes.statements.append((scan, ()))


def _would_be_listed(path: Path) -> bool:
    body = dialects.first_record(path, "codex").get("payload")
    return isinstance(body, dict) and body.get("id") == thread_of(path)


class Projection(_Store):
    def __init__(self, stack: ExitStack, home: Path | None) -> None:
        super().__init__(stack, home, "thread_history")
        self._pointers = [p for p in _POINTERS if self.has(p[0], "thread_id", *p[1:3])]

    def marks(self, rollout: Path) -> Mapping[tuple[int, Mark], None]:
        """Each with the number of its kind of pointer."""
        return {
            (kind, Mark(row["n"] + after, row["at"])): None
            for kind, (table, ordinal, offset, after) in enumerate(self._pointers)
            for row in self.select(
                f"SELECT {ordinal} AS n, {offset} AS at FROM {table} WHERE thread_id = ?",
                rollout_id(rollout),
            )
            if type(row["n"]) is int and type(row["at"]) is int
        }

    def tell_what_is_left(self, plan: Plan) -> None:
        """Of a rollout with no record. An empty one is new, unless Codex has shown turns of it."""
        if self.changes and (items := self._ordinals(plan.path, _ITEMS)):
            plan.fault(1, "no_header")
            words = ("--conversation", rollout_id(plan.path), "-o", "history")
            plan.notes.append(
                f"Codex still has {counted(len(items), 'item')} that it had shown; to save them "
                f"as text: {command('storemend', 'history', 'export', self.changes.path, *words)}"
            )

    def compare(self, rollout: Rollout, *, has_forks: bool) -> None:
        """A fork shows its inherited turns from it, so then it is corrected, not cleared."""
        path = rollout.plan.path
        if not (self.changes and rollout.is_numbered and (marks := self.marks(path))):
            return
        cursors = [m for kind, m in marks if self._pointers[kind][0] == _STATE and m.offset]
        is_cut = any(not rollout.has(mark.ordinal - 1) for mark in cursors)
        stale = [(kind, mark) for kind, mark in marks if not rollout.holds(mark)]
        if not rollout.plan.is_damaged and all(map(rollout.holds, cursors)):
            stale = []  # Codex goes on from its cursor, and that is right.
        if has_forks and not (is_cut or rollout.is_renumbered):
            statements = list(self._moves(rollout, stale))
        elif stale or is_cut or rollout.is_renumbered or self._passed_over(rollout):
            tables = (table for table in PROJECTION if self.has(table, "thread_id"))
            statements = [
                (f"DELETE FROM {table} WHERE thread_id = ?", (rollout_id(path),))
                for table in tables
            ]
            self.changes.forked += [thread_of(path)] * has_forks
            lost = (n for n in self._ordinals(path, _ITEMS) if not rollout.has(n))
            self.changes.only_here += 0 if rollout.is_renumbered else sum(1 for _ in lost)
        else:
            statements = []
        self.changes.statements += statements
        self.changes.stale += [path] if statements else []

    def _moves(
        self, rollout: Rollout, stale: list[tuple[int, Mark]]
    ) -> Iterator[tuple[str, tuple[object, ...]]]:
        for kind, mark in stale:
            table, ordinal, offset, after = self._pointers[kind]
            yield (
                f"UPDATE {table} SET {offset} = ? WHERE thread_id = ? AND {ordinal} = ?",
                (
                    rollout.end_below(mark.ordinal),
                    rollout_id(rollout.plan.path),
                    mark.ordinal - after,
                ),
            )

    def _ordinals(self, path: Path, table: str, column: str = "rollout_ordinal") -> set[int]:
        if not self.has(table, "thread_id", column):
            return set()
        rows = self.select(f"SELECT {column} FROM {table} WHERE thread_id = ?", rollout_id(path))
        return {row[column] for row in rows if type(row[column]) is int}

    def _passed_over(self, rollout: Rollout) -> bool:
        """Whether it was made after the damage, and so lacks records that are now readable."""
        if not rollout.unburied:
            return False
        path = rollout.plan.path
        seen = self._ordinals(path, _ITEMS) | self._ordinals(path, _TURNS)
        return not seen.union(self._ordinals(path, _TURNS, "rollout_end_ordinal")) >= set(
            rollout.unburied
        )
