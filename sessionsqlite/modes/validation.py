"""Compares the content of legacy files, in place or archived, with the database."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from ...store.fs.copies import sha256_of
from ...store.jsonl.jsontext import Object, milliseconds
from ...store.progress import Progress
from ...store.text import counted
from ..agentdb.database import Database, looking_at
from ..agentdb.history import History
from ..agentdb.merging import meter
from ..archive.archives import Archives, is_held
from ..archive.manifest import Move
from ..draft import Draft
from ..legacy import entries
from ..legacy.index import Entry
from ..legacy.inventory import Session, take_inventory
from ..report import Issue


def validate(draft: Draft, progress: Progress, *, awaited: bool = False) -> None:
    """With `awaited`, it is no fault that files which are in place have not been imported yet."""
    target, archives = draft.target, Archives(draft, needed=True)
    with looking_at(target) as database:
        database.describe(draft)
        again = f"{target.command('restore')} && {target.command('import')}"
        archived = _Comparison(database, draft, again)
        for generation in _archived(archives, draft):
            archived.run(generation, progress)
        live = Draft(target) if awaited else draft
        _Comparison(database, live, target.command("import")).run(
            archives.files_to_import(), progress
        )
        if awaited:
            _adopt(live, draft)


def _adopt(live: Draft, draft: Draft) -> None:
    found = live.finish()
    names = ("legacy_entries", "legacy_files", "validated_entries", "validated_transcript_events")
    draft.count(**{name: getattr(found, name) for name in names})
    if found.legacy_files:
        state = "are all in SQLite, but not archived" if found.ok else "are not all in SQLite yet"
        next_action = draft.target.command("import")
        draft.warn("import_pending", f"the legacy files {state}", next_action=next_action)


def _archived(archives: Archives, draft: Draft) -> Iterator[dict[str, Path]]:
    """The originals of each finished run, by their old names."""
    every = [move for moves in archives.runs.values() for move in moves]
    held = {(move.source, move.sha256) for move in every if is_held(move)}
    for manifest, moves in archives.runs.items():
        if manifest not in archives.unfinished:
            yield {m.source.name: m.archive for m in moves if _is_sound(m, held, draft)}


def _is_sound(move: Move, held: set[tuple[Path, str | None]], draft: Draft) -> bool:
    next_action = "Put a good copy back from a backup, if you have one."
    if is_held(move):
        if move.sha256 in (None, sha256_of(move.archive)):
            return True
        message = "the archived original no longer matches its hash, so it was not compared"
        draft.block("archive_changed", message, next_action, file=move.archive)
    elif move.disposed:
        draft.notice("archive_disposed", "it was cleaned up, so not compared", file=move.archive)
    elif move.completed and not (
        move.consumed or move.source.exists() or (move.source, move.sha256) in held
    ):
        message = "the archived original is missing, so it was not compared"
        draft.block("archive_missing", message, next_action, file=move.archive)
    return False


class _Comparison:
    def __init__(self, database: Database, draft: Draft, next_action: str) -> None:
        self._database, self._draft, self._next_action = database, draft, next_action
        self._mismatches: dict[tuple[str, str], Issue] = {}

    def run(self, legacy: dict[str, Path], progress: Progress) -> None:
        inventory = take_inventory(legacy, self._draft, self._database.main_key)
        inventory.describe(self._draft)
        advance = meter(progress, "Comparing", inventory)
        for session in inventory.sessions:
            for entry in session.entries if session.indexed else ():
                self._compare_entry(entry)
            self._compare_events(session, advance)

    def _compare_entry(self, entry: Entry) -> None:
        """Of one session's entries in several runs, only the last must be the one in SQLite."""
        name = entry.key, entry.fields["sessionId"]
        if name in self._mismatches:
            self._draft.issues.remove(self._mismatches.pop(name))
        expected, stored = entry.fields, self._database.entry(entry.key) or self._as_spelled(entry)
        superseded = (milliseconds(stored.get("updatedAt")) or 0) > expected["updatedAt"]
        if stored and stored.get("sessionId") != expected["sessionId"]:
            recovered = entries.recovered_key(self._draft.target.agent, expected["sessionId"])
            if other := self._database.entry(recovered):
                stored = other
                superseded |= (milliseconds(other.get("updatedAt")) or 0) > expected["updatedAt"]
            superseded &= self._database.has_session(expected["sessionId"])
        differing = ", ".join(entries.differing_fields(expected, stored)[:8])
        if not stored:
            code, message = "sqlite_entry_missing", "SQLite has no such entry"
        elif differing and not superseded:
            code, message = "sqlite_entry_mismatch", f"the entry differs in {differing}"
        else:
            if differing:
                message = f"SQLite has a newer entry, which differs in {differing}"
                self._draft.notice("entry_superseded", message, session_key=entry.key)
            self._draft.count(validated_entries=1)
            return
        self._draft.block(code, message, self._next_action, session_key=entry.key)
        self._mismatches[name] = self._draft.issues[-1]

    def _as_spelled(self, entry: Entry) -> Object:
        """OpenClaw's importer stores an old key as it is, and leaves its respelling for later."""
        if not (stored := self._database.entry(entry.old_key) if entry.old_key else {}):
            return {}
        self._draft.warn(
            "entry_key_outdated",
            "SQLite has the entry under its old key, with which the Gateway will not start",
            session_key=entry.old_key,
            next_action="openclaw doctor --fix",
        )
        return entries.for_sqlite(stored, self._draft.target.agent, self._database.main_key)

    def _compare_events(self, session: Session, advance: Callable[[int], None]) -> None:
        if not (file := session.transcript):
            return
        history = History(self._database, session.id)
        counts = {"present": 0, "missing": 0, "different": 0, "moved": 0}
        first_lines: dict[str, int] = {}
        for event in file.events(session.id, session.key, self._draft, advance):
            before, verdict = history.last_match, str(history.judge(event))
            if history.last_match < before and not history.parsed.merged:
                verdict = "moved"
            counts[verdict] += 1
            first_lines.setdefault(verdict, event.line)
        self._draft.count(validated_transcript_events=counts["present"])
        for verdict, code, fault in (
            ("missing", "sqlite_transcript_count_mismatch", "SQLite lacks {}"),
            ("different", "sqlite_transcript_mismatch", "SQLite has other content for {}"),
            ("moved", "sqlite_transcript_mismatch", "SQLite has {} out of order"),
        ):
            if counts[verdict]:
                message = fault.format(counted(counts[verdict], "event"))
                where = {
                    "session_key": session.key,
                    "file": file.path,
                    "line": first_lines[verdict],
                }
                self._draft.block(code, message, self._next_action, **where)
