"""Users' text stays text: in SQL, in a printed command and on the terminal."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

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
    return " ".join(_path_word(word) if isinstance(word, Path) else _word(word) for word in words)


def _path_word(path: Path) -> str:
    path, home = path.absolute(), Path.home()
    if path == home:
        return "~"
    if home in path.parents and home != home.parent:
        return "~/" + _word(str(path.relative_to(home)))
    return _word(str(path))


def _word(word: str) -> str:
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    return escaped_word(word)


def escaped_word(word: str) -> str:
    """The `$'...'` form of bash, zsh and POSIX 2024, which is plain ASCII."""
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\!`" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
