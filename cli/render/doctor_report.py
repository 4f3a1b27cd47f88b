"""The doctor's checks, for a person and for a bug report."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...store.checks import Check
from ...store.text import counted
from .output import JSON_SCHEMA_VERSION, heading, jsonable, mark, say, shown

if TYPE_CHECKING:
    from ...store.repair.repairing import Repair

_PROBLEMS_SHOWN = 5
_INDENT = " " * 6


def _tally(checks: list[Check]) -> str:
    passed = sum(check.ok for check in checks)
    return f"{counted(len(checks), 'check')}: {passed} ok, {len(checks) - passed} failed"


def _repair_of(check: Check) -> Repair | None:
    return check.details.get("repair") if check.id == "store-integrity" else None  # type: ignore[return-value]


def show(checks: list[Check]) -> None:
    heading("Doctor — local state checks")
    for check in checks:
        about = f"{shown(check.path)}: " if check.path else ""
        say("  ", mark(check.ok, check.attention), f" {check.title} — {about}{check.summary}")
        if repair := _repair_of(check):
            show_repair(repair, _INDENT)
        else:
            for problem in check.problems[:_PROBLEMS_SHOWN]:
                say(_INDENT + problem)
            if (more := max(check.problem_count, len(check.problems)) - _PROBLEMS_SHOWN) > 0:
                say(f"{_INDENT}… and {more:,} more")
        for note in check.notes:
            say(f"{_INDENT}note: {note}")
        if check.next_action:
            say(f"{_INDENT}→ {check.next_action}")
    say()
    say(f"  {_tally(checks)}")


def show_repair(repair: Repair, indent: str) -> None:
    from .salvage_report import show_salvage

    for label, paths in (("quarantined", repair.quarantined), ("renamed", repair.moved_aside)):
        for path in paths:
            say(f"{indent}{label}: {shown(path)}")
    if repair.salvage:
        show_salvage(repair.salvage, indent)
    if repair.salvaged and not repair.reinstated:
        say(f"{indent}salvaged: {shown(repair.salvaged)}")
        if repair.ok:
            say(
                f"{indent}The app's next start makes a fresh store. To give it the salvage instead:"
            )


def emit(checks: list[Check]) -> None:
    document = {
        "schema_version": JSON_SCHEMA_VERSION,
        "ok": all(check.ok for check in checks),
        "summary": _tally(checks),
        "checks": [_entry(check) for check in checks],
    }
    plain = json.loads(json.dumps(document, default=_encodable))
    homes = {str(Path.home()), os.path.realpath(Path.home())} - {"/"}
    pattern = "|".join(map(re.escape, sorted(homes, key=len, reverse=True))) or "(?!)"
    click.echo(
        json.dumps(_shareable(plain, re.compile(rf"(?<![\w.-])({pattern})(?![\w.-])")), indent=2)
    )


def _encodable(value: object) -> object:
    """A host's details may hold anything."""
    return jsonable(value) if hasattr(value, "__dataclass_fields__") else str(value)


def _entry(check: Check) -> dict[str, object]:
    own = {
        "id": check.id,
        "status": "pass" if check.ok else "fail",
        "title": check.title,
        "summary": check.summary,
        "next_action": check.next_action,
        "path": check.path,
        "notes": check.notes,
        "problems": check.problems,
        "problem_count": check.problem_count,
        "attention": check.attention,
    }
    return own | {name: value for name, value in check.details.items() if name not in own}


def _shareable(value: Any, home: re.Pattern[str]) -> Any:
    """Without the home folder, and without keys, which are row content."""
    if isinstance(value, dict):
        private = ("lost_ranges", "invented")
        return {name: _shareable(item, home) for name, item in value.items() if name not in private}
    if isinstance(value, list):
        return [_shareable(item, home) for item in value]
    return home.sub("~", value) if isinstance(value, str) else value
