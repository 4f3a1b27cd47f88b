"""A session's events, whether they are plain, compressed or in a cold archive."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter

from ....conversations.blocks import as_text, parts_of, results, unpacked
from ....conversations.model import LOST, NOTE, Message, Part, moment
from ....conversations.tables import Row, Tables
from ....jsonl.jsontext import Object, object_in
from ....jsonl.lines import ZSTD_MAGIC
from . import cold
from .schema import EVENTS

_NUMBER = itemgetter(0)


def events_of(
    t: Tables, session: str, note: Callable[[cold.Unread], None]
) -> Iterator[tuple[int, str]]:
    """Each one's number and text, in order. The text is empty if it cannot be had.

    From schema 39, an event of a cold archive may also have a row that only points there.
    """
    both = merge(cold.events_of(t, session, note), _in_rows(t, session), key=_NUMBER)
    for seq, copies in groupby(both, _NUMBER):
        yield seq, next((text for _, text in copies if text), "")


def _in_rows(t: Tables, session: str) -> Iterator[tuple[int, str]]:
    if t.has(EVENTS):
        packed = "CAST(event_zstd AS BLOB)" if t.has(EVENTS, "event_zstd") else "NULL"
        for seq, plain, frame in t.db.execute(
            f"SELECT ifnull(CAST(seq AS INTEGER), -1), CAST(event_json AS BLOB), {packed}"
            f" FROM {EVENTS} WHERE session_id = ? ORDER BY seq",
            (session,),
        ):
            yield seq, plain.decode(t.encoding, "replace") if plain else _in_frame(frame)


def _in_frame(frame: object) -> str:
    return unpacked(frame) if isinstance(frame, bytes) and frame.startswith(ZSTD_MAGIC) else ""


def event_in(row: Row) -> Object:
    return object_in(as_text(row.get("event_json")) or _in_frame(row.get("event_zstd")))


def messages_of(t: Tables, session: str) -> Iterator[Message]:
    """With a mark in the place of whatever could not be read."""
    unread: list[cold.Unread] = []
    is_marked = False
    for _, text in events_of(t, session, unread.append):
        is_marked |= bool(unread)
        yield from _marks(unread)
        if not text and not is_marked:
            yield Message("system", (Part("text", LOST),))
        elif message := message_of(object_in(text)):
            yield message
    yield from _marks(unread)


def _marks(unread: list[cold.Unread]) -> Iterator[Message]:
    while unread:
        path, fault = unread.pop(0)
        why = f"{NOTE}the cold archive that holds this part {fault}: {path}]"
        yield Message("system", (Part("text", why), Part("text", LOST)))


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
