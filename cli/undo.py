"""`storemend undo`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import store
from .reinstate import report
from .render.output import JSON_SCHEMA_VERSION, PATH, emit_json, json_option, progress


@click.command("undo", short_help="Reverse the latest repair or restore.")
@click.argument("path", metavar="[STORE]", type=PATH, required=False)
@json_option
def command(path: Path | None, as_json: bool) -> None:
    """Reverse the latest repair or restore of STORE, or else all of the latest repair.

    Nothing is deleted: the file that has the store's name now is renamed.

    \b
    Examples:
      storemend undo
      storemend undo ~/.hermes/state.db
    """
    from ..store.repair.last_run import repaired_last

    results = []
    for each in [path] if path else repaired_last():
        with progress() as show:
            results.append(store.undo_repair(each, progress=show))
        if path or not as_json:
            report(results[-1], as_json)
    if as_json and not path:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": True, "results": results})
