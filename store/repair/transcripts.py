"""Mend transcripts and Codex's index as a store is: built beside it, checked, then swapped in.

What points at a rollout changes before the rollout does. A pointer is judged against the mended
file, so a run that was stopped between the two finds the same work again.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..apps.services import Services
from ..custody.repair_record import Quarantine, Record, read_record, record_path
from ..custody.store_lock import require_fit_for_writing, require_one_name, store_lock
from ..custody.swapping import finish_swap, free_stamp, swap
from ..errors import QUIT_THE_APP, StoreBusyError, StoremendError, explained
from ..fs import files
from ..fs.access import copy_access, require_writable
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..jsonl.records import Damage
from ..progress import Progress
from ..sql.checksums import seal
from ..sql.connections import open_for_writing
from ..sql.copying import snapshot
from ..text import command
from ..transcripts import dialects, telling
from ..transcripts.checking import Findings, check
from ..transcripts.codex_index import Changes
from ..transcripts.finding import Transcript
from ..transcripts.holders import closed
from ..transcripts.plan import Plan
from .last_run import Run
from .outcome import Outcome

_LEFT = "the file is left as it is"


def repair_transcripts(
    found: Sequence[Transcript], run: Run | None, progress: Progress, services: Services
) -> tuple[list[Outcome], Findings]:
    """Without a `run` nothing is changed. Files that were healthy get no outcome."""
    for each in found if run else ():
        with suppress(StoremendError, OSError):  # Its check or its repair will say why.
            _finish_stopped(each.path)
    findings = check(found, progress, with_forks=True)
    outcomes = [_failed(each.path, each.app, error) for each, error in findings.unchecked]
    outcomes += (
        Outcome(
            plan.path, plan.app, "healthy", telling.RUINED, None, False, notes=(_LEFT, *plan.notes)
        )
        for plan in findings.ruined
    )
    rollouts = [plan for plan in findings.damaged if plan.app == "codex"]
    work = _Work(run, progress, services)
    outcomes += (work.on_transcript(plan) for plan in findings.damaged if plan.app != "codex")
    return [*outcomes, *work.on_codex(findings.stores, rollouts)], findings


def _finish_stopped(path: Path) -> None:
    if os.path.exists(record_path(path)) and read_record(path).swap:
        with store_lock(FileSet(path)):
            finish_swap(read_record(path))


def _failed(path: Path, app: str | None, error: StoremendError) -> Outcome:
    return Outcome(path, app, "failed", f"not repaired: {error}", error.next_action, False)


class _Work:
    def __init__(self, run: Run | None, progress: Progress, services: Services) -> None:
        self._run, self._progress, self._services = run, progress, services

    def on_codex(self, stores: list[Changes], rollouts: list[Plan]) -> list[Outcome]:
        """A rollout stays as it is if its fork or its projection could not be changed with it."""
        outcomes: list[Outcome] = []
        waiting: dict[Path, Outcome] = {}
        for changes in stores:
            outcomes.append(outcome := self._on_store(changes))
            waiting |= dict.fromkeys([] if outcome.ok else changes.stale, outcome)
        for plan in reversed(rollouts):
            if cause := waiting.get(plan.path):
                outcome = replace(cause, path=plan.path)
            else:
                outcome = self.on_transcript(plan)
            if plan.parent and not outcome.ok:
                waiting[plan.parent] = outcome
            outcomes.append(outcome)
        return outcomes

    def on_transcript(self, plan: Plan) -> Outcome:
        lossless = not (plan.gaps or plan.counts["no_call"] or plan.counts["no_result"])
        lossless = lossless and not plan.counts["broken_compression"]
        outcome = Outcome(
            plan.path,
            plan.app,
            "repaired",
            telling.gain(plan),
            lossless=lossless,
            messages_whole=lossless,
            notes=telling.what_was_done(plan),
            links=tuple(plan.links),
        )
        return self._attempt(outcome, partial(self._rewrite, plan))

    def _on_store(self, changes: Changes) -> Outcome:
        outcome = Outcome(changes.path, "codex", "repaired", telling.in_step(changes))
        outcome = self._attempt(outcome, partial(self._update, changes))
        if not outcome.ok:
            return outcome
        notes = [
            f"resume thread {key} once, or its forks show no turns of it" for key in changes.forked
        ]
        if changes.only_here:
            notes.append(
                f"the rollouts have lost {changes.only_here:,} of the items that Codex had shown"
            )
            for kept in outcome.quarantined[:1]:
                notes[-1] += "; to save them as text: "
                notes[-1] += command("storemend", "history", "export", kept, "-o", "history")
        is_whole = not changes.only_here
        return replace(outcome, lossless=is_whole, messages_whole=is_whole, notes=tuple(notes))

    def _attempt(self, outcome: Outcome, work: Callable[[], list[Path]]) -> Outcome:
        if not self._run:
            return outcome
        try:
            kept = self._services.attempt(outcome.path, explained()(work))
        except StoremendError as error:
            return _failed(outcome.path, outcome.app, error)
        return replace(outcome, quarantined=tuple(kept))

    def _rewrite(self, plan: Plan) -> list[Path]:
        path = plan.path
        if parse(path.name).kind in ("quarantine", "undone", "replaced"):
            way_on = command("storemend", "history", "export", path, "-o", "history")
            raise StoremendError(f"{path} is a kept original, and stays as it is", way_on)
        self._progress(f"Mending {path.name}", 0, 0)
        with closed(path), self._draft(path) as (record, draft):
            with ExitStack() as stack:
                file = stack.enter_context(draft.open("wb"))
                write: Callable[[bytes], object] = file.write
                if path.suffix == ".zst":
                    import zstandard

                    write = stack.enter_context(zstandard.open(file, "wb")).write
                for line in plan.lines():
                    write(line)
            if any(isinstance(item, Damage) for item in dialects.read(draft, plan.app)):
                way_on = command("storemend", "history", "export", path, "-o", "history")
                raise StoremendError("the mended file did not pass its check", way_on)
            # The apps sort their conversations by this time, and go on with the newest.
            status = path.stat()
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
            return self._install(record, draft, lambda: plan.has_changed)

    def _update(self, changes: Changes) -> list[Path]:
        live = FileSet(changes.path)
        require_fit_for_writing(live)
        with self._draft(live.main) as (record, draft):
            before = live.fingerprint()
            snapshot(live.main, draft, self._progress)
            with closing(open_for_writing(draft)) as db, db:
                for sql, values in changes.statements:
                    db.execute(sql, values)
            seal(draft)
            return self._install(record, draft, lambda: live.fingerprint() != before)

    @contextmanager
    def _draft(self, path: Path) -> Iterator[tuple[Record, Path]]:
        live = FileSet(path)
        require_writable(path.parent)
        require_one_name(live)
        with store_lock(live):
            finish_swap(record := read_record(path))
            files.require_space(path.parent, live.size())
            with files.scratch(path.parent) as draft:
                files.step("write", draft)
                yield record, draft

    def _install(self, record: Record, draft: Path, has_changed: Callable[[], bool]) -> list[Path]:
        path, last = record.store, record.latest
        assert self._run
        copy_access(path, draft)
        files.sync(draft)
        if has_changed():
            raise StoreBusyError(f"{path} changed during the repair", QUIT_THE_APP)
        if last and not last.undone and self._run.stamp_of(path) == last.stamp:
            # This run has replaced it once, and one undo must lead back to before that.
            away = f".replaced-{free_stamp(path, 'replaced')}"
            kept = swap(record, away, FileSet(draft), record.history, descends=True)
            record.note_examined(FileSet(path, away))
            record.save()
            return kept
        stamp = free_stamp(path, "corrupt")
        entry = Quarantine(stamp, outcome="repaired", usable=True, reinstated=True, mended=True)
        entry = replace(entry, was_healthy=path.suffix == ".sqlite")
        self._run.note(path, stamp)
        away = entry.files(path).suffix
        return swap(record, away, FileSet(draft), [*record.history, entry], descends=True)
