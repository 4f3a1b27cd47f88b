"""`storemend backup`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from .. import store
from ..store.apps import discovery as apps
from ..store.backup.backup_records import backup_files
from ..store.errors import StoremendError
from ..store.progress import Progress
from ..store.text import command as pasteable
from ..store.text import counted, size
from .logs import only_looking
from .render.output import (
    JSON_SCHEMA_VERSION,
    PATH,
    emit_json,
    emit_report,
    json_option,
    progress,
    say,
    shown,
    table,
)


@click.group("backup")
def command() -> None:
    """Make, list, verify and restore backups that are known to be good."""


def _for_each(
    paths: Sequence[Path],
    work: Callable[[Path, Progress], store.Backup | None],
    noun: str,
    as_json: bool,
) -> None:
    """One failure does not stop the rest."""
    results: list[dict[str, object]] = []
    for path in paths:
        try:
            with progress() as show:
                made = work(path, show)
        except StoremendError as error:
            said = {"ok": False, "summary": str(error), "next_action": error.next_action}
        else:
            summary = (
                f"saved as {shown(made.path)} ({size(made.compressed_bytes)})" if made else "good"
            )
            said = {"ok": True, "summary": summary, "next_action": None, "backup": made}
        results.append({"path": path, **said})
        if not as_json:
            mark = ("✓", "green") if said["ok"] else ("✗", "red")
            say("  ", mark, f" {shown(path)}: {said['summary']}")
            if said["next_action"]:
                say(f"      → {said['next_action']}")
    failed = sum(not result["ok"] for result in results)
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": not failed, "results": results})
    if failed:
        say(f"storemend: {failed} of {counted(len(paths), noun)} failed", err=True)
        sys.exit(1)


def _stores(paths: Sequence[Path]) -> Sequence[Path | None]:
    """A folder stands for the stores in it, as it does for `create`. None stands for all."""
    return [found.path for found in apps.chosen(paths, ())] if paths else [None]


def _may_exist(path: Path) -> bool:
    """A store that is out of reach is one failure, and no reason to skip the others."""
    try:
        return path.exists()
    except OSError:
        return True


@command.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE...]")
@click.option("--verify", is_flag=True, help="Read each backup back and check it.")
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Then keep the newest N only.")
@click.option("--force", is_flag=True, help="Even without the rows which SQLite cannot see.")
@json_option
def create(
    paths: tuple[Path, ...], verify: bool, keep: int | None, force: bool, as_json: bool
) -> None:
    """Snapshot stores, also while they are written. With no STORE, those of all known apps."""
    stores = [f.path for f in apps.chosen(paths, ()) if paths or _may_exist(f.path)]
    if not stores:
        raise StoremendError("no store was found", "Name one: storemend backup create STORE")
    _for_each(
        stores,
        lambda path, show: store.create_backup(
            path, verify=verify, keep=keep, force=force, progress=show
        ),
        "backup",
        as_json,
    )


@command.command("list")
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE...]")
@json_option
def list_(paths: tuple[Path, ...], as_json: bool) -> None:
    """Show the backups, newest first."""
    backups = [backup for path in _stores(paths) for backup in store.list_backups(path)]
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "backups": backups})
    elif not backups:
        say(f"  No backups yet. To make them: {pasteable('storemend', 'backup', 'create', *paths)}")
    for path in dict.fromkeys(backup.store for backup in backups) if not as_json else ():
        say(f"  {shown(path)}")
        rows = [
            (b.created[:19].replace("T", " "), size(b.bytes), b.reason, shown(b.path))
            for b in backups
            if b.store == path
        ]
        table(("made (UTC)", "size", "reason", "file"), rows, indent="    ")


@command.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE|BACKUP...]")
@json_option
def verify(paths: tuple[Path, ...], as_json: bool) -> None:
    """Compare the hashes of backups, and check a temporary copy of each."""
    only_looking()
    chosen = [
        backup
        for path in _stores(paths)
        for backup in ([path.absolute()] if path and path.suffix == ".zst" else backup_files(path))
    ]
    if not chosen:
        make = pasteable("storemend", "backup", "create", *paths)
        raise StoremendError("there is no backup to verify", make)
    _for_each(
        chosen, lambda path, show: store.verify_backup(path, progress=show), "backup", as_json
    )


@command.command()
@click.argument("path", type=PATH, metavar="STORE")
@click.option("--from", "backup", type=PATH, metavar="BACKUP", help="[the newest good one]")
@json_option
def restore(path: Path, backup: Path | None, as_json: bool) -> None:
    """Verify a backup, quarantine STORE, and put the backup in its place."""
    with progress() as show:
        done = store.restore_backup(path, backup=backup, progress=show)
    if as_json:
        emit_report(done, ok=True)
        return
    say("  ", ("✓", "green"), f" {shown(done.path)}: restored from {shown(done.backup)}")
    for reason in done.skipped:
        say(f"      passed over: {reason}")
    for moved in done.quarantined:
        say(f"      quarantined: {shown(moved)}")
    if done.quarantined:
        say(f"      To reverse this: {pasteable('storemend', 'undo', done.path)}")
