"""Cold archives: an old session's rows as zstd JSONL, in a blob or a file, whole or in chunks."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....conversations.blocks import as_text
from ....conversations.tables import Row, Tables
from ....fs.safe_names import is_plain_name
from ....jsonl import limits
from ....jsonl.jsontext import Object, object_in, read_document
from ....jsonl.lines import Lines
from .schema import CHUNKS, COLD

_COLUMNS = ("session_id", "archive_name", "archive_sha256", "event_count", "archive_blob")


class Unread(NamedTuple):
    """An archive, or a chunk of one, that did not yield all of its events."""

    path: Path
    fault: str


def folder_of(store: Path) -> Path:
    return (
        store.parent.parent / "sessions" if store.parent.name == "agent" else store.parent
    ) / "cold"


def sessions(t: Tables) -> list[str]:
    return t.values(f"SELECT session_id FROM {COLD}") if t.has(COLD, "session_id") else []


def events_of(t: Tables, session: str, note: Callable[[Unread], None]) -> Iterator[tuple[int, str]]:
    """Each with its number. A chunk that cannot be read costs none of the others."""
    if not t.has(COLD, *_COLUMNS):
        return
    found = f"SELECT {', '.join(_COLUMNS)} FROM {{}} WHERE session_id = ?"
    if not (whole := t.first(found.format(COLD), session)):
        return
    in_chunks = 0
    if t.has(CHUNKS, *_COLUMNS, "chunk_index"):
        for chunk in t.select(f"{found.format(CHUNKS)} ORDER BY chunk_index", session):
            in_chunks += chunk["event_count"]
            yield from _events_in(t.store, chunk, note)
    if not in_chunks:
        yield from _events_in(t.store, whole, note)
    elif in_chunks != whole["event_count"]:
        note(Unread(t.store, "lacks some of its chunks"))


def _events_in(store: Path, row: Row, note: Callable[[Unread], None]) -> Iterator[tuple[int, str]]:
    path, data, left = store, row["archive_blob"], row["event_count"]
    if not isinstance(data, bytes) and is_plain_name(name := as_text(row["archive_name"])):
        path = folder_of(store) / name
        data = _contents(path)
    if not isinstance(data, bytes):
        return note(Unread(path, "is missing, or cannot be opened"))
    if _sha256(data) != row["archive_sha256"]:
        return note(Unread(path, "is damaged"))
    try:
        for record in _records(data):
            if record.get("kind") == "event":
                left -= 1
                yield int(record["row"]["seq"]), str(record["row"]["event_json"])
    except (limits.LimitError, KeyError, TypeError, ValueError):
        return note(Unread(path, "is not in the known format"))
    if left:
        note(Unread(path, "holds another number of events than was recorded"))


def rows_of_files(store: Path) -> Iterator[Row]:
    """The row that each sound file had. Its name is its hash, and its header names its session."""
    for path in sorted(folder_of(store).glob("*.jsonl.zst")):
        if (data := _contents(path)) and path.name == f"{_sha256(data)}.jsonl.zst":
            with suppress(limits.LimitError, KeyError, TypeError, ValueError):
                header, *others = _records(data)
                events = [record["row"] for record in others if record.get("kind") == "event"]
                yield {
                    "session_id": header["sessionId"],
                    "generation": header["generation"],
                    "archive_name": path.name,
                    "archive_sha256": _sha256(data),
                    "event_count": len(events),
                    "raw_bytes": sum(len(e["event_json"].encode()) + 1 for e in events) - 1,
                    "archive_bytes": len(data),
                    "last_seq": max(event["seq"] for event in events),
                    "archived_at": path.stat().st_mtime_ns // 1_000_000,
                    "storage": "file",
                }


def _contents(path: Path) -> bytes | None:
    with suppress(OSError, limits.LimitError):
        return read_document(path) if path.is_file() else None
    return None


def _sha256(data: bytes) -> str:
    import hashlib  # Every start of the doctor loads this module.

    return hashlib.sha256(data).hexdigest()


def _records(data: bytes) -> Iterator[Object]:
    return (object_in(line.decode(errors="replace")) for line in Lines(io.BytesIO(data)))
