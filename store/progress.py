"""How long work tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the work done and the stage's total (0 if unknown)."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: no progress is shown."""
