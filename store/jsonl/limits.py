"""How large an input may be. Past a limit the work is refused, and nothing moves."""

from __future__ import annotations

MIB = 1 << 20
LINE_BYTES = 128 * MIB
NESTING = 512
"""Below the 1,000 levels at which the JSON functions in OpenClaw's own queries give up."""
DOCUMENT_BYTES = 512 * MIB
"""An index or a manifest, which is parsed whole."""
LISTED_ISSUES = 1000
"""For each file. Further ones are counted."""


def decompressed_bytes(compressed: int) -> int:
    return min(4096 * MIB, max(256 * MIB, 1000 * compressed))


class LimitError(Exception):
    """Says which limit was passed, and on which line if that is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line
