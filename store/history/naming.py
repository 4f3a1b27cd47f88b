"""Find a conversation by the start of its id."""

from __future__ import annotations

from collections.abc import Collection

from ..errors import StoremendError

_SHOWN = 5


class NoSuchConversationError(StoremendError):
    """Nothing that was read has that id."""


def those_named(start: str, ids: Collection[str]) -> list[str]:
    """A whole id names only itself, also if others start with it."""
    return [start] if start in ids else sorted({key for key in ids if key.startswith(start)})


def the_one_named(start: str, ids: Collection[str]) -> str:
    if not (found := those_named(start, ids)):
        raise NoSuchConversationError(
            f"no conversation has an id that starts with {start}",
            "Take an id from `storemend history list`, with the same sources.",
        )
    if found[1:]:
        some = ", ".join(found[:_SHOWN]) + ", …" * (len(found) > _SHOWN)
        raise StoremendError(f"{len(found):,} ids start with {start}: {some}", "Give more of it.")
    return found[0]
