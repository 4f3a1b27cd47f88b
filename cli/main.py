"""Finds the command, and turns errors into a cause and a next action."""

from __future__ import annotations

import gc
import sys
from importlib import import_module
from typing import Any

import click

from ..store.errors import StoremendError, explained
from ..store.fs.programs import as_a_shell_gives
from .logs import ARGUMENTS, logging, verbose_option
from .render.output import say

# Each is `command` in the module of its name, imported on use so that start-up stays quick.
_SECTIONS = {
    "Everyday commands": ("repair", "history", "doctor", "backup", "undo"),
    "One step at a time": ("salvage", "merge", "bring-back", "reinstate", "compact", "clean"),
    "For OpenClaw, and for agents' work in git": ("session-sqlite", "recovery"),
}
COMMANDS = tuple(name for names in _SECTIONS.values() for name in names)
_EXAMPLES = """\b
Examples:
  storemend repair                 my app will not start, or is empty
  storemend history list           is my conversation still there?
  storemend backup schedule        never again
"""
INTERRUPTED = 130


def report(error: StoremendError) -> None:
    say(f"storemend: {error}", err=True)
    say(f"  → {error.next_action}", err=True)


def _with_verbose(command: click.Command) -> click.Command:
    """`-v` may stand before or after a command's name."""
    if not any("-v" in parameter.opts for parameter in command.params):
        verbose_option(command)
        for subcommand in getattr(command, "commands", {}).values():
            _with_verbose(subcommand)
    return command


class _Storemend(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        found: click.Command = import_module(f".{cmd_name.replace('-', '_')}", __package__).command
        return _with_verbose(found)

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows click would expand variables and wildcards, also in quoted names.
        options.setdefault("windows_expand_args", False)
        return super().main(*arguments, **options)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        resolved = super().resolve_command(ctx, args)
        gc.freeze()  # The modules stay for good.
        gc.set_threshold(50_000)  # A salvage makes millions of small objects, and few cycles.
        gc.enable()
        return resolved

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                listed = ((name, self.get_command(ctx, name)) for name in names)
                formatter.write_dl(
                    [(n.ljust(14), c.get_short_help_str(200)) for n, c in listed if c]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, as_a_shell_gives(args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with logging(ctx), explained():
                return super().invoke(ctx)
        except StoremendError as error:
            if isinstance(error.__cause__, BrokenPipeError):
                raise error.__cause__ from None  # click ends quietly on a closed pipe.
            report(error)
            sys.exit(1)
        except KeyboardInterrupt:
            say("storemend: interrupted; run the same command again to finish", err=True)
            sys.exit(INTERRUPTED)


@click.group(
    cls=_Storemend, context_settings={"help_option_names": ["-h", "--help"]}, epilog=_EXAMPLES
)
@click.version_option(package_name="storemend")
@verbose_option
def main() -> None:
    """Give the history back when an AI agent's store breaks."""
