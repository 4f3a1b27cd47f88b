"""Stage 2: the schema, from its own tree, else from stray pages of it, else from a donor."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ...fileformat import contents
from ...fileformat.carving import carve
from ...fileformat.image import Image
from ...fileformat.pages import TABLE_LEAF, Cell, leaf_ref
from ...fileformat.records import INTEGER, NULL, TEXT, decode
from ...fileformat.trees import Table
from ...sql.catalog import Catalog, Entry
from ...sql.donor import Donor
from ...sql.integrity import undefined_full_text
from .scans import Scan, within
from .survey import Survey

_TYPES = ("table", "index", "view", "trigger")
_SHAPE = [TEXT, TEXT, TEXT, INTEGER | NULL, TEXT | NULL]


def schema_table() -> Table:
    columns = ["type", "name", "tbl_name", "rootpage", "sql"]
    return Table(
        name="sqlite_schema",
        root=1,
        by_rowid=True,
        allowed=_SHAPE,
        usual=_SHAPE,
        least_columns=5,
        columns=columns,
    )


@dataclass
class Schema:
    catalog: Catalog
    damaged: bool
    """Whether any definition may be missing from the store itself."""
    lacking: bool
    """Whether one plainly is, and no donor has supplied it."""
    stray_pages: set[int]
    donor: Donor | None
    """The donor, if it was needed."""

    @property
    def may_lack_tables(self) -> bool:
        return self.lacking or (self.damaged and not self.donor)


def find_schema(image: Image, donor: Donor | None, suspected: Collection[str] = ()) -> Schema:
    """`suspected` names tables of the donor's that a sound schema may have lost."""
    survey = Survey(image)
    scan = survey.scan(schema_table())
    found: list[tuple[int, Entry]] = []
    for cell, _ in scan.suspects:
        scan.rejected_cells[cell.page][cell.start] = contents.OVERWRITTEN
    complete = not scan.damaged
    for ref in scan.content:
        data, cells = image.cells(ref)
        for cell in cells:
            if cell.start not in scan.rejected_cells.get(cell.page, ()):
                entry = _entry(image, cell, data)
                found += [(cell.rowid or 0, entry)] if entry else []
                complete = complete and entry is not None
    stray_pages = set()
    if scan.holes:
        strays = list(_stray_entries(survey, scan))
        stray_pages = {cell.page for cell, _ in strays}
        # Of two versions of a definition, the longer has had columns added.
        strays.sort(key=lambda stray: -len(stray[1].sql or ""))
        names = {(entry.type, entry.name) for _, entry in found}
        for cell, entry in strays:
            if (entry.type, entry.name) not in names:
                names.add((entry.type, entry.name))
                found.append((cell.rowid or 0, entry))
    entries = [entry for _, entry in sorted(found, key=lambda pair: pair[0])]
    catalog = Catalog(entries, image.encoding)
    wanted = _named_but_missing(entries, catalog, by_foreign_keys=not complete)
    damaged = not complete or bool(wanted or suspected)
    if not (damaged and donor):
        leaves = (hole for hole in scan.holes if scan.is_one_leaf(hole))
        emptied = any(
            not any(within(scan.tree, h.low, n, n, h.high) for n, _ in found) for h in leaves
        )
        return Schema(catalog, damaged, bool(wanted) or emptied, stray_pages, None)
    wanted |= {name.lower() for name in suspected}
    offered = [
        e for e in donor.entries if not complete or wanted & {e.name.lower(), e.table.lower()}
    ]
    catalog = Catalog(entries + offered, image.encoding)
    lacking = bool(_named_but_missing(entries, catalog, by_foreign_keys=False))
    return Schema(catalog, damaged, lacking, stray_pages, donor)


def _named_but_missing(entries: list[Entry], catalog: Catalog, by_foreign_keys: bool) -> set[str]:
    """In lower case. A healthy store too may have a foreign key whose table is gone."""
    named = {entry.name for entry in catalog.rejected}
    named |= {entry.table for entry in entries if entry.type in ("index", "trigger")}
    named.update(undefined_full_text({e.name for e in catalog.entries if e.type == "table"}))
    if by_foreign_keys:
        named |= {key.parent for keys in catalog.foreign_keys.values() for key in keys}
    return {name.lower() for name in named} - {entry.name.lower() for entry in catalog.entries}


def _entry(image: Image, cell: Cell, data: bytes) -> Entry | None:
    if not schema_table().fits(image.types(cell, data)):
        return None
    values = decode(image.payload(cell, data))
    texts = [v.decode(image.encoding, "replace") if isinstance(v, bytes) else "" for v in values]
    texts = [text.partition("\0")[0] for text in texts]  # SQLite reads no further either.
    if len(values) < 5:
        return None
    root = values[3] if isinstance(values[3], int) and 1 < values[3] < 2**32 else 0
    return Entry(texts[0], texts[1], texts[2], root, texts[4] or None)


def _stray_entries(survey: Survey, scan: Scan) -> Iterator[tuple[Cell, Entry]]:
    image, table = survey.image, scan.tree
    free = survey.freelist().pages
    marks = [word.encode(image.encoding) for word in ("CREATE ", "sqlite_autoindex_")]
    for page in (*([1] if not survey.owners[1] else []), *survey.unclaimed()):
        data, node = image.node(page)
        if page in free or not any(mark in data for mark in marks):
            continue
        if node and image.format.is_sound(page, data, node):
            cells = image.cells(leaf_ref(page))[1] if node.kind == TABLE_LEAF else []
        else:
            node = node if node and node.kind == TABLE_LEAF else None
            cells = carve(image, page, data, TABLE_LEAF, table.fits, 5, node).whole
        for cell in cells:
            entry = _entry(image, cell, data)
            verdict = contents.judge(image, cell, data)
            if not entry or entry.type not in _TYPES or verdict.fault or verdict.looks.overwritten:
                continue
            if any(within(table, h.low, cell.rowid, cell.rowid, h.high) for h in scan.holes):
                yield cell, entry
