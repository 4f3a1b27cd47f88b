"""OpenClaw: a store for each agent. Its Gateway refuses one with an orphan or with no version."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, listed, parts_of, results, start_of, unpacked
from ...conversations.model import (
    SEARCH_INDEX,
    Heading,
    Message,
    Part,
    best_words,
    moment,
    placeholder_title,
)
from ...conversations.tables import Row, Tables
from ...jsonl.jsontext import Object, dump, iso, milliseconds, name_in, object_in
from ...text import counted
from ..app import App, Ledger, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_EVENTS, _IDENTITIES = "transcript_events", "transcript_event_identities"
_TEXTS, _INDEXED = "session_transcript_fts_content", "session_transcript_index_state"
_DERIVED = (
    _INDEXED,
    "session_transcript_active_events",
    "session_transcript_fts_rows",
    "session_transcript_fts",
)
_ARCHIVE = "OpenClaw's import archive"
_AGENT_FOLDER = re.compile(r"""\bagentDir["']?\s*:\s*(["'])(.+?)\1""")


class OpenClaw(App):
    name, title = "openclaw", "OpenClaw"
    overrides = ("$OPENCLAW_STATE_DIR", "$OPENCLAW_HOME/.openclaw")
    folders = ("~/.openclaw", "~/.openclaw-*", "~/.clawdbot")
    stores = ("agents/*/agent/openclaw-agent.sqlite", "state/openclaw.sqlite")
    snapshots = ("{}.pre-startup-migration-*.bak",)
    service = ("openclaw", "gateway")
    # With a migration of its own pending, the Gateway refuses an empty file.
    first_start = (
        "Start OpenClaw's Gateway once and stop it (if it refuses to start, delete the empty "
        "store and send it one message)"
    )
    needs_empty_file = True

    signature = (f"{_EVENTS}.event_json", f"{_IDENTITIES}.event_id")
    ledger = Ledger("schema_meta", "schema_version", needed=False)  # `mend` sees to it.
    history = (
        _EVENTS,
        _IDENTITIES,
        "session_windows",
        "session_nodes",
        "sessions",
        "session_entries",
    )
    witnesses = (_EVENTS, "session_windows", "sessions")

    def configured(self, folder: Path) -> Iterator[Path]:
        with suppress(OSError):  # Parsing JSON5 would take longer than all of a healthy check.
            settings = Path(os.environ.get("OPENCLAW_CONFIG_PATH") or folder / "openclaw.json")
            for _, named in _AGENT_FOLDER.findall(settings.read_text("utf-8", "replace")):
                agent = folder / os.path.expanduser(named.replace("\\\\", "\\"))
                yield from [agent / "openclaw-agent.sqlite"] * os.path.isdir(agent)

    def refusal(self, t: Tables) -> str | None:
        if not _recorded_version(t) or not t.db.pragma("user_version"):
            return "its schema version is missing"
        orphans = t.first("SELECT count(*) AS n FROM pragma_foreign_key_check")["n"]
        return f"it has {counted(orphans, 'row')} whose parent row is gone" if orphans else None

    def headings(self, t: Tables) -> Iterator[Heading]:
        counted_rows = (
            f"SELECT session_id, count(*) AS n FROM {_IDENTITIES} WHERE event_type = 'message'"
            " GROUP BY 1"
        )
        counts = {row["session_id"]: row["n"] for row in t.select(counted_rows)}
        nodes, windows, _ = _names(t)
        entries = {
            row["session_key"]: row["entry_json"]
            for row in t.select(f"SELECT session_key, entry_json FROM {nodes}")
        }
        for row in t.select(f"SELECT * FROM {windows}"):
            entry, key = object_in(as_text(entries.get(row["session_key"]))), row["session_id"]
            current = entry.get("sessionId") == key
            title = current and (entry.get("label") or entry.get("displayName"))
            times = moment(row["created_at"]), moment(row["updated_at"])
            yield Heading(
                as_text(key), as_text(title or row.get("display_name")), *times, counts.pop(key, 0)
            )
        yield from (Heading(as_text(key), "", None, None, n) for key, n in counts.items())

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        rows = t.select(f"SELECT * FROM {_EVENTS} WHERE session_id = ? ORDER BY seq", conversation)
        return filter(None, (message_of(_event(row)) for row in rows))

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        for row in t.select(
            f"SELECT * FROM {_EVENTS} WHERE event_json IS NULL OR {sieve('event_json')}"
        ):
            if message := message_of(_event(row)):
                yield as_text(row["session_id"]), message

    def mend(self, m: Mending) -> None:
        _mend_version(m)
        m.take_invalid_json(_EVENTS, "event_json")
        if m.is_damaged(_IDENTITIES):
            _restore_identities(m)
        guessed = _identify_lost_events(m) if m.is_damaged(_EVENTS) else set()
        changed = _restore_events(m, guessed)
        _place_windows(m)
        _place_nodes(m)
        for table, row in (
            ("session_key_contract", {"main_key": "main"}),
            ("memory_index_state", {}),
        ):
            if m.is_damaged(table):
                m.put(table, {"id": 1, **row})
        if m.for_app:
            _ask_for_indexing(m, changed)
        m.remove_orphans()

    def conversation_key(self, t: Tables) -> tuple[str, str]:
        return _names(t)[0], "session_key"

    def second_key(self, key: str, mark: str) -> str:
        return f"{':'.join(key.split(':')[:2])}:recovered:{mark}"

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        nodes, windows, _ = _names(t)
        held = f"session_id = {literal}"
        return {windows: held} | ({nodes: held} if t.has(nodes, "session_id") else {})

    def unite(self, store: Tables, old: Tables) -> None:
        """Its own triggers would have had it look at each new node."""
        if store.has("session_canonical_validation_pending"):
            store.db.execute(
                "INSERT OR IGNORE INTO session_canonical_validation_pending"
                " SELECT session_key FROM session_nodes"
            )


def message_of(event: Object) -> Message | None:
    """Of an event in the format that OpenClaw has from pi."""
    said, time = event.get("message"), moment(event.get("timestamp"))
    if event.get("type") in ("compaction", "branch_summary"):
        return Message("system", parts_of(event.get("summary")), time)
    if event.get("type") != "message" or not isinstance(said, dict):
        return None
    if said.get("role") == "toolResult":
        return Message("tool", results(said.get("content"), said.get("toolName")), time)
    if said.get("role") == "bashExecution":
        run = Part("tool_call", as_text(said.get("command")), "bash")
        return Message("user", (run, *results(said.get("output"), "bash")), time)
    return Message(as_text(said.get("role")), parts_of(said.get("content")), time)


def _event(row: Row) -> Object:
    return object_in(unpacked(row.get("event_json") or row.get("event_zstd")))


def _names(t: Tables) -> tuple[str, str, str]:
    """The tables of keys and of sessions, and the column that links them. Version 1 differs."""
    if t.has("session_windows"):
        return "session_nodes", "session_windows", "current_session_id"
    return "session_entries", "sessions", "session_id"


def _recorded_version(t: Tables) -> Any:
    found = "SELECT schema_version FROM schema_meta WHERE meta_key = 'primary'"
    return t.first(found).get("schema_version") if t.has("schema_meta") else None


def _agent(m: Mending) -> str:
    key = as_text(m.first(f"SELECT session_key FROM {_names(m)[1]}").get("session_key"))
    named = m.first("SELECT agent_id FROM schema_meta WHERE agent_id NOT NULL").get("agent_id")
    in_key = key.split(":")[1] if key.startswith("agent:") else ""
    in_path = m.store.parent.parent.name if m.store.parent.name == "agent" else ""
    return as_text(named or in_path or in_key or "main")


def _mend_version(m: Mending) -> None:
    """It stands in the header and in a row, so each gives the other."""
    header, recorded = m.db.pragma("user_version"), _recorded_version(m)
    if isinstance(recorded, int) and not header:
        m.db.pragma("user_version", recorded)
    elif header and not recorded:
        row = {"meta_key": "primary", "role": "agent", "schema_version": header}
        m.put("schema_meta", row | {"agent_id": _agent(m)})
    elif not header:
        m.needs.append("its schema version")


def _identity(session: str, seq: int, event: Object) -> Row:
    row = {"session_id": session, "seq": seq, "event_id": name_in(event.get("id"))}
    row |= {"event_type": name_in(event.get("type")), "parent_id": name_in(event.get("parentId"))}
    return row | {"created_at": milliseconds(event.get("timestamp"))}


def _restore_identities(m: Mending) -> None:
    unnamed = (
        f"SELECT e.* FROM {_EVENTS} AS e LEFT JOIN {_IDENTITIES} AS i USING (session_id, seq)"
        " WHERE i.seq IS NULL"
    )
    for row in [_identity(e["session_id"], e["seq"], _event(e)) for e in m.select(unnamed)]:
        if row["event_id"]:
            m.put(_IDENTITIES, row)


def _identify_lost_events(m: Mending) -> set[tuple[str, int]]:
    """Give an identity to each lost event that left any trace. Returns those of unknown parent."""
    guessed = set[tuple[str, int]]()

    def identify(session: str, seq: int, known: Row) -> None:
        free = not _is_taken(m, session, seq) and m.may_lack(_EVENTS, session_id=session, seq=seq)
        row = {
            "session_id": session,
            "seq": seq,
            "event_id": f"storemend-{seq}" if seq else session,
        }
        if free and m.put(_IDENTITIES, row | known) and "parent_id" not in known:
            guessed.add((session, seq))

    for _, known, _ in m.remnants(_IDENTITIES):
        if known.keys() >= {"session_id", "seq", "event_id"}:
            identify(known["session_id"], known["seq"], dict(known))
    for child in list(
        m.select(
            f"SELECT * FROM {_IDENTITIES} AS child WHERE parent_id NOT NULL"
            " AND NOT EXISTS (SELECT 1"
            f" FROM {_IDENTITIES} WHERE session_id = child.session_id"
            " AND event_id = child.parent_id)"
        )
    ):
        identify(child["session_id"], child["seq"] - 1, {"event_id": child["parent_id"]})
    for session, copies in _copies_in_order(m):
        seq = -1
        for known in copies:
            place = f"SELECT seq FROM {_IDENTITIES} WHERE session_id = ? AND event_id = ?"
            if found := m.first(place, session, known["event_id"]):
                seq = found["seq"]
                continue
            seq = max(seq + 1, int(known["event_id"] != session))
            while _is_taken(m, session, seq):
                seq += 1
            identify(session, seq, known)
    for _, known, _ in m.remnants(_EVENTS):
        if known.keys() >= {"session_id", "seq"}:
            identify(known["session_id"], known["seq"], {})
    for session in m.values(f"SELECT session_id FROM {_IDENTITIES} GROUP BY 1 HAVING min(seq)"):
        identify(session, 0, {})
    return guessed


def _is_taken(m: Mending, session: str, seq: int) -> bool:
    found = "SELECT 1 FROM {} WHERE session_id = ? AND seq = ?"
    return any(m.first(found.format(table), session, seq) for table in (_IDENTITIES, _EVENTS))


def _copies_in_order(m: Mending) -> Iterator[tuple[str, Iterable[Row]]]:
    """Only if no index has survived to name the lost events."""
    if not m.is_damaged(_IDENTITIES):
        return
    for session in m.values(
        f"SELECT session_id FROM {_names(m)[1]} UNION SELECT session_id FROM {_IDENTITIES}"
    ):
        archived = (_identity(session, 0, event) for event in _archived(m, session).values())
        yield session, [{k: v for k, v in row.items() if k != "seq"} for row in archived]
    texts: dict[str, list[Row]] = {}
    for row in m.select(f"SELECT c1, c2 FROM {_TEXTS} ORDER BY id") if m.has(_TEXTS) else ():
        texts.setdefault(row["c1"], []).append({"event_id": row["c2"], "event_type": "message"})
    yield from texts.items()


def _archived(m: Mending, session: str) -> dict[str, Object]:
    """By their ids, the events of the file from which a session was imported."""
    from ...jsonl.limits import LimitError
    from ...jsonl.lines import Lines

    for path in sorted(
        m.store.parent.parent.glob("session-sqlite-import-archive/*.jsonl.imported-*")
    ):
        if session in path.name and ".checkpoint." not in path.name:
            with suppress(OSError, LimitError), path.open("rb") as file:
                events = [object_in(line.decode(errors="replace")) for line in Lines(file)]
                if events and (events[0].get("type"), events[0].get("id")) == ("session", session):
                    return {key: event for event in events if (key := name_in(event.get("id")))}
    return {}


def _restore_events(m: Mending, guessed: set[tuple[str, int]]) -> set[str]:
    """An event for each identity that lacks one. Returns their sessions."""
    text = f"LEFT JOIN {_TEXTS} ON (c1, c2) = (i.session_id, event_id)" if m.has(_TEXTS) else ""
    lost: dict[str, dict[int, Row]] = {}
    for row in m.select(
        f"SELECT * FROM {_IDENTITIES} AS i {text} WHERE NOT EXISTS"
        f" (SELECT 1 FROM {_EVENTS} WHERE (session_id, seq) = (i.session_id, i.seq))"
    ):
        lost.setdefault(row["session_id"], {})[row["seq"]] = row
    cuts = {(r.values.get("session_id"), r.values.get("seq")): r.cut for r in m.remnants(_EVENTS)}
    for session, identities in lost.items():
        archived = _archived(m, session)
        for seq, known in sorted(identities.items()):
            before = m.first(
                f"SELECT * FROM {_EVENTS} WHERE session_id = ? AND seq < ? ORDER BY seq DESC",
                session,
                seq,
            )
            last = _event(before)
            if (session, seq) in guessed and last.get("type") != "session":
                known["parent_id"] = last.get("id")
            near = before or m.first(
                f"SELECT created_at FROM {_EVENTS} WHERE session_id = ?", session
            )
            time = (
                milliseconds(known.get("c4") or known["created_at"] or near.get("created_at")) or 0
            )
            event, fate = archived.get(known["event_id"]), _ARCHIVE
            if not event:
                cut = cuts.get((session, seq), {}).get("event_json")
                event, fate = _stand_in(m, known, time, last, cut)
            row = {"session_id": session, "seq": seq, "event_json": dump(event), "created_at": time}
            if (
                m.put(_EVENTS, row | {"event_utf8_bytes": len(row["event_json"])})
                and "message" in event
            ):
                m.count(session, fate)
            m.wordless += "message" not in event
            m.run(
                f"UPDATE {_IDENTITIES} SET event_type = ?, parent_id = ?, created_at = ?"
                " WHERE session_id = ? AND seq = ?",
                *(name_in(event.get(field)) for field in ("type", "parentId")),
                time,
                session,
                seq,
            )
    return set(lost)


def _stand_in(m: Mending, known: Row, time: int, last: Object, cut: object) -> tuple[Object, str]:
    """It has the lost event's id, so that the chain through it holds."""
    event: Object = {"id": known["event_id"], "timestamp": iso(time)}
    if not known["seq"]:
        return {"type": "session", "version": 3, **event, "cwd": "."}, ""
    event["parentId"] = known["parent_id"]
    if known["event_type"] not in ("message", None):
        return {"type": "custom", "customType": "storemend-lost", **event}, ""
    words = best_words(
        known.get("c0"), SEARCH_INDEX, start_of(cut, "text"), start_of(cut, "content")
    )
    said: Object = {"content": [{"type": "text", "text": words.text}], "timestamp": time}
    calls = [b for b in listed(at(last, "message", "content")) if at(b, "type") == "toolCall"]
    answering = at(last, "message", "role") in ("user", "toolResult")
    turn = "toolResult" if calls else "assistant" if answering else "user"
    said["role"] = role = known.get("c3") or start_of(cut, "role") or turn
    if role == "toolResult" and calls:
        said |= {
            "toolCallId": calls[0].get("id"),
            "toolName": calls[0].get("name"),
            "isError": False,
        }
    elif role == "assistant":
        other = at(
            _event(m.first(f"SELECT * FROM {_EVENTS} WHERE instr(event_json, '\"stopReason\"')")),
            "message",
        )
        said |= {field: at(other, field) or "unknown" for field in ("api", "provider", "model")}
        nothing = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        said |= {
            "stopReason": "stop",
            "usage": nothing | {"totalTokens": 0, "cost": nothing | {"total": 0}},
        }
    return {"type": "message", **event, "message": said}, words.fate


def _place_windows(m: Mending) -> None:
    """OpenClaw deletes a session together with its events, so one that has any was lost."""
    nodes, windows, current = _names(m)
    remnants = m.remnants_by(windows, "session_id")
    keys = {key: r.values.get("session_key") for key, r in m.remnants_by(nodes, current).items()}
    named = (
        f"SELECT {current} FROM {nodes} WHERE entry_json <> '{{}}'"
        if m.is_damaged(windows)
        else "SELECT 1 WHERE 0"
    )
    for session in m.values(
        f"SELECT session_id FROM {_EVENTS} UNION {named} EXCEPT SELECT session_id FROM {windows}"
    ):
        node = m.first(f"SELECT * FROM {nodes} WHERE {current} = ?", session)
        key = (
            node.get("session_key") or keys.get(session) or f"agent:{_agent(m)}:recovered:{session}"
        )
        row = m.first(
            "SELECT ?1 AS session_id, min(created_at) AS created_at, max(created_at) AS updated_at,"
            f" max(created_at) AS transcript_updated_at FROM {_EVENTS} WHERE session_id = ?1",
            session,
        )
        row |= {c: node.get(c) for c in ("parent_session_key", "spawned_by", "display_name")}
        row |= {"session_key": key, "session_entry_provenance": 1}
        row |= remnants[session].values if session in remnants else {}
        (m.put if node else m.put_placeholder)(windows, row)


def _place_nodes(m: Mending) -> None:
    nodes, windows, current = _names(m)
    remnants = m.remnants_by(nodes, "session_key")
    for key in m.values(
        f"SELECT session_key FROM {windows} EXCEPT SELECT session_key FROM {nodes}"
    ):
        if nodes == "session_entries" and not m.may_lack(nodes, session_key=key):
            continue  # Version 1 keeps the sessions of a deleted entry.
        known = remnants[key].values if key in remnants else {}
        window = m.first(
            f"SELECT * FROM {windows} WHERE session_key = ? ORDER BY session_id IS ? DESC,"
            " updated_at DESC",
            key,
            known.get(current),
        )
        session, time = window["session_id"], known.get("updated_at") or window["updated_at"]
        first = next((said.text for said in OpenClaw().messages(m, session) if said.text), "")
        title = window.get("display_name") or placeholder_title(first)
        entry = {
            "sessionId": session,
            "updatedAt": time,
            "delivery": {"kind": "none"},
            "displayName": title,
        }
        entry |= {"label": known["label"]} if known.get("label") else {}
        row = {"session_key": key, current: session, "updated_at": time, "entry_json": dump(entry)}
        m.put_placeholder(
            nodes, row | {"entry_valid": 1, "display_name": title, "label": known.get("label")}
        )
        m.put("session_canonical_validation_pending", {"session_key": key})


def _ask_for_indexing(m: Mending, sessions: set[str]) -> None:
    """OpenClaw then rebuilds their active branches and their search."""
    if m.is_damaged(*_DERIVED, _TEXTS):
        for table in filter(m.has, _DERIVED):
            m.run(f"DELETE FROM {table}")
        m.derived_again.update((*_DERIVED, _TEXTS))
    elif m.has(_INDEXED):
        m.run(f"UPDATE {_INDEXED} SET needs_rebuild = 1 WHERE {m.one_of('session_id', sessions)}")
    if m.has(marks := "transcript_rewrite_watermarks"):
        unmarked = m.values(
            f"SELECT session_id FROM session_windows EXCEPT SELECT session_id FROM {marks}"
        )
        for session in {*sessions, *(unmarked if m.is_damaged(marks) else ())}:
            m.run(
                f"REPLACE INTO {marks} VALUES (?, ?, unixepoch() * 1000)",
                session,
                os.urandom(16).hex(),
            )
