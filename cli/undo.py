"""`storemend undo`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from .. import store
from ..store.errors import StoremendError
from .reinstate import report
from .render.output import JSON_SCHEMA_VERSION, PATH, emit_json, json_option, progress


@click.command("undo", short_help="Reverse the latest repair or restore.")
@click.argument("path", metavar="[STORE]", type=PATH, required=False)
@json_option
def command(path: Path | None, as_json: bool) -> None:
    """Reverse the latest repair or restore of STORE, or else the latest of all.

    Nothing is deleted: the file that has the store's name now is renamed.

    \b
    Examples:
      storemend undo
      storemend undo ~/.hermes/state.db
    """
    from ..store.repair.last_run import repaired_last

    if path:
        with progress() as show:
            done = store.undo_repair(path, progress=show)
        report(done, as_json)
        return
    results = []
    for each in repaired_last():
        results.append(_undo(each))
        if not as_json:
            report(results[-1], as_json)
    ok = all(done.ok for done in results)
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": ok, "results": results})
    if not ok:
        sys.exit(1)


def _undo(path: Path) -> store.Repair:
    """One store's failure does not keep the others from their undo."""
    try:
        with progress() as show:
            return store.undo_repair(path, progress=show)
    except StoremendError as error:
        return store.Repair(path, False, f"not undone: {error}", error.next_action)
