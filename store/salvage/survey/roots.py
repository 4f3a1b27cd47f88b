"""Find the root pages of trees whose definitions came from a donor."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product, zip_longest
from operator import or_
from typing import NamedTuple

from ...fileformat.image import Image
from ...fileformat.pages import TABLE_INTERIOR, TABLE_LEAF, is_leaf, leaf_ref
from ...fileformat.records import Text, Value, class_of, decode, varint
from ...fileformat.trees import Index, Table, Tree
from ...sql.catalog import Catalog
from .alignment import align
from .identity import Rows, sample_under
from .ownership import narrowed
from .scans import DEEPEST
from .survey import Survey

_LEAVES_COMPARED, _WIDEST_ALIGNED = 12, 120


@dataclass(eq=False)
class _Top:
    """A sound page that no other page points at."""

    page: int
    by_rowid: bool
    rows: Rows


class _Known(NamedTuple):
    image: Image
    catalog: Catalog
    roots: dict[Tree, int]

    @property
    def lost(self) -> list[Tree]:
        return [tree for tree in self.catalog.trees.values() if tree not in self.roots]


_Resort = Callable[[_Known, tuple[Tree, ...], list[_Top]], dict[Tree, _Top]]


def _tops(survey: Survey, catalog: Catalog, excluded: set[int]) -> list[_Top]:
    image, pages, children = survey.image, {}, set()
    for page in survey.unclaimed():
        data, node = image.node(page)
        if node and page not in excluded and image.format.is_sound(page, data, node):
            pages[page] = node.kind in (TABLE_LEAF, TABLE_INTERIOR)
            if not is_leaf(node.kind):
                children.update(image.format.children(data, node))
    tops = [page for page in pages if page not in children]
    found = [_Top(page, pages[page], sample_under(image, page)) for page in tops]
    return [top for top in found if not _is_statistics(image, catalog, top)]


def _is_statistics(image: Image, catalog: Catalog, top: _Top) -> bool:
    """ANALYZE makes tables that a fresh donor lacks. Their rows name a table and its index."""
    if "sqlite_stat1" in catalog.trees or not top.rows.cells:
        return False
    values = (image.values(cell, top.rows.data, 3) for cell in top.rows.cells)
    return all(
        len(row) == 3
        and isinstance(row[0], Text)
        and row[0].decode(image.encoding, "replace") in catalog.trees
        for row in values
    )


def find_other_orders(
    survey: Survey, catalog: Catalog, excluded: set[int]
) -> dict[Table, list[int]]:
    """For a donor's table that nothing fits: the order of columns under which one tree does."""
    image, lost = survey.image, [table for table in catalog.tables if not table.root]
    if not any(table.name in catalog.donor_roots for table in lost):
        return {}
    tops = [top for top in _tops(survey, catalog, excluded) if top.by_rowid and top.rows.cells]
    fitted = {top: _likeliest(image, top, catalog.tables) for top in tops}
    taken = {tree for trees in fitted.values() for tree in trees}
    matches = []
    for top in (top for top in tops if not fitted[top]):
        stored = _classes_under(image, top.page)
        for table in (t for t in lost if t not in taken and t.by_rowid and not t.shadow_of):
            if not table.generated and len(table.columns) < min(_WIDEST_ALIGNED, 2 * len(stored)):
                order = align(stored, table.usual, table.required)
                matches += [(table, top, order)] if order else []
    counts = Counter(one for table, top, _ in matches for one in (table, top))
    return {table: order for table, top, order in matches if counts[table] == counts[top] == 1}


def _classes_under(image: Image, root: int) -> list[int]:
    """The storage classes that each column has in the first rows, as masks."""
    rows = [cell.types for _, cells in _first_leaves(image, root) for cell in cells]
    columns = zip_longest(*(map(class_of, types) for types in rows), fillvalue=0)
    return [reduce(or_, column) for column in columns]


def _likeliest(image: Image, top: _Top, trees: Sequence[Tree]) -> tuple[Tree, ...]:
    types = [image.types(cell, top.rows.data) for cell in top.rows.cells]
    scores = {
        tree: max(map(len, types)) == len(tree.allowed)
        for tree in trees
        if tree.by_rowid == top.by_rowid and 2 * sum(map(tree.fits_well, types)) > len(types)
    }
    return tuple(tree for tree in scores if scores[tree] == max(scores.values()))


def find_roots(
    survey: Survey, catalog: Catalog, excluded: set[int]
) -> tuple[dict[Tree, int], list[str]]:
    """The roots that can be told, and the tables that only their order could decide."""
    image, tops = survey.image, _tops(survey, catalog, excluded)
    known = _Known(image, catalog, {t: t.root for t in catalog.trees.values() if t.root})
    waiting, by_order = [top for top in tops if top.rows.cells], []
    resorts = (_sole, _by_foreign_keys, _sole, _by_donor_roots, _by_order, _sole)
    for by_rowid, resort in product((True, False), resorts):  # A table tells its indexes.
        while settled := _settled_by(resort, known, [t for t in waiting if t.by_rowid == by_rowid]):
            for tree, top in settled.items():
                known.roots[tree] = top.page
                waiting.remove(top)
                # An index that is told by its order goes on to tell its table's stray pages.
                is_first = isinstance(tree, Index) and tree.table not in known.roots
                told = tree.table if isinstance(tree, Index) and is_first else tree
                if resort in (_by_donor_roots, _by_order) and isinstance(told, Table):
                    by_order += [] if told.derived else [told.name]
    for top in (top for top in tops if not top.rows.cells):  # Any will do for a table with no rows.
        fitting = (tree for tree in known.lost if tree.by_rowid == top.by_rowid)
        for tree in (t for t in fitting if not any(_likeliest(image, w, [t]) for w in waiting)):
            known.roots[tree] = top.page
            break
    return {t: page for t, page in known.roots.items() if not t.root}, list(dict.fromkeys(by_order))


def _settled_by(resort: _Resort, known: _Known, waiting: list[_Top]) -> dict[Tree, _Top]:
    groups, lost, settled = defaultdict(list), known.lost, dict[Tree, _Top]()
    for top in waiting:
        lists = {tree: _lists_rows(known, tree, top) for tree in _likeliest(known.image, top, lost)}
        groups[tuple(narrowed([t for t in lists if lists[t] is not False], lists.get))].append(top)
    for trees, group in groups.items():
        settled |= resort(known, trees, group) if trees else {}
    return settled


def _lists_rows(known: _Known, tree: Tree, top: _Top) -> bool | None:
    """Whether these are entries of that index, going by the rows that they name."""
    if not isinstance(tree, Index) or not tree.table.by_rowid or tree.table not in known.roots:
        return None
    image, answers = known.image, set()
    for entry in (decode(image.payload(cell, top.rows.data)) for cell in top.rows.cells):
        if entry and (row := _row_under(image, known.roots[tree.table], entry[-1])):
            answers.add(tree.agrees(entry, row))
    return any(answers) if answers else None


def _row_under(image: Image, page: int, rowid: Value) -> list[Value]:
    for _ in range(DEEPEST if isinstance(rowid, int) else 0):
        data, node = image.node(page)
        if not node or not image.format.is_sound(page, data, node):
            break
        if node.kind != TABLE_INTERIOR:
            cells = (cell for cell in image.cells(leaf_ref(page))[1] if cell.rowid == rowid)
            return next((decode(image.payload(cell, data)) for cell in cells), [])
        below = sum(varint(data, at + 4)[0] < int(rowid or 0) for at in node.pointers)
        page = image.format.children(data, node)[below]
    return []


def _sole(_: _Known, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    return {trees[0]: tops[0]} if len(trees) == len(tops) == 1 else {}


def _by_order(_: _Known, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    """Each table gets the next free page when it is created."""
    return dict(zip(trees, tops, strict=True)) if len(trees) == len(tops) > 1 else {}


def _by_donor_roots(known: _Known, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    """If the donor put the trees found so far where the store did, it did so with these too."""
    theirs, pages, found = known.catalog.donor_roots, {top.page: top for top in tops}, {}
    pairs = [(theirs[tree.name], page) for tree, page in known.roots.items() if tree.name in theirs]
    for tree in trees:
        root = theirs.get(tree.name, 0)
        nearest, ours = max((pair for pair in pairs if pair[0] < root), default=(0, 0))
        if root + ours - nearest in pages:
            found[tree] = pages.pop(root + ours - nearest)
    return found if len(trees) > 1 and len(found) == min(len(trees), len(tops)) else {}


def _first_leaves(image: Image, root: int) -> Iterator[Rows]:
    waiting, leaves = [root], 0
    for _ in range(20 * _LEAVES_COMPARED):
        if not waiting or leaves == _LEAVES_COMPARED:
            break
        data, node = image.node(page := waiting.pop())
        if node and not is_leaf(node.kind):
            waiting += reversed(image.format.children(data, node))
        elif node:
            leaves += 1
            yield Rows(*image.cells(leaf_ref(page)))


def _first_rows(image: Image, root: int) -> list[list[Value]]:
    """Each with its rowid last."""
    leaves = _first_leaves(image, root)
    return [[*image.values(c, data, 16), c.rowid] for data, cells in leaves for c in cells]


def _column(table: Table, name: str | None, rows: list[list[Value]]) -> set[Value]:
    """Text only: small integers would match by chance."""
    names = [column.lower() for column in table.columns]
    at = names.index(name.lower()) if name and name.lower() in names else 0
    return {row[at] for row in rows if at < len(row) - 1 and isinstance(row[at], bytes)}


def _by_foreign_keys(known: _Known, trees: tuple[Tree, ...], tops: list[_Top]) -> dict[Tree, _Top]:
    image, catalog, roots = known
    parents = {table.name.lower(): table for table in catalog.tables if table in roots}
    matches = []
    for tree in trees if len(tops) <= 4 * len(trees) else ():
        for name, (column, *_), targets in catalog.foreign_keys.get(tree.name, ()):
            if isinstance(tree, Table) and (parent := parents.get(name.lower())):
                keys = _column(parent, next(iter(targets), None), _first_rows(image, roots[parent]))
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
