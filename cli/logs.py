"""The log of a command that changes something: its steps and its end, never row content."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import click

from ..store.fs import system
from ..store.text import command, printable
from .render.output import say

KEPT = 10
ARGUMENTS, _VERBOSE, _LOOKING = "storemend.arguments", "storemend.verbose", "storemend.looking"


def _remember(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_VERBOSE] = value or context.meta.get(_VERBOSE, False)


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="Show each change on stderr, as it is logged.",
)


class _Log:
    """Opens its file at the first change, so a command that only looks leaves none."""

    def __init__(self, context: click.Context) -> None:
        self._context = context
        self._file: TextIO | None = None
        self.started = self.ended = False

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "storemend.step" and not self.ended and not _only_looks(self._context):
            if not self.started:
                self.started = True
                with suppress(OSError):  # A full disk must not stand in the way of a repair.
                    self._file = _open_new()
                self.write(command("storemend", *_own_words(self._context.meta[ARGUMENTS])))
            self.write(" ".join(arguments))

    def write(self, message: str) -> None:
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {printable(message)}"
        if self._context.meta.get(_VERBOSE):
            say(line, err=True)
        if self._file:
            with suppress(OSError):
                os.write(self._file.fileno(), f"{line}\n".encode())

    def close(self) -> None:
        if self._file:
            self._file.close()


def _own_words(words: list[str]) -> list[str]:
    """The command that `recovery run` starts may hold a prompt or a key."""
    return words[: words.index("run") + 1] if "recovery" in words and "run" in words else words


def _only_looks(context: click.Context) -> bool:
    return bool(context.meta.get(_LOOKING))


def is_verbose() -> bool:
    return bool(click.get_current_context().meta.get(_VERBOSE))


def only_looking() -> None:
    """Declare that this command's temporary files are no change worth a log."""
    click.get_current_context().meta[_LOOKING] = True


def _open_new() -> TextIO:
    folder = system.data_folder() / "logs"
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    for old in sorted(folder.glob("storemend-*.log"), reverse=True)[KEPT - 1 :]:
        old.unlink(missing_ok=True)
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    stamp = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{nanoseconds:09}Z"
    path = folder / f"storemend-{stamp}.log"
    return os.fdopen(system.open_file(path, os.O_WRONLY | os.O_CREAT, 0o600), "w")


@contextmanager
def logging(context: click.Context) -> Iterator[None]:
    log, outcome = _Log(context), "exit 0"
    sys.addaudithook(log.on_event)
    try:
        yield
    except BaseException as end:
        # Only the kind of failure is kept: a message could quote a key.
        code = getattr(end, "code", getattr(end, "exit_code", None))
        cause = f" ({end.__cause__.strerror})" if isinstance(end.__cause__, OSError) else ""
        outcome = f"failed: {type(end).__name__}{cause}" if code is None else f"exit {code}"
        raise
    finally:
        log.ended = True
        if log.started:
            log.write(outcome)
        log.close()
