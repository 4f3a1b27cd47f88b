"""One legacy file: its events, and proof that it is still the file that was read."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...store.fs.copies import sha256_of
from ...store.jsonl.jsontext import Object
from ...store.jsonl.limits import LimitError
from ...store.jsonl.lines import Lines
from ...store.jsonl.records import Damage, records
from ..draft import Draft, RefusedError
from . import transcript


class Original:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        """Its name in the sessions folder, though it may lie in the archive."""
        self.path = path
        self.stat = path.stat()
        self.damaged = False
        self._sha256: str | None = None

    @property
    def sha256(self) -> str:
        self._sha256 = self._sha256 or sha256_of(self.path)
        return self._sha256

    def has_changed(self) -> bool:
        now, then = self.path.stat(), self.stat
        return any(
            getattr(now, n) != getattr(then, n) for n in ("st_ino", "st_size", "st_mtime_ns")
        )

    def first_event(self) -> Object | None:
        """Its header or first message. None if it is no transcript."""
        with self._lines(len) as lines:
            for item in records(lines):
                if not isinstance(item, Damage) and item[2].get("type") in ("session", "message"):
                    return item[2]
        return None

    def events(
        self, session_id: str, key: str, draft: Draft, advance: Callable[[int], None]
    ) -> Iterator[transcript.Event]:
        """Reports each change to the draft, and each block's size to `advance`."""
        digest = hashlib.sha256()

        def saw(block: bytes) -> None:
            digest.update(block)
            advance(len(block))

        def note(kind: str, line: int | None) -> None:
            where = {"kind": kind, "session_key": key, "file": self.path, "line": line}
            if kind in transcript.DAMAGE:
                self.damaged = True
                draft.warn("transcript_malformed", transcript.DAMAGE[kind], **where)
            else:
                draft.notice("transcript_adjusted", transcript.HARMLESS[kind], **where)

        with self._lines(saw) as lines:
            yield from transcript.events(records(lines), session_id, note)
            if lines.broken:
                note("broken_compression", None)
        self._sha256 = digest.hexdigest()

    @contextmanager
    def _lines(self, saw: Callable[[bytes], object]) -> Iterator[Lines]:
        try:
            with self.path.open("rb") as file:
                yield Lines(file, saw)
        except LimitError as error:
            next_action = "Move that file out of the folder, then run the same command again."
            where = {"file": self.path, "line": error.line}
            raise RefusedError("limit_exceeded", str(error), next_action, **where) from None
        except OSError as error:
            error.filename = error.filename or self.path
            raise
