"""Whether the database already holds an event. Import and validation share this one judgement."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

from ...store.jsonl.jsontext import Object, milliseconds, name_in, object_in
from ...store.jsonl.records import TREE_TYPES
from ..legacy.entries import part
from ..legacy.transcript import Event, derived_id
from .database import Database

Verdict = Literal["present", "missing", "different"]
MARKER = "storemend-tip-"
"""Starts the id of the `leaf` event that closes a merge of two histories."""


class Stored(NamedTuple):
    seq: int
    id: str | None
    parent: str | None
    at: int
    first_kept: str | None


class _Parsed:
    """A stored history by meaning. Built only when the bytes alone do not settle a question."""

    def __init__(self, database: Database, session_id: str) -> None:
        self.by_meaning: defaultdict[int, list[Stored]] = defaultdict(list)
        self.ids: set[str] = set()
        self.header: tuple[int, Object] | None = None
        self.tip: Stored | None = None
        self.merged = self.was_reset = False
        for seq, text in database.events(session_id):
            fields = object_in(text)
            own, kind = name_in(fields.get("id")), fields.get("type")
            at = milliseconds(fields.get("timestamp")) or 0
            parent, first_kept = (name_in(fields.get(n)) for n in ("parentId", "firstKeptEntryId"))
            stored = Stored(seq, own, parent, at, first_kept)
            self.ids.add(own or "")
            self.merged |= (own or "").startswith(MARKER)
            self.was_reset |= kind == "reset"
            if kind == "session" and not self.header:
                self.header = seq, fields
                continue
            if kind == "leaf":
                self.tip = stored._replace(id=name_in(fields.get("targetId")))
            elif own and kind in TREE_TYPES and fields.get("appendMode") != "side":
                self.tip = stored
            self.by_meaning[_meaning(fields)].append(stored)


class History:
    """One session as it is stored. Each stored event answers for at most one event of the file.

    Texts are remembered by their 64-bit hash, so that memory does not grow with their size.
    """

    def __init__(self, database: Database, session_id: str) -> None:
        self._database, self._session_id = database, session_id
        self._by_text: dict[int, int] = {}
        self._repeats: defaultdict[int, list[int]] = defaultdict(list)
        self.taken: set[int] = set()
        for seq, text in database.events(session_id):
            self.taken.add(seq)
            if self._by_text.setdefault(hash(text), seq) != seq:
                self._repeats[hash(text)].append(seq)
        self.unmatched = set(self.taken)
        self.last_match = -1
        self.renamed: dict[str, str] = {}
        """Ids of the file, and the ids under which those events are stored."""

    @cached_property
    def parsed(self) -> _Parsed:
        return _Parsed(self._database, self._session_id)

    def judge(self, event: Event) -> Verdict:
        if not self.taken:
            return "missing"
        key = hash(event.text)
        for seq in (self._by_text.get(key, -1), *self._repeats.get(key, ())):
            if seq in self.unmatched:
                return self._match(seq)
        fields = object_in(event.text)
        if event.type == "session":
            return self._judge_header(event, fields)
        for stored in self.parsed.by_meaning.get(_meaning(fields), ()):
            if stored.seq in self.unmatched and self._stands_for(stored, event, fields):
                if event.id and stored.id and event.id != stored.id:
                    self.renamed[event.id] = stored.id
                return self._match(stored.seq)
        return "different" if event.id in self.parsed.ids else "missing"

    def _match(self, seq: int) -> Verdict:
        self.unmatched.remove(seq)
        self.last_match = seq
        return "present"

    def _judge_header(self, event: Event, fields: Object) -> Verdict:
        if not self.parsed.header:
            return "missing"
        seq, stored = self.parsed.header
        self._match(seq)
        # OpenClaw raises the version in place when it first appends to a session.
        names = set() if event.made_id else fields.keys() - {"version", "sessionId"}
        return "present" if all(fields[n] == stored.get(n) for n in names) else "different"

    def _stands_for(self, stored: Stored, event: Event, fields: Object) -> bool:
        if event.made_id or (event.id and stored.id == derived_id(event.id, event.text)):
            return True
        if stored.id != event.id:
            return False
        if event.made_link:  # We mended it, and another importer may not have.
            return True
        if not self._is_same(name_in(fields.get("firstKeptEntryId")), stored.first_kept):
            return False
        # An export moves a link when it splits a transcript at a reset.
        moved = self.parsed.was_reset and stored.parent in self.parsed.ids
        return moved or self._is_same(event.parent, stored.parent)

    def _is_same(self, in_file: str | None, stored: str | None) -> bool:
        return stored in (in_file, self.renamed.get(in_file or "", in_file))


def _meaning(fields: Object) -> int:
    """An event's content apart from its place, and from how OpenClaw's importer respells it."""
    content = {name: value for name, value in fields.items() if name not in ("id", "parentId")}
    if name_in(content.get("firstKeptEntryId")):
        content["firstKeptEntryId"] = True
    message = part(content, "message")
    if message.get("role") in ("assistant", "toolResult"):
        said = message.get("content")
        if isinstance(said, str | dict):
            block = {"type": "text", "text": said} if isinstance(said, str) else said
            content["message"] = message | {"content": [block]}
    return hash(json.dumps(content, sort_keys=True))
