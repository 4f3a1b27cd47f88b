"""An index entry, as the file-backed and the SQLite releases each spell it."""

from __future__ import annotations

import re
from functools import reduce
from typing import Any

from ...store.jsonl.jsontext import Object, milliseconds, name_in

_SESSION_ID = re.compile(r"[^\W_][\w.-]{0,127}")
# Signal group ids and Matrix room and thread ids are the only parts of a key that keep their case.
_CASE_KEPT = re.compile(
    r"(?:(?<=:)|^)signal:group:([^:]+)|^(?:agent:[^:]*:)*matrix:(?:channel|group):(.+)",
    re.IGNORECASE,
)
_OLD_NAMES = {"provider": "channel", "lastProvider": "lastChannel", "room": "groupChannel"}
_LAST = {
    "channel": "lastChannel",
    "to": "lastTo",
    "accountId": "lastAccountId",
    "threadId": "lastThreadId",
}
_ROUTING = ("route", "deliveryContext", "origin", "channel", *_LAST.values())
_INTERNAL_CHANNELS = ("webchat", "heartbeat", "cron", "webhook", "voice", "sessions_send")
# OpenClaw folds these into other fields, or drops them, whenever it writes an entry.
_RETIRED = re.compile(
    r"pendingFinalDelivery.*|fallbackNotice.+|memoryFlush.+|transcriptPath|owner|participant.*"
    r"|icon|color|archivedBy|archiveReason|createdBy|resolvedSkills"
)


def is_session_id(value: object) -> bool:
    """Whether OpenClaw accepts it, which also makes it safe in a file name."""
    return (
        isinstance(value, str) and bool(_SESSION_ID.fullmatch(value)) and len(value.encode()) < 200
    )


def recovered_key(agent: str, session_id: str) -> str:
    return f"agent:{agent}:recovered:{session_id}".lower()


def canonical_key(key: str, agent: str, main_key: str) -> str:
    """The only spelling of a key with which the new release opens the store."""
    key, spelled, done = re.sub(r"^[:\s]+", "", key.strip()), "", 0
    for match in _CASE_KEPT.finditer(key):
        start, end = match.span(match.lastindex or 0)
        kept = re.sub(":thread:", ":thread:", key[start:end], flags=re.IGNORECASE)
        spelled, done = spelled + key[done:start].lower() + kept, end
    key = spelled + key[done:].lower()
    if key in ("global", "unknown"):
        return key
    if not re.match(r"agent:[^:]+:[^:]", key):
        key = f"agent:{agent}:{key}"
    _, owner, rest = key.split(":", 2)
    return f"agent:{owner}:{main_key if rest == 'main' else rest}"


def for_sqlite(legacy: Object, agent: str, main_key: str) -> Object:
    """Unknown fields are kept."""
    entry = {name: value for name, value in legacy.items() if name != "sessionFile"}
    entry["updatedAt"] = milliseconds(entry.get("updatedAt")) or 0
    for old, new in _OLD_NAMES.items():
        if isinstance(entry.get(old), str) and not isinstance(entry.get(new), str):
            entry[new] = entry.pop(old)
    if "forkSource" in entry and part(entry, "forkSource"):
        entry["forkSource"] = dict(entry["forkSource"])
    lineage = (
        (entry, "parentSessionKey"),
        (entry, "spawnedBy"),
        (part(entry, "forkSource"), "sessionKey"),
    )
    for holder, name in lineage:
        if key := name_in(holder.get(name)):
            holder[name] = canonical_key(key, agent, main_key)
        else:
            holder.pop(name, None)
    routing = {name: entry.pop(name) for name in _ROUTING if name in entry}
    if part(entry, "delivery").get("kind") not in ("external", "internal"):
        entry["delivery"] = _delivery(routing)
    chat_type = part(routing, "origin").get("chatType")
    if entry.get("chatType") is None and chat_type in ("direct", "group", "channel"):
        entry["chatType"] = chat_type
    return entry


def for_files(stored: Object) -> Object:
    entry = {
        name: value for name, value in stored.items() if name not in ("delivery", "sessionFile")
    }
    delivery = part(stored, "delivery")
    context = part(delivery, "context")
    if delivery.get("kind") == "internal":
        context = {"channel": "webchat"}
    routing = {
        "route": delivery.get("route"),
        "deliveryContext": context or None,
        "origin": delivery.get("origin"),
        "channel": context.get("channel"),
        **{last: context.get(name) for name, last in _LAST.items()},
    }
    return _present(routing) | entry


def part(holder: Object, name: str) -> Object:
    value = holder.get(name)
    return value if isinstance(value, dict) else {}


def _present(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value not in (None, "", {})}


def _delivery(routing: Object) -> Object:
    """Where replies go. Of the old fields that say so, the first to name a thing wins."""
    route, origin = part(routing, "route"), part(routing, "origin")
    target, thread = part(route, "target"), part(route, "thread")
    explicit = _address(part(routing, "deliveryContext"))
    last = _address({name: routing.get(field) for name, field in _LAST.items()})
    addresses = [
        _address(route | {"to": target.get("to"), "threadId": thread.get("id")}),
        last,
        explicit,
        _address({"channel": routing.get("channel")}),
        _address(origin | {"channel": origin.get("provider")}),
    ]
    context = reduce(_fill_in, addresses)
    if context.get("channel") in _INTERNAL_CHANNELS:
        if explicit.get("channel") in (None, *_INTERNAL_CHANNELS) or "to" not in explicit:
            return {"kind": "internal"}
        context, route, target, thread = explicit, {}, {}, {}
    if not context:
        return {"kind": "none"}
    route = route | {
        "channel": context.get("channel"),
        "accountId": context.get("accountId"),
        "target": _present(target | {"to": context.get("to")}),
        "thread": _present(thread | {"id": context.get("threadId")}),
    }
    implied = {"provider" if name == "channel" else name: value for name, value in context.items()}
    origin = implied | _present(origin)
    return {"kind": "external", "route": _present(route), "context": context, "origin": origin}


def _address(fields: Object) -> Object:
    address = {name: fields.get(name) for name in _LAST}
    for name, value in address.items():
        if isinstance(value, str):
            address[name] = (
                value.strip().lower() if name in ("channel", "accountId") else value.strip()
            )
    return _present(address)


def _fill_in(first: Object, second: Object) -> Object:
    """Parts of two addresses are never mixed across channels or accounts."""
    clash = any(
        first.get(n, second.get(n)) != second.get(n, first.get(n)) for n in ("channel", "accountId")
    )
    return first if clash else first | {n: v for n, v in second.items() if n not in first}


def differing_fields(expected: Object, stored: Object) -> list[str]:
    """The fields that the stored entry lacks or has otherwise. It may have more."""
    return [name for name in expected if not _holds(expected, stored, name, levels=4)]


def _holds(expected: Object, stored: Object, name: str, levels: int) -> bool:
    value: Any = expected[name]
    if name not in stored:
        return value is None or bool(_RETIRED.fullmatch(name))
    if levels and isinstance(value, dict) and isinstance(stored[name], dict):
        return all(_holds(value, stored[name], inner, levels - 1) for inner in value)
    return bool(value == stored[name]) or (name == "pendingFinalDelivery" and value is True)
