"""Ask git several things at once, and still stop at once on Ctrl-C."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .git import Crew


@contextmanager
def workers() -> Iterator[tuple[ThreadPoolExecutor, Crew]]:
    """Threads, and the crew that their git calls must join. What is unfinished is ended."""
    pool, crew = ThreadPoolExecutor(min(os.cpu_count() or 1, 8) + 1), Crew()
    try:
        yield pool, crew
    finally:
        crew.dismiss()
        pool.shutdown(cancel_futures=True)
