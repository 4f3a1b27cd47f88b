"""Find the root pages of trees whose definitions came from a donor."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ...fileformat.image import Image
from ...fileformat.pages import TABLE_INTERIOR, TABLE_LEAF, is_leaf, leaf_ref
from ...fileformat.records import Value
from ...fileformat.trees import Index, Table, Tree
from ...sql.catalog import Catalog
from .identity import Rows, sample_under
from .survey import Survey

_LEAVES_COMPARED = 12


@dataclass
class _Top:
    """A sound page that no other page points at."""

    page: int
    by_rowid: bool
    rows: Rows


def _tops(survey: Survey, excluded: set[int]) -> list[_Top]:
    image, pages, children = survey.image, {}, set()
    for page in survey.unclaimed():
        data, node = image.node(page)
        if node and page not in excluded and image.format.is_sound(page, data, node):
            pages[page] = node.kind in (TABLE_LEAF, TABLE_INTERIOR)
            if not is_leaf(node.kind):
                children.update(image.format.children(data, node))
    tops = [page for page in pages if page not in children]
    return [_Top(page, pages[page], sample_under(image, page)) for page in tops]


def _likeliest(image: Image, top: _Top, trees: list[Tree]) -> tuple[Tree, ...]:
    types = [image.types(cell, top.rows.data) for cell in top.rows.cells]
    scores = {
        tree: max(map(len, types)) == len(tree.allowed)
        for tree in trees
        if tree.by_rowid == top.by_rowid and 2 * sum(map(tree.fits_well, types)) > len(types)
    }
    return tuple(tree for tree in scores if scores[tree] == max(scores.values()))


def find_roots(survey: Survey, catalog: Catalog, excluded: set[int]) -> list[str]:
    """Set the roots that can be told. Returns the tables that only their order could decide."""
    image, tops = survey.image, _tops(survey, excluded)
    empty = {top.page for top in tops if not top.rows.cells}
    waiting, by_order = [top for top in tops if top.rows.cells], []
    for resort in (_sole, _by_foreign_keys, _sole, _by_donor_roots, _by_order, _sole):
        while True:
            lost = [tree for tree in catalog.trees.values() if not tree.root]
            groups = defaultdict(list)
            for top in waiting:
                groups[_likeliest(image, top, lost)].append(top)
            settled: dict[Tree, _Top] = {}
            for trees, group in groups.items():
                settled |= resort(image, catalog, trees, group) if trees else {}
            for tree, top in settled.items():
                tree.root, tree.root_guessed = top.page, True
                # An index that is told by its order goes on to tell its table's stray pages.
                table = tree.table if isinstance(tree, Index) and not tree.table.root else tree
                if resort in (_by_donor_roots, _by_order) and isinstance(table, Table):
                    by_order += [] if table.derived else [table.name]
            waiting = [top for top in waiting if top not in settled.values()]
            if not settled:
                break
    for tree in catalog.trees.values():  # Any empty root will do for a table with no rows.
        fitting = [top for top in tops if top.page in empty and top.by_rowid == tree.by_rowid]
        if not tree.root and fitting and not any(_likeliest(image, t, [tree]) for t in waiting):
            tree.root, tree.root_guessed = fitting[0].page, True
            empty.remove(tree.root)
    return list(dict.fromkeys(by_order))


def _sole(_: Image, __: Catalog, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    return {trees[0]: tops[0]} if len(trees) == len(tops) == 1 else {}


def _by_order(_: Image, __: Catalog, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    """Each table gets the next free page when it is created."""
    return dict(zip(trees, tops, strict=True)) if len(trees) == len(tops) > 1 else {}


def _by_donor_roots(
    _: Image, catalog: Catalog, trees: tuple[Tree, ...], tops: list[_Top]
) -> dict[Tree, _Top]:
    """If the donor put the trees found so far where the store did, it did so with these too."""
    known = [t for t in catalog.trees.values() if t.root and t.name in catalog.donor_roots]
    pages = {top.page: top for top in tops}
    found = {}
    for tree in trees:
        theirs = catalog.donor_roots.get(tree.name, 0)
        earlier = [t for t in known if catalog.donor_roots[t.name] < theirs]
        nearest = max(earlier, key=lambda t: catalog.donor_roots[t.name], default=None)
        shift = nearest.root - catalog.donor_roots[nearest.name] if nearest else 0
        if theirs + shift in pages:
            found[tree] = pages.pop(theirs + shift)
    return found if len(trees) > 1 and len(found) == min(len(trees), len(tops)) else {}


def _first_rows(image: Image, root: int) -> list[list[Value]]:
    """Each with its rowid last."""
    waiting, found, leaves = [root], [], 0
    for _ in range(20 * _LEAVES_COMPARED):
        if not waiting or leaves == _LEAVES_COMPARED:
            break
        data, node = image.node(page := waiting.pop())
        if node and not is_leaf(node.kind):
            waiting += reversed(image.format.children(data, node))
        elif node:
            leaves += 1
            found += [[*image.values(c, data, 16), c.rowid] for c in image.cells(leaf_ref(page))[1]]
    return found


def _column(table: Table, name: str | None, rows: list[list[Value]]) -> set[Value]:
    """Text only: small integers would match by chance."""
    names = [column.lower() for column in table.columns]
    at = names.index(name.lower()) if name and name.lower() in names else 0
    return {row[at] for row in rows if at < len(row) - 1 and isinstance(row[at], bytes)}


def _by_foreign_keys(
    image: Image, catalog: Catalog, trees: tuple[Tree, ...], tops: list[_Top]
) -> dict[Tree, _Top]:
    known = {table.name.lower(): table for table in catalog.tables if table.root}
    matches = []
    for tree in trees if len(tops) <= 4 * len(trees) else ():
        for name, (column, *_), targets in catalog.foreign_keys.get(tree.name, ()):
            if isinstance(tree, Table) and (parent := known.get(name.lower())):
                keys = _column(parent, next(iter(targets), None), _first_rows(image, parent.root))
                matches += [
                    (tree, top)
                    for top in tops
                    if keys & _column(tree, column, _first_rows(image, top.page))
                ]
    return {
        tree: top
        for tree, top in matches
        if all((other is tree) == (theirs is top) for other, theirs in matches)
    }
