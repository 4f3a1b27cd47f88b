"""Could a database be a state of a store, or is it another app's?"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import apsw

from ..errors import StoremendError
from ..sql import integrity
from ..sql.connections import rows
from ..sql.reading import reading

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
