"""The `--restart` of `repair` and `doctor --fix`."""

from __future__ import annotations

import click

from ..store.apps.services import Services
from ..store.text import command
from .logs import ARGUMENTS
from .render.output import say

restart_option = click.option(
    "--restart",
    is_flag=True,
    help="If the app's service has the store in use, stop it for the repair and start it again.",
)


def services_for(restart: bool, *, changes: bool) -> Services:
    """A command that only looks leaves every service alone."""
    if not changes:
        return Services()
    context = click.get_current_context()
    words = list(context.meta[ARGUMENTS])
    words.insert(words.index(context.info_name) + 1, "--restart")
    return Services(restart=restart, offer=command("storemend", *words), tell=_tell)


def _tell(text: str) -> None:
    for line in text.splitlines():
        say(line, err=True)
