"""Stages 2 and 3 together: the schema, and a survey that no intruding page has misled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from ...fileformat.freelist import Freelist
from ...fileformat.image import Image
from ...fileformat.trees import Index, Table
from ...progress import Progress
from ...sql.donor import Donor
from .alignment import store_as
from .identity import Identity
from .roots import find_other_orders, find_roots
from .scans import Scan
from .schema import Schema, find_schema, schema_table
from .survey import Survey

_ROUNDS = 3


@dataclass
class Examination:
    image: Image
    schema: Schema
    freelist: Freelist
    survey: Survey
    identity: Identity
    matched_by_order: list[str]
    """Tables whose pages were told from a twin's only by the order of their creation."""
    stale_freelist: bool
    """Whether the first page is plainly older than others."""
    out_of_step: frozenset[Table] = frozenset()
    """Tables that a whole index contradicts."""
    mixed: bool = False
    """Whether its pages are of different ages, as after a copy made while the app wrote."""
    overhang: frozenset[int] = frozenset()
    """Sound pages past the header's count, which may be only what a VACUUM left."""

    def with_overhang(self, *, live: bool) -> Examination:
        freelist = copy(self.freelist)
        freelist.pages = freelist.pages if live else freelist.pages | self.overhang
        return replace(self, freelist=freelist, stale_freelist=live, overhang=frozenset())

    @cached_property
    def scans(self) -> list[Scan]:
        """Those of the tables that hold the app's rows."""
        return [scan for scan in self.survey.scans.values() if holds_history(scan)]

    @property
    def damaged(self) -> bool:
        return self.schema.damaged or any(scan.damaged for scan in self.survey.scans.values())

    @property
    def leaks(self) -> bool:
        """Whether a page with anything on it is neither reached nor free, and no hole says why."""
        unreached = (p for p in self.survey.unclaimed() if p not in self.freelist.pages)
        within = takewhile(self.image.header.page_count.__ge__, unreached)
        return (
            not self.damaged
            and self.freelist.sound
            and any(any(self.image.page(p)) for p in within)
        )

    @property
    def disagrees(self) -> bool:
        """Damage destroys pages. Sound ones that do not fit are of another age or database."""
        holes = [hole for scan in self.survey.scans.values() for hole in scan.holes]
        never_written = any(not self.image.holds(hole.page) for hole in holes)
        if self.mixed or self.survey.contested or not all(hole.destroyed for hole in holes):
            return True
        return never_written if holes else self.damaged or not self.freelist.sound

    @property
    def whole(self) -> bool:
        return bool(self.schema.catalog.entries) and not self.damaged and not self.disagrees


def holds_history(scan: Scan) -> bool:
    return isinstance(scan.tree, Table) and scan.tree.root != 1 and not scan.tree.derived


def examine(image: Image, donors: Sequence[Donor], progress: Progress) -> Examination:
    """With the donor, if one is needed, whose schema accounts for the most."""
    by_schema = {frozenset(e.sql for e in donor.entries): donor for donor in reversed(donors)}
    distinct = [donor for donor in donors if donor in by_schema.values()]
    best = _examine(image, next(iter(distinct), None), progress)
    for donor in distinct[1:] if best.schema.damaged else ():
        best = min(best, _examine(image, donor, progress), key=_unexplained)
    for donor in distinct:  # A first page from before a migration lacks its tables.
        theirs = {entry.name for entry in donor.entries if entry.type == "table"}
        if best.leaks and (unknown := theirs - {e.name for e in best.schema.catalog.entries}):
            scans = _examine(image, donor, progress, unknown).scans
            if found := {scan.tree.name for scan in scans if scan.rows} & unknown:
                best = _examine(image, donor, progress, found)
    return best


def _unexplained(exam: Examination) -> tuple[int, int]:
    """The pages left unreached, and the store's own definitions that the donor lacks."""
    theirs = {entry.sql for entry in exam.schema.donor.entries} if exam.schema.donor else set()
    differing = sum(entry.sql not in theirs for entry in exam.schema.catalog.entries)
    return sum(1 for _ in exam.survey.unclaimed()), differing


def _examine(
    image: Image, donor: Donor | None, progress: Progress, suspected: Collection[str] = ()
) -> Examination:
    """The stages return what they find, and only this enters it in the schema and the survey."""
    schema, by_order = find_schema(image, donor, suspected), list[str]()
    if any(not tree.root for tree in schema.catalog.trees.values()):
        known = _survey(image, schema, set(), progress)
        excluded = known.freelist().pages | schema.stray_pages
        for table, order in find_other_orders(known, schema.catalog, excluded).items():
            store_as(table, order)
        roots, by_order = find_roots(known, schema.catalog, excluded)
        for tree, page in roots.items():
            tree.root, tree.root_guessed = page, True
    bans: set[tuple[str, int]] = set()
    for _ in range(_ROUNDS):
        survey = _survey(image, schema, bans, progress)
        identity = Identity(survey)
        if not (intruders := set(identity.intruders()) - bans):
            break
        bans |= intruders
    for index in (tree for tree in survey.scans if isinstance(tree, Index) and tree.root_guessed):
        index.root_guessed = not _lists_its_table(index, survey, identity)
    freelist = survey.freelist()
    for scan in _newer_than_the_store(survey, freelist.pages | schema.stray_pages):
        scan.holes.clear()
    exam = Examination(
        image, schema, freelist, survey, identity, by_order, _is_stale(survey, freelist)
    )
    out_of_step = frozenset(t for t in schema.catalog.tables if _is_out_of_step(exam, t))
    overhang = _overhang(survey)
    stale = exam.stale_freelist or bool(overhang and (out_of_step or exam.disagrees))
    mixed = stale or bool(out_of_step or overhang) or exam.leaks
    exam = replace(exam, stale_freelist=stale, out_of_step=out_of_step, mixed=mixed)
    return exam if stale else replace(exam, overhang=overhang)


def _is_out_of_step(exam: Examination, table: Table) -> bool:
    scan, sizes = exam.survey.scans[table], exam.survey.index_sizes(table)
    return len(sizes) > 1 or any(n < scan.rows or (n > scan.rows and not scan.holes) for n in sizes)


def _is_stale(survey: Survey, freelist: Freelist) -> bool:
    """Damage destroys pages. It does not put free ones to use, or any past the header's count."""
    image, header = survey.image, survey.image.header
    free = (page for page in freelist.pages if page <= image.page_count)
    in_use = any(survey.owners[page] for page in free) or _is_sound(image, freelist.broken_at)
    outgrown = any(map(survey.scan_of, range(header.page_count + 1, image.page_count + 1)))
    return header.back_sound and (in_use or (outgrown and bool(_overhang(survey))))


def _overhang(survey: Survey) -> frozenset[int]:
    header = survey.image.header
    beyond = (page for page in survey.unclaimed() if header.back_sound and page > header.page_count)
    return frozenset(page for page in beyond if _is_sound(survey.image, page))


def _is_sound(image: Image, page: int) -> bool:
    data, node = image.node(page)
    return node is not None and image.format.is_sound(page, data, node)


def _newer_than_the_store(survey: Survey, explained: set[int]) -> list[Scan]:
    """If every page is accounted for, a donor's table that has no root is new, and lost nothing."""
    rootless = [scan for scan in survey.scans.values() if not scan.tree.root]
    whole = not any(scan.holes for scan in survey.scans.values() if scan.tree.root > 1)
    return rootless if rootless and whole and explained.issuperset(survey.unclaimed()) else []


def _lists_its_table(index: Index, survey: Survey, identity: Identity) -> bool:
    content = survey.scans[index.table].content
    return any(
        cells and identity.lookup.is_listed(index.table, cells[0], data, only=index)
        for data, cells in map(survey.image.cells, content[:: max(1, len(content) // 8)])
    )


def _survey(image: Image, schema: Schema, bans: set[tuple[str, int]], progress: Progress) -> Survey:
    survey = Survey(image, bans, progress)
    survey.scan(schema_table())
    # Tables go first, so that a damaged index cannot take a page from one.
    for tree in sorted(schema.catalog.trees.values(), key=lambda tree: isinstance(tree, Index)):
        survey.scan(tree, with_content=not isinstance(tree, Index) or tree.needs_app)
    return survey
