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
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..apps.app import App
from ..apps.discovery import Found, stores_of
from ..apps.known import APPS
from ..apps.refusals import refusal_of
from ..apps.unknown import UNKNOWN
from ..custody import elsewhere
from ..custody.earlier import outliving, unexamined
from ..custody.repair_record import Quarantine, Record, read_record
from ..custody.store_lock import require_one_name, require_unused, store_lock
from ..custody.swapping import finish_swap
from ..errors import NothingToSalvageError, StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.access import require_writable
from ..fs.copies import sha256_of
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..history.opening import is_damaged
from ..merge.kinship import is_of_another_app
from ..progress import Progress, silent
from ..salvage.mended import copies_of
from ..sql.diagnosis import check_store
from ..sql.reading import QUIT_THE_APP, StoreChangingError, reading
from .draft import Draft
from .installing import install, note_examined
from .last_run import Run
from .outcome import Outcome
from .telling import offering, to_save_as_text, told, untouched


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
    if named.is_kept and named.original != named.main:
        wishes = wishes._replace(
            sources=[*wishes.sources, named.main] if named.present() else wishes.sources
        )
    live = FileSet(named.original if named.is_kept else named.main)
    if not live.main.parent.is_dir():
        return untouched(live.main, found.app)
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

    def run(self) -> Outcome:
        live, record, dry_run = self._live, self._record, self._wishes.dry_run
        fingerprint = live.fingerprint()
        self._progress(f"Checking {live.main.name}", 0, 0)
        broken = is_damaged(live, deep=True) or bool(refusal_of(live.main, self._place))
        last = record.latest
        unmended = last if last and last.reinstated and not (last.mended or last.undone) else None
        earlier, before = self._earlier(), untouched(live.main, self._place)
        if not (broken or earlier or unmended):
            return offering(before, kept.main) if (kept := outliving(record)) else before
        if broken and not dry_run:
            require_writable(live.main.parent)
            require_one_name(live)
            require_unused(live)
        draft = self._built(broken, unmended, earlier)
        outcome = told(draft, before, self._wishes.sources)
        if dry_run:
            return outcome
        if unmended and not broken:
            record.history[-1] = replace(unmended, mended=not draft.changed)
        if not (broken or draft.changed):
            if unmended or draft.passed or draft.offered:
                note_examined(record, draft)
                record.save()
            return outcome
        if live.fingerprint() != fingerprint:
            require_unused(live)
            raise StoreChangingError(f"{live.main} changed during the repair", QUIT_THE_APP)
        quarantined, aside = install(record, draft, self._wishes.run, self._progress)
        return replace(outcome, quarantined=quarantined, aside=aside)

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
        if self._wishes.dry_run:
            to = self._wishes.to
            return to if to and to.is_dir() else Path(tempfile.gettempdir())
        store, to = self._live.main, self._wishes.to
        return elsewhere.folder_for(store, to) if to else store.parent

    def _built(
        self, broken: bool, unmended: Quarantine | None, earlier: dict[FileSet, bool]
    ) -> Draft:
        with ExitStack() as trial:
            draft = self._drafted(trial, broken, unmended, earlier, [])
            # An undone repair would fill the holes with its own placeholders.
            copies = [c.main for c in draft.offered if parse(c.main.name).kind != "undone"]
            fillers = [copy for copy in copies if broken and check_store(copy).ok]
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
            has_twin = sum(other.size() == members.size() for other in earlier) > 1
            if has_twin and all(p.is_file() and os.access(p, os.R_OK) for p in members.present()):
                if (hashes := tuple(map(sha256_of, members.present()))) in seen:
                    draft.passed.append(members)
                    continue
                seen.add(hashes)
            if not draft.displaces_live:
                draft.absorb(members, wanted=wanted)
        return draft

    def _salvage(self, draft: Draft, donors: list[Path], fillers: list[Path]) -> None:
        store = self._live.main
        kin = (donor for donor in donors if not is_of_another_app(donor, self._app))
        try:
            draft.salvage_live([*self._siblings(), *islice(kin, 4)][:4], copies_of(store, fillers))
        except NothingToSalvageError as error:
            # Only an app's own broken store is in its way. Any other file may be fine as it is.
            if "encrypted" in str(error) or (not self._place and store.exists() and not donors):
                raise
            draft.hopeless = str(error)
        except StoreCorruptError as error:
            raise StoreCorruptError(str(error), to_save_as_text(store)) from error
        if self._app.is_derived(store) and not draft.path:
            draft.needs, draft.displaces_live = [], False

    def _siblings(self) -> list[Path]:
        """The stores of the app's other agents or profiles have the same schema."""
        others = (found.path for found in stores_of(self._app))
        return [p for p in others if p.name == self._live.main.name and p != self._live.main][:2]


def _has_tables(store: FileSet) -> bool:
    if not store.main.exists() or not store.size():
        return False
    with reading(store.main) as db:
        return bool(db.execute("SELECT 1 FROM sqlite_schema LIMIT 1").fetchall())
