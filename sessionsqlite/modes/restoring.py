"""The way back by the archive: the originals, and word of what they lack."""

from __future__ import annotations

from ...store.fs import files
from ...store.progress import Progress
from ..agentdb.database import Database, looking_at
from ..agentdb.history import History
from ..agentdb.merging import meter
from ..agentdb.schemas import FIRST_SCHEMA
from ..archive.archives import Archives
from ..archive.putting_back import close_runs, exported_state, put_back
from ..draft import Draft
from ..layout import runs_folder
from ..legacy.inventory import take_inventory
from ..legacy.legacy_files import live_files
from ..report import SqliteOnly


def restore(draft: Draft, progress: Progress) -> None:
    target, archives = draft.target, Archives(draft, needed=True)
    files.sweep(runs_folder(target.state))
    put_back(archives.runs, draft, progress, blocking=True)
    close_runs(archives.unfinished, target)
    # The originals are back whatever the state of the database, so this part cannot block.
    comparison = Draft(target)
    with comparison.guard("sqlite_read_failed"), looking_at(target) as database:
        database.describe(draft)
        only = _only_in_sqlite(database, comparison, progress)
        draft.set(sqlite_only=only)
        upgraded = (database.version or 0) > FIRST_SCHEMA
        if upgraded:
            message = (
                "the file-backed release will not start beside this newer database, nor beside a "
                "newer state/ folder; both hold credentials, so neither was moved"
            )
            draft.notice("newer_databases", message, file=target.database)
        if upgraded or only.sessions or only.events:
            draft.set(next_action=target.command("export", "-o", exported_state(target)))
    for issue in comparison.issues:
        if issue.blocking:
            message = f"how much history exists only in SQLite is unknown: {issue.message}"
            draft.warn("sqlite_only_unknown", message, next_action=issue.next_action)


def _only_in_sqlite(database: Database, draft: Draft, progress: Progress) -> SqliteOnly:
    inventory = take_inventory(live_files(draft.target), draft)
    advance = meter(progress, "Comparing", inventory)
    events = {size.session_id: size.events for size in database.sizes()}
    for session in inventory.sessions:
        if session.transcript and session.id in events:
            history = History(database, session.id)
            for event in session.transcript.events(session.id, session.key, draft, advance):
                history.judge(event)
            events[session.id] = len(history.unmatched)
    new = set(database.session_ids()) - {session.id for session in inventory.sessions}
    return SqliteOnly(len(new), sum(events.values()))
