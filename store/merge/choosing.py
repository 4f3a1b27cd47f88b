"""Which rows of the old store a merge takes, as an SQL condition for each table."""

from __future__ import annotations

from collections import defaultdict

import apsw

from ..apps.app import App
from ..conversations.orphans import Link, links_of
from ..conversations.tables import Tables
from ..text import identifier


def one_conversation(t: Tables, app: App, conversation: str) -> dict[str, str]:
    """Its own rows, those that hang on them, and those that all these need."""
    own = app.rows_of(t, apsw.format_sql_value(conversation))
    links = [link for link in links_of(t.db, app.implied) if link.child != link.key.parent]
    chosen = own | _below(own, links)
    needed: dict[str, list[str]] = defaultdict(list)
    waiting = [(table, where, {table}) for table, where in chosen.items()]
    for table, where, passed in waiting:
        for link in links:
            if link.child == table and (parent := link.key.parent) not in {*chosen, *passed}:
                needed[parent].append(_among(link.key.targets, link.key.columns, table, where))
                waiting.append((parent, needed[parent][-1], passed | {parent}))
    chosen |= {table: " OR ".join(wheres) for table, wheres in needed.items()}
    return dict.fromkeys(map(str.lower, _all_tables(t)), "0") | _lowered(chosen)


def all_but_the_deleted(t: Tables, app: App) -> dict[str, str]:
    deleted = app.deleted_since(t)
    deleted |= _below(deleted, links_of(t.db, app.implied))
    return _lowered({table: f"({where}) IS NOT 1" for table, where in deleted.items()})


def _below(chosen: dict[str, str], links: list[Link]) -> dict[str, str]:
    found: dict[str, str] = {}
    level = chosen
    while level:
        below: dict[str, list[str]] = defaultdict(list)
        for child, key in links:
            if key.parent in level and child not in {*chosen, *found}:
                below[child].append(_among(key.columns, key.targets, key.parent, level[key.parent]))
        found |= (level := {table: " OR ".join(wheres) for table, wheres in below.items()})
    return found


def _among(ours: list[str], theirs: list[str], table: str, where: str) -> str:
    held, wanted = (", ".join(map(identifier, columns)) for columns in (ours, theirs))
    return f"({held}) IN (SELECT {wanted} FROM {identifier(table)} WHERE {where})"


def _all_tables(t: Tables) -> list[str]:
    return t.values("SELECT name FROM sqlite_schema WHERE type = 'table'")


def _lowered(chosen: dict[str, str]) -> dict[str, str]:
    return {table.lower(): where for table, where in chosen.items()}
