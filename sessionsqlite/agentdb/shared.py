"""What OpenClaw's shared database needs before its doctor will upgrade an agent's."""

from __future__ import annotations

from contextlib import closing

from ...store.conversations.tables import Tables
from ...store.custody.store_lock import require_fit_for_writing
from ...store.errors import StoremendError, explained
from ...store.fs import files
from ...store.fs.fileset import FileSet
from ...store.sql import connections
from ...store.sql.diagnosis import check_store
from ...store.sql.reading import reading
from ..draft import Draft
from ..layout import require_inside, shared_database
from .schemas import FIRST_SCHEMA, record_version

_JOURNAL = "agent_deletion_journal"
_ADD_JOURNAL = f"""CREATE TABLE {_JOURNAL} (
  agent_id TEXT PRIMARY KEY, operation_id TEXT NOT NULL DEFAULT '', agent_dir TEXT NOT NULL,
  workspace_dir TEXT NOT NULL, sessions_dir TEXT NOT NULL,
  database_paths_json TEXT NOT NULL DEFAULT '[]', cleanup_paths_json TEXT NOT NULL DEFAULT '[]',
  created_at INTEGER NOT NULL, cleanup_completed INTEGER NOT NULL DEFAULT 0,
  delete_files INTEGER NOT NULL DEFAULT 1
)"""


def add_deletion_journal(draft: Draft) -> None:
    """Without this empty table, it cannot tell that the agent was not deleted, and holds it back.

    The file-backed release has no such table and records no deletion, so an empty one is true.
    """
    state = draft.target.state
    store = FileSet(shared_database(state))
    try:
        with explained():
            require_inside(store.main, state)
            if store.present():
                _complete(store)
            elif (state / "agents").is_dir() and not any(store.main.parent.glob("*.corrupt-*")):
                _make(store)
    except StoremendError as error:
        message = f"`openclaw doctor --fix` may have to be run twice: {error}"
        draft.notice("shared_database_unprepared", message, file=store.main)


def _make(store: FileSet) -> None:
    files.make_folder(store.main.parent)
    files.sweep(store.main.parent)
    with files.writing(store.main) as scratch, closing(connections.open_for_writing(scratch)) as db:
        db.pragma("journal_mode", "off")
        db.pragma("synchronous", "off")
        record_version(db, "global", FIRST_SCHEMA)
        db.execute(_ADD_JOURNAL)


def _complete(store: FileSet) -> None:
    with reading(store.main) as db:
        if db.pragma("user_version") != FIRST_SCHEMA or Tables(db, store.main).has(_JOURNAL):
            return
    if not (diagnosis := check_store(store.main)).ok:
        raise StoremendError(diagnosis.summary, diagnosis.next_action or "")
    require_fit_for_writing(store)
    with closing(connections.open_for_writing(store.main)) as db:
        files.step("commit", store.main)
        db.execute(_ADD_JOURNAL)
