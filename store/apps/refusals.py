"""Why an app will refuse a store whose pages are sound."""

from __future__ import annotations

from pathlib import Path

from ..conversations.tables import Tables
from ..fs.fileset import size_of
from ..sql.reading import reading
from .unknown import app_of


def refusal_of(store: Path, place: str | None) -> str | None:
    if not size_of(store):
        return None
    with reading(store, may_delay_writer=False) as db:
        return refusal_in(Tables(db, store), place)


def refusal_in(t: Tables, place: str | None) -> str | None:
    app = app_of(t, place)
    why = app.refusal(t)
    return why and f"{app} will refuse it: {why}"
