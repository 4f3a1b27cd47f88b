"""Mend a salvage for its app: the app's own part, then what every schema allows."""

from __future__ import annotations

from functools import partial
from typing import Any

import apsw

from ..conversations.by_schema import place_parents
from ..conversations.mending import Mending
from .app import App, Ledger
from .ledgers import read_migrations

# A garbled value or a lost table must not cost the user the salvage.
_UNFORESEEN = (
    apsw.SQLError,
    apsw.ConstraintError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)
_NO_VERSION = "\uffff no migration has this name"


def mend(m: Mending, app: App, filled: set[str]) -> None:
    """`filled` names the tables that a backup has added to."""
    key = app.conversation_key(m)

    def first_message(table: str, conversation: Any) -> str | None:
        if not app.layout or (table, app.layout.key) != key:
            return None
        return next(
            (said.text for said in app.messages(m, conversation) if said.text and not said.damage),
            None,
        )

    with m.db:
        ledger = (
            app.ledger if app.ledger and m.has(app.ledger.table) else read_migrations(m.db).ledger
        )
        if ledger and m.is_damaged(ledger.table):
            _mend_ledger(m, ledger, ledger.table in filled)
        for table in m.names():
            m.put_whole_remnants(table)
        for step in (
            app.mend,
            partial(place_parents, implied=app.implied, first_message=first_message),
        ):
            try:
                with m.db:
                    step(m)
            except _UNFORESEEN as error:
                m.unfinished = True
                m.notes.append(
                    "part of the mending was left out,"
                    f" for the store is not as expected ({type(error).__name__})"
                )
    m.finish()


def _mend_ledger(m: Mending, ledger: Ledger, filled: bool) -> None:
    """An app that misses a row runs that migration again, and fails on its own tables."""
    lost = m.remnants_by(ledger.table, ledger.version)
    for version in list(lost) if ledger.rest is not None else ():
        if m.put(ledger.table, {**(ledger.rest or {}), **lost[version].values}):
            del lost[version]
    # Only a sound index denies a version that never was, and such an index lists them all.
    all_named = filled or not m.may_lack(ledger.table, **{ledger.version: _NO_VERSION})
    if ledger.needed and (lost or not all_named):
        m.needs.append("its record of its own upgrades")
    m.derived_again.add(ledger.table)
