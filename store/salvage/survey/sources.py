"""Choose the image to salvage: with the WAL, without it, or with a journal rolled back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import BinaryIO, Literal

import apsw

from ...errors import StoremendError
from ...fileformat.image import Image, Overlay
from ...fileformat.journal import read_journal
from ...fileformat.trees import Index
from ...fileformat.wal import HEADER_SIZE, Wal, earlier_generations, read_wal
from ...fs.fileset import FileSet, size_of
from ...progress import Progress
from ...sql.donor import Donor
from ...sql.integrity import DAMAGE, PROBLEMS_KEPT, run_check
from ...sql.reading import reading
from ...sql.wal_guard import hidden_history
from ...text import counted
from . import lineage
from .examination import Examination, examine

WalChoice = Literal["auto", "use", "ignore"]
OLDER = "it is older than the database"


@dataclass
class Source:
    files: FileSet
    exam: Examination | None = None
    """None if no page of a database was recognised."""
    wal: Wal | None = None
    wal_left_out: str = ""
    """Why, if it was."""
    wal_could_be_forced: bool = False
    lost_commits: Image | None = None
    """The image as the commits after a bad frame would have left it."""
    notes: list[str] = field(default_factory=list)
    wal_destroyed: bool = False
    """Whether frames are gone that may have held commits."""

    @property
    def may_lack_commits(self) -> bool:
        unread = self.wal_left_out not in ("", OLDER) or (self.wal and self.wal.commits_lost)
        return bool(self.wal_destroyed or unread)


@contextmanager
def open_source(
    files: FileSet, choice: WalChoice, donors: Sequence[Donor], progress: Progress
) -> Iterator[Source]:
    with ExitStack() as stack:
        main, wal_file, journal_file = (
            stack.enter_context(path.open("rb")) if size_of(path) else None
            for path in (files.main, files.wal, files.journal)
        )
        source, plain = Source(files), Image(main)
        look = cache(partial(examine, donors=donors, progress=progress))
        journal = journal_file and read_journal(journal_file)
        fits = journal and (not plain.recognised or journal.page_size == plain.page_size)
        if journal_file and journal and fits:
            plain = Image(main, Overlay(journal_file, *journal))
            source.notes.append("an unfinished transaction was rolled back from the journal")
        if wal_file:
            progress("Reading the WAL", 0, 0)
            source.wal = wal = read_wal(wal_file)
            destroyed = wal.frames_skipped if wal else size_of(files.wal) > HEADER_SIZE
            source.wal_destroyed = bool(destroyed)
            if not wal:
                source.notes.append("the WAL holds no readable frame")
            elif choice == "ignore":
                source.wal_left_out = "you asked for that"
            elif plain.recognised and wal.page_size != plain.page_size:
                source.wal_left_out = "its pages have another size, so it is another database's"
            else:
                source = _WithWal(source, main, plain, wal_file, wal, look).choose(choice == "use")
        if not source.exam and (plain.recognised or plain.header.back_sound):
            source.exam = look(plain)
        look.cache_clear()
        if source.exam and source.exam.overhang:
            source.exam = source.exam.with_overhang(live=bool(hidden_history(files)))
        if source.exam and source.exam.whole and not source.wal_left_out:
            source.exam = _with_indexes_compared(source.exam, files, progress)
        yield source


def _with_indexes_compared(exam: Examination, files: FileSet, progress: Progress) -> Examination:
    """An old page with as many rows as the new one shows only in a comparison, row by row."""
    progress("Comparing indexes", 0, 0)
    trees, problems = exam.schema.catalog.trees, list[str]()
    with suppress(StoremendError, apsw.Error, *DAMAGE), reading(files.main) as db:
        db.drop_modules(None)
        problems = run_check(db, "integrity_check", PROBLEMS_KEPT).problems
    named = (trees.get(problem.partition(" missing from index ")[2]) for problem in problems)
    tables = frozenset(index.table for index in named if isinstance(index, Index))
    return replace(exam, out_of_step=tables, mixed=True) if tables else exam


@dataclass
class _WithWal:
    source: Source
    main: BinaryIO | None
    plain: Image
    file: BinaryIO
    wal: Wal
    look: Callable[[Image], Examination]

    def choose(self, forced: bool) -> Source:
        plain, wal = self.plain, self.wal
        if not wal.commits:
            return self._applied(None)
        laid = self._image(wal.page_count, wal.offsets)
        if forced or not (self.main and plain.recognised):
            return self._applied(self.look(laid))
        if reason := lineage.foreign_header(plain.header, laid.header):
            return self._foreign(reason)
        older = lineage.is_older(self.source.files, self.main, self.file, plain, laid)
        if not older and not (exam := self.look(laid)).disagrees:
            return self._applied(exam)
        alone = self.look(plain)
        kinship = lineage.kinship(alone, laid, wal.offsets)
        if not kinship.is_kin:
            if older or alone.whole:
                return self._foreign("its pages do not fit the database")
            return self._applied(self.look(laid))
        if older or (alone.whole and lineage.has_taken(plain, laid, wal.offsets)):
            return self._older(alone.whole and kinship.is_contained)
        return self._applied(self._over_an_older_file())

    def _image(
        self, pages: int, offsets: dict[int, int], spare: Sequence[tuple[int, int | None]] = ()
    ) -> Image:
        return Image(self.main, Overlay(self.file, self.wal.page_size, pages, offsets, spare))

    def _over_an_older_file(self) -> Examination:
        """Commits are missing between the two. The end of the WAL may still have some."""
        between, spare = dict[int, int](), list[tuple[int, int | None]]()
        for pages, offsets in earlier_generations(self.file, self.wal):
            if lineage.has_taken(self.plain, self._image(pages, offsets), offsets):
                spare += offsets.items()
            else:
                between = offsets | between
        offsets = between | self.wal.offsets
        spare += ((page, between[page]) for page in between.keys() & self.wal.offsets)
        spare += ((page, None) for page in offsets if page <= self.plain.page_count)
        image = self._image(self.wal.page_count, offsets, spare)
        return replace(self.look(image), mixed=True)

    def _applied(self, exam: Examination | None) -> Source:
        wal, source = self.wal, replace(self.source, exam=exam, notes=self.source.notes[:])
        if wal.lost_offsets:
            pages = max(wal.page_count, self.plain.page_count, *wal.lost_offsets)
            source.lost_commits = self._image(pages, wal.offsets | wal.lost_offsets)
        if wal.frames_skipped:
            skipped = counted(wal.frames_skipped, "frame")
            source.notes.append(f"the WAL's header and its first {skipped} are destroyed")
        return source

    def _older(self, needless: bool) -> Source:
        exam = self.look(self.plain)
        if not needless:  # Its pages may have rows that the file lacks.
            image = self._image(self.plain.page_count, {}, [*self.wal.offsets.items()])
            exam = replace(self.look(image), mixed=True)
        return replace(self.source, exam=exam, wal_left_out=OLDER, wal_could_be_forced=True)

    def _foreign(self, reason: str) -> Source:
        reason += ", so it belongs to another database or generation"
        return replace(self.source, wal_left_out=reason, wal_could_be_forced=True)
