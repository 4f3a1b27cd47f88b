"""Placeholders for the collations and functions that only a store's own app has."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import apsw

# SQLite has no error code for a missing function, only the message.
_MISSING = re.compile(r"(?:no such|unknown) (function|collation sequence): (.+?)(?:\(\))?$", re.S)

T = TypeVar("T")


class StandIns:
    """Supplies what a statement lacks, and remembers the names.

    For checking, every key is in order and every result is 0, so that only real damage shows.
    For building, keys sort by code point and results are NULL, which no index refuses.
    """

    def __init__(self, db: apsw.Connection, *, for_checking: bool) -> None:
        self._db, self._for_checking = db, for_checking
        self.collations: set[str] = set()
        self.functions: set[str] = set()

    @property
    def names(self) -> list[str]:
        return sorted(self.collations | self.functions)

    def add_collation(self, name: str) -> None:
        self.collations.add(name)
        self._db.create_collation(name, lambda a, b: 1 if self._for_checking else (a > b) - (a < b))

    def add_function(self, name: str) -> None:
        self.functions.add(name)
        result = 0 if self._for_checking else None
        self._db.create_scalar_function(
            name, lambda *_: result, deterministic=True, flags=apsw.SQLITE_INNOCUOUS
        )

    def run(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except apsw.SQLError as error:
                if not (missing := _MISSING.search(str(error))):
                    raise
                is_function, name = missing[1] == "function", missing[2]
                if "\ufffd" in name or not name.isprintable() or len(name.encode()) > 255:
                    raise apsw.CorruptError(f"the schema names a garbled {missing[1]}") from error
                if name in (self.functions if is_function else self.collations):
                    raise
                (self.add_function if is_function else self.add_collation)(name)
