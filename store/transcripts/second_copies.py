"""Codex writes each message once for the model and once for the screen, side by side."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ..conversations.blocks import as_text, at, parts_of
from ..conversations.model import Message
from ..jsonl.jsontext import Object
from ..jsonl.records import Damage
from . import dialects

_SPOKEN = {
    **dict.fromkeys(("user_message", "UserMessage"), "user"),
    **dict.fromkeys(("agent_message", "AgentMessage"), "assistant"),
}
_NEAR = 8


def on_the_screen(body: object) -> Message:
    """Of an event's payload. It has no parts unless the user or the model spoke."""
    item = at(body, "item") if at(body, "type") == "item_completed" else body
    role = _SPOKEN.get(as_text(at(item, "type")), "")
    return Message(role, parts_of(at(item, "content") or at(item, "message")) if role else ())


def are_twins(one: str, other: str) -> bool:
    """Damage may have ruined some characters of either."""
    if one == other or "\ufffd" not in one + other:
        return one == other
    ruined, sound = (one, other) if "\ufffd" in one else (other, one)
    return all(piece in sound for piece in ruined.split("\ufffd"))


def lost_for_the_model(path: Path, gaps: Collection[int]) -> Iterator[tuple[int, Object]]:
    """Each gap beside a message that only the screen still has, and the record that fills it."""
    wanted = {gap + step for gap in gaps for step in range(-_NEAR, _NEAR)}
    found = (item[3] for item in dialects.read(path, "codex") if not isinstance(item, Damage))
    near = {position: fields for position, fields in enumerate(found) if position in wanted}
    for position, fields in near.items():
        shown = on_the_screen(fields.get("payload"))
        gap = next((gap for gap in (position, position + 1) if gap in gaps), None)
        if gap is None or not (words := shown.text.strip()):
            continue
        around = (at(near.get(n), "payload") for n in range(gap - _NEAR, gap + _NEAR))
        said = (parts_of(at(body, "content")) for body in around if at(body, "role") == shown.role)
        texts = (Message(shown.role, parts).text for parts in said)
        if not any(words in text or are_twins(words, text.strip()) for text in texts):
            block = {"type": "input_text" if shown.role == "user" else "output_text"}
            body = {
                "type": "message",
                "role": shown.role,
                "content": [block | {"text": shown.text}],
            }
            yield (
                gap,
                {"timestamp": fields.get("timestamp"), "type": "response_item", "payload": body},
            )
