"""Phrases that errors and reports share."""

from __future__ import annotations

from collections.abc import Sequence

from ..store.text import command

_MOST_NAMES = 10


def next_command(verb: str, run_id: str, *options: str) -> str:
    """The command that does something to a run."""
    rest = (*options, "--", run_id) if run_id.startswith("-") else (run_id, *options)
    return command("storemend", "recovery", verb, *rest)


def some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
