"""What the `backup` commands say."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...store.apps.known import APPS
from ...store.backup.backup_records import BASE, Backup, default_place, files_in
from ...store.fs.fileset import size_of
from ...store.text import command, counted, size
from ...store.transcripts.finding import folders_with_transcripts
from .output import JSON_SCHEMA_VERSION, emit_json, say, shown, table

if TYPE_CHECKING:
    from ...store.backup.backups import Made
    from ...store.backup.schedulers import Job, Scheduler
    from ...store.repair.restoring import Restoration

Outcome = dict[str, Any]
_TICK, _CROSS, _WARNING = ("✓", "green"), ("✗", "red"), ("!", "yellow")


def outcome_of(made: Made) -> Outcome:
    backup, unchanged, notes = made.saved
    room = size(backup.compressed_bytes) + " of changes" * backup.incremental
    saved = f"saved as {shown(backup.path)} ({room})"
    return {
        "ok": True,
        "summary": f"unchanged since {shown(backup.path)}" if unchanged else saved,
        "next_action": None,
        "backup": backup,
        "unchanged": unchanged,
        "notes": notes,
        "removed": made.rotation.removed,
        "spared": made.rotation.spared,
    }


def show_outcome(path: Path, outcome: Outcome) -> None:
    say("  ", _TICK if outcome["ok"] else _CROSS, f" {shown(path)}: {outcome['summary']}")
    for note in outcome.get("notes", ()):
        say(f"      {note}")
    for backup in outcome.get("removed", ()):
        say(f"      deleted: {shown(backup.path)}")
    for backup in outcome.get("spared", ()):
        merge = command("storemend", "merge", backup.path, "--into", path)
        say(f"      spared: {shown(backup.path)}")
        say(f"        It is the last from before {backup.spared}. --no-spare lets it go.")
        say(f"        To bring that history back: {merge}")
    if outcome["next_action"]:
        say(f"      → {outcome['next_action']}")


def show_transcripts_left_out(paths: Sequence[Path]) -> None:
    """Those of all apps, or below the named folders. Whoever is not told will think them safe."""
    named = [Path(os.path.realpath(path)) for path in paths]
    for app in APPS.values():
        for folder in folders_with_transcripts(app) if app.transcripts else ():
            if not named or any(
                folder.is_relative_to(p) or p.is_relative_to(folder) for p in named
            ):
                left_out = f"{app}'s conversations are transcripts, which no backup includes"
                say("  ", _WARNING, f" {left_out}: copy {shown(folder)} yourself")


def out_of_reach(place: Path) -> str:
    return f"the backups in {shown(place)} cannot be found, as if its disk were unplugged"


def show_out_of_reach(places: Sequence[Path]) -> None:
    for place in places:
        say("  ", _WARNING, f" {out_of_reach(place)}")


def show_list(backups: list[Backup], unlisted: Sequence[Path]) -> None:
    for store in dict.fromkeys(backup.store for backup in backups):
        own = [backup for backup in backups if backup.store == store]
        bases = files_in(*{backup.path.parent for backup in own}, endings=(BASE,))
        room = sum(map(size_of, [*bases, *(backup.path for backup in own)]))
        say(f"  {shown(store)}: {counted(len(own), 'backup')}, {size(room)} on the disk")
        rows = [
            (
                b.created[:19].replace("T", " "),
                size(b.bytes),
                size(b.compressed_bytes),
                "changes" if b.incremental else "full",
                b.reason + ", spared" * bool(b.spared),
                shown(b.path),
            )
            for b in own
        ]
        table(("made (UTC)", "size", "on disk", "kind", "reason", "file"), rows, indent="    ")
    for path in unlisted:
        verify = command("storemend", "backup", "verify", path)
        say("  ", _WARNING, f" {shown(path)} has no readable manifest; to check it: {verify}")


def show_restoration(done: Restoration) -> None:
    say("  ", _TICK, f" {shown(done.path)}: restored from {shown(done.backup)}")
    for reason in done.skipped:
        say(f"      passed over: {reason}")
    for moved in done.quarantined:
        say(f"      quarantined: {shown(moved)}")
    for note in done.notes:
        say(f"      {note}")
    if done.quarantined:
        say(f"      To reverse this: {command('storemend', 'undo', done.path)}")


def show_schedule(
    scheduler: Scheduler,
    job: Job,
    stores: Sequence[Path],
    to: Path | None,
    *,
    installed: bool,
    as_json: bool,
) -> None:
    definition, at = scheduler.definition(job), f"{job.at:%H:%M}"
    if as_json:
        facts = {"scheduler": scheduler.name, "at": at, "command": job.words}
        _emit(installed=installed, **facts, definition=definition)
    elif installed:
        say("  ", _TICK, f" {scheduler.name} will back up your stores every day at {at}")
        for place in definition:
            say(f"      in: {shown(Path(place))}")
        say(f"      backups go to: {shown(to or default_place())}")
        words: list[str | Path] = ["--scheduled", *stores] if stores else []
        first = command("storemend", "backup", "create", *words, *(("--to", to) if to else ()))
        say(f"      To make the first backup now: {first}")
        show_transcripts_left_out(())
    else:
        for place, text in definition.items():
            for line in (f"# {place}", *text.expandtabs(2).splitlines(), ""):
                say(line)


def show_removal(schedulers: list[str], as_json: bool) -> None:
    if as_json:
        _emit(installed=False, removed=schedulers)
    elif schedulers:
        say("  ", _TICK, f" removed the daily backup from {schedulers[0]}; the backups stay")
    else:
        say("  No daily backup was set up.")


def _emit(**fields: object) -> None:
    emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": True, **fields})
