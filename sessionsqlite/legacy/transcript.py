"""A transcript's records as the events to store: one header, unique ids, an unbroken tree.

The same file always gives the same events, wherever it lies, so a second run adds nothing.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ...store.jsonl.jsontext import (
    REMOVE,
    Object,
    Raw,
    dump,
    edit,
    iso,
    members,
    milliseconds,
    name_in,
)
from ...store.jsonl.records import Damage, Record
from ...store.jsonl.relinking import links_of

LEGACY_VERSION = 3
DAMAGE = {
    "torn_record": "a record is cut short or garbled, and was left out",
    "junk": "text that is no record was left out",
    "nul_run": "a run of NUL bytes was left out",
    "run_together": "records that ran together were separated",
    "invalid_utf8": "bytes that are not UTF-8 were replaced with U+FFFD",
    "control_character": "a raw control character was escaped",
    "loose_json": "a trailing comma was dropped, or NaN or Infinity became null",
    "broken_compression": "some compressed data cannot be decoded, and was left out",
    "missing_header": "there is no header, so one was made",
    "extra_header": "a further header was left out",
    "missing_id": "a message has no id, so it was given one",
    "duplicate_id": "an id occurs with two contents; both were kept, this one under a new id",
    "lost_parent": "an event refers to one that is lost, and was linked to the history before it",
}
HARMLESS = {
    "upgraded": f"the transcript was brought up to version {LEGACY_VERSION}",
    "header_id": "the header was given the id of its session",
    "repeated": "an exact repeat of an earlier event was left out",
}
_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_YEAR_9000 = 221_845_392_000_000
_new = tuple.__new__  # Half the time of a NamedTuple's own constructor.
_LINKS = ("parentId", "firstKeptEntryId")
_LINEAGE = re.compile(r'"id":\s*"([^"\\]+)",\s*"parentId":\s*"([^"\\]+)"')


class Event(NamedTuple):
    text: str
    id: str | None
    parent: str | None
    type: str | None
    idempotency_key: str | None
    at: int
    line: int
    made_id: bool = False
    """The file gave it no id of its own, so another importer may have chosen another."""
    made_link: bool = False


def new_header(session_id: str, at: int) -> str:
    header = {"type": "session", "version": LEGACY_VERSION, "id": session_id}
    return dump(header | {"timestamp": iso(at), "cwd": ""})


def derived_id(original: str, text: str) -> str:
    """A second id for different content under the same one."""
    return f"{original}-{_digest(text)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def events(
    found: Iterable[Record | Damage], session_id: str, note: Callable[[str, int], None]
) -> Iterator[Event]:
    """`note` is told the kind and the line of each change."""
    tree = _Tree(session_id, note)
    for item in found:
        if isinstance(item, Damage):
            note(item.kind, item.line)
            if lineage := _LINEAGE.search(item.lost):
                tree.parents_of_lost[lineage[1]] = lineage[2]
            continue
        line, text, fields = item
        if event := tree.next_message(line, text, fields):
            yield event
            continue
        if fields.get("type") == "session":
            if header := tree.header(line, text, fields):
                yield header
            continue
        if not tree.version:
            yield tree.made_header(line, fields)
        if event := tree.add(line, text, fields):
            yield event


class _Tree:
    def __init__(self, session_id: str, note: Callable[[str, int], None]) -> None:
        self.session_id, self.note = session_id, note
        self.version = self.at = 0
        self.tip: str | None = None
        self.parents_of_lost: dict[str, str] = {}
        self._contents: dict[str, int] = {session_id: 0}
        self._twins: set[int] = set()
        self._stand_ins: dict[str, str | None] = {}
        self._heirs: dict[str, str] = {}
        self._by_position: list[str | None] = [None]
        self._header_text = ""
        self._restarted = False

    def header(self, line: int, text: str, fields: Object) -> Event | None:
        if self.version:
            self.note("repeated" if text == self._header_text else "extra_header", line)
            self._restarted = True
            return None
        version, self._header_text = fields.get("version"), text
        self.version = int(min(max(version, 1), 99)) if isinstance(version, int | float) else 1
        self.at = milliseconds(fields.get("timestamp")) or 0
        changes: Object = {}
        if self.version < LEGACY_VERSION:
            changes["version"] = LEGACY_VERSION
            self.note("upgraded", line)
        if fields.get("id") != self.session_id:
            changes["id"] = self.session_id
            self.note("header_id", line)
        text = edit(text, changes) if changes else text
        return Event(text, self.session_id, None, "session", None, self.at, line)

    def made_header(self, line: int, first: Object) -> Event:
        self.note("missing_header", line)
        self.version = 2 if "id" in first else 1
        self.at = milliseconds(first.get("timestamp")) or 0
        text = new_header(self.session_id, self.at)
        return Event(text, self.session_id, None, "session", None, self.at, line, made_id=True)

    def next_message(self, line: int, text: str, fields: Object) -> Event | None:
        """Nearly every record is a sound message that follows the last. None for any other."""
        try:
            own, parent, message = fields["id"], fields["parentId"], fields["message"]
            at = (datetime.fromisoformat(fields["timestamp"]) - _EPOCH) // _MILLISECOND
            if not (
                fields["type"] == "message"
                and own.isascii()
                and own.strip()
                and own not in self._contents
                and parent == self.tip
                and parent not in self._stand_ins
                and self.version >= LEGACY_VERSION
                and "idempotencyKey" not in message
                and 0 < at < _YEAR_9000
            ):
                return None
        except (KeyError, TypeError, ValueError, AttributeError):
            return None
        self._contents[own] = hash(text)
        self.tip, self.at, self._restarted = own, at, False
        return _new(Event, (text, own, parent, "message", None, at, line, False, False))

    def add(self, line: int, text: str, fields: Object) -> Event | None:
        kind, message = name_in(fields.get("type")), fields.get("message")
        own, content = name_in(fields.get("id")), hash(text)
        if own and (self._contents.get(own) == content or content in self._twins):
            self.note("repeated", line)
            return None
        changes = self._place(line, text, fields) | self._upgrade(text, fields)
        text = edit(text, changes) if changes else text
        made_id, made_link = "id" in changes, not changes.keys().isdisjoint(_LINKS)
        own, parent = (
            changes.get("id", own),
            name_in(changes.get("parentId", fields.get("parentId"))),
        )
        if self.version == 1:
            self._by_position.append(own)
        if own:
            self._contents[own] = content
            if "parentId" in fields or made_link or kind == "message":
                self.tip, self._restarted = own, False
        self.at = milliseconds(fields.get("timestamp")) or self.at
        key = name_in(message.get("idempotencyKey")) if type(message) is dict else None
        return Event(text, own, parent, kind, key, self.at, line, made_id, made_link)

    def _place(self, line: int, text: str, fields: Object) -> Object:
        """The changes that give an event an id of its own, and links to events that exist."""
        own = name_in(fields.get("id"))
        if own is None and self.version > 1 and fields.get("type") != "message":
            return {}
        changes: Object = {}
        if own is None or own in self._contents:
            # It follows the newest event, and a twin takes over the children: so both are shown.
            changes = {"id": self._new_id(own, line, text), "parentId": self.tip}
        placed = str(changes.get("id", own))
        for name in links_of(fields):
            wanted = None if name in changes else name_in(fields.get(name))
            if wanted and (found := self._resolve(wanted, placed, line)) != wanted:
                changes[name] = found
        if heir := self._heirs.get(name_in(fields.get("firstKeptEntryId")) or ""):
            self.note("lost_parent", line)
            changes["firstKeptEntryId"] = heir
        unlinked = self.version == 1 and "parentId" not in fields
        if unlinked or (self._restarted and fields.get("parentId", "") is None):
            changes["parentId"] = self.tip
        if own and own != placed:
            self._stand_ins[own] = placed
        if placed in self._heirs:  # It was out of order, not lost.
            del self._heirs[placed], self._stand_ins[placed]
        return changes

    def _new_id(self, taken: str | None, line: int, text: str) -> str:
        if taken:
            self.note("duplicate_id", line)
            self._twins.add(hash(text))
        elif self.version > 1:
            self.note("missing_id", line)
        new = derived_id(taken, text) if taken else _digest(f"{len(self._contents)} {text}")[:16]
        while new in self._contents:
            new = derived_id(taken or new, new)
        return new

    def _resolve(self, wanted: str, child: str, line: int) -> str | None:
        if wanted not in self._contents:
            self.note("lost_parent", line)
            if wanted not in self._stand_ins:
                shown = self.parents_of_lost.get(wanted)
                self._stand_ins[wanted] = shown if shown in self._contents else self.tip
                self._heirs[wanted] = child
        return self._stand_ins.get(wanted, wanted)

    def _upgrade(self, text: str, fields: Object) -> Object:
        changes: Object = {}
        position, message = fields.get("firstKeptEntryIndex"), fields.get("message")
        if self.version == 1 and type(position) is int and 0 < position < len(self._by_position):
            changes["firstKeptEntryId"] = self._by_position[position]
            changes["firstKeptEntryIndex"] = REMOVE
        is_hook = isinstance(message, dict) and message.get("role") == "hookMessage"
        if self.version < LEGACY_VERSION and is_hook:
            spelled = {name: value for name, _, value in members(text)}["message"]
            renamed = {
                "role": "custom",
                "customType": fields["message"].get("customType") or "hook",
            }
            changes["message"] = Raw(edit(spelled, renamed))
        return changes
