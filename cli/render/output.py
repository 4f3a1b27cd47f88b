"""Everything that reaches the terminal passes through here, and is made printable."""

from __future__ import annotations

import dataclasses
import errno
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ...store.fs import system
from ...store.progress import Progress, silent
from ...store.text import printable

JSON_SCHEMA_VERSION = 1
_PLAIN_SYMBOLS = str.maketrans(
    {"─": "-", "—": "-", "✓": "+", "✗": "x", "…": "...", "→": "->", "·": ".", "█": "#"}
)

PATH = click.Path(path_type=Path, readable=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def app_option(help: str) -> Callable[[Any], Any]:
    from ...store.apps.known import APPS

    choice = click.Choice(list(APPS), case_sensitive=False)
    return click.option("--app", "app_names", multiple=True, type=choice, metavar="NAME", help=help)


def say(*parts: str | tuple[str, str], err: bool = False) -> None:
    """Print one line. A part is text, or text and its colour."""
    _echo(line_of(*parts, err=err), err=err)


def _echo(line: str, *, err: bool = False) -> None:
    try:
        click.echo(line, err=err)
    except OSError as error:
        if error.errno == errno.EINVAL:  # How Windows reports a closed pipe.
            os.dup2(system.open_file(Path(os.devnull), os.O_WRONLY), 2 if err else 1)
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


def line_of(*parts: str | tuple[str, str], err: bool = False) -> str:
    stream = sys.stderr if err else sys.stdout
    plain = not (stream.encoding or "").lower().startswith("utf")
    line = ""
    for part in parts:
        text, colour = (part, "") if isinstance(part, str) else part
        text = printable(text)
        if plain:
            text = text.translate(_PLAIN_SYMBOLS)
            text = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        line += click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text
    return line


def mark(ok: bool, attention: bool = False) -> tuple[str, str]:
    """A tick says that all is well, so a loss gets none."""
    return ("✗", "red") if not ok else ("!", "yellow") if attention else ("✓", "green")


def heading(title: str) -> None:
    say(f"─── {title}")


def table(header: Sequence[str], rows: Sequence[Sequence[str | int]], indent: str = "  ") -> None:
    """Aligned columns; numbers stand to the right."""
    texts = [[f"{c:,}" if isinstance(c, int) else printable(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *texts, strict=True)]
    numeric = [any(isinstance(row[n], int) for row in rows) for n in range(len(header))]
    for row in (header, *texts):
        cells = zip(row, widths, numeric, strict=True)
        line = "  ".join(text.rjust(n) if right else text.ljust(n) for text, n, right in cells)
        say(indent + line.rstrip())


def shown(path: Path) -> str:
    """A path as short as it can be: from the current folder, or from `~`."""
    here, home = Path.cwd(), Path.home()
    if here in path.parents and here not in (home, *home.parents):
        return str(path.relative_to(here))
    return str("~" / path.relative_to(home)) if home in path.parents[:-1] else str(path)


def age(seconds: float) -> str:
    import humanize

    return humanize.naturaldelta(seconds)


def emit_json(document: object) -> None:
    """Print ASCII JSON. Dataclasses become objects and paths strings."""
    _echo(json.dumps(document, indent=2, default=jsonable))


def emit_report(report: object, **more: object) -> None:
    """Print a dataclass as a versioned JSON document."""
    emit_json({"schema_version": JSON_SCHEMA_VERSION, **more, **jsonable(report)})


def jsonable(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    fields = dataclasses.fields(value)
    return {f.name: getattr(value, f.name) for f in fields if not f.name.startswith("_")}


@contextmanager
def progress() -> Iterator[Progress]:
    """A status line on stderr, if that is a terminal and the work takes a while."""
    if not sys.stderr.isatty():
        yield silent
        return
    due, shown = time.monotonic() + 0.3, False

    def show(stage: str, done: int, total: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + 0.1, True
            share = f" {min(done / total, 1):.0%}" if total else ""
            click.echo(f"\r\x1b[K  {printable(stage)[:70]}{share}", err=True, nl=False)

    try:
        yield show
    finally:
        if shown:
            clear_status()


def clear_status() -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)
