"""Mends a salvage of an agent's store, until the Gateway accepts it and shows its history."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ....conversations.blocks import as_text, at, listed, start_of
from ....conversations.mending import Mending
from ....conversations.model import IS_LOST, SEARCH_INDEX, best_words, placeholder_title
from ....conversations.tables import Row
from ....jsonl.jsontext import Object, dump, iso, milliseconds, name_in, object_in
from ....jsonl.limits import LimitError
from ....jsonl.lines import Lines
from . import cold
from .events import event_in, messages_of
from .schema import (
    CHUNKS,
    COLD,
    EVENTS,
    IDENTITIES,
    INDEXED,
    WATERMARKS,
    names,
    note_changed_events,
    note_changed_node,
    recorded_version,
)

_TEXTS = "session_transcript_fts_content"
_DERIVED = (
    INDEXED,
    "session_transcript_active_event_facts",
    "session_transcript_active_events",
    "session_transcript_fts_rows",
    "session_transcript_fts",
)
_ARCHIVE = "OpenClaw's import archive"


def mend(m: Mending) -> None:
    _mend_version(m)
    m.take_invalid_json(EVENTS, "event_json")
    if m.is_damaged(IDENTITIES):
        _restore_identities(m)
    guessed = _identify_lost_events(m) if m.is_damaged(EVENTS) else set()
    changed = _restore_events(m, guessed)
    if m.is_damaged(COLD, CHUNKS):
        _restore_cold_rows(m)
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


def _agent(m: Mending) -> str:
    key = as_text(m.first(f"SELECT session_key FROM {names(m)[1]}").get("session_key"))
    named = m.first("SELECT agent_id FROM schema_meta WHERE agent_id NOT NULL").get("agent_id")
    in_key = key.split(":")[1] if key.startswith("agent:") else ""
    in_path = m.store.parent.parent.name if m.store.parent.name == "agent" else ""
    return as_text(named or in_path or in_key or "main")


def _mend_version(m: Mending) -> None:
    """It stands in the header and in a row, so each gives the other."""
    header, recorded = m.db.pragma("user_version"), recorded_version(m)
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
        f"SELECT e.* FROM {EVENTS} AS e LEFT JOIN {IDENTITIES} AS i USING (session_id, seq)"
        " WHERE i.seq IS NULL"
    )
    for row in [_identity(e["session_id"], e["seq"], event_in(e)) for e in m.select(unnamed)]:
        if row["event_id"]:
            m.put(IDENTITIES, row)


def _identify_lost_events(m: Mending) -> set[tuple[str, int]]:
    """Give an identity to each lost event that left any trace. Returns those of unknown parent."""
    guessed = set[tuple[str, int]]()

    def identify(session: str, seq: int, known: Row) -> None:
        free = not _is_taken(m, session, seq) and m.may_lack(EVENTS, session_id=session, seq=seq)
        row = {
            "session_id": session,
            "seq": seq,
            "event_id": f"storemend-{seq}" if seq else session,
        }
        if free and m.put(IDENTITIES, row | known) and "parent_id" not in known:
            guessed.add((session, seq))

    for _, known, _ in m.remnants(IDENTITIES):
        if known.keys() >= {"session_id", "seq", "event_id"}:
            identify(known["session_id"], known["seq"], dict(known))
    for child in list(
        m.select(
            f"SELECT * FROM {IDENTITIES} AS child WHERE parent_id NOT NULL"
            " AND NOT EXISTS (SELECT 1"
            f" FROM {IDENTITIES} WHERE session_id = child.session_id"
            " AND event_id = child.parent_id)"
        )
    ):
        identify(child["session_id"], child["seq"] - 1, {"event_id": child["parent_id"]})
    for session, copies in _copies_in_order(m):
        for seq, copy in _free_places(m, session, copies):
            identify(session, seq, copy)
    for _, known, _ in m.remnants(EVENTS):
        if known.keys() >= {"session_id", "seq"}:
            identify(known["session_id"], known["seq"], {})
    for session in m.values(f"SELECT session_id FROM {IDENTITIES} GROUP BY 1 HAVING min(seq)"):
        identify(session, 0, {})
    return guessed


def _free_places(m: Mending, session: str, copies: Iterable[Row]) -> Iterator[tuple[int, Row]]:
    """For each copy of an event that has no identity, the first free number after the last."""
    seq, place = -1, f"SELECT seq FROM {IDENTITIES} WHERE session_id = ? AND event_id = ?"
    for known in copies:
        if found := m.first(place, session, known["event_id"]):
            seq = found["seq"]
            continue
        seq = max(seq + 1, int(known["event_id"] != session))
        while _is_taken(m, session, seq):
            seq += 1
        yield seq, known


def _is_taken(m: Mending, session: str, seq: int) -> bool:
    found = "SELECT 1 FROM {} WHERE session_id = ? AND seq = ?"
    return any(m.first(found.format(table), session, seq) for table in (IDENTITIES, EVENTS))


def _copies_in_order(m: Mending) -> Iterator[tuple[str, Iterable[Row]]]:
    """Only if no index has survived to name the lost events."""
    if not m.is_damaged(IDENTITIES):
        return
    for session in m.values(
        f"SELECT session_id FROM {names(m)[1]} UNION SELECT session_id FROM {IDENTITIES}"
        + f" EXCEPT SELECT session_id FROM {COLD}" * m.has(COLD)
    ):
        archived = (_identity(session, 0, event) for event in _archived(m, session).values())
        yield session, [{k: v for k, v in row.items() if k != "seq"} for row in archived]
    texts: dict[str, list[Row]] = {}
    for row in m.select(f"SELECT c1, c2 FROM {_TEXTS} ORDER BY id") if m.has(_TEXTS) else ():
        texts.setdefault(row["c1"], []).append({"event_id": row["c2"], "event_type": "message"})
    yield from texts.items()


def _archived(m: Mending, session: str) -> dict[str, Object]:
    """By their ids, the events of the file from which a session was imported."""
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
        f"SELECT * FROM {IDENTITIES} AS i {text} WHERE NOT EXISTS"
        f" (SELECT 1 FROM {EVENTS} WHERE (session_id, seq) = (i.session_id, i.seq))"
    ):
        lost.setdefault(row["session_id"], {})[row["seq"]] = row
    cuts = {(r.values.get("session_id"), r.values.get("seq")): r.cut for r in m.remnants(EVENTS)}
    for session, identities in lost.items():
        archived = _archived(m, session)
        for seq, known in sorted(identities.items()):
            before = m.first(
                f"SELECT * FROM {EVENTS} WHERE session_id = ? AND seq < ? ORDER BY seq DESC",
                session,
                seq,
            )
            last = event_in(before)
            if (session, seq) in guessed and last.get("type") != "session":
                known["parent_id"] = last.get("id")
            near = before or m.first(
                f"SELECT created_at FROM {EVENTS} WHERE session_id = ?", session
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
                m.put(EVENTS, row | {"event_utf8_bytes": len(row["event_json"])})
                and "message" in event
            ):
                m.count(session, fate)
            m.wordless += "message" not in event
            m.run(
                f"UPDATE {IDENTITIES} SET event_type = ?, parent_id = ?, created_at = ?"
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
            event_in(m.first(f"SELECT * FROM {EVENTS} WHERE instr(event_json, '\"stopReason\"')")),
            "message",
        )
        said |= {field: at(other, field) or "unknown" for field in ("api", "provider", "model")}
        nothing = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        said |= {
            "stopReason": "stop",
            "usage": nothing | {"totalTokens": 0, "cost": nothing | {"total": 0}},
        }
    return {"type": "message", **event, "message": said}, words.fate


def _restore_cold_rows(m: Mending) -> None:
    """Without its row, a session that is in a file of cold storage would seem empty."""
    if not m.has(COLD):
        return
    emptied = f"SELECT session_id FROM {names(m)[1]} EXCEPT SELECT session_id FROM {COLD}"
    emptied += f" EXCEPT SELECT session_id FROM {EVENTS}"
    lost = {key for key in m.values(emptied) if m.may_lack(COLD, session_id=key)}
    found: dict[str, list[Row]] = {}
    for row in cold.rows_of_files(m.store) if lost else ():
        found.setdefault(row["session_id"], []).append(row)
    for session in sorted(lost):
        rows = sorted(found.get(session, ()), key=lambda row: row["last_seq"])
        # Where there are chunks, one of several files may be a part as well as a later whole.
        if not rows or (rows[1:] and m.has(CHUNKS)) or not m.put(COLD, rows[-1]):
            m.count(
                session, IS_LOST, int(bool(rows) or session in m.remnants_by(COLD, "session_id"))
            )
            if rows:
                m.notes.append(f"some history is only in the files of {cold.folder_of(m.store)}")


def _place_windows(m: Mending) -> None:
    """OpenClaw deletes a session together with its events, so one that has any was lost."""
    nodes, windows, current = names(m)
    remnants = m.remnants_by(windows, "session_id")
    keys = {key: r.values.get("session_key") for key, r in m.remnants_by(nodes, current).items()}
    named = (
        f"SELECT {current} FROM {nodes} WHERE entry_json <> '{{}}'"
        if m.is_damaged(windows)
        else "SELECT 1 WHERE 0"
    )
    named += f" UNION SELECT session_id FROM {COLD}" * m.has(COLD)
    for session in m.values(
        f"SELECT session_id FROM {EVENTS} UNION {named} EXCEPT SELECT session_id FROM {windows}"
    ):
        node = m.first(f"SELECT * FROM {nodes} WHERE {current} = ?", session)
        key = (
            node.get("session_key") or keys.get(session) or f"agent:{_agent(m)}:recovered:{session}"
        )
        row = m.first(
            "SELECT ?1 AS session_id, min(created_at) AS created_at, max(created_at) AS updated_at,"
            f" max(created_at) AS transcript_updated_at FROM {EVENTS} WHERE session_id = ?1",
            session,
        )
        if m.has(WATERMARKS):
            # Imported events are older than their import, by which cold storage counts the days.
            later = f"SELECT updated_at AS transcript_updated_at FROM {WATERMARKS}"
            later += " WHERE session_id = ? AND updated_at > ?"
            row |= m.first(later, session, row["updated_at"] or 0)
        row |= {c: node.get(c) for c in ("parent_session_key", "spawned_by", "display_name")}
        row |= {"session_key": key, "session_entry_provenance": 1}
        row |= remnants[session].values if session in remnants else {}
        (m.put if node else m.put_placeholder)(windows, row)


def _place_nodes(m: Mending) -> None:
    nodes, windows, current = names(m)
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
        first = next((said.text for said in messages_of(m, session) if said.text), "")
        title = window.get("display_name") or placeholder_title(first)
        entry = {
            "sessionId": session,
            "updatedAt": time,
            "delivery": {"kind": "none"},
            "displayName": title,
        }
        entry |= {"label": known["label"]} if known.get("label") else {}
        row = {"session_key": key, current: session, "updated_at": time, "entry_json": dump(entry)}
        m.put_placeholder(nodes, row | {"display_name": title, "label": known.get("label")})
        note_changed_node(m, key)


def _ask_for_indexing(m: Mending, sessions: set[str]) -> None:
    """OpenClaw then rebuilds their active branches and their search."""
    if m.is_damaged(*_DERIVED, _TEXTS):
        for table in filter(m.has, _DERIVED):
            m.run(f"DELETE FROM {table}")
        m.derived_again.update((*_DERIVED, _TEXTS))
    if m.has(WATERMARKS) and m.is_damaged(WATERMARKS):
        if m.has(COLD, "generation"):  # An archive is of one generation, and must stay so.
            m.run(
                f"INSERT OR IGNORE INTO {WATERMARKS} (session_id, generation, updated_at)"
                f" SELECT session_id, generation, archived_at FROM {COLD}"
            )
        unmarked = (
            f"SELECT session_id FROM {names(m)[1]} EXCEPT SELECT session_id FROM {WATERMARKS}"
        )
        sessions = sessions.union(m.values(unmarked))
    for session in sessions:
        note_changed_events(m, session)
