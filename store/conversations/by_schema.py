"""The mending that a schema allows by itself, whichever app it is of."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ..fileformat.records import Text
from ..sql.columns import columns_of, primary_key
from ..text import identifier
from .mending import Mending
from .model import placeholder_title
from .orphans import Link, links_of, required_columns, stub_parents
from .tables import Row

TIME = re.compile(
    r"(^|_)(time|timestamp|date|datetime|created|started|updated|modified|at)($|_)|edat$", re.I
)
_TITLE = re.compile(r"title|(display_)?name|summary|subject|description|prompt", re.I)
# Settings, of which an app accepts only real ones.
_SETTING = re.compile(
    r"(^|_)(project|dir|directory|cwd|model|provider|source|status|type|kind|mode|version|json)"
    r"($|_)",
    re.I,
)
_NAME = r"""["'`\[]?(\w+)["'`\]]?"""
_FEED = re.compile(rf"\bINTO\s+{_NAME}\s*\(([^()]*)\)\s*VALUES\s*\(([^()]*)\)", re.I)


def refill_from_search(m: Mending) -> None:
    """A lost row is whole again if its indexes and a full-text table hold all that it requires."""
    triggers = m.select("SELECT tbl_name, sql FROM sqlite_schema WHERE type = 'trigger'")
    for table, sql in [(trigger["tbl_name"], trigger["sql"]) for trigger in triggers]:
        for search, targets, sources in _FEED.findall(sql) if m.is_damaged(table) else ():
            copied = _copied_columns(m, table, search, targets, sources)
            for remnant in m.remnants(table) if copied else ():
                content = identifier(f"{search}_content")
                if copy := m.first(f"SELECT * FROM {content} WHERE rowid = ?", remnant.rowid):
                    row = {own: copy.get(theirs) for theirs, own in copied.items()}
                    row |= remnant.values
                    if row.keys() >= required_columns(m.db, table).keys() and m.put(table, row):
                        m.rows_restored[table] += 1


def _copied_columns(
    m: Mending, table: str, search: str, targets: str, sources: str
) -> dict[str, str]:
    """By column of the full-text content, the table's own that a trigger copies there."""
    fed = dict(zip(re.findall(_NAME, targets), sources.split(","), strict=False))
    plain = {t: re.fullmatch(rf"\s*new\.{_NAME}\s*", s, re.I) for t, s in fed.items()}
    own = {target: found[1] for target, found in plain.items() if found}
    keys = ("rowid", *primary_key(m.db, table)[:1])
    if own.get("rowid") not in keys or not m.has(f"{search}_content", "c0"):
        return {}
    return {f"c{n}": own[name] for n, name in enumerate(m.columns(search)) if name in own}


def place_parents(
    m: Mending,
    implied: Mapping[str, tuple[str, str]],
    first_message: Callable[[str, Any], str | None],
) -> None:
    """A placeholder for each lost row that others hang on, with what is known of it."""
    remnants = cache(m.remnants_by)

    def describe(link: Link, stored: dict[str, Any]) -> Row | None:
        parent = link.key.parent
        key = {
            column: value.decode(m.encoding, "replace") if isinstance(value, Text) else value
            for column, value in stored.items()
        }
        if not m.may_lack(parent, **key):
            return None
        column, value = next(iter(key.items()))
        remnant = remnants(parent, column).get(value) if len(key) == 1 else None
        held = " AND ".join(f"{identifier(column)} = ?" for column in link.key.columns)
        child = m.first(f"SELECT * FROM {identifier(link.child)} WHERE {held}", *key.values())
        words = first_message(parent, value)
        known = remnant.values if remnant else {}
        return {**_likely(m, parent, child, words), **known, **stored}

    links = [
        link
        for link in links_of(m.db, implied)
        if m.is_damaged(link.key.parent) and link.key.parent not in m.derived_again
    ]
    invented, notes = stub_parents(m.db, links, m.encoding, describe)
    for table, keys in invented.items():
        m.placeholders[table] += [
            tuple(v.decode(m.encoding, "replace") if isinstance(v, Text) else v for v in key)
            for key in keys
        ]
    m.notes += notes


def _likely(m: Mending, table: str, child: Row, words: str | None) -> Row:
    """The child's time, a title from its words, and a neighbour's settings."""
    neighbour, required = (
        m.first(f"SELECT * FROM {identifier(table)}"),
        required_columns(m.db, table),
    )
    times = [value for name, value in child.items() if TIME.search(name) and value]
    texts = [value for value in child.values() if isinstance(value, str)]
    row: Row = {}
    for column in (c for c in columns_of(m.db, table) if not c.hidden and not c.key_position):
        name, usual = column.name, neighbour.get(column.name)
        if _TITLE.fullmatch(name):
            row[name] = placeholder_title(words or max(texts, key=len, default=""))
        elif TIME.search(name) and (name in required or re.search("creat|start|updat", name)):
            alike = [t for t in times if usual is None or _is_same_unit(t, usual)]
            row[name] = next(iter(alike), usual)
        elif name in required and _SETTING.search(name):
            row[name] = usual
    return {name: value for name, value in row.items() if value is not None}


def _is_same_unit(time: Any, usual: Any) -> bool:
    if isinstance(time, int | float) and isinstance(usual, int | float):
        return bool(usual) and 0.1 < time / usual < 10
    return type(time) is type(usual)
