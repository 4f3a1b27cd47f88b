"""`storemend undo`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import store
from .reinstate import report
from .render.output import PATH, json_option


@click.command("undo")
@click.argument("path", metavar="STORE", type=PATH)
@json_option
def command(path: Path, as_json: bool) -> None:
    """Reverse the latest repair or restore of STORE.

    Whatever has its name now is moved aside.
    """
    report(store.undo_repair(path), as_json)
