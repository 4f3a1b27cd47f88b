"""`storemend compact`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import store
from ..store.text import size
from .render.output import PATH, emit_report, json_option, progress, say, shown


@click.command("compact")
@click.argument("path", metavar="STORE", type=PATH)
@click.option("--force", is_flag=True, help="Even if that discards rows which SQLite cannot see.")
@json_option
def command(path: Path, force: bool, as_json: bool) -> None:
    """Give back the space that a healthy store no longer uses.

    \b
    Examples:
      storemend compact ~/.hermes/state.db
    """
    with progress() as show:
        done = store.compact_store(path, force=force, progress=show)
    if as_json:
        emit_report(done, ok=True)
        return
    before, after = (
        done.bytes_before + done.wal_bytes_before,
        done.bytes_after + done.wal_bytes_after,
    )
    figures = f"reclaimed {size(done.reclaimed_bytes)} ({size(before)} → {size(after)})"
    say("  ", ("✓", "green"), f" {shown(done.path)}: {figures}")
    say(f"      snapshot: {shown(done.backup)}")
