"""Whose rows are these? Each kind of evidence narrows the trees that a page could belong to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ...fileformat.image import Image
from ...fileformat.pages import TABLE_INTERIOR, TABLE_LEAF, Cell, leaf_ref
from ...fileformat.trees import Table
from .lookup import Lookup
from .ownership import Likeness, by_index, by_looks, narrowed
from .profile import Profile
from .scans import Scan
from .survey import Survey

FEW_RIVALS = 20


class Rows(NamedTuple):
    """Some cells of one page."""

    data: bytes
    cells: list[Cell]

    def sample(self) -> Rows:
        picks = dict.fromkeys((0, len(self.cells) // 2, len(self.cells) - 1))
        return Rows(self.data, [self.cells[n] for n in picks] if self.cells else [])


def sample_under(image: Image, page: int) -> Rows:
    """A few rows of a sound page, or of the first sound leaf below it."""
    waiting = [page]
    for _ in range(64):
        if not waiting:
            break
        data, node = image.node(page := waiting.pop())
        if node and image.format.is_sound(page, data, node):
            if node.kind != TABLE_INTERIOR:
                return Rows(*image.cells(leaf_ref(page))).sample()
            waiting += reversed(image.format.children(data, node)[:8])
    return Rows(b"", [])


class Identity:
    def __init__(self, survey: Survey, mixed: bool = False) -> None:
        self._survey, self._image = survey, survey.image
        self._mixed = mixed
        self.lookup = Lookup(survey, mixed)
        self.profile = cache(lambda scan: Profile.of(self._image, scan))
        self.are_mirrors = cache(self._are_mirrors)
        self._fitting_most = cache(self._fitting_most_shapes)
        self._fitting = cache(self._fitting_shape)

    def fitting(self, rows: Rows) -> list[Scan]:
        """The trees whose columns could hold most of these rows."""
        shapes = (
            (cell.kind == TABLE_LEAF, _classes(self._image.types(cell, rows.data)))
            for cell in rows.cells
        )
        return self._fitting_most(tuple(shapes))

    def _fitting_most_shapes(self, shapes: tuple[tuple[bool, tuple[int, ...]], ...]) -> list[Scan]:
        votes = Counter(scan for shape in shapes for scan in self._fitting(*shape))
        return [scan for scan, count in votes.items() if 2 * count > len(shapes)]

    def _fitting_shape(self, by_rowid: bool, types: tuple[int, ...]) -> list[Scan]:
        return [
            scan
            for tree, scan in self._survey.scans.items()
            if tree.by_rowid == by_rowid and tree.root != 1 and tree.fits(list(types))
        ]

    def listed(self, scan: Scan, rows: Rows) -> bool | None:
        """True if an index has any of the rows, False if one lacks a row and none has any."""
        answer = None
        for cell in rows.cells if isinstance(scan.tree, Table) else ():
            assert isinstance(scan.tree, Table)
            found = self.lookup.is_listed(scan.tree, cell, rows.data)
            if found:
                return True
            answer = answer if found is None else False
        return answer

    def by_index(self, scans: list[Scan], rows: Rows) -> list[Scan]:
        if len(scans) < 2:
            return scans
        for some in (Rows(rows.data, rows.cells[:1]), rows):  # One row is nearly always enough.
            answers = {scan: self.listed(scan, some) for scan in scans}
            if any(answers.values()):
                break
        # A stale index denies its own table's rows, while a twin's cannot say.
        return narrowed(scans, answers.get) if self._mixed else by_index(answers)

    def by_looks(self, scans: list[Scan], rows: Rows) -> list[Scan]:
        types = [self._image.types(cell, rows.data) for cell in rows.cells]

        def likeness(scan: Scan) -> Likeness:
            surprise = self.profile(scan).surprise(rows.cells, rows.data)
            return Likeness(surprise, all(map(scan.tree.fits_well, types)))

        return by_looks({scan: likeness(scan) for scan in scans}) if scans[1:] else scans

    def is_unlike(self, scan: Scan, rows: Rows, unknown_tables: bool) -> bool:
        """Rows of a table that is unknown or dropped may still fit loosely typed columns."""
        usual = any(scan.tree.fits_well(self._image.types(c, rows.data)) for c in rows.cells)
        if (usual and not unknown_tables) or self.listed(scan, rows):
            return False
        profile = self.profile(scan)
        return profile.surprise(rows.cells, rows.data) > usual if profile.known else not usual

    def holds_copy(self, scan: Scan, rows: Rows) -> bool:
        """Whether one of the rows was reached in that tree, byte for byte."""
        return isinstance(scan.tree, Table) and any(
            self.lookup.payload_at(scan, scan.tree.key(self._image, cell, rows.data))
            == rows.data[cell.body : cell.local_end]
            for cell in rows.cells
        )

    def _are_mirrors(self, one: Scan, other: Scan) -> bool:
        """Two full-text tables over the same text hold the same rows."""
        if not isinstance(one.tree, Table) or not isinstance(other.tree, Table):
            return False
        same = []
        for ref in one.content[:: max(1, len(one.content) // 40)]:
            data, cells = self._image.cells(ref)
            for cell in cells[:3]:
                theirs = self.lookup.payload_at(other, one.tree.key(self._image, cell, data))
                if theirs is not None:
                    same.append(theirs == data[cell.body : cell.local_end])
        return len(same) > 2 and all(same)

    def intruders(self) -> Iterator[tuple[str, int]]:
        """Pages that a tree reached, and that are plainly another's."""
        for page, rival in self._survey.contested:
            holder, rows = self._survey.scan_of(page), sample_under(self._image, page)
            if holder and rows.cells:
                fitting = self.fitting(rows)
                scans = self.by_index(narrowed([holder, rival], lambda w: w in fitting), rows)  # noqa: B023
                scans = narrowed(self.by_looks(scans, rows), lambda w: page not in w.loose)  # noqa: B023
                if scans == [rival]:
                    yield holder.tree.name, page
        for scan in self._survey.scans.values():
            if isinstance(scan.tree, Table):
                yield from ((scan.tree.name, p) for p in scan.loose if self._intrudes(scan, p))

    def _intrudes(self, scan: Scan, page: int) -> bool:
        assert isinstance(scan.tree, Table)
        data, node = self._image.node(page)
        first = node and self._image.format.cell(page, data, node.pointers[0], node.kind)
        fitting = self.fitting(rows := Rows(data, [first] if first else []))
        # An index that has rows which the table lacks may list these by chance.
        agrees = scan.holes or self._survey.index_sizes(scan.tree) <= {scan.rows}
        if fitting in ([], [scan]) or (agrees and self.listed(scan, rows)):
            return False
        own = self.listed(scan, rows := Rows(*self._image.cells(leaf_ref(page))).sample())

        def is_odd() -> bool:
            profile = Profile.of(self._image, scan, without=page)
            return profile.known and profile.surprise(rows.cells, data) >= 1

        def is_known_elsewhere() -> bool:
            """An intruder is a copy, or was moved: either way its own tree knows it."""
            rivals = (r for r in fitting if r is not scan)
            knowing = (r for r in rivals if self.listed(r, rows) or self.holds_copy(r, rows))
            return any(not self.are_mirrors(scan, rival) for rival in knowing)

        if own is False or (own and agrees):
            return not own and is_known_elsewhere()
        cheaper_first = (is_odd, is_known_elsewhere)[:: 1 if len(fitting) > FEW_RIVALS else -1]
        return all(sign() for sign in cheaper_first)


def _classes(types: list[int]) -> tuple[int, ...]:
    """One serial type for each storage class, so that rows of one shape compare equal."""
    return tuple(12 + t % 2 if t > 11 else t if t in (0, 7) else 1 for t in types)
