"""Before 3.48, SQLite's trigram tokenizer stopped at a NUL. Each version rejects the other's index.

hermes starts every message that holds an image with a NUL, and runs on the system's SQLite.
"""

from __future__ import annotations

from typing import Any

import apsw

from .connections import open_in_memory, rows

_READS_PAST_NUL = 3_048_000


def match_the_writer(db: apsw.Connection, sqlite_version: int) -> None:
    """Before any full-text table is used: index text as this version of SQLite would."""
    if 0 < sqlite_version < _READS_PAST_NUL:
        _stop_at_nul(db)


def try_older_trigram(db: apsw.Connection) -> bool:
    """For a second look at an index that failed a check. False if that could change nothing."""
    tables = "SELECT 1 FROM sqlite_schema WHERE rootpage = 0 AND sql LIKE '%fts5%trigram%'"
    if not rows(db, tables):
        return False
    _stop_at_nul(db)
    db.execute("PRAGMA writable_schema=RESET")  # A table keeps its tokenizer while it is open.
    return True


def _stop_at_nul(db: apsw.Connection) -> None:
    def older(_: apsw.Connection, options: list[str]) -> apsw.Tokenizer:
        built_in = open_in_memory().fts5_tokenizer("trigram", options)

        def tokens(text: bytes, flags: int, locale: str | None) -> Any:
            start = text.partition(b"\0")[0]
            return built_in(start, flags, locale, include_offsets=False, include_colocated=False)

        return tokens

    db.register_fts5_tokenizer("trigram", older)
