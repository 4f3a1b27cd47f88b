"""`storemend history`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from ..store import text
from ..store.errors import StoremendError
from .logs import ARGUMENTS, only_looking
from .render.output import PATH, app_option, json_option, progress

if TYPE_CHECKING:
    from ..store.history.shelf import Shelf, Wanted

_DATES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M"]


@click.group("history", short_help="Read, search and export conversations, with no app.")
def command() -> None:
    """Read conversations with no working app. Nothing is changed.

    A SOURCE is a store of any name, healthy or damaged; a backup; a JSONL transcript; or a
    folder. With none, all known apps are read, and what lies hidden beside their stores.

    \b
    Examples:
      storemend history list
      storemend history search "login bug"
      storemend history export -o my-history --format html
    """


def _reading(work: Callable[..., bool]) -> Callable[..., None]:
    """The sources and filters of every subcommand. `work` returns whether it read them all."""

    @click.argument("paths", nargs=-1, type=PATH, metavar="[SOURCE...]")
    @app_option("Only this app's conversations.")
    @click.option(
        "--since",
        type=click.DateTime(_DATES),
        metavar="DATE",
        help="Only those used since, as 2026-01-31.",
    )
    @click.option(
        "--conversation",
        "ids",
        multiple=True,
        metavar="ID",
        help="Only this one; the start of its id will do.",
    )
    @json_option
    @wraps(work)
    def run(
        paths: tuple[Path, ...],
        app_names: tuple[str, ...],
        since: datetime | None,
        ids: tuple[str, ...],
        **rest: Any,
    ) -> None:
        from ..store.history.shelf import Wanted

        only_looking()
        if not work(Wanted(paths, app_names, since and since.astimezone(), ids), **rest):
            sys.exit(1)

    return cast(Callable[..., None], run)


@command.command("list", short_help="List conversations, the newest first.")
@_reading
def list_(wanted: Wanted, as_json: bool) -> bool:
    """List conversations, the newest first, and say whether any of their messages are lost."""
    from ..store.history.shelf import at_once
    from .render import history_report

    with progress() as show:
        rows, footer = at_once(
            wanted, show, lambda s: (history_report.rows_of(s), history_report.footer_of(s))
        )
    history_report.show_list(rows, footer, as_json)
    return not footer.unread


@command.command("show", short_help="Show one conversation.")
@click.argument("start", metavar="ID")
@_reading
def show_(wanted: Wanted, start: str, as_json: bool) -> bool:
    """Show one conversation. The start of its id will do."""
    from ..store.history.shelf import at_once
    from .render import history_report

    with progress() as show:
        pages, footer = at_once(
            wanted._replace(conversations=[start]),
            show,
            lambda s: ([s.page(entry) for entry in s.entries], history_report.footer_of(s)),
        )
    history_report.show_pages(pages, footer, as_json)
    return not footer.unread


@command.command("search", short_help="Find the messages that hold a text.")
@click.argument("words", metavar="TEXT")
@_reading
def search(wanted: Wanted, words: str, as_json: bool) -> bool:
    """Find the messages that hold TEXT, in upper or lower case. Tool calls are searched too."""
    from ..store.history.shelf import at_once
    from .render import history_report

    if not words.strip():
        raise click.UsageError("TEXT is empty.")
    matches = history_report.Matches(as_json)

    def work(shelf: Shelf) -> history_report.Footer:
        matches.take(shelf.search(words))
        return history_report.footer_of(shelf)

    with progress() as show:
        footer = at_once(wanted, show, work)
    matches.finish(footer)
    return not footer.unread


@command.command("export", short_help="Write a file for each conversation, and an index.")
@click.option("-o", "--output", required=True, type=PATH, metavar="FOLDER", help="Where to write.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "html", "jsonl"]),
    default="markdown",
    show_default=True,
)
@_reading
def export_(wanted: Wanted, output: Path, form: str, as_json: bool) -> bool:
    """Write a file for each conversation, and an index. Only you can read them.

    Choose html to read them in a browser.
    """
    from ..store.history.exporting import TakenError, export
    from ..store.history.shelf import shelf
    from .render import history_report

    with progress() as show, shelf(wanted, show) as found:
        found.require_any()
        try:
            index, listed = export(found, output.absolute(), form, show)
        except TakenError as error:
            raise StoremendError(str(error), _into_a_free_folder(output.absolute())) from None
        footer = history_report.footer_of(found)
    history_report.show_export(index, listed, footer, as_json)
    return not footer.unread


def _into_a_free_folder(taken: Path) -> str:
    """Of two --output options, the last counts."""
    names = (taken.parent / f"{taken.name}-{n}" for n in count(2))
    free = next(name for name in names if not name.exists())
    return text.command("storemend", *click.get_current_context().meta[ARGUMENTS], "-o", free)
