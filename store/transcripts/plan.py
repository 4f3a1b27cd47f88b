"""What is wrong with one transcript, and the changes that mend it. Records go by their position."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from ..conversations.model import NOTE
from ..fs.fileset import FileSet
from ..jsonl import limits
from ..jsonl.jsontext import Object, edit
from ..jsonl.records import Damage
from . import dialects

FAULTS = {
    "torn_record": "a record is cut short or garbled",
    "junk": "there is text that is no record",
    "nul_run": "there is a run of NUL bytes",
    "run_together": "records run together",
    "invalid_utf8": "some bytes are not UTF-8",
    "lone_surrogate": "a character is cut in half",
    "control_character": "a control character is not escaped",
    "loose_json": "a record is not strict JSON",
    "broken_compression": "some compressed data cannot be decoded",
    "bom": "the file starts with a byte-order mark",
    "inner_bom": "a line starts with a byte-order mark",
    "utf16": "the file is saved as UTF-16",
    "spread": "a record is spread over several lines",
    "no_header": "the header is lost or out of place",
    "lost_parent": "a record follows one that is lost",
    "loop": "records follow each other in a circle",
    "no_id": "the last record has no id",
    "lost_kept": "the first message that a compaction kept is lost",
    "no_call": "a tool's result has no call",
    "no_result": "a tool call has no result",
    "repeated": "a record is written twice",
    "ordinal": "a record's number is missing or does not rise",
    "fork_base": "the fork points at the wrong place in the thread that it came from",
}
LOST_CALL, LOST_RESULT = f"{NOTE}this tool call was lost]", f"{NOTE}this result was lost]"
PLACEHOLDER_TOOL = "storemend_lost_call"


@dataclass(frozen=True)
class Link:
    """A gap that was bridged. Lines are those of the file before its repair."""

    line: int
    to_line: int
    certain: bool
    """Whether what is left of the lost record names that parent."""


@dataclass
class Plan:
    path: Path
    app: str
    harmless: tuple[str, ...] = ()
    """Faults that this app takes in its stride: alone, they are no reason to rewrite a file."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The first of them, each with its line."""
    counts: Counter[str] = field(default_factory=Counter)
    recognised: bool = False
    """Whether any record is of this app's kind."""
    messages: int = 0
    hidden: int = 0
    restored: int = 0
    """Of those, how many are lost but for a second copy."""
    refused: bool = False
    """Whether the app will not open it at all."""
    gaps: set[int] = field(default_factory=set)
    """The records before which something is lost."""
    zeroed: set[int] = field(default_factory=set)
    """Those that NULs come before, which may or may not have taken a record."""
    edits: dict[int, Object] = field(default_factory=dict)
    added: dict[int, list[Object]] = field(default_factory=dict)
    """By the record that they go before."""
    dropped: set[int] = field(default_factory=set)
    padding: dict[int, int] = field(default_factory=dict)
    """By the position of a line in the mended file, how many spaces end it."""
    parent: Path | None = None
    """For a fork that must be changed: the rollout into which it points."""
    links: list[Link] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.fingerprint = FileSet(self.path).fingerprint()

    @property
    def is_damaged(self) -> bool:
        return bool(self.counts)

    @property
    def has_changed(self) -> bool:
        return FileSet(self.path).fingerprint() != self.fingerprint

    def fault(self, line: int, kind: str) -> None:
        if kind not in self.harmless:
            self.counts[kind] += 1
            if len(self.faults) < limits.LISTED_ISSUES:
                self.faults.append((line, kind))

    def damaged(self, position: int, damage: Damage) -> None:
        self.fault(damage.line, damage.kind)
        if damage.kind in ("torn_record", "broken_compression") or '"' in damage.lost:
            self.gaps.add(position)
        elif damage.kind == "nul_run":
            self.zeroed.add(position)

    def change(self, position: int, name: str, value: object) -> None:
        self.edits.setdefault(position, {})[name] = value

    def lines(self) -> Iterator[bytes]:
        """The mended file. What is not changed keeps its spelling."""
        with dialects.within_limits():
            for position, line in enumerate(self._records()):
                yield line + b" " * self.padding.get(position, 0) + b"\n"

    def _records(self) -> Iterator[bytes]:
        found = (item for item in dialects.read(self.path, self.app) if type(item) is not Damage)
        for position, item in enumerate(found):
            yield from map(_spelled, self.added.get(position, ()))
            if position not in self.dropped:
                raw, changes = item[2], self.edits.get(position)
                assert isinstance(raw, bytes)
                yield edit(raw.decode(), changes).encode() if changes else raw.strip()


def _spelled(record: Object) -> bytes:
    """With no escapes, so that it fits where the lost record lay."""
    return json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def made_id(*seeds: object) -> str:
    """The same file always gets the same ids."""
    return str(UUID(bytes=hashlib.sha256(repr(seeds).encode()).digest()[:16], version=4))
