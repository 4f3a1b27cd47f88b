"""Users' text stays text: in SQL, in a printed command and on the terminal."""

from __future__ import annotations

import re
from pathlib import Path

from .fs.system import shell_path, shell_word

# Control codes, direction overrides, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def identifier(name: str) -> str:
    """A name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def printable(text: str) -> str:
    """The text on one line, with nothing that a terminal would act on."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: int) -> str:
    import humanize

    return humanize.naturalsize(number)


def command(*words: str | Path) -> str:
    """A command line that works when pasted into a shell, from any folder."""
    return " ".join(shell_path(w) if isinstance(w, Path) else shell_word(w) for w in words)
