"""What can be known of an app. A module of `known/` overrides what applies to its own."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Ledger(NamedTuple):
    """The table in which an app records its schema migrations."""

    table: str
    version: str
    """The column that numbers or names a migration."""
    unfinished: str = "0"
    """The condition that marks one as failed or unfinished."""


SQLX = Ledger("_sqlx_migrations", "version", "NOT success")


class App:
    name = ""
    overrides: tuple[str, ...] = ()
    """Folders below a variable. The first that is set takes the place of `folders`."""
    folders: tuple[str, ...] = ()
    """Those of every system. They start with `~` or a variable of `places`, and may hold `*`."""
    stores: tuple[str, ...] = ()
    """Patterns below each folder."""
    ledger: Ledger | None = None

    def configured(self, folder: Path) -> Iterator[Path]:
        """Further stores, which the app's settings name."""
        return iter(())
