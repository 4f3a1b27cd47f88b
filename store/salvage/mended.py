"""A salvage that is mended for its app, in a scratch file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..apps.app import App
from ..apps.known import APPS
from ..apps.mending import mend
from ..apps.unknown import UNKNOWN, app_of
from ..backup.backup_records import list_backups
from ..conversations.mending import Mending
from ..conversations.model import IS_LOST, IS_PARTIAL
from ..custody.earlier import snapshots_of
from ..fs import files
from ..fs.fileset import FileSet
from ..progress import Progress
from ..sql.mending import open_for_mending
from .salvage_report import Salvage
from .salvaging import Options, Unpublished, salvage_set
from .survey.sources import OLDER


@dataclass
class Mender:
    """The hook of a salvage, which remembers what it did."""

    store: Path
    place: str | None = None
    """The app in whose place the store lies."""
    for_app: bool = True
    app: App = UNKNOWN
    done: Mending | None = None

    def __call__(self, out: Unpublished) -> None:
        with open_for_mending(out.path) as db:
            self.done = Mending(db, out.evidence, self.store, out.set_aside, for_app=self.for_app)
            self.app = app_of(self.done, self.place)
            mend(self.done, self.app, {t.name for t in out.report.tables if t.filled_from_backup})

    def restored(self) -> int:
        """How many lost messages are whole again."""
        fates = self.done.fates.values() if self.done else ()
        return sum(each.total() - each[IS_LOST] - each[IS_PARTIAL] for each in fates)

    def needs(self, salvage: Salvage) -> list[str]:
        """What is lost that only the app's own fresh store has."""
        lost = {
            "none": ["the layout of its tables"],
            "partial": ["part of the layout of its tables"],
        }
        return lost.get(salvage.schema, []) + (self.done.needs if self.done else [])

    def harm(self, salvage: Salvage) -> set[str]:
        """`history` if rows of it were lost, `uncounted` if not all are known, and `other`."""
        if salvage.lossless:
            return set()
        made_good = self.done.derived_again if self.done else set()
        history = self.app.history
        harm = {"other"} if self.done and self.done.lost_otherwise else set()
        for table in (t for t in salvage.tables if t.lost != 0 or t.set_aside):
            if table.name in history and table.name not in made_good:
                harm |= {"history", *["uncounted"] * (table.lost is None)}
            elif table.name not in made_good and not table.name.startswith("sqlite_"):
                harm.add("other")
        counted = (
            self.done.wordless + sum(fates.total() for fates in self.done.fates.values())
            if self.done
            else 0
        )
        words = (t for t in salvage.tables if t.name in history[:1] and t.name not in made_good)
        unfinished = self.done and self.done.unfinished
        if unfinished or any((table.lost or 0) + table.set_aside > counted for table in words):
            harm.add("uncounted")
        explained = any(table.lost != 0 or table.set_aside for table in salvage.tables)
        unplaced = salvage.rows_set_aside > sum(table.set_aside for table in salvage.tables)
        lost_commits = salvage.wal and (
            salvage.wal.commits_lost or salvage.wal.left_out not in (None, OLDER)
        )
        if (not explained or unplaced or lost_commits or salvage.schema == "partial") and not (
            history and made_good.issuperset(history)
        ):
            harm.add("uncounted")
        return harm


def copies_of(store: Path, others: Sequence[Path] = ()) -> list[Path]:
    """Our newest backup and the app's newest snapshot, the newer first."""
    snapshots = [
        path
        for app in APPS.values()
        if app.could_have(store)
        for path in snapshots_of(store, app)[:1]
    ]
    # The newest may be of a store that was wiped already.
    backups = [backup for n, backup in enumerate(list_backups(store)) if not n or backup.spared][:2]
    found = {*(backup.path for backup in backups), *snapshots, *others}
    return sorted(found, key=lambda copy: copy.stat().st_mtime, reverse=True)


@contextmanager
def mended(
    source: FileSet,
    folder: Path,
    mender: Callable[[Unpublished], None],
    progress: Progress,
    donors: Sequence[Path] = (),
    copies: Sequence[Path] = (),
) -> Iterator[Salvage]:
    """Its output and its rows set aside are removed at the end, unless they were moved."""
    with files.scratch(folder) as output:
        output.unlink()  # Only the name is wanted, for a salvage overwrites nothing.
        options = Options(donors, copies, lenient=True, mend=mender)
        yield salvage_set(source, output, progress, options)
