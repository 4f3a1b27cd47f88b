"""A repair, in conversations and messages. Tables and SQLite's words are for `-v`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...store.apps.known import APPS
from ...store.conversations.model import RECOVERED
from ...store.fs.names import parse
from ...store.repair.outcome import Affected, Outcome
from ...store.text import command, counted
from ...store.transcripts.finding import is_transcript
from .output import JSON_SCHEMA_VERSION, emit_json, jsonable, mark, say, shown
from .salvage_report import show_salvage

_NAMED = 8
_INDENT = " " * 6


def emit(outcomes: list[Outcome], dry_run: bool) -> None:
    emit_json(
        {
            "schema_version": JSON_SCHEMA_VERSION,
            "ok": all(outcome.ok for outcome in outcomes),
            "dry_run": dry_run,
            "results": [{"ok": outcome.ok, **jsonable(outcome)} for outcome in outcomes],
        }
    )


def show(outcomes: list[Outcome], dry_run: bool, verbose: bool) -> None:
    if dry_run:
        say("A dry run: nothing is changed. This is what a repair would do.")
    eventful = [o for o in outcomes if o.state not in ("healthy", "missing") or o.copies or o.notes]
    for outcome in eventful:
        _show_one(outcome, verbose)
    quiet = Counter(_name(o) for o in outcomes if o not in eventful and o.state == "healthy")
    for name in quiet:
        others = " else" * any(_name(outcome) == name for outcome in eventful)
        say("  ", mark(True), f" {name}: nothing{others} to repair")
    if not eventful and not quiet:
        say("  No store was found. If you know where yours is, name it after `storemend repair`.")
    _close(outcomes, dry_run)


def _name(outcome: Outcome) -> str:
    return str(APPS[outcome.app]) if outcome.app else shown(outcome.path)


def _show_one(outcome: Outcome, verbose: bool) -> None:
    attention = not outcome.lossless or bool(outcome.copies)
    where = f" ({shown(outcome.path)})" * bool(outcome.app)
    say("  ", mark(outcome.ok, attention), f" {_name(outcome)}: {outcome.summary}{where}")
    for line in (*_losses(outcome, verbose), *map(_sentence, outcome.notes), *_files(outcome)):
        say(_INDENT + line)
    for salvage in outcome.salvages if verbose else ():
        say(f"{_INDENT}{shown(salvage.source)}: {salvage.summary}")
        show_salvage(salvage, _INDENT)
    for table, number in outcome.placeholders.items() if verbose else ():
        say(f"{_INDENT}{table} got {counted(number, 'placeholder')}")
    for line in _offers(outcome):
        say(_INDENT + line)
    if outcome.next_action:
        say(f"{_INDENT}→ {outcome.next_action}")


def _offers(outcome: Outcome) -> Iterator[str]:
    undone = [copy for copy in outcome.copies if parse(copy.name).kind == "undone"]
    backups = [copy for copy in outcome.copies if copy not in undone]
    for copy in (*undone, *backups[:1]):
        if copy in undone:
            yield f"{shown(copy)} is what the app had when you ran `undo`."
            yield "It holds messages that the app lacks. To bring them back:"
        else:
            more = f", like {len(backups) - 1:,} more beside it" * bool(backups[1:])
            yield f"{shown(copy)} is a backup{more}. It holds messages that the app lacks,"
            yield "which you may have deleted yourself. To bring them back all the same:"
        yield f"  {command('storemend', 'repair', outcome.path, '--from', copy)}"


def _sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "." * (not note.endswith(".") and "storemend " not in note)


def _losses(outcome: Outcome, verbose: bool) -> list[str]:
    named = outcome.affected if verbose else outcome.affected[:_NAMED]
    lines = [_fate(affected, outcome.more_may_be_lost) for affected in named]
    if rest := outcome.affected[len(named) :]:
        lost = counted(sum(affected.lost for affected in rest), "message")
        lines.append(f"… and {len(rest):,} more conversations, which lost {lost}; -v names them.")
    if restored := outcome.restored_from_backup:
        noun = "message" if outcome.conversations else "record"
        lines.append(f"{counted(restored, noun)} came from a backup, as they were then.")
    if outcome.more_may_be_lost:
        lines.append("More may be lost: the damage also took the means to count it.")
    if outcome.other_data_lost and outcome.app:
        lines.append("Some of the app's other data is lost too; -v says which.")
    if outcome.placeholders and not any(affected.placeholder for affected in outcome.affected):
        stand_ins = counted(sum(outcome.placeholders.values()), "lost record")
        lines.append(f"{stand_ins} got a placeholder, so that the app shows what belongs to it.")
    if outcome.state == "repaired" and outcome.salvages and outcome.messages_whole:
        lines.insert(0, "No message is lost.")
    return lines


def _fate(affected: Affected, floor: bool) -> str:
    told = []
    if affected.lost:
        told.append(
            f"lost {'at least ' * floor}{affected.lost:,} of"
            f" {counted(affected.messages, 'message')}"
        )
    if affected.partial:
        told.append(f"has only the start of {counted(affected.partial, 'message')}")
    for source, number in affected.restored.items():
        told.append(f"had {counted(number, 'message')} restored from {source}")
    if affected.placeholder:
        told.append(f"is listed with {RECOVERED} in its title")
    title = affected.title.removesuffix(RECOVERED).strip() or affected.id
    return f"'{title}' {'; '.join(told)}."


def _files(outcome: Outcome) -> list[str]:
    kept = [f"Your file is kept as it was: {shown(path)}" for path in outcome.quarantined[:1]]
    for path in outcome.aside:
        listing = command("storemend", "bring-back", path, "--into", outcome.path, "--dry-run")
        kept.append(f"Scraps that the app cannot use are kept too. To list them: {listing}")
    return kept


def _close(outcomes: list[Outcome], dry_run: bool) -> None:
    repaired = [outcome for outcome in outcomes if outcome.state == "repaired"]
    if dry_run or not repaired:
        return
    unfinished = {outcome.app for outcome in outcomes if not outcome.ok and outcome.app}
    names = [str(APPS[o.app]) if o.app else "the app" for o in repaired if o.app not in unfinished]
    say()
    say("  To reverse this:             storemend undo")
    if not all(is_transcript(outcome.path) for outcome in repaired):  # No backup holds those.
        say("  To be safe from now on:      storemend backup schedule")
    if names:
        say()
        *others, last = dict.fromkeys(names)
        say(f"  Start {', '.join(others)}{' and ' * bool(others)}{last}.")
