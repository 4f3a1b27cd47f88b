"""Legacy OpenClaw states: small ones to order, large seeded ones, and damage to transcripts.

python -m corpora.transcripts STATE [--sessions N] [--megabytes N] [--seed N]
"""

from __future__ import annotations

import argparse
import json
import random
import sysconfig
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

START = 1_780_000_000_000
Event = dict[str, Any]


def stamp(at: int) -> str:
    return f"{datetime.fromtimestamp(at // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{at % 1000:03}Z"


def header(session_id: str, version: int | None = 3) -> Event:
    versioned = {"version": version} if version else {}
    return {"type": "session", **versioned, "id": session_id, "timestamp": stamp(START), "cwd": "."}


def message(own: str, parent: str | None, text: str, role: str = "user", at: int = START) -> Event:
    body: Event = {"role": role, "content": [{"type": "text", "text": text}], "timestamp": at}
    if role == "assistant":
        usage = {"input": len(text), "output": len(text) // 4, "totalTokens": 0}
        body |= {"api": "openai-completions", "provider": "mock", "model": "m", "usage": usage}
        body["stopReason"] = "stop"
    event = {"type": "message", "id": own, "parentId": parent, "timestamp": stamp(at)}
    return event | {"message": body}


def conversation(session_id: str, length: int = 6, word: str = "text") -> list[Event]:
    """A header, then messages `m1`, `m2`... that say `text 1`, `text 2`..."""
    events = [header(session_id)]
    for n in range(1, length + 1):
        role, parent = ("assistant", "user")[n % 2], f"m{n - 1}" if n > 1 else None
        events.append(message(f"m{n}", parent, f"{word} {n}", role, START + 1000 * n))
    return events


def line(event: Event) -> bytes:
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def jsonl(events: Iterable[Event]) -> bytes:
    return b"".join(map(line, events))


def entry(session_id: str, **more: Any) -> Event:
    return {"sessionId": session_id, "updatedAt": START, **more}


def write_sessions(
    state: Path, index: Event | bytes | None, files: dict[str, bytes], agent: str = "main"
) -> Path:
    """Returns the sessions folder."""
    folder = state / "agents" / agent / "sessions"
    folder.mkdir(parents=True, exist_ok=True)
    if index is not None:
        text = index if isinstance(index, bytes) else json.dumps(index, indent=2).encode()
        (folder / "sessions.json").write_bytes(text)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


# Each takes a line and returns what stands in its place. The flag says if the record survives.
DAMAGE: dict[str, tuple[Callable[[bytes, random.Random], bytes], bool]] = {
    "torn": (lambda raw, dice: raw[: dice.randrange(1, len(raw) - 1)] + b"\n", False),
    "torn, then joined": (lambda raw, dice: raw[: dice.randrange(1, len(raw) - 2)], False),
    "zeroed": (lambda raw, dice: bytes(len(raw)), False),
    "half zeroed": (lambda raw, dice: raw[: len(raw) // 2] + bytes(99), False),
    "deleted": (lambda raw, dice: b"", False),
    "after junk": (lambda raw, dice: dice.randbytes(40) + b"\n" + raw, True),
    "after NULs": (lambda raw, dice: bytes(dice.randrange(1, 5000)) + raw, True),
    "joined": (lambda raw, dice: raw[:-1], True),
    "repeated": (lambda raw, dice: raw + raw, True),
    "CRLF": (lambda raw, dice: raw[:-1] + b"\r\n", True),
}


def write_large_state(state: Path, sessions: int, megabytes: float, seed: int = 1) -> int:
    """Coding conversations of very unequal length. Returns the number of events."""
    dice = random.Random(seed)
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(path.read_text(errors="replace") for path in library)
    shares = [dice.lognormvariate(0, 1) for _ in range(sessions)]
    folder, index, total = write_sessions(state, None, {}), {}, 0
    for n, share in enumerate(shares):
        session_id = str(uuid.UUID(bytes=dice.randbytes(16), version=4))
        wanted = megabytes * 1e6 * share / sum(shares)
        with (folder / f"{session_id}.jsonl").open("wb") as file:
            for event in _endless(session_id, dice, code):
                file.write(line(event))
                total += 1
                if file.tell() >= wanted and event.get("message", {}).get("stopReason") == "stop":
                    break
        key = f"agent:main:telegram:direct:{n}" if n else "agent:main:main"
        index[key] = entry(session_id, sessionFile=f"{session_id}.jsonl", chatType="direct")
    write_sessions(state, index, {})
    return total


def _endless(session_id: str, dice: random.Random, code: str) -> Iterator[Event]:
    """Turns of a question, a tool call, its long result and an answer."""
    yield header(session_id)
    parent, at, number = None, START, 0
    while True:
        call = f"call_{number}"
        for role, median in (
            ("user", 120),
            ("assistant", 0),
            ("toolResult", 3000),
            ("assistant", 500),
        ):
            length = min(int(median * dice.lognormvariate(0, 1)), 60_000)
            start = dice.randrange(len(code) - length)
            number, at = number + 1, at + dice.randrange(10_000)
            event = message(f"{number:08x}", parent, code[start : start + length], role, at)
            if role == "toolResult":
                event["message"] |= {"toolCallId": call, "toolName": "read", "isError": False}
            elif not median:
                block = {"type": "toolCall", "id": call, "name": "read", "arguments": {"path": "x"}}
                event["message"] |= {"content": [block], "stopReason": "toolUse"}
            parent = event["id"]
            yield event


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a file-backed OpenClaw state.")
    parser.add_argument("state", type=Path)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--seed", type=int, default=1)
    chosen = parser.parse_args()
    events = write_large_state(chosen.state, chosen.sessions, chosen.megabytes, chosen.seed)
    print(f"{chosen.sessions} sessions, {events} events")


if __name__ == "__main__":
    main()
