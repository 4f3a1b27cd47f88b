"""Ask git several things at once, and still stop at once on Ctrl-C."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ...store.fs import system

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Crew:
    """The git processes of other threads, which Ctrl-C does not interrupt. They only look."""

    def __init__(self) -> None:
        self._working: set[int] = set()
        self._dismissed = False

    @contextmanager
    def including(self, group: int) -> Iterator[None]:
        self._working.add(group)
        try:
            if self._dismissed:
                self._dismiss()
            yield
        finally:
            self._working.discard(group)

    def map(self, ask: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        from concurrent.futures import ThreadPoolExecutor  # Slow to load, and only `list` needs it.

        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8) + 1)
        try:
            return list(pool.map(ask, items))
        finally:
            self._dismiss()
            pool.shutdown(cancel_futures=True)

    def _dismiss(self) -> None:
        """End them, and the filters that they started, and any that start from now on."""
        self._dismissed = True
        for group in self._working.copy():
            system.end_group(group)
