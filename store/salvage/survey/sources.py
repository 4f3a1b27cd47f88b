"""Choose the image to salvage: with the WAL, without it, or with a journal rolled back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from ...fileformat.image import Image, Overlay
from ...fileformat.journal import read_journal
from ...fileformat.wal import HEADER_SIZE, Wal, read_wal
from ...fs.fileset import FileSet, size_of
from ...progress import Progress
from ...sql.donor import Donor
from ...text import counted
from .examination import Examination, examine

WalChoice = Literal["auto", "use", "ignore"]


@dataclass
class Source:
    files: FileSet
    donors: Sequence[Donor]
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
        return bool(self.wal_destroyed or self.wal_left_out or (self.wal and self.wal.commits_lost))


@contextmanager
def open_source(
    files: FileSet, choice: WalChoice, donors: Sequence[Donor], progress: Progress
) -> Iterator[Source]:
    with ExitStack() as stack:
        main, wal_file, journal_file = (
            stack.enter_context(path.open("rb")) if size_of(path) else None
            for path in (files.main, files.wal, files.journal)
        )
        source, plain = Source(files, donors), Image(main)
        journal = journal_file and read_journal(journal_file)
        fits = journal and (not plain.recognised or journal.page_size == plain.page_size)
        if journal_file and journal and fits:
            plain = Image(main, Overlay(journal_file, *journal))
            source.notes.append("an unfinished transaction was rolled back from the journal")
        if wal_file:
            progress("Reading the WAL", 0, 0)
            source.wal = wal = read_wal(wal_file)
            source.wal_destroyed = (
                bool(wal.frames_skipped) if wal else size_of(files.wal) > HEADER_SIZE
            )
            if not wal:
                source.notes.append("the WAL holds no readable frame")
            elif choice == "ignore":
                source.wal_left_out = "you asked for that"
            else:
                _lay_over(source, main, wal_file, plain, choice == "use", progress)
        if not source.exam and (plain.recognised or plain.header.back_sound):
            source.exam = examine(plain, donors, progress)
        yield source


def _lay_over(
    source: Source,
    main: BinaryIO | None,
    file: BinaryIO,
    plain: Image,
    forced: bool,
    progress: Progress,
) -> None:
    wal, donors = source.wal, source.donors
    assert wal
    if plain.recognised and wal.page_size != plain.page_size:
        source.wal_left_out = "its pages have another size, so it belongs to another database"
        return
    if wal.lost_offsets:
        pages = max(wal.page_count, plain.page_count, *wal.lost_offsets)
        offsets = wal.offsets | wal.lost_offsets
        source.lost_commits = Image(main, Overlay(file, wal.page_size, pages, offsets))
    if not wal.commits:
        return
    image = Image(main, Overlay(file, wal.page_size, wal.page_count, wal.offsets))
    reason = "" if forced else _differing_headers(plain, image)
    exam = None if reason else examine(image, donors, progress)
    if exam and not forced and plain.recognised and _disagrees(exam):
        alone = examine(plain, donors, progress)
        if not alone.damaged and not _disagrees(alone) and alone.schema.catalog.entries:
            source.exam = alone
            reason = "its pages do not fit a database that is whole without them"
    if reason:
        source.wal_left_out = f"{reason}, so it belongs to another database or generation"
        source.lost_commits, source.wal_could_be_forced = None, True
        return
    source.exam = exam
    if wal.frames_skipped:
        skipped = counted(wal.frames_skipped, "frame")
        source.notes.append(f"the WAL's header and its first {skipped} are destroyed")


def _disagrees(exam: Examination) -> bool:
    """Damage destroys pages; a foreign WAL brings sound ones that do not belong."""
    return bool(exam.misfits) or (not exam.damaged and (exam.leaks or not exam.freelist.sound))


def _differing_headers(plain: Image, laid_over: Image) -> str:
    old, new = plain.header, laid_over.header
    if not (old.back_sound and new.back_sound and old.schema_cookie):
        return ""
    if old.encoding != new.encoding:
        return "its text has another encoding"
    if old.application_id and old.application_id != new.application_id:
        return "it names another application"
    if new.schema_cookie < old.schema_cookie:
        return "its schema is older than the database's"
    # Only auto-vacuum and VACUUM, which counts as a change of schema, make a file smaller.
    shrunk = laid_over.page_count < min(old.page_count, plain.page_count)
    if shrunk and not old.auto_vacuum and new.schema_cookie == old.schema_cookie:
        return "it describes a smaller database"
    return ""
