"""One line of the doctor's report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Check:
    """A verdict. A failure carries a next action; advice that is no fault is a note."""

    id: str
    title: str
    ok: bool
    summary: str
    next_action: str | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    problem_count: int = 0
    details: Mapping[str, object] = field(default_factory=dict)
    """Further facts for `--json`. Never row content or credentials."""
    path: Path | None = None
    """The file that it is about."""
    attention: bool = False
    """Set on a pass that gets no tick: history is lost or hidden, or nothing was there to check."""
