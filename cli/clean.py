"""`storemend clean`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..store import text
from ..store.apps import discovery
from ..store.custody.repair_record import record_path
from ..store.errors import StoremendError
from ..store.fs.fileset import FileSet
from ..store.transcripts.finding import with_stores
from .logs import only_looking
from .render.output import (
    JSON_SCHEMA_VERSION,
    PATH,
    app_option,
    emit_json,
    json_option,
    progress,
    say,
    shown,
    table,
)

if TYPE_CHECKING:
    from ..store.repair.cleaning import Leftover

_TABLES_NAMED = 3
_KINDS = {
    "quarantine": "the store before a repair",
    "salvaged": "a salvage",
    "aside": "rows set aside",
    "replaced": "a replaced store",
    "undone": "an undone repair",
}


@click.command("clean", short_help="List what repairs have left, and free the room.")
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE or FILE...]")
@app_option("Only beside this app's stores.")
@click.option(
    "--delete",
    is_flag=True,
    help="Delete those that hold nothing of their own, and each FILE named.",
)
@json_option
def command(
    paths: tuple[Path, ...], app_names: tuple[str, ...], delete: bool, as_json: bool
) -> None:
    """List the files that storemend has left beside stores, and say which can go.

    A file that holds anything which its store lacks is deleted only if you name it. Once the
    store from before a repair is gone, that repair cannot be undone.

    \b
    Examples:
      storemend clean
      storemend clean --delete
    """
    from ..store.repair import cleaning

    if not delete:
        only_looking()
    named = {FileSet.of(p).main for p in paths if not p.is_dir() and cleaning.is_leftover_name(p)}
    stores = [path for path in paths if FileSet.of(path).main not in named]
    whole, talks = with_stores(stores, app_names) if stores or app_names or not paths else ([], [])
    wanted = {FileSet.of(found.path).main for found in whole}
    wanted |= {found.path for found in talks if record_path(found.path).exists()}
    owners = {FileSet.of(path).original for path in named}
    if any(not cleaning.ours_beside(owner) for owner in owners):  # It may lie on another disk.
        owners |= {FileSet.of(found.path).main for found in discovery.chosen((), ())}
    with progress() as show:
        leftovers = [
            leftover
            for store in sorted(wanted | owners)
            for leftover in cleaning.leftovers_of(store, None if store in wanted else named, show)
        ]
    for unknown in sorted(named - {leftover.path for leftover in leftovers}):
        raise StoremendError(
            f"{unknown} is not a file that storemend has left, so it stays", "storemend clean"
        )
    for n, leftover in enumerate(leftovers):
        if delete and (leftover.is_spare or leftover.path in named):
            cleaning.delete(leftover)
            leftovers[n] = replace(leftover, deleted=True)
    if as_json:
        emit_json({"schema_version": JSON_SCHEMA_VERSION, "ok": True, "leftovers": leftovers})
    else:
        _show(leftovers)


def _verdict(leftover: Leftover) -> str:
    if leftover.is_spare:
        return "deleted" if leftover.deleted else "can go"
    return f"{'deleted, though' if leftover.deleted else 'keep:'} {_why_to_keep(leftover)}"


def _why_to_keep(leftover: Leftover) -> str:
    if leftover.needed:
        return "a repair is not finished" if leftover.store.exists() else "the store is gone"
    if not leftover.store_is_sound:
        return "the store is damaged, or cannot be read"
    if messages := leftover.messages_only_here:
        return f"the store lacks {text.counted(messages, 'message')} of it"
    if records := leftover.records_only_here:
        places = ", ".join(list(records)[:_TABLES_NAMED]) + ", …" * (len(records) > _TABLES_NAMED)
        lacking = text.counted(sum(records.values()), "record")
        return f"the store has its messages, but lacks or has changed {lacking} ({places})"
    return "it may hold something that the store lacks"


def _show(leftovers: list[Leftover]) -> None:
    if not leftovers:
        say("storemend has left nothing beside these stores.")
        return
    rows = [
        (shown(each.path), _KINDS[each.kind], text.size(each.bytes), _verdict(each))
        for each in leftovers
    ]
    table(("file", "what it is", "size", ""), rows, indent="")
    say()
    if freed := [each.bytes for each in leftovers if each.deleted]:
        say(f"{text.size(sum(freed))} freed.")
    elif spare := [each for each in leftovers if each.is_spare]:
        stores = dict.fromkeys(each.store for each in spare)
        say(
            f"To free {text.size(sum(each.bytes for each in spare))}, and give up the undo:"
            f" {text.command('storemend', 'clean', '--delete', *stores)}"
        )
    for kept in [each for each in leftovers if not (each.is_spare or each.deleted)][:1]:
        say("A file to keep is deleted only if you name it after --delete.")
        say(f"To read one: {text.command('storemend', 'history', 'list', kept.path)}")
