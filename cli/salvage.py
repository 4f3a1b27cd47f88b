"""`storemend salvage`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from .. import store
from ..store import text
from ..store.salvage.survey.sources import WalChoice
from .render.output import PATH, emit_report, heading, json_option, progress, say
from .render.salvage_report import show_salvage


@click.command("salvage", short_help="Save every surviving row to a new database.")
@click.argument("path", metavar="STORE", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="OUT", help="A new file.")
@click.option(
    "--schema-from",
    type=PATH,
    metavar="DB",
    help="Take a lost schema from a backup, or from the app's fresh store.",
)
@click.option(
    "--fill-from",
    type=PATH,
    metavar="BACKUP",
    help="Fill the damaged key ranges with a backup's rows, which may be older.",
)
@click.option("--stub-parents", is_flag=True, help="Invent minimal parents for orphaned rows.")
@click.option(
    "--wal",
    type=click.Choice(["auto", "use", "ignore"]),
    default="auto",
    help="By default the WAL is applied, unless it belongs to another database.",
)
@json_option
def command(
    path: Path,
    output: Path,
    schema_from: Path | None,
    fill_from: Path | None,
    stub_parents: bool,
    wal: WalChoice,
    as_json: bool,
) -> None:
    """Save every surviving row to a new database, and leave STORE as it is.

    \b
    Examples:
      storemend salvage state.db -o saved.db
    """
    with progress() as show:
        report = store.salvage_store(
            path,
            output=output,
            schema_from=schema_from,
            fill_from=fill_from,
            stub_parents=stub_parents,
            wal=wal,
            progress=show,
        )
    ok = report.verified and report.donor_fits
    if as_json:
        emit_report(report, ok=ok)
    else:
        heading(f"Salvage — {path}")
        show_salvage(report)
        if report.aside:
            back = text.command("storemend", "bring-back", report.aside, "--into", report.output)
            say(f"  to add those that fit, though some may be ones that you deleted: {back}")
        say()
        mark = ("✓", "green") if report.lossless else ("!", "yellow")
        mark = mark if ok else ("✗", "red")
        say("  ", mark, f" {output}: {report.summary}")
        if report.next_action:
            say(f"  → {report.next_action}")
    if not ok:
        why = (
            "lacks rows that fit no table of the donor"
            if report.verified
            else "failed verification"
        )
        say(f"storemend: {output} {why}", err=True)
        sys.exit(1)
