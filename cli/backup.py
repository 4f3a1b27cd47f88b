"""`storemend backup`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from .. import store
from ..store.apps import discovery as apps
from ..store.backup import arguments, last_run
from ..store.backup.backup_records import backup_files, read_backup
from ..store.backup.backups import back_up
from ..store.backup.retention import Retention
from ..store.backup.saving import Request
from ..store.errors import StoremendError, explained
from ..store.progress import Progress
from ..store.text import command as pasteable
from ..store.text import counted
from .logs import only_looking
from .render import backup_reports as reports
from .render.backup_reports import Outcome
from .render.output import (
    JSON_SCHEMA_VERSION,
    PATH,
    emit_json,
    emit_report,
    json_option,
    progress,
    say,
)

_FOLDER = click.Path(path_type=Path, readable=False, file_okay=False)
_stores_argument = click.argument("paths", nargs=-1, type=PATH, metavar="[STORE...]")
_to_option = click.option(
    "--to", type=_FOLDER, metavar="FOLDER", help="Keep the backups there, as on another disk."
)
_in_option = click.option(
    "--in", "--to", "folder", type=_FOLDER, metavar="FOLDER", help="Only the backups there."
)


def _keep_options(function: Callable[..., None]) -> Callable[..., None]:
    for flag, name, what in (
        ("--keep-monthly", "monthly", "the last backup of each of N months"),
        ("--keep-weekly", "weekly", "the last backup of each of N weeks"),
        ("--keep-daily", "daily", "the last backup of each of N days"),
        ("--keep", "last", "the newest N, and delete what no --keep option wants"),
    ):
        option = click.option(flag, name, type=click.IntRange(1), metavar="N", help=f"Keep {what}.")
        function = option(function)
    return function


@click.group("backup")
def command() -> None:
    """Make, schedule, list, verify and restore backups.

    \b
    storemend backup schedule          # every day, for all known apps
    storemend backup create --to /mnt/usb/backups
    storemend backup restore ~/.hermes/state.db
    """


def _for_each(
    paths: Sequence[Path], work: Callable[[Path, Progress], Outcome], as_json: bool
) -> None:
    """One failure does not stop the rest."""
    results = []
    for path in paths:
        try:
            with progress() as show:
                outcome = work(path, show)
        except StoremendError as error:
            outcome = {"ok": False, "summary": str(error), "next_action": error.next_action}
        results.append({"path": path, **outcome})
        if not as_json:
            reports.show_outcome(path, outcome)
    failed = sum(not result["ok"] for result in results)
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": not failed, "results": results})
    if failed:
        say(f"storemend: {failed} of {counted(len(paths), 'backup')} failed", err=True)
        sys.exit(1)


def _may_exist(path: Path) -> bool:
    """A store that is out of reach is one failure, and no reason to skip the others."""
    try:
        return path.exists()
    except OSError:
        return True


@command.command()
@_stores_argument
@click.option("--incremental", is_flag=True, help="Store only what has changed since the last one.")
@_to_option
@click.option("--verify", is_flag=True, help="Read each backup back and check it.")
@_keep_options
@click.option(
    "--no-spare",
    is_flag=True,
    help="Let --keep delete the last backup from before the history shrank.",
)
@click.option("--force", is_flag=True, help="Even without rows that SQLite cannot see.")
@click.option(
    "--scheduled",
    is_flag=True,
    help="As the daily run: all known apps besides any STORE, and --to must exist.",
)
@json_option
def create(
    paths: tuple[Path, ...],
    incremental: bool,
    to: Path | None,
    verify: bool,
    no_spare: bool,
    force: bool,
    scheduled: bool,
    as_json: bool,
    **keep: Any,
) -> None:
    """Snapshot stores, also while they are written.

    With no STORE, those of all known apps. JSONL transcripts are not included.
    """
    if not as_json:
        reports.show_transcripts_left_out(paths)
    stores = [found.path for found in apps.chosen(paths, ())] if paths else []
    if scheduled or not paths:
        stores += [
            f.path for f in apps.chosen((), ()) if _may_exist(f.path) and f.path not in stores
        ]
    if not stores and not scheduled:
        raise StoremendError("no store was found", "Name one: storemend backup create STORE")
    reason = last_run.SCHEDULED if scheduled else last_run.REQUESTED
    rules, place = Retention(**keep, spare=not no_spare), to and to.absolute()

    def work(path: Path, show: Progress) -> Outcome:
        arguments.require_store(path)
        request = Request(path, place, reason, incremental, force, show)
        return reports.outcome_of(back_up(request, rules, verify=verify))

    _for_each(stores, work, as_json)


@command.command()
@_stores_argument
@_to_option
@click.option(
    "--at", type=click.DateTime(["%H:%M"]), default="12:30", metavar="HH:MM", help="[12:30]"
)
@_keep_options
@click.option("--print", "only_print", is_flag=True, help="Only show what would be set up.")
@click.option("--remove", is_flag=True, help="Take it away. The backups stay.")
@json_option
def schedule(
    paths: tuple[Path, ...],
    to: Path | None,
    at: datetime,
    only_print: bool,
    remove: bool,
    as_json: bool,
    **keep: Any,
) -> None:
    """Back up all known apps every day, and any STORE too.

    The backups are incremental. Unless you say otherwise, those of 7 days, 4 weeks and 6 months
    are kept.
    """
    from ..store.backup import schedule as daily

    if remove and (only_print or paths or to or any(keep.values())):
        raise click.UsageError("--remove goes with no other option but --json.")
    if remove:
        reports.show_removal([one.name for one in daily.remove()], as_json)
        return
    for path in paths:
        path.stat()
        arguments.require_store(path)
    program = (sys.executable, "-P", "-m", f"{__package__}.scheduled")
    job = daily.daily_job(program, paths, to, Retention(**keep), at.time())
    scheduler = daily.scheduler(needed=False) if only_print else daily.install(job, to)
    reports.show_schedule(scheduler, job, paths, to, installed=not only_print, as_json=as_json)


@command.command("list")
@_stores_argument
@_in_option
@json_option
def list_(paths: tuple[Path, ...], folder: Path | None, as_json: bool) -> None:
    """Show the backups, newest first."""
    found, away = _look_for(paths, folder)
    found = list(filter(_may_exist, found))
    backups = list(filter(None, map(read_backup, found)))
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "backups": backups})
        return
    reports.show_list(backups, unlisted=[path for path in found if not read_backup(path)])
    reports.show_out_of_reach(away)
    if not found and not away:
        say(f"  No backups yet. {_way_on(paths, folder)}")


@explained()
def _look_for(paths: Sequence[Path], folder: Path | None) -> tuple[list[Path], list[Path]]:
    """The backups, and the places that cannot be looked in."""
    folder = folder and folder.absolute()
    return arguments.backups_named(paths, folder), arguments.out_of_reach(paths, folder)


def _way_on(paths: Sequence[Path], folder: Path | None) -> str:
    if not all(map(_may_exist, paths)):
        return "Check the path. To see all backups: storemend backup list"
    elsewhere = ("--to", folder) if folder else ()
    return f"To make them: {pasteable('storemend', 'backup', 'create', *paths, *elsewhere)}"


@command.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE|BACKUP...]")
@_in_option
@json_option
def verify(paths: tuple[Path, ...], folder: Path | None, as_json: bool) -> None:
    """Compare the hashes of backups, and check a copy of each."""
    only_looking()
    chosen, away = _look_for(paths, folder)
    if away and not chosen:
        raise StoremendError(reports.out_of_reach(away[0]), arguments.CONNECT)
    if not chosen:
        raise StoremendError("there is no backup to verify", _way_on(paths, folder))
    if not as_json:
        reports.show_out_of_reach(away)

    def work(path: Path, show: Progress) -> Outcome:
        store.verify_backup(path, progress=show)
        return {"ok": True, "summary": "good", "next_action": None, "backup": None}

    _for_each(chosen, work, as_json)


@command.command()
@click.argument("path", type=PATH, metavar="STORE")
@click.option(
    "--from",
    "backup",
    type=PATH,
    metavar="BACKUP",
    help="A backup, a database or a folder of backups. [the newest good one]",
)
@click.option(
    "--force", is_flag=True, help="Even if STORE and BACKUP do not seem to belong together."
)
@json_option
def restore(path: Path, backup: Path | None, force: bool, as_json: bool) -> None:
    """Verify a backup, quarantine STORE, and put the backup in its place."""
    from ..store.repair.last_run import as_the_latest

    with explained():
        backup = backup and arguments.backup_meant(backup)
        arguments.require_restorable(path, backup, force=force)
        away = [] if backup else arguments.out_of_reach([path], None)
        if away and not backup_files(path):
            raise StoremendError(reports.out_of_reach(away[0]), arguments.CONNECT)
    with progress() as show, as_the_latest(path):
        done = store.restore_backup(path, backup=backup, force=force, progress=show)
    newer = (f"{reports.out_of_reach(place)}; it may hold newer ones" for place in away)
    done = replace(done, notes=(*done.notes, *newer))
    if as_json:
        emit_report(done, ok=True)
    else:
        reports.show_restoration(done)
