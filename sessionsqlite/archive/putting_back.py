"""Moves archived originals back under their names. Plans first, and never overwrites."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ...store.fs import files
from ...store.fs.copies import chunks, sha256_of
from ...store.jsonl.jsontext import parse, read_document
from ...store.jsonl.limits import LimitError
from ...store.progress import Progress
from ..draft import Draft
from ..layout import Target
from ..report import Conflict, Restored
from .archives import is_held
from .manifest import Manifest, Move, now


class _Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.digest = cache(sha256_of)
        self.chosen: list[Move] = []
        self.in_place: list[Move] = []
        self.conflicts: dict[Move, str] = {}

    def decide(self, source: Path, moves: list[Move]) -> None:
        """For one name, given every move of it in every manifest."""
        held = [move for move in moves if is_held(move)]
        good = [move for move in held if move.sha256 in (None, self.digest(move.archive))]
        contents = {self.digest(move.archive) for move in good}
        occupied = os.path.lexists(source)
        present = self.digest(source) if source.is_file() else None
        for move in moves:
            known = move.sha256 is not None and move.sha256 in {*contents, present}
            may_never_have_moved = not (move.completed and move.sha256)
            if move in held:
                if move not in good:
                    self.conflicts[move] = "the archived file no longer matches its recorded hash"
            elif move.consumed or known or (occupied and may_never_have_moved):
                self.in_place.append(move)
            elif move.disposed:
                self.conflicts[move] = "OpenClaw's clean-up deleted the archived file"
            elif move.completed or not good:
                self.conflicts[move] = "the archived file is missing, or is not a regular file"
        if occupied:
            is_original = present is not None and any(m.sha256 == present for m in moves)
            others = (m for m in good if not (is_original and self._includes(source, m)))
            reason = "another file has its name now"
            self.conflicts |= {m: reason for m in others if self.digest(m.archive) != present}
        elif good:
            self._choose(good, is_one_lost=any(move in self.conflicts for move in moves))

    def _choose(self, good: list[Move], *, is_one_lost: bool) -> None:
        """The latest that has all of the others."""
        whole = [move for move in good if all(self._includes(move.archive, m) for m in good)]
        if not whole:
            reason = "several runs archived different files of this name"
            self.conflicts |= dict.fromkeys(good, reason)
        elif not (is_one_lost and self._is_empty_index(whole[-1])):
            self.chosen.append(whole[-1])

    def _is_empty_index(self, move: Move) -> bool:
        """In the place of one that is lost, it would tell OpenClaw that there is no history."""
        return move.source == self.target.index and _sessions_in(move.archive) == set()

    def _includes(self, path: Path, move: Move) -> bool:
        """A transcript that went on includes its start; an index, one whose sessions it has."""
        if self.digest(path) == self.digest(move.archive):
            return True
        if move.source == self.target.index:
            more, fewer = _sessions_in(path), _sessions_in(move.archive)
            return more is not None and fewer is not None and more >= fewer
        with path.open("rb") as file:
            return all(file.read(len(chunk)) == chunk for chunk in chunks(move.archive))


def _sessions_in(index: Path) -> set[tuple[str, str]] | None:
    """Each key with its session's id. None if it is no index."""
    try:
        document = parse(
            data if (data := read_document(index)).strip(b" \t\r\n\xef\xbb\xbf") else b"{}"
        )
        return {(key, str(entry["sessionId"])) for key, entry in document.items()}
    except (ValueError, LimitError, AttributeError, KeyError, TypeError):
        return None


def put_back(
    runs: Mapping[Manifest, list[Move]], draft: Draft, progress: Progress, *, blocking: bool
) -> None:
    """A conflict leaves that one name alone, and becomes an issue."""
    target, plan = draft.target, _Plan(draft.target)
    by_source: defaultdict[Path, list[Move]] = defaultdict(list)
    for moves in runs.values():
        for move in moves:
            by_source[move.source].append(move)
    for n, (source, moves) in enumerate(by_source.items()):
        progress("Checking the archive", n, len(by_source))
        plan.decide(source, moves)
    if plan.chosen:
        files.make_folder(target.sessions)
    # The index goes last, so that it never names a transcript that is not there.
    files.move_all((m.archive, m.source) for m in plan.chosen if m.source != target.index)
    files.move_all((m.archive, m.source) for m in plan.chosen if m.source == target.index)
    for move in plan.chosen:
        if move.sha256 is None:
            draft.notice("restored_unverified", "its manifest has no hash", file=move.source)
    for move, reason in plan.conflicts.items():
        _report_conflict(move, reason, draft, blocking)
    untouched = by_source.keys() - {move.source for move in (*plan.chosen, *plan.conflicts)}
    done = Restored(
        manifest_paths=tuple(manifest.path for manifest in runs),
        restored_files=tuple(move.source for move in plan.chosen),
        skipped_files=tuple(sorted(untouched)),
        conflicts=tuple(Conflict(m.source, m.archive, why) for m, why in plan.conflicts.items()),
    )
    draft.set(restore=done)  # First, since a full disk allows the moves but not their record.
    back = {*plan.chosen, *plan.in_place}
    for manifest, moves in runs.items():
        if newly := [move for move in moves if move in back and not move.consumed]:
            manifest.note_restored(
                newly, [(m, plan.conflicts[m]) for m in moves if m in plan.conflicts]
            )
            manifest.save()


def _report_conflict(move: Move, reason: str, draft: Draft, blocking: bool) -> None:
    message = f"not put back: {reason}"
    export = draft.target.command("export", "-o", exported_state(draft.target))
    next_action = f"Compare it with {move.archive}. Or, for all that SQLite holds, run: {export}"
    if blocking:
        draft.block("restore_conflict", message, next_action, file=move.source)
    else:
        draft.warn("restore_conflict", message, file=move.source)


def exported_state(target: Target) -> Path:
    """The folder that our messages suggest for an export."""
    return target.state.with_name(f"{target.state.name}-legacy")


def close_runs(manifests: list[Manifest], target: Target) -> None:
    """Record that the files of these unfinished runs are back, so that nothing is left to do."""
    for manifest in manifests:
        if record := manifest.record_of(target):
            record["rolledBackAt"] = now()
            manifest.document.setdefault("failedAt", now())
            manifest.save()
