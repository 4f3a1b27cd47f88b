"""What is to take a live store's place, built in scratch files while that stays as it is."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import apsw

from ..apps.app import App
from ..apps.known import APPS
from ..apps.unknown import UNKNOWN, app_of
from ..backup.backup_records import is_backup
from ..conversations.tables import Tables
from ..errors import NothingToSalvageError, StoreCorruptError, StoremendError, explained
from ..fs import files
from ..fs.fileset import FileSet
from ..fs.names import parse
from ..history.opening import Opened, is_damaged, opened
from ..merge.adding import add_rows
from ..merge.choosing import all_but_the_deleted
from ..merge.kinship import require_kin, require_rows_placed
from ..merge.matching import Matcher
from ..merge.shapes import OtherVersionError, UnsureError, require_same_schema, version_order
from ..progress import Progress
from ..salvage.mended import Mender, mended
from ..salvage.output.rebuild import turn_to_wal_mode
from ..salvage.salvage_report import Salvage
from ..salvage.salvaging import Unpublished
from ..sql.connections import open_for_writing, run_first_statement
from ..sql.copying import snapshot
from ..sql.reading import reading


class Draft:
    def __init__(
        self, stack: ExitStack, live: FileSet, place: str | None, folder: Path, progress: Progress
    ) -> None:
        self._stack, self._live, self._place = stack, live, place
        self.folder, self._progress = folder, progress
        self.path: Path | None = None
        """The live store itself, until something is to change."""
        self.broken = self.changed = False
        self.hopeless = ""
        """Why nothing could be salvaged of the live store."""
        self.salvages: list[tuple[Salvage, Mender]] = []
        self.asides: list[Path] = []
        self.merged: list[FileSet] = []
        self.passed: list[FileSet] = []
        """Earlier stores that hold nothing new."""
        self.offered: list[FileSet] = []
        """Copies, which may hold what the user has deleted since."""
        self.refused: dict[Path, str] = {}
        self.unread: list[str] = []
        """What each copy that is no database seems to be."""
        self.needs: list[str] = []
        """What only a start of the app can supply."""
        self.displaces_live = False
        """Whether the live store's own history waits for a later run."""
        self.from_copy: Path | None = None
        self.added_conversations = 0

    @property
    def app(self) -> App:
        by_schema = (mender.app for _, mender in self.salvages if mender.app.name)
        return next(by_schema, APPS[self._place] if self._place else UNKNOWN)

    def keep_live(self) -> None:
        self.path = self._live.main

    def salvage_live(self, donors: Sequence[Path], copies: Sequence[Path]) -> None:
        """Raises NothingToSalvageError if neither the store nor a copy of it has rows."""
        self.broken, mender = True, Mender(self._live.main, self._place)
        try:
            salvage = self._stack.enter_context(
                mended(self._live, self.folder, mender, self._progress, donors, copies)
            )
        except NothingToSalvageError:
            if not any(map(self._start_from, copies)):
                raise
            return
        if not salvage.verified:
            raise StoreCorruptError(f"its salvage fails verification: {salvage.problems[0]}", "")
        self._note(salvage, mender)
        if needs := mender.needs(salvage):
            self.displaces_live = True
            for rows in filter(None, (salvage.output, *self.asides)):
                with reading(rows) as db:
                    self.needs = (
                        self.needs if self.app.lists_again(Tables(db, self._live.main)) else needs
                    )
        else:
            self.path, self.changed = salvage.output, True

    def _start_from(self, copy: Path) -> bool:
        try:
            with opened(copy, self._progress, folder=self.folder, damaged=False) as old:
                self._adopt(old)
        except (StoreCorruptError, apsw.CorruptError, apsw.NotADBError):
            return False
        self.from_copy = copy
        return True

    def mend_by(self, quarantine: FileSet) -> None:
        """The live store is a salvage that was never mended. Its quarantine shows what it lacks."""
        mender, copy = Mender(self._live.main, self._place), self._writable()
        with copy.open("rb") as file:
            wal_mode = file.read(20)[18:] == b"\2\2"

        def mend_the_copy(out: Unpublished) -> None:
            mender(replace(out, path=copy))

        with mended(quarantine, self.folder, mend_the_copy, self._progress) as salvage:
            if mender.done and mender.done.changed_rows and not mender.done.needs:
                self._note(salvage, mender)
                self.changed = True
        if not self.changed:
            self.keep_live()
        elif wal_mode:
            turn_to_wal_mode(copy)

    def _note(self, salvage: Salvage, mender: Mender) -> None:
        self.salvages.append((salvage, mender))
        if salvage.aside:
            (kept := self._scratch()).unlink()
            files.move(salvage.aside, kept)
            self.asides.append(kept)

    def _scratch(self) -> Path:
        return self._stack.enter_context(files.scratch(self.folder))

    def _copy_of(self, path: Path) -> Path:
        files.require_space(self.folder, FileSet.of(path).size())
        snapshot(path, copy := self._scratch(), self._progress)
        return copy

    def _writable(self) -> Path:
        assert self.path
        if self.path == self._live.main:
            self.path = self._copy_of(self.path)
        return self.path

    def _adopt(self, old: Opened) -> None:
        self.path, self.changed = self._copy_of(old.plain), True

    def absorb(self, earlier: FileSet, *, wanted: bool) -> None:
        """Merge an earlier store, unless it is a copy of this one and not `wanted`."""
        try:
            damaged = None if wanted or _is_packed(earlier) else is_damaged(earlier, deep=True)
        except StoremendError as why:  # What merely lies beside a store must not stop its repair.
            self.refused[earlier.main] = str(why)
            return
        try:
            with opened(
                earlier.main,
                self._progress,
                place=self._place,
                into=self._live.main,
                folder=self.folder,
                donors=[self.path] if self.path else [],
                damaged=damaged,
            ) as old:
                if self._take(earlier, old, wanted):
                    self.merged.append(earlier)
                    if old.salvage and old.mender:
                        self._note(old.salvage, old.mender)
        except NothingToSalvageError as error:
            if wanted:
                self.refused[earlier.main] = str(error)
            elif parse(earlier.main.name).kind == "copy":
                self.unread.append(str(error))
            self.passed.append(earlier)
        except (UnsureError, StoreCorruptError) as why:
            self.refused[earlier.main] = str(why)

    def _take(self, earlier: FileSet, old: Opened, wanted: bool) -> bool:
        lacking = old.mender.needs(old.salvage) if old.salvage and old.mender else []
        if not self.path:
            if lacking or self.displaces_live:
                self.needs = self.needs or lacking
                return False
            self._require_kin(earlier, old)
            self._adopt(old)
            self.added_conversations = self._conversations(old.tables.db)
            return True
        require_rows_placed(old)
        if old.salvage and not old.salvage.verified:
            raise UnsureError("its rows fit none of the store's tables")
        self._require_kin(earlier, old)
        with reading(self.path) as new:
            matcher = self._matched(old, new)
            if not wanted and not self._is_fresh_start(earlier, matcher):
                return False
            order = version_order(old.tables.db, new)
        try:
            return self._add(earlier, old, matcher, same_version=order == 0)
        except UnsureError:
            if order > 0:
                self.needs = ["the upgrade of its store"]
                return False
            if order == 0 or lacking or self.changed:
                raise
        # Only the app can upgrade the old store. The newer one is merged into it afterwards.
        self._adopt(old)
        self.needs, self.displaces_live = ["the upgrade of its earlier store"], True
        return True

    def _require_kin(self, earlier: FileSet, old: Opened) -> None:
        store = self._live.main
        require_kin(old, self.app, store, self.path, beside=earlier.original == store)

    def _matched(self, old: Opened, new: apsw.Connection) -> Matcher:
        matcher = Matcher(old.tables, new, old.app, True, all_but_the_deleted(old.tables, old.app))
        matcher.run(self._progress)
        return matcher

    def _is_fresh_start(self, earlier: FileSet, matcher: Matcher) -> bool:
        """If not, it is noted as passed or offered."""
        names, kind = matcher.app.witnesses_in(matcher.old), parse(earlier.main.name).kind
        held = any(matcher.old.first(f'SELECT 1 FROM "{t}"') for t in names if matcher.old.has(t))
        compared = matcher.of(names) if names else list(matcher.matches.values())
        is_copy = any(match.present for match in compared) if names else kind in ("copy", "undone")
        if not is_copy and (held or not names):
            return True
        has_more = is_copy and any(match.added for match in compared)
        (self.offered if has_more else self.passed).append(earlier)
        return False

    def _add(self, earlier: FileSet, old: Opened, matcher: Matcher, *, same_version: bool) -> bool:
        with closing(open_for_writing(self._writable())) as db:
            db.execute("PRAGMA synchronous=OFF; PRAGMA foreign_keys=OFF; BEGIN")
            before = self._conversations(db)
            try:
                require_same_schema(old.tables.db, db, old.app, upgraded=True)
            except OtherVersionError:
                if not same_version:
                    raise
                _make_lacking_tables(old.tables, Tables(db, self._live.main))
                require_same_schema(old.tables.db, db, old.app, upgraded=True)
                matcher = self._matched(old, db)
            add_rows(db, matcher, self._progress)
            self.added_conversations += self._conversations(db) - before
            db.execute("COMMIT")
            if not (changes := db.total_changes()):
                self.passed.append(earlier)
        self.changed |= bool(changes)
        return bool(changes)

    def _conversations(self, db: apsw.Connection) -> int:
        tables = Tables(db, self._live.main)
        app = app_of(tables, self._place)
        return sum(1 for _ in app.headings(tables)) if app.name else 0


@explained()
def _is_packed(earlier: FileSet) -> bool:
    return is_backup(earlier.main)


def _make_lacking_tables(old: Tables, new: Tables) -> None:
    """Apps make some tables only when they first need them."""
    for table in set(old.names()) - set(new.names()):
        made = (
            "SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND type <> 'trigger'"
            " AND sql NOT NULL"
        )
        for sql in old.values(f"{made} ORDER BY type = 'index'", table):
            try:
                run_first_statement(new.db, sql)
            except apsw.SQLError as error:
                raise UnsureError(f"the store cannot take the table {table}: {error}") from error
