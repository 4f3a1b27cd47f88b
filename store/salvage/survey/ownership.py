"""Whose page is it? Each kind of evidence narrows the trees that are left."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")
UNKNOWN = 2.5
"""The surprise of a tree without rows: it is preferred only to one that is plainly unlike."""


class Likeness(NamedTuple):
    surprise: float
    """How many of the tree's steady traits the page's rows break."""
    usual_types: bool


def narrowed(trees: list[T], keep: Callable[[T], object]) -> list[T]:
    """Evidence that would leave no one says nothing."""
    return trees if len(trees) < 2 else [tree for tree in trees if keep(tree)] or trees


def by_index(listed: Mapping[T, bool | None]) -> list[T]:
    """Those whose index lists a row of the page; failing that, those whose index cannot say."""
    return narrowed(narrowed(list(listed), listed.get), lambda tree: listed[tree] is not False)


def by_looks(looks: Mapping[T, Likeness]) -> list[T]:
    trees = narrowed(list(looks), lambda t: not looks[t].surprise or looks[t].usual_types)
    least = min(looks[tree].surprise for tree in trees)
    # A slight likeness does not rule out a tree of which nothing is known.
    return [tree for tree in trees if looks[tree].surprise in (least, least and UNKNOWN)]
