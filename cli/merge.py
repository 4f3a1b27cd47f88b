"""`storemend merge`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import store
from ..store import text
from .render.output import PATH, emit_report, heading, json_option, progress, say, shown, table


@click.command("merge", short_help="Add an old store's or a backup's history to a store.")
@click.argument("salvaged", metavar="SOURCE", type=PATH)
@click.option("--into", required=True, type=PATH, metavar="STORE", help="The app's new store.")
@click.option("--dry-run", is_flag=True, help="Say what would be added, and change nothing.")
@click.option("--keep-new", is_flag=True, help="Where both have a key, keep the store's row.")
@click.option(
    "--conversation", metavar="ID", help="Only this conversation; the start of its id will do."
)
@click.option("--force", is_flag=True, help="Go on even if hidden history in STORE is discarded.")
@json_option
def command(
    salvaged: Path,
    into: Path,
    dry_run: bool,
    keep_new: bool,
    conversation: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Add the history that STORE lacks.

    SOURCE is a store, healthy or damaged, or one of storemend's backups.

    \b
    Examples:
      storemend merge old.db --into ~/.hermes/state.db
      storemend merge old.db --into ~/.hermes/state.db --conversation 2026
    """
    with progress() as show:
        done = store.merge_stores(
            salvaged,
            into=into,
            dry_run=dry_run,
            keep_new=keep_new,
            conversation=conversation,
            force=force,
            progress=show,
        )
    if as_json:
        emit_report(done, ok=True)
        return
    heading(f"Merge — {shown(done.source)}")
    if done.tables:
        table(
            (
                "table",
                "to add" if dry_run else "added",
                "already there",
                "left out",
                "keys moved by",
            ),
            [
                (t.name, t.added, t.already_there, t.kept_new, t.keys_shifted_by)
                for t in done.tables
            ],
        )
    for note in done.notes:
        say(f"  note: {note}")
    if done.backup:
        say(f"  snapshot: {shown(done.backup)}")
    outcome = f"{'would add' if dry_run else 'added'} {text.counted(done.added, 'row')}"
    say("  ", ("✓", "green"), f" {shown(done.into)}: {outcome}")
    say_how_to_reverse(done.into, done.backup)


def say_how_to_reverse(into: Path, snapshot: Path | None) -> None:
    """`undo` would reverse the repair before it instead."""
    if snapshot:
        restore = text.command("storemend", "backup", "restore", into, "--from", snapshot)
        say(f"  To reverse this: {restore}")
