"""Could a database be a state of a store, or is it another app's?"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import apsw

from ..apps.app import App
from ..apps.unknown import app_of
from ..conversations.tables import Tables
from ..errors import StoremendError
from ..history.opening import Opened
from ..sql import integrity
from ..sql.connections import rows
from ..sql.reading import reading
from .shapes import ForeignError

Columns = set[tuple[str, str]]
"""Each with its table."""
_IN_ANY_APP = re.compile("^sqlite_|migration|^schema_|_version$", re.I)


def columns_of(path: Path) -> Columns:
    """Empty if they cannot be read."""
    with suppress(StoremendError, OSError, apsw.Error, *integrity.DAMAGE), reading(path) as db:
        listed = rows(
            db,
            "SELECT lower(t.name), lower(c.name) FROM pragma_table_list AS t,"
            " pragma_table_info(t.name) AS c WHERE t.type = 'table'",
        )
        return {(table, column) for table, column in listed if not _IN_ANY_APP.search(table)}
    return set()


def are_kin(store: Columns, other: Columns, *, named_alike: bool) -> bool:
    """Many apps have `sessions` and `messages`, so the columns decide. A migration changes some."""
    shared, (fewer, more) = len(store & other), sorted((len(store), len(other)))
    if named_alike:
        return shared > 0 or not store
    return not store or (2 * shared > fewer and 10 * shared >= more)


def require_kin(old: Opened, app: App, store: Path, plain: Path | None, *, beside: bool) -> None:
    """Another app's store must not pass for an older version of this one.

    `plain` is the store or its draft, if there is one. `beside` says that `old` is named after it.
    """
    if plain:
        with reading(plain) as db:
            app = app_of(Tables(db, store), app.name)
    known = app.knows(old.tables)
    if app.name and old.app.name and not known:
        raise ForeignError(f"it is a store of {old.app}, not of {app}")
    if plain:
        ours, theirs = columns_of(plain), columns_of(old.plain)
        fits = not theirs or are_kin(ours, theirs, named_alike=known or beside)
    else:
        fits = known or beside or not (app.signature and app.is_read(store))
    if not fits:
        raise ForeignError("its tables are not those of this store")


def require_rows_placed(old: Opened) -> None:
    """With all its rows set aside, a salvage would seem to hold nothing new."""
    salvage = old.salvage
    if salvage and (
        salvage.schema == "none" or (salvage.rows_set_aside and not salvage.rows_saved)
    ):
        raise ForeignError(
            "it has lost the layout of its tables, and its rows do not fit the store's"
        )


def is_of_another_app(path: Path, app: App) -> bool:
    """False if that cannot be told."""
    with suppress(StoremendError, OSError, apsw.Error, *integrity.DAMAGE), reading(path) as db:
        tables = Tables(db, path)
        return bool(app.name and app_of(tables).name) and not app.knows(tables)
    return False
