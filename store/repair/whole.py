"""`storemend repair` for one store: from whatever state it is in to an app that shows its history.

All is built in scratch files first. One swap then quarantines the live store and puts the result
in its place, so one undo reverses it, and a dry run is the same work without the swap.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..apps.app import App
from ..apps.discovery import Found, stores_of
from ..apps.known import APPS
from ..apps.refusals import refusal_of
from ..apps.unknown import UNKNOWN
from ..custody import elsewhere
from ..custody.earlier import unexamined
from ..custody.repair_record import Quarantine, Record, read_record
from ..custody.store_lock import require_one_name, require_unused, store_lock
from ..custody.swapping import finish_swap, free_stamp, swap
from ..errors import NothingToSalvageError, StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.access import copy_access, require_writable
from ..fs.copies import sha256_of
from ..fs.fileset import FileSet
from ..history.opening import is_damaged
from ..progress import Progress, silent
from ..salvage.mended import copies_of
from ..sql.diagnosis import check_store
from ..sql.reading import QUIT_THE_APP, StoreChangingError, reading
from ..text import command, counted
from .draft import Draft
from .last_run import Run
from .outcome import Outcome, accounted


class Wishes(NamedTuple):
    dry_run: bool = False
    sources: Sequence[Path] = ()
    """Earlier stores to merge, wherever they lie and even if they are copies."""
    to: Path | None = None
    """A folder on another disk, for the work and the quarantine."""
    run: Run | None = None


@explained()
def repair_whole(found: Found, wishes: Wishes, progress: Progress = silent) -> Outcome:
    """Raises StoremendError, with the store as it was, if the work cannot be done."""
    named = FileSet.of(found.path)
    if named.is_quarantine and named.original != named.main:
        wishes = wishes._replace(
            sources=[*wishes.sources, named.main] if named.present() else wishes.sources
        )
    live = FileSet(named.original if named.is_quarantine else named.main)
    if not live.main.parent.is_dir():
        return Outcome(live.main, found.app, "missing", "no store yet")
    with ExitStack() as stack:
        if not wishes.dry_run:
            stack.enter_context(store_lock(live))
        record = read_record(live.main)
        if not wishes.dry_run:
            finish_swap(record)
            elsewhere.finish_moving(record, progress)
        return _Job(stack, record, found.app, wishes, progress).run()


class _Job:
    def __init__(
        self,
        stack: ExitStack,
        record: Record,
        place: str | None,
        wishes: Wishes,
        progress: Progress,
    ) -> None:
        self._stack, self._record, self._place = stack, record, place
        self._wishes, self._progress = wishes, progress
        self._live = FileSet(record.store)
        self._app: App = APPS[place] if place else UNKNOWN
        self._hopeless = ""

    def run(self) -> Outcome:
        live, record = self._live, self._record
        fingerprint = live.fingerprint()
        self._progress(f"Checking {live.main.name}", 0, 0)
        broken = is_damaged(live, deep=True) or bool(refusal_of(live.main, self._place))
        last = record.latest
        unmended = last if last and last.reinstated and not (last.mended or last.undone) else None
        earlier = self._earlier()
        if not (broken or earlier or unmended):
            return self._untouched()
        if broken and not self._wishes.dry_run:
            require_writable(live.main.parent)
            require_one_name(live)
            require_unused(live)
        draft = self._built(broken, unmended, earlier)
        if not (broken or draft.changed):
            self._remember(draft, "", mended=unmended)
            return self._told(draft, self._untouched())
        outcome = self._told(draft, self._changed(draft, broken))
        if self._wishes.dry_run:
            return outcome
        if live.fingerprint() != fingerprint:
            require_unused(live)
            raise StoreChangingError(f"{live.main} changed during the repair", QUIT_THE_APP)
        return self._commit(draft, outcome, broken)

    def _untouched(self) -> Outcome:
        there = self._live.main.exists()
        state = ("healthy", "nothing to repair") if there else ("missing", "no store yet")
        return Outcome(self._live.main, self._place, *state)  # type: ignore[arg-type]

    def _earlier(self) -> dict[FileSet, bool]:
        """Each, with whether it is to be merged even if it shares history with the store."""
        store = self._record.store
        waiting = {q.files(store).main for q in self._record.history if q.awaits_app}
        found = {
            members: members.main in waiting for members in unexamined(self._record, self._app)
        }
        if self._app.is_derived(store):
            found = {}
        for source in self._wishes.sources:
            if (members := FileSet.of(source)).main == store:
                raise StoremendError(f"{store} cannot be merged into itself", "Name two stores.")
            if not members.present():
                os.stat(source)
            found[members] = not self._record.has_examined(members, merged=True)
        return found

    def _folder(self) -> Path:
        if self._wishes.dry_run and not self._wishes.to:
            return Path(tempfile.gettempdir())
        if not self._wishes.to:
            return self._live.main.parent
        return (
            self._wishes.to
            if self._wishes.dry_run
            else elsewhere.folder_for(self._live.main, self._wishes.to)
        )

    def _built(
        self, broken: bool, unmended: Quarantine | None, earlier: dict[FileSet, bool]
    ) -> Draft:
        with ExitStack() as trial:
            draft = self._drafted(trial, broken, unmended, earlier, [])
            fillers = [copy.main for copy in draft.offered if broken and check_store(copy.main).ok]
            if not fillers or not any(m.harm(s) for s, m in draft.salvages[:1]):
                self._stack.enter_context(trial.pop_all())
                return draft
        # Only now are they known to be copies of this very store, which may fill its holes.
        return self._drafted(self._stack, broken, unmended, earlier, fillers)

    def _drafted(
        self,
        stack: ExitStack,
        broken: bool,
        unmended: Quarantine | None,
        earlier: dict[FileSet, bool],
        fillers: list[Path],
    ) -> Draft:
        live = self._live
        files.sweep(folder := self._folder())
        draft = Draft(stack, live, self._place, folder, self._progress)
        if broken:
            self._salvage(draft, [members.main for members in earlier], fillers)
        elif _has_tables(live):
            draft.keep_live()
            if unmended and unmended.files(live.main).present():
                draft.mend_by(unmended.files(live.main))
        seen = set[tuple[str, ...]]()
        for members, wanted in earlier.items():
            if sum(other.size() == members.size() for other in earlier) > 1:
                if (hashes := tuple(map(sha256_of, members.present()))) in seen:
                    draft.passed.append(members)
                    continue
                seen.add(hashes)
            if not draft.displaces_live:
                draft.absorb(members, wanted=wanted)
        return draft

    def _salvage(self, draft: Draft, donors: list[Path], fillers: list[Path]) -> None:
        store = self._live.main
        try:
            draft.salvage_live([*self._siblings(), *donors][:4], copies_of(store, fillers))
        except NothingToSalvageError as error:
            # Only an app's own broken store is in its way. Any other file may be fine as it is.
            if "encrypted" in str(error) or (not self._place and store.exists() and not donors):
                raise
            self._hopeless = (
                str(error) if store.exists() else "only its sidecars were left, and hold no rows"
            )
        except StoreCorruptError as error:
            read = command("storemend", "history", "export", store, "-o", "history")
            raise StoreCorruptError(
                str(error), f"To save its conversations as text: {read}"
            ) from error
        if self._app.is_derived(store) and not draft.path:
            draft.needs, draft.displaces_live, self._hopeless = [], False, ""

    def _siblings(self) -> list[Path]:
        """The stores of the app's other agents or profiles have the same schema."""
        others = (found.path for found in stores_of(self._app))
        return [p for p in others if p.name == self._live.main.name and p != self._live.main][:2]

    def _changed(self, draft: Draft, broken: bool) -> Outcome:
        store = self._live.main
        outcome = Outcome(store, self._place, "repaired", "")
        if not draft.path:
            if self._app.is_derived(store):
                return replace(
                    outcome, summary="it will build this store again from its other files"
                )
            if draft.displaces_live:
                rest = "if you repair again after it has started, any other settings come back too"
                summary = "it will list its conversations again from its other files"
                return replace(
                    outcome, summary=summary, lossless=False, notes=(rest,) * (not draft.needs)
                )
            if not store.exists():
                return replace(outcome, summary=self._hopeless)
            way_on = (
                f"Start {self._app}: it makes an empty store."
                " A backup from another disk can be added with --from."
            )
            return replace(
                outcome, state="failed", lossless=False, summary=self._hopeless, next_action=way_on
            )
        if draft.from_copy:
            note = (
                f"nothing was left of the store itself, so this is its copy {draft.from_copy};"
                " what came after that is lost"
            )
            outcome = replace(outcome, lossless=False, notes=(note,))
        elif self._hopeless and store.exists():
            outcome = replace(outcome, lossless=False, notes=(self._hopeless,))
        outcome = accounted(outcome, draft.path, draft.salvages)
        return replace(outcome, summary=_summary(outcome, draft, broken))

    def _told(self, draft: Draft, outcome: Outcome) -> Outcome:
        """With what is left to do."""
        store = self._live.main
        merged, copies = (tuple(m.main for m in found) for found in (draft.merged, draft.offered))
        outcome = replace(outcome, merged=merged, copies=copies)
        if outcome.state == "healthy" and draft.passed:
            more = f" and {len(draft.passed) - 1:,} more" * bool(draft.passed[1:])
            summary = f"there is nothing to bring back from {draft.passed[0].main.name}{more}"
            outcome = replace(outcome, summary=summary, notes=("the store itself is sound",))
        if draft.needs:
            app = self._app_of(draft)
            first = (App if draft.path else app).first_start.format(app)
            again = command("storemend", "repair", store)
            return replace(
                outcome,
                state="waiting",
                summary=f"the history is kept, but only {app} itself can supply {draft.needs[0]}",
                next_action=f"{first}, then run this again: {again}",
            )
        for path, why in list(draft.refused.items())[:1]:
            read = command("storemend", "history", "export", path, "-o", "history")
            summary = f"{outcome.summary}; but " * (outcome.state == "repaired")
            summary += f"{path.name} could not be merged: {why}"
            return replace(
                outcome,
                state="failed",
                summary=summary,
                next_action=f"To save its conversations as text: {read}",
            )
        return outcome

    def _app_of(self, draft: Draft) -> App:
        return next((m.app for _, m in draft.salvages if m.app.name), self._app)

    def _remember(self, draft: Draft, stamp: str, mended: Quarantine | None = None) -> None:
        record = self._record
        for members in (*draft.passed, *draft.offered):
            record.note_examined(members)
        for members in draft.merged:
            record.note_examined(members, stamp)
        if mended:
            record.history[-1] = replace(mended, mended=True)
        if not stamp and not self._wishes.dry_run and (mended or draft.passed or draft.offered):
            record.save()

    def _commit(self, draft: Draft, outcome: Outcome, broken: bool) -> Outcome:
        live, record, store = self._live, self._record, self._live.main
        history, last = list(record.history), record.latest
        entry = Quarantine(
            free_stamp(store, "corrupt"),
            outcome="; ".join(salvage.summary for salvage, _ in draft.salvages) or "repaired",
            usable=bool(draft.path),
            hopeless=not draft.path and not draft.displaces_live,
            reinstated=bool(draft.path),
            was_healthy=not broken,
            mended=True,
            awaits_app=draft.displaces_live,
            had_no_store=not live.present(),
            folder=str(self._folder()) if self._wishes.to and live.present() else "",
        )
        if entry.had_no_store and last and last.files(store).main in outcome.merged:
            # It finishes that repair, so that an undo leads back to where that one began.
            entry = replace(
                entry,
                stamp=last.stamp,
                folder=last.folder,
                had_no_store=False,
                was_healthy=last.was_healthy,
            )
            history.pop()
        self._remember(draft, entry.stamp)
        models = [
            *live.present(),
            *(path for members in draft.merged for path in members.present()),
        ]
        asides = self._publish_asides(draft, entry)
        if self._wishes.run:
            self._wishes.run.note(store, entry.stamp)
        with ExitStack() as stack:
            arriving = draft.path
            if draft.needs and not arriving and self._app_of(draft).needs_empty_file:
                arriving = stack.enter_context(files.scratch(self._folder()))
            if self._wishes.to:
                if live.present():
                    elsewhere.move_out(record, history, entry, self._progress)
                    models = entry.files(store).present()
                arriving = arriving and stack.enter_context(
                    elsewhere.brought(arriving, store.parent, self._progress)
                )
            if arriving:
                for model in models[:1]:
                    copy_access(model, arriving)
                files.sync(arriving)
            away = f".corrupt-{entry.stamp}"
            swap(
                record,
                away,
                FileSet(arriving) if arriving else None,
                [*history, entry],
                descends=True,
            )
        return replace(outcome, quarantined=tuple(entry.files(store).present()), aside=asides)

    def _publish_asides(self, draft: Draft, entry: Quarantine) -> tuple[Path, ...]:
        first = self._folder() / f"{entry.salvaged(self._live.main).name}.aside"
        names = (Path(f"{first}.{n}") if n > 1 else first for n in count(1))
        published = []
        for aside in draft.asides if draft.path else ():
            published.append(next(name for name in names if not name.exists()))
            files.publish(aside, published[-1])
        return tuple(published)


def _has_tables(store: FileSet) -> bool:
    if not store.main.exists() or not store.size():
        return False
    with reading(store.main) as db:
        return bool(db.execute("SELECT 1 FROM sqlite_schema LIMIT 1").fetchall())


def _summary(outcome: Outcome, draft: Draft, broken: bool) -> str:
    def are_back(number: int) -> str:
        return f"{counted(number, 'conversation')} {'is' if number == 1 else 'are'} back"

    sources = ", ".join(members.main.name for members in draft.merged)
    total, added = outcome.conversations, draft.added_conversations
    if total and 0 < added < total and not broken:
        return f"{are_back(added)} from {sources}, beside the {total - added:,} that it had"
    if total and (broken or added or not draft.merged):
        return are_back(total) + f"{', with those of' if broken else ' from'} {sources}" * bool(
            sources
        )
    said = [] if outcome.lossless else [salvage.summary for salvage, _ in draft.salvages]
    done = f"what {sources} held is back" if sources else "the store is repaired"
    return "; ".join([done, *said[: not APPS.get(outcome.app or "")]])
