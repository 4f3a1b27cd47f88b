"""Gives back the space that an agent database no longer uses."""

from __future__ import annotations

from ... import store
from ...store.progress import Progress
from ..agentdb.database import looking_at, require_healthy
from ..draft import Draft
from ..report import Compacted
from .inspecting import describe_database


def compact(draft: Draft, progress: Progress) -> None:
    require_healthy(draft.target)
    with looking_at(draft.target) as database:
        if database.version is None:
            draft.set(compact=Compacted(skipped=True))
            return
    done = store.compact_store(draft.target.database, progress=progress)
    figures = Compacted(
        skipped=False,
        db_size_before_bytes=done.bytes_before,
        db_size_after_bytes=done.bytes_after,
        wal_size_before_bytes=done.wal_bytes_before,
        wal_size_after_bytes=done.wal_bytes_after,
        freelist_before_pages=done.free_pages_before,
        freelist_after_pages=done.free_pages_after,
        page_size_bytes=done.page_size,
        reclaimed_bytes=done.reclaimed_bytes,
    )
    draft.set(compact=figures, backup_path=done.backup)
    describe_database(draft)
