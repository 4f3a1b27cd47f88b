"""`storemend bring-back`."""

from __future__ import annotations

from pathlib import Path

import click

from ..store.merge.bringing_back import BACK, NO_TABLE, PARTIAL, THERE, Choice, bring_back
from ..store.text import command as printed
from ..store.text import counted
from .merge import say_how_to_reverse
from .render.output import PATH, emit_report, heading, json_option, progress, say, shown, table


@click.command("bring-back")
@click.argument("aside", type=PATH)
@click.option(
    "--into", required=True, type=PATH, metavar="STORE", help="The store that lacks them."
)
@click.option("--dry-run", is_flag=True, help="Say what would be added, and change nothing.")
@click.option("--partial", is_flag=True, help="Also rows of which a part is lost or garbled.")
@click.option(
    "--table",
    "tables",
    nargs=2,
    multiple=True,
    metavar="GROUP TABLE",
    help="Name the table of a group of rows whose table is unknown.",
)
@json_option
def command(
    aside: Path,
    into: Path,
    dry_run: bool,
    partial: bool,
    tables: tuple[tuple[str, str], ...],
    as_json: bool,
) -> None:
    """Add the rows that a salvage set aside. Some may be ones that you deleted.

    \b
    Examples:
      storemend bring-back saved.db.aside --into saved.db --dry-run
    """
    with progress() as show:
        choice = Choice(partial, dict(tables))
        done = bring_back(aside, into=into, choice=choice, dry_run=dry_run, progress=show)
    if as_json:
        emit_report(done, ok=True)
        return
    heading(f"Bring back — {shown(done.source)}")
    outcomes = {BACK: "to bring back"} if dry_run else {}
    listed = [(g.table, g.rows, outcomes.get(g.outcome, g.outcome), g.reason) for g in done.groups]
    table(("table", "rows", "outcome", "set aside because"), listed)
    if done.backup:
        say(f"  snapshot: {shown(done.backup)}")
    left = sum(group.rows for group in done.groups if group.outcome not in (BACK, THERE))
    outcome = f"{'would add' if dry_run else 'added'} {counted(done.added, 'row')}"
    outcome += f"; {left:,} left out, and kept in {done.source.name}" if left else ""
    say("  ", ("!", "yellow") if left else ("✓", "green"), f" {shown(done.into)}: {outcome}")
    say_how_to_reverse(done.into, done.backup)
    if any(group.outcome == NO_TABLE for group in done.groups):
        say("  If you know a group's table, name both with --table.")
    if any(group.outcome == PARTIAL for group in done.groups):
        again = printed("storemend", "bring-back", done.source, "--into", done.into, "--partial")
        say(f"  → To add the partial rows too, which the app may fail to read: {again}")
