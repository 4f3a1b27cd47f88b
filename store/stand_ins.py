"""Placeholders for the collations and functions that only a store's own app has."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import apsw

# SQLite has no error code for this, only the message.
_NO_FUNCTION = re.compile(r"(?:no such|unknown) function: (.+?)(?:\(\))?$", re.S)

T = TypeVar("T")


class StandIns:
    """Supplies what a statement lacks, and remembers the names.

    For checking, every key is in order and every result is 0, so that only real damage shows.
    For building, keys sort by code point and results are NULL, which no index refuses.
    """

    def __init__(self, db: apsw.Connection, *, for_checking: bool) -> None:
        self.db = db
        self.collations: set[str] = set()
        self.functions: set[str] = set()
        self._result = 0 if for_checking else None

        def compare(left: str, right: str) -> int:
            return 1 if for_checking else (left > right) - (left < right)

        def supply(connection: apsw.Connection, name: str) -> None:
            if name.upper() not in ("NOCASE", "RTRIM"):  # A UTF-16 store asks for these too.
                self.collations.add(name)
                connection.create_collation(name, compare)

        db.collation_needed(supply)

    @property
    def names(self) -> list[str]:
        return sorted(self.collations | self.functions)

    def add_function(self, name: str) -> None:
        self.functions.add(name)
        self.db.create_scalar_function(
            name, lambda *_: self._result, deterministic=True, flags=apsw.SQLITE_INNOCUOUS
        )

    def run(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except apsw.SQLError as error:
                missing = _NO_FUNCTION.search(str(error))
                if not missing or missing[1] in self.functions:
                    raise
                self.add_function(missing[1])
