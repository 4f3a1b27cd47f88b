"""Fuzz the JSONL reader with atheris. `check` also serves the seeded tests, without it.

python -m corpora.fuzz_transcripts [libFuzzer options, such as -max_total_time=600]
"""

from __future__ import annotations

import io
import json
import random

import apsw
import zstandard

from storemend.sessionsqlite.legacy import transcript
from storemend.store.jsonl import jsontext, lines, records
from storemend.store.jsonl.limits import LimitError

from .fuzzing import fuzz
from .transcripts import DAMAGE, conversation, header, jsonl, line, message

SESSION = "s"
_LAST = line(message("the-last", None, "whatever came before") | {"type": "custom"})
_SQLITE = apsw.Connection(":memory:")


def read(data: bytes) -> tuple[list[transcript.Event], list[tuple[str, int]]]:
    """The events to store, and the kind and line of each change."""
    changes: list[tuple[str, int]] = []
    found = records.records(lines.Lines(io.BytesIO(data)))
    return list(transcript.events(found, SESSION, lambda *what: changes.append(what))), changes


def check(data: bytes) -> None:
    """Whatever the bytes: one header, valid JSON, unique ids, known parents, a stable result."""
    try:
        events, changes = read(data)
    except LimitError:
        return
    assert all(kind in transcript.DAMAGE | transcript.HARMLESS for kind, _ in changes)
    seen: set[str] = set()
    for n, event in enumerate(events):
        fields = jsontext.parse(event.text)
        assert _SQLITE.execute("SELECT json_valid(?)", (event.text,)).get == 1
        assert (fields.get("type") == "session") == (n == 0)
        assert event.id == jsontext.name_in(fields.get("id")) and event.id not in seen
        if n and event.id:
            assert event.parent == jsontext.name_in(fields.get("parentId"))
            assert event.parent is None or event.parent in seen
        seen |= {event.id} if event.id else set()
    texts = [event.text for event in events]
    again, changes = read("\n".join(texts).encode())
    assert [event.text for event in again] == texts and not changes
    if data[:1] == b"{":  # Neither compressed nor UTF-16, so a line can be added to it.
        assert "whatever came before" in read(data + b"\n" + _LAST)[0][-1].text


def seeds() -> list[bytes]:
    talk, dice = conversation(SESSION, 3), random.Random(1)
    plain = [{k: v for k, v in event.items() if k not in ("id", "parentId")} for event in talk]
    hook = {"type": "message", "id": "h", "parentId": "m1", "message": {"role": "hookMessage"}}
    tree = [
        {"type": "compaction", "id": "c", "parentId": "m3", "firstKeptEntryId": "m2"},
        {"type": "leaf", "id": "l", "parentId": "c", "targetId": "m1", "appendParentId": "m1"},
        message("m2", "m1", "again"),
    ]
    first, second, third, fourth = map(line, talk)
    return [
        jsonl([*talk, *tree]),
        jsonl([*talk[2:], *tree, *talk[:2]]),
        jsonl(
            [header(SESSION, None), *plain[1:], {"type": "compaction", "firstKeptEntryIndex": 1}]
        ),
        jsonl([header("other", 2), talk[1], hook]),
        zstandard.compress(first + second) + zstandard.compress(third),
        jsonl(talk).decode().encode("utf-16"),
        "\n".join(json.dumps(event, indent=1) for event in talk[:2]).encode(),
        *(first + second + harm(third, dice) + fourth for harm, _ in DAMAGE.values()),
    ]


_NAMES = ("type", "id", "parentId", "targetId", "version", "message", "timestamp")
_NAMES += ("firstKeptEntryIndex", "firstKeptEntryId", "appendParentId")
_VALUES = (None, True, 0, 1, 2, 1e308, "", " ", "\ud800", [], {}, {"role": "hookMessage"})
_VALUES += ("m1", "m2", "m3", SESSION, "session", "message", "leaf", "0001-01-01T00:00+23:59")


def mutate(data: bytes, dice: random.Random) -> bytes:
    """Moves, repeats or damages a line, or changes one of its members."""
    rows = data.splitlines(keepends=True) or [b""]
    at, choice = dice.randrange(len(rows)), dice.random()
    if choice < 0.3:
        rows.insert(dice.randrange(len(rows)), rows.pop(at) if choice < 0.15 else rows[at])
    elif choice < 0.5 and len(rows[at]) > 4:
        rows[at] = dice.choice(list(DAMAGE.values()))[0](rows[at], dice)
    else:
        fields, name = jsontext.object_in(rows[at].decode(errors="replace")), dice.choice(_NAMES)
        fields.pop(name, None)
        fields |= {name: dice.choice(_VALUES)} if choice < 0.9 else {}
        rows[at] = json.dumps(fields).encode() + b"\n"
    return b"".join(rows)


if __name__ == "__main__":
    fuzz(check, (jsontext, lines, records, transcript), seeds(), mutate)
