"""Read the ledger in which an app records its schema migrations."""

from __future__ import annotations

from typing import NamedTuple

import apsw

from ..sql.connections import bounded, rows
from .app import Ledger
from .known import APPS

_OF_LIBRARIES = (
    Ledger("schema_migrations", "version", "dirty"),
    Ledger("schema_migrations", "version", rest={}),
    Ledger("alembic_version", "version_num", rest={}),
    Ledger("__drizzle_migrations", "created_at"),
    Ledger(
        "_prisma_migrations", "migration_name", "finished_at IS NULL AND rolled_back_at IS NULL"
    ),
    Ledger("knex_migrations", "name"),
    Ledger("kysely_migration", "name", rest={}),
    Ledger("django_migrations", "id"),
    Ledger("flyway_schema_history", "installed_rank", "NOT success"),
    Ledger("refinery_schema_history", "version"),
    Ledger("seaql_migrations", "version", rest={}),
    Ledger("__EFMigrationsHistory", "MigrationId", rest={}),
)
LEDGERS = (*(app.ledger for app in APPS.values() if app.ledger), *_OF_LIBRARIES)
_LONGEST_NAME = 80


class Migrations(NamedTuple):
    ledger: Ledger | None
    version: str | None
    """By the ledger, else by `user_version`."""
    unfinished: list[str]


def read_migrations(db: apsw.Connection) -> Migrations:
    listed = rows(db, "SELECT name FROM sqlite_schema WHERE type='table' AND rootpage")
    for ledger in (ledger for ledger in LEDGERS if (ledger.table,) in listed):
        table, version, unfinished, *_ = ledger
        name = f"substr(CAST({version} AS TEXT), 1, {_LONGEST_NAME})"
        try:
            with bounded(db):
                newest = rows(db, f"SELECT {name} FROM {table} ORDER BY {version} DESC LIMIT 1")
                failed = rows(db, f"SELECT {name} FROM {table} WHERE {unfinished} LIMIT 20")
        except (apsw.SQLError, apsw.InterruptError, UnicodeDecodeError):
            continue  # Another app's table of the same name.
        return Migrations(ledger, newest[0][0] if newest else None, [str(n) for (n,) in failed])
    number = db.pragma("user_version")
    return Migrations(None, str(number) if number else None, [])
