"""A salvage's report on the terminal: the tables, what is lost, and a map of the file."""

from __future__ import annotations

import shutil
import sys

from ...store.salvage.salvage_report import KeyRange, KeyValues, PageMap, Salvage, TableReport
from ...store.text import counted, size
from .output import say, shown, table

_LISTED = 3
_MAP_LINES = 8
# In rising order of importance: a mark stands for many pages, and shows the worst.
_MARKS = {
    "in place": ("█", "green"),
    "free": ("·", ""),
    "put back": ("+", "yellow"),
    "damaged": ("x", "red"),
}


def show_salvage(report: Salvage, indent: str = "  ") -> None:
    if sys.stdout.isatty() and (report.pages.damaged or report.pages.put_back):
        _draw(report.pages, indent)
    listed = [t for t in report.tables if t.rows_saved or t.set_aside or t.lost != 0]
    if listed:
        rows = [
            (t.name, t.rows_saved, t.read_in_place, t.put_back, t.set_aside, _lost(t))
            for t in listed
        ]
        table(("table", "saved", "in place", "put back", "set aside", "lost"), rows, indent)
    for line in _remarks(report, len(report.tables) - len(listed)):
        say(indent + line)


def _lost(table: TableReport) -> int | str:
    if table.lost is None:
        return f"at least {table.lost_at_least:,}" if table.lost_at_least else "unknown"
    return table.lost


def _key(key: KeyValues) -> str:
    words = [repr(part)[:40] for part in key]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"


def _range(keys: KeyRange) -> str:
    if keys.after and keys.before:
        return f"between {_key(keys.after)} and {_key(keys.before)}"
    if keys.after:
        return f"after {_key(keys.after)}"
    return f"before {_key(keys.before)}" if keys.before else "anywhere"


def _some(words: list[str]) -> str:
    more = f" … and {len(words) - _LISTED:,} more" if len(words) > _LISTED else ""
    return ", ".join(words[:_LISTED]) + more


def _remarks(report: Salvage, empty_tables: int) -> list[str]:
    lines = [f"and {counted(empty_tables, 'empty table')}"] if empty_tables else []
    for t in report.tables:
        if t.lost_ranges:
            lines.append(f"{t.name} may lack keys {_some([_range(r) for r in t.lost_ranges])}")
        if t.filled_from_backup:
            rows = counted(t.filled_from_backup, "row")
            lines.append(f"{t.name} got {rows} from the backup, possibly older than the lost ones")
        if t.invented:
            keys = _some([_key(key) for key in t.invented])
            lines.append(f"{t.name} got {counted(len(t.invented), 'invented parent')}: {keys}")
        if t.orphans:
            lines.append(
                f"{t.name} keeps {counted(t.orphans, 'row')} whose parent is lost; "
                "`salvage --stub-parents` invents parents so that the app shows them"
            )
    if wal := report.wal:
        lost = f"; {wal.commits_lost:,} lost after a bad frame" if wal.commits_lost else ""
        applied = f"{counted(wal.commits_applied, 'commit')} applied{lost}"
        lines.append(
            f"WAL: left out, because {wal.left_out}" if wal.left_out else f"WAL: {applied}"
        )
    if report.schema_from:
        lines.append(f"the lost schema was taken from {shown(report.schema_from)}")
    if report.rebuilt:
        lines.append(f"rebuilt: {', '.join(report.rebuilt)}")
    lines += [*report.left_to_app, *report.notes]
    if report.aside:
        rows = counted(report.rows_set_aside, "row")
        lines.append(f"{rows}, partial or unplaced, kept with the reason in {shown(report.aside)}")
    return lines + [f"verification: {problem}" for problem in report.problems]


def _draw(pages: PageMap, indent: str) -> None:
    width = max(20, min(100, shutil.get_terminal_size().columns - 2 * len(indent)))
    per_mark = -(-pages.page_count // (width * _MAP_LINES))
    marks = [_MARKS["in place"]] * -(-pages.page_count // per_mark)
    for name, runs in (
        ("free", pages.free),
        ("put back", pages.put_back),
        ("damaged", pages.damaged),
    ):
        for first, last in runs:
            for at in range((first - 1) // per_mark, (last - 1) // per_mark + 1):
                marks[at] = _MARKS[name]
    for start in range(0, len(marks), width):
        say(indent, *marks[start : start + width])
    legend = [part for name, mark in _MARKS.items() for part in (mark, f" {name}  ")]
    say(indent, *legend, f"({size(per_mark * pages.page_size)} each)")
    say()
