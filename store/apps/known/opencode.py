"""opencode, and Kilo, which has its tables: a log of events holds most rows again."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, decoded, parts_of, start_of
from ...conversations.model import (
    IS_LOST,
    LOST,
    Message,
    Part,
    best_words,
    moment,
    placeholder_title,
)
from ...conversations.tables import Row, Tables
from ...jsonl.jsontext import Object, dump, object_in
from ..app import App, Layout, Ledger, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_EVENT_LOG = "opencode's event log"
_WRITTEN_BY = {
    "session": ("session.created", "session.updated"),
    "message": ("message.updated",),
    "part": ("message.part.updated",),
}
_OF_THE_ASSISTANT = ("tool", "reasoning", "step-start", "step-finish", "patch")


class Opencode(App):
    name = "opencode"
    folders = ("$XDG_DATA_HOME/opencode",)
    stores = ("opencode*.db",)

    signature = ("session.directory", "message.data", "part.message_id")
    history = ("part", "message", "session", "project")
    witnesses = ("message", "session")
    ledger = Ledger("migration", "id", "coalesce(time_completed, 0) = 0", {"time_completed": 1})
    layout = Layout(
        "session", ("title",), "time_created", "time_updated", "message", order="time_created, id"
    )
    implied = {"session_id": ("session", "id"), "aggregate_id": ("session", "id")}

    def configured(self, folder: Path) -> Iterator[Path]:
        if (named := os.environ.get(f"{self.name.upper()}_DB", "")) not in ("", ":memory:"):
            yield folder / os.path.expanduser(named)

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        found = "SELECT * FROM message WHERE session_id = ? ORDER BY time_created, id"
        for row in t.select(found, conversation):
            parts = t.values("SELECT data FROM part WHERE message_id = ? ORDER BY id", row["id"])
            yield _message(row, parts)

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        for row in t.select(
            "SELECT part.session_id, part.data AS part, message.data, message.time_created"
            f" FROM part LEFT JOIN message ON message.id = message_id WHERE {sieve('part.data')}"
        ):
            yield as_text(row["session_id"]), _message(row, [row["part"]])

    def mend(self, m: Mending) -> None:
        for table in ("message", "part"):
            m.take_invalid_json(table, "data")
        if m.has("event"):
            _replay(m)
        if m.is_damaged("part"):
            _mark_lost_parts(m)
        if m.is_damaged("message"):
            _place_messages(m)
        if m.is_damaged("part"):
            _mark_empty_messages(m)
        _place_sessions(m)
        _place_projects(m)
        if m.is_damaged("event_sequence"):  # Or the next event would take a number that is spent.
            m.run(
                "INSERT OR IGNORE INTO event_sequence(aggregate_id, seq)"
                " SELECT aggregate_id, max(seq) FROM event GROUP BY 1"
            )

    def second_key(self, key: str, mark: str) -> str:
        return f"{key}{mark}"


class Kilo(Opencode):
    name, title = "kilo", "Kilo"
    folders = ("$XDG_DATA_HOME/kilo",)
    stores = ("kilo*.db",)


def _message(row: Row, stored: list[str]) -> Message:
    parts: list[Part] = []
    for part in map(decoded, stored):
        if at(part, "type") == "tool":
            tool, state = as_text(part.get("tool")), part.get("state")
            parts.append(Part("tool_call", as_text(at(state, "input")), tool))
            if output := at(state, "output") or at(state, "error"):
                parts.append(Part("tool_result", as_text(output), tool))
        else:
            parts += parts_of(part)
    role = as_text(at(decoded(row["data"]), "role"))
    return Message(role, tuple(parts), moment(row["time_created"]))


def _replay(m: Mending) -> None:
    """The last event of each lost row holds all of it. A deleted row is not lacking."""
    for table, kinds in _WRITTEN_BY.items():
        path = "$.part" if table == "part" else "$.info"
        of_kind = " OR ".join(f"type GLOB '{kind}.[0-9]*'" for kind in kinds)
        newest = (
            f"SELECT data ->> '{path}.id' AS id, max(seq), data -> '{path}' AS whole FROM event"
            f" WHERE ({of_kind}) AND json_valid(data)"
            f" AND data ->> '{path}.id' NOT IN (SELECT id FROM {table}) GROUP BY 1"
        )
        remnants = m.remnants_by(table, "id")
        for event in list(m.select(newest)) if m.is_damaged(table) else ():
            if event["id"] in remnants or (
                m.may_lack(table, id=event["id"]) and not _was_removed(m, event)
            ):
                whole = object_in(event["whole"])
                row = _session_row(whole) if table == "session" else _row(whole)
                if m.put(table, row) and whole.get("type") == "text":
                    m.count(row["session_id"], _EVENT_LOG)
                elif table == "part":
                    m.wordless += 1


def _was_removed(m: Mending, event: Row) -> bool:
    whole = object_in(event["whole"])
    return bool(
        m.first(
            "SELECT 1 FROM event WHERE aggregate_id = ?1 AND (type GLOB 'session.deleted*'"
            " OR type GLOB 'message.removed*' AND data ->> 'messageID' IN (?2, ?3)"
            " OR type GLOB 'message.part.removed*' AND data ->> 'partID' = ?2)",
            as_text(whole.get("sessionID") or event["id"]),
            event["id"],
            as_text(whole.get("messageID")),
        )
    )


def _row(whole: Object) -> Row:
    keys = {"id": "id", "sessionID": "session_id", "messageID": "message_id"}
    time = at(whole, "time", "created") or at(whole, "time", "start") or 0
    data = dump({name: value for name, value in whole.items() if name not in keys})
    row = {column: whole.get(name) for name, column in keys.items()}
    return row | {"time_created": time, "time_updated": time, "data": data}


def _session_row(info: Object) -> Row:
    row = {name.replace("ID", "_id"): value for name, value in info.items()}
    for group in ("time", "summary", "tokens", "share"):
        if isinstance(fields := row.pop(group, None), dict):
            row |= {f"{group}_{name}": value for name, value in fields.items()}
    return {name: dump(v) if isinstance(v, dict | list) else v for name, v in row.items()}


def _put_text(m: Mending, part: Row, text: str) -> bool:
    message = m.first("SELECT * FROM message WHERE id = ?", part["message_id"])
    time = message.get("time_created", 0)
    row = {"session_id": message.get("session_id"), "time_created": time, "time_updated": time}
    row |= {"id": f"prt_{part['message_id'][4:]}"} | part
    data = dump({"type": "text", "text": text})
    return bool(row["session_id"]) and m.put("part", row | {"data": data})


def _mark_lost_parts(m: Mending) -> None:
    """Once for each message, and again wherever the start of a text survives."""
    owners = {key: r.values.get("session_id") for key, r in m.remnants_by("message", "id").items()}
    marked = set[str]()
    for _, known, cut in m.remnants("part"):
        words = best_words(None, "", start_of(cut.get("data"), "text"))
        message = known.get("message_id")
        if not message or (words.fate == IS_LOST and message in marked):
            continue
        if m.first("SELECT 1 FROM part WHERE id = ?", known.get("id")):
            continue
        part = {"session_id": owners[message]} if owners.get(message) else {}
        if _put_text(m, part | dict(known), words.text) and message not in marked:
            marked.add(message)
            stored = m.first("SELECT session_id FROM part WHERE message_id = ?", message)
            m.count(stored["session_id"], words.fate)


def _mark_empty_messages(m: Mending) -> None:
    for row in list(
        m.select("SELECT id, session_id FROM message WHERE id NOT IN (SELECT message_id FROM part)")
    ):
        if m.may_lack("part", message_id=row["id"]) and _put_text(
            m, {"message_id": row["id"]}, LOST
        ):
            m.count(row["session_id"], IS_LOST)


def _place_messages(m: Mending) -> None:
    """The words are in the parts; a message says who wrote them, and when."""
    remnants = m.remnants_by("message", "id")
    orphans = (
        "SELECT message_id, session_id FROM part WHERE message_id NOT IN (SELECT id FROM message)"
    )
    lost = {key: r.values.get("session_id") for key, r in remnants.items()}
    lost |= {row["message_id"]: row["session_id"] for row in m.select(orphans)}
    for key, session in sorted(lost.items()):
        if not session or not (key in remnants or m.may_lack("message", id=key)):
            continue
        last = m.first(  # Ids rise with time.
            "SELECT * FROM message WHERE session_id = ? AND id < ? ORDER BY id DESC", session, key
        )
        known = remnants[key].values if key in remnants else {}
        time = known.get("time_created") or last.get("time_created") or _start(m, session)
        data = _like_its_neighbours(m, session, _role(m, session, key, last), last)
        row = {"id": key, "session_id": session, "time_created": time, "time_updated": time}
        times = {"created": time} | ({"completed": time} if data["role"] == "assistant" else {})
        m.put_placeholder("message", row | {"data": dump(data | {"time": times})})


def _start(m: Mending, session: str) -> Any:
    return m.first("SELECT time_created FROM session WHERE id = ?", session).get("time_created", 1)


def _role(m: Mending, session: str, key: str, last: Row) -> str:
    kinds = m.values("SELECT data FROM part WHERE message_id = ?", key)
    if any(at(decoded(part), "type") in _OF_THE_ASSISTANT for part in kinds):
        return "assistant"
    answered = m.first(
        "SELECT 1 FROM message WHERE session_id = ? AND instr(data, ?)",
        session,
        f'"parentID":"{key}"',
    )
    return (
        "assistant" if not answered and at(decoded(last.get("data")), "role") == "user" else "user"
    )


def _like_its_neighbours(m: Mending, session: str, role: str, last: Row) -> Object:
    """The agent and the model are those with which opencode will continue."""
    of_role = f"""SELECT data FROM message WHERE instr(data, '"role":"{role}"')"""
    near = m.first(f"{of_role} AND session_id = ?", session) or m.first(of_role)
    other = object_in(as_text(near.get("data")))
    unknown = {"providerID": "unknown", "modelID": "unknown"}
    data: Object = {"role": role, "agent": other.get("agent", "build")}
    if role == "user":
        return data | {"model": other.get("model", unknown)}
    folder = m.first("SELECT directory FROM session WHERE id = ?", session).get("directory", "/")
    data |= unknown | {"mode": data["agent"], "path": {"cwd": folder, "root": folder}}
    data |= {name: other[name] for name in (*unknown, "path") if name in other}
    tokens = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
    parent = at(decoded(last.get("data")), "parentID") or last.get("id", "msg_0")
    return data | {"parentID": parent, "cost": 0, "tokens": tokens, "finish": "stop"}


def _worked_in(m: Mending, session: str) -> Any:
    """The assistant's messages name the folder, and the top of its repository."""
    found = m.first(
        """SELECT data FROM message WHERE session_id = ? AND instr(data, '"cwd"')""", session
    )
    return at(decoded(found.get("data")), "path")


def _place_sessions(m: Mending) -> None:
    remnants = m.remnants_by("session", "id")
    for key in m.values("SELECT session_id FROM message EXCEPT SELECT id FROM session"):
        if not m.may_lack("session", id=key):
            continue
        known = dict(remnants[key].values) if key in remnants else {}
        folder = as_text(known.get("directory") or at(_worked_in(m, key), "cwd"))
        project = known.get("project_id") or _project_of(m, folder)
        near = m.first("SELECT * FROM session ORDER BY project_id = ? DESC", project)
        top = m.first("SELECT worktree FROM project WHERE id = ?", project).get("worktree")
        folder = folder or near.get("directory") or top or str(Path.home())
        row = m.first(
            "SELECT session_id AS id, session_id AS slug, min(time_created) AS time_created,"
            " max(time_created) AS time_updated FROM message WHERE session_id = ?",
            key,
        )
        first = next((said.text for said in Opencode().messages(m, key) if said.text), "")
        row |= {"project_id": project, "directory": folder, "title": placeholder_title(first)}
        row |= {
            "version": near.get("version", "1"),
            "path": folder.removeprefix(top or "/").strip("/"),
        }
        m.put_placeholder("session", row | known)


def _project_of(m: Mending, folder: str) -> Any:
    """opencode lists a session only under its real project."""
    beside = m.first("SELECT project_id AS id FROM session WHERE directory = ?", folder)
    above = "SELECT id FROM project WHERE instr(? || '/', worktree || '/') = 1"
    return (beside or m.first(f"{above} ORDER BY length(worktree) DESC", folder)).get(
        "id", "global"
    )


def _place_projects(m: Mending) -> None:
    for key in m.values("SELECT project_id FROM session EXCEPT SELECT id FROM project"):
        if key == "global" or m.may_lack("project", id=key):
            first = m.first("SELECT * FROM session WHERE project_id = ? ORDER BY time_created", key)
            top = at(_worked_in(m, first["id"]), "root") or first["directory"]
            row = {"id": key, "worktree": "/" if key == "global" else top, "sandboxes": "[]"}
            row |= dict.fromkeys(("time_created", "time_updated"), first["time_created"])
            m.put_placeholder("project", row | {"vcs": None if key == "global" else "git"})
