"""Decides what of the legacy sessions to add to a database. Nothing stored is lost or rewritten."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import count

from ...store.jsonl.jsontext import Object, dump, edit, iso, milliseconds
from ...store.progress import Progress
from ..draft import Draft, RefusedError
from ..legacy import entries
from ..legacy.inventory import Inventory, Session
from ..legacy.transcript import Event, derived_id
from .database import Database
from .history import MARKER, History
from .writer import Rehearsal


def meter(progress: Progress, stage: str, inventory: Inventory) -> Callable[[int], None]:
    """Turns the sizes of the blocks that are read into progress."""
    done, total = 0, inventory.transcript_bytes

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress(stage, done, total)

    return advance


class Merge:
    """An import and a dry run differ only in their writer."""

    def __init__(self, database: Database, writer: Rehearsal, draft: Draft) -> None:
        self._database, self._writer, self._draft = database, writer, draft
        self.added_entries = self.added_events = self.read_events = 0
        self._added: dict[str, Object] = {}

    def run(self, inventory: Inventory, advance: Callable[[int], None]) -> None:
        known = set(self._database.session_ids())
        keyed = {self._database.entry(key).get("sessionId") for key in self._database.entry_keys()}
        for session in inventory.sessions:
            self._add_entries(session, session.id in known, session.id in keyed)
            if session.transcript:
                history = History(self._database, session.id)
                found = session.transcript.events(session.id, session.key, self._draft, advance)
                rows = (
                    self._additions(session, history, found) if history.taken else enumerate(found)
                )
                added = self._writer.add_events(session.id, history.taken, rows)
                self.added_events += added
                self.read_events += 0 if history.taken else added

    def _add_entries(self, session: Session, known: bool, keyed: bool) -> None:
        has_row = self._database.has_session(session.id)
        placed = [self._place(e.key, e.fields, known) for e in session.entries if session.indexed]
        if not session.indexed and not (has_row or keyed):
            placed.append(self._put_as_recovered(session.entries[0].fields))
        if not has_row:
            self._writer.put_session(
                placed[0] if placed else self._key_of(session), session.entries[0].fields
            )

    def _key_of(self, session: Session) -> str:
        database = self._database
        return next(
            k for k in database.entry_keys() if database.entry(k).get("sessionId") == session.id
        )

    def _place(self, key: str, entry: Object, known: bool) -> str:
        """Returns the key under which the session can be found. The newer entry keeps a key."""
        stored = self._entry(key)
        if not entries.is_session_id(stored.get("sessionId")):
            return self._put(key, entry)
        stored["updatedAt"] = milliseconds(stored.get("updatedAt")) or 0
        newer = entry["updatedAt"] > stored["updatedAt"]
        if stored["sessionId"] == entry["sessionId"]:
            is_tie = entry["updatedAt"] == stored["updatedAt"]
            if is_tie and (differing := entries.differing_fields(entry, stored)):
                message = f"SQLite's entry is as recent, and took the index's {differing[0]}"
                more = f" and {len(differing) - 1:,} more" * bool(differing[1:])
                self._draft.warn("entry_conflict", message + more, session_key=key)
                return self._put(key, stored | entry)
            if newer:
                return self._put(key, stored | entry)
            return key
        if known and not newer:
            return key
        recovered = self._put_as_recovered(stored if newer else entry)
        message = "the index and SQLite name different sessions under one key; the older is here"
        self._draft.warn("entry_conflict", message, session_key=recovered)
        return self._put(key, entry) if newer else recovered

    def _put_as_recovered(self, entry: Object) -> str:
        key = entries.recovered_key(self._draft.target.agent, entry["sessionId"])
        while (stored := self._entry(key)) and stored.get("sessionId") != entry["sessionId"]:
            key += "+"
        return key if stored else self._put(key, entry)

    def _entry(self, key: str) -> Object:
        """With what this run added, which a dry run has not written."""
        return dict(self._added.get(key) or self._database.entry(key))

    def _put(self, key: str, entry: Object) -> str:
        self._writer.put_entry(key, entry)
        self._added[key] = entry
        self.added_entries += 1
        return key

    def _additions(
        self, session: Session, history: History, found: Iterable[Event]
    ) -> Iterator[tuple[int, Event]]:
        """The events that a stored session lacks, each with its number."""
        end = max(history.taken) + 1
        numbers, gap = count(end), 0
        last_added, ends_the_file, out_of_order = None, False, False
        for event in found:
            self.read_events += 1
            verdict = history.judge(event)
            if verdict == "different":
                self._report_conflict(session, event)
            if verdict == "present" or (verdict == "different" and event.type == "session"):
                ends_the_file, out_of_order = False, last_added is not None
                continue
            self._require_hot(session)
            event = _fitted(event, history, verdict == "different")
            gap = max(gap, history.last_match + 1)
            if gap < end and gap not in history.taken:  # A row was lost here: back in its place.
                yield gap, event
                gap += 1
                continue
            yield next(numbers), event
            if event.id and event.type != "session":
                last_added, ends_the_file = event, True
        if last_added and (tip := history.parsed.tip) and tip.id:
            diverged = tip.seq in history.unmatched
            moves_on = ends_the_file and (not diverged or last_added.at > tip.at)
            if diverged:
                message = (
                    "the transcript and SQLite both went on; both are kept, the newer is shown"
                )
                self._draft.warn("history_diverged", message, session_key=session.key)
            if out_of_order or not moves_on:
                yield next(numbers), _leaf(last_added, last_added.id if moves_on else tip.id)

    def _report_conflict(self, session: Session, event: Event) -> None:
        assert session.transcript
        session.transcript.damaged = True
        kept = "it stays" if event.type == "session" else "both were kept"
        self._draft.warn(
            "transcript_conflict",
            f"SQLite has other content under this event's id; {kept}",
            session_key=session.key,
            file=session.transcript.path,
            line=event.line,
        )

    def _require_hot(self, session: Session) -> None:
        if self._database.is_cold(session.id):
            raise RefusedError(
                "session_in_cold_storage",
                "the transcript has events to add to a session that is in OpenClaw's cold storage",
                "Open that conversation in OpenClaw once, which brings it back, then import again.",
                session_key=session.key,
            )


def _fitted(event: Event, history: History, id_is_taken: bool) -> Event:
    """The event under a free id, with its links pointing at the stored events."""
    changes: Object = {}
    if event.parent in history.renamed:
        changes["parentId"] = history.renamed[event.parent or ""]
    if id_is_taken and event.id:
        free = derived_id(event.id, event.text)
        while free in history.parsed.ids:
            free = derived_id(event.id, free)
        changes["id"] = history.renamed[event.id] = free
    if not changes:
        return event
    own, parent = changes.get("id", event.id), changes.get("parentId", event.parent)
    return event._replace(text=edit(event.text, changes), id=own, parent=parent)


def _leaf(after: Event, target: str | None) -> Event:
    """OpenClaw shows the branch of the last event, unless a `leaf` names another."""
    own = derived_id(MARKER.rstrip("-"), after.text)
    fields = {"type": "leaf", "id": own, "parentId": after.id, "timestamp": iso(after.at)}
    return Event(dump(fields | {"targetId": target}), own, after.id, "leaf", None, after.at, 0)
