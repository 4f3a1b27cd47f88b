"""Which legacy file belongs to which session."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..draft import Draft, RefusedError
from ..layout import real
from . import entries
from .index import Entry, read_index
from .legacy_files import is_transcript_name, stem
from .originals import Original
from .transcript import derived_id

_NAMED_AFTER = re.compile(r"(?:\d{4}-\d\d-\d\dT[\dZ+-]+_)?(.+?)(?:-topic-.+)?", re.DOTALL)


@dataclass
class Session:
    id: str
    entries: list[Entry]
    transcript: Original | None = None
    indexed: bool = True
    """False if no entry named it, so that its entry is one that we made."""

    @property
    def key(self) -> str:
        return self.entries[0].key


@dataclass
class Inventory:
    index: Original | None = None
    sessions: list[Session] = field(default_factory=list)
    trajectories: list[tuple[Original, str]] = field(default_factory=list)
    """Side files, each with the key of its session."""
    others: list[Original] = field(default_factory=list)
    """JSONL files that hold no conversation."""

    @property
    def transcripts(self) -> list[Original]:
        return list(dict.fromkeys(s.transcript for s in self.sessions if s.transcript))

    @property
    def transcript_bytes(self) -> int:
        return sum(file.stat.st_size for file in self.transcripts)

    @property
    def originals(self) -> list[Original]:
        side = [file for file, _ in self.trajectories]
        return [*self.transcripts, *side, *self.others, *filter(None, [self.index])]

    def describe(self, draft: Draft) -> None:
        indexed = [session for session in self.sessions if session.indexed]
        unnamed = [s.transcript for s in self.sessions if s.transcript and not s.indexed]
        draft.count(
            legacy_entries=sum(len(session.entries) for session in indexed),
            referenced_transcript_files=len({s.transcript for s in indexed if s.transcript}),
            legacy_files=len(self.originals),
            legacy_bytes=sum(file.stat.st_size for file in self.originals),
        )
        draft.set(unreferenced_jsonl_files=tuple(file.path for file in (*unnamed, *self.others)))


def take_inventory(files: Mapping[str, Path], draft: Draft, main_key: str = "main") -> Inventory:
    """`files` maps names in the sessions folder to where those files lie now."""
    return _Matcher(files, draft).match(main_key)


class _Matcher:
    def __init__(self, files: Mapping[str, Path], draft: Draft) -> None:
        self.files, self.draft, self.target = files, draft, draft.target
        self.sessions: dict[str, Session] = {}
        self.claimed: dict[Path, Original] = {}
        self.by_session_id: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(filter(is_transcript_name, files)):
            if match := _NAMED_AFTER.fullmatch(stem(name) or ""):
                self.by_session_id[match[1]].append(name)

    def match(self, main_key: str) -> Inventory:
        found, index = Inventory(), self.target.index
        if index.name in self.files:
            found.index = self._claim(index.name)
            for entry in read_index(found.index.path, self.draft, main_key):
                self._add_entry(entry)
        elif index.is_symlink() or index.is_dir():
            next_action = "Put the real file in its place, then run the same command again."
            message = "the index is a link or a folder"
            raise RefusedError("store_unreadable", message, next_action, file=index)
        for name in sorted(self.files) if not self.target.custom else ():
            if is_transcript_name(name) and self.files[name] not in self.claimed:
                self._add_unnamed(self._claim(name), found)
        found.sessions = list(self.sessions.values())
        for session in found.sessions:
            found.trajectories += [(file, session.key) for file in self._trajectories(session)]
            if session.transcript is None:
                self._report_missing(session)
        found.others += [self._claim(name) for name in self._leftovers()]
        if found.sessions and not found.index:
            message = "there is no index, so the transcripts have no keys of their own"
            self.draft.warn("legacy_index_informational", message, file=index)
        return found

    def _claim(self, name: str, path: Path | None = None) -> Original:
        path = path or self.files[name]
        if path not in self.claimed:
            self.claimed[path] = Original(name, path)
        return self.claimed[path]

    def _add_entry(self, entry: Entry) -> None:
        session_id = entry.fields["sessionId"]
        named, session = self._named_file(entry), self.sessions.get(session_id)
        if session and named and session.transcript not in (None, named):
            session_id = _second_id(session_id, named)
            entry.fields["sessionId"] = session_id
            message = "one session id has two transcripts; this one became a session of its own"
            self.draft.warn("entry_conflict", message, session_key=entry.key, file=named.path)
        session = self.sessions.setdefault(session_id, Session(session_id, []))
        session.entries.append(entry)
        session.transcript = session.transcript or named or self._usual_file(entry)

    def _named_file(self, entry: Entry) -> Original | None:
        if not entry.file or "\0" in entry.file:
            return None
        name = re.split(r"[/\\]", entry.file)[-1]
        for local in (name, f"{name}.zst"):
            if local in self.files and local != self.target.index.name:
                return self._claim(local)
        # Elsewhere in the state folder it is read, though never moved; outside, not even read.
        path = real(self.target.sessions / entry.file)
        elsewhere = path.is_relative_to(self.target.state) and path.parent != self.target.sessions
        if elsewhere and is_transcript_name(path.name) and os.path.isfile(path):
            return self._claim(path.name, path)
        return None

    def _usual_file(self, entry: Entry) -> Original | None:
        session_id, topic = entry.fields["sessionId"], entry.key.rpartition(":")[2]
        stems = (f"{session_id}-topic-{topic}", session_id)
        names = [f"{start}.jsonl{ending}" for start in stems for ending in ("", ".zst")]
        names += self.by_session_id.get(session_id, [])
        return next((self._claim(name) for name in names if name in self.files), None)

    def _add_unnamed(self, file: Original, found: Inventory) -> None:
        first = file.first_event()
        if first is None:
            found.others.append(file)
            if file.stat.st_size:
                message = "no entry names this file, and no conversation can be read in it"
                self.draft.warn("transcript_malformed", message, kind="no_events", file=file.path)
            return
        match = _NAMED_AFTER.fullmatch(stem(file.name) or "")
        ids = (first.get("id") if first["type"] == "session" else None, match and match[1])
        session_id = next((str(i) for i in ids if entries.is_session_id(i)), None)
        session_id = session_id or _second_id("recovered", file)
        if (session := self.sessions.get(session_id)) and session.transcript is None:
            session.transcript = file
            return
        while session_id in self.sessions:
            session_id = _second_id(session_id, file)
        # Marked as archived, as OpenClaw marks them, so that they do not crowd its session list.
        at = max(file.stat.st_mtime_ns // 1_000_000, 1)
        fields = {"sessionId": session_id, "updatedAt": at, "archivedAt": at}
        key = entries.recovered_key(self.target.agent, session_id)
        entry = Entry(key, entries.for_sqlite(fields, self.target.agent, ""))
        self.sessions[session_id] = Session(session_id, [entry], file, indexed=False)
        message = "no entry names this transcript"
        self.draft.notice("transcript_unnamed", message, session_key=key, file=file.path)

    def _trajectories(self, session: Session) -> list[Original]:
        starts = {session.id, stem(session.transcript.name) if session.transcript else None}
        endings = (".trajectory.jsonl", ".trajectory-path.json")
        names = sorted(f"{start}{ending}" for start in starts if start for ending in endings)
        free = [n for n in names if n in self.files and self.files[n] not in self.claimed]
        return [self._claim(name) for name in free]

    def _leftovers(self) -> list[str]:
        names = () if self.target.custom else sorted(self.files)
        return [name for name in names if stem(name) and self.files[name] not in self.claimed]

    def _report_missing(self, session: Session) -> None:
        named = next((entry.file for entry in session.entries if entry.file), None)
        usual = self.target.sessions / f"{session.id}.jsonl"
        if (named and not named.startswith("sqlite:")) or usual.is_symlink():
            self.draft.warn(
                "transcript_missing",
                "the entry's transcript is not a file in the state folder",
                session_key=session.key,
                file=self.target.sessions / (named or usual),
                next_action=f"If you have it, copy it to {self.target.sessions} and import again.",
            )
        else:
            self.draft.notice("transcript_absent", "it has no transcript", session_key=session.key)


def _second_id(session_id: str, file: Original) -> str:
    return derived_id(session_id[:40], session_id + file.name)
