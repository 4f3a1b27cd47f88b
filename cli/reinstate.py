"""`storemend reinstate`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import store
from .render.doctor_report import show_repair
from .render.output import PATH, emit_report, json_option, mark, say, shown


def report(done: store.Repair, as_json: bool) -> None:
    if as_json:
        emit_report(done)
        return
    say("  ", mark(done.ok), f" {shown(done.path)}: {done.summary}")
    show_repair(done, " " * 6)
    for note in done.notes:
        say(f"      note: {note}")
    if done.next_action:
        say(f"      → {done.next_action}")


@click.command("reinstate")
@click.argument("path", metavar="STORE", type=PATH)
@json_option
def command(path: Path, as_json: bool) -> None:
    """Put a repair's salvage in STORE's place.

    A store that the app has made since is renamed, and can then be merged.

    \b
    Examples:
      storemend reinstate ~/.hermes/state.db
    """
    from ..store.repair.last_run import as_the_latest

    with as_the_latest(path):
        done = store.reinstate_salvage(path)
    report(done, as_json)
