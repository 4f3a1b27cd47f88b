"""Reads `sessions.json`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from ...store.jsonl.jsontext import Object, name_in, parse, read_document
from ...store.jsonl.limits import LimitError
from ..draft import Draft, RefusedError
from . import entries

_MEND = (
    "Mend the file in an editor, or put a good copy of it in its place. Or move it out of the "
    "folder: the transcripts are then imported without their keys."
)


class Entry(NamedTuple):
    key: str
    fields: Object
    """In the spelling of the SQLite release."""
    file: str | None = None
    """The `sessionFile` that the index gave."""
    old_key: str | None = None
    """The key as the index spells it."""


def read_index(path: Path, draft: Draft, main_key: str) -> list[Entry]:
    """The valid entries, under distinct canonical keys. Raises RefusedError."""
    return entries_in(_document(path, draft), path, draft, main_key)


def entries_in(document: Object, path: Path, draft: Draft, main_key: str) -> list[Entry]:
    agent, found = draft.target.agent, []
    for key, legacy in document.items():
        session_id = legacy.get("sessionId") if isinstance(legacy, dict) else None
        session_id = session_id.strip() if isinstance(session_id, str) else None
        if not (session_id and entries.is_session_id(session_id)):
            message = "an entry has no usable sessionId, and was left out"
            draft.warn("entry_invalid", message, session_key=key, file=path)
            continue
        if name_in(key) and key.replace(":", "").strip():
            canonical = entries.canonical_key(key, agent, main_key)
        else:
            canonical = entries.recovered_key(agent, session_id)
        if canonical != key:
            message = "the key was respelled as the new release requires"
            draft.notice("entry_renamed", message, session_key=canonical)
        fields = entries.for_sqlite(legacy | {"sessionId": session_id}, agent, main_key)
        found.append(Entry(canonical, fields, name_in(legacy.get("sessionFile")), name_in(key)))
    return _under_distinct_keys(found, draft)


def _under_distinct_keys(found: list[Entry], draft: Draft) -> list[Entry]:
    """`main` and `agent:main:main` are one key now: the newer entry keeps it."""
    by_key: dict[str, Entry] = {}
    for entry in sorted(found, key=lambda entry: -entry.fields["updatedAt"]):
        key = entry.key
        if key in by_key:
            key = entries.recovered_key(draft.target.agent, entry.fields["sessionId"])
            while key in by_key:
                key += "+"
            message = "two entries have one key; the older one was given this key instead"
            draft.warn("entry_conflict", message, session_key=key)
        by_key[key] = entry._replace(key=key)
    return list(by_key.values())


def _document(path: Path, draft: Draft) -> Object:
    try:
        data = read_document(path)
        if not data.strip(b" \t\r\n\xef\xbb\xbf"):
            draft.warn("legacy_index_informational", "the index is empty", file=path)
            return {}
        document = parse(data)
    except LimitError as error:
        raise RefusedError("limit_exceeded", str(error), _MEND, file=path) from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(errors="replace")
        raise _unreadable(path, json.JSONDecodeError("not UTF-8", before, len(before))) from None
    except json.JSONDecodeError as error:
        raise _unreadable(path, error) from None
    if not isinstance(document, dict):
        raise RefusedError("store_not_object", "the index is not a JSON object", _MEND, file=path)
    return document


def _unreadable(path: Path, error: json.JSONDecodeError) -> RefusedError:
    message = f"the index is not JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    where = {"file": path, "line": error.lineno, "column": error.colno}
    return RefusedError("store_unreadable", message, _MEND, **where)
