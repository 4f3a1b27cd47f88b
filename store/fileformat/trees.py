"""What the schema promises about the records in each b-tree."""

from __future__ import annotations

from dataclasses import dataclass, field

from .image import Image
from .pages import INDEX_INTERIOR, INDEX_LEAF, TABLE_INTERIOR, TABLE_LEAF, Cell
from .records import Key, Order, Value, class_of

ROWID = -1


@dataclass(eq=False, kw_only=True)
class Tree:
    name: str
    root: int = 0
    """Zero while it is unknown."""
    root_guessed: bool = False
    by_rowid: bool
    allowed: list[int]
    """For each stored column, the storage classes that SQLite would let it hold."""
    usual: list[int]
    """Those that its declared type suggests."""
    least_columns: int
    """Rows written before a column was added are shorter."""
    key_columns: int = 0
    order: Order | None = None
    """None for a rowid table, and where the order needs a collation that only the app has."""

    @property
    def leaf_kind(self) -> int:
        return TABLE_LEAF if self.by_rowid else INDEX_LEAF

    @property
    def interior_kind(self) -> int:
        return TABLE_INTERIOR if self.by_rowid else INDEX_INTERIOR

    @property
    def ordered(self) -> bool:
        return self.by_rowid or self.order is not None

    def fits(self, types: list[int]) -> bool:
        return self._within(types, self.allowed)

    def fits_well(self, types: list[int]) -> bool:
        return self._within(types, self.usual)

    def _within(self, types: list[int], masks: list[int]) -> bool:
        return self.least_columns <= len(types) <= len(masks) and all(
            class_of(serial_type) & mask for serial_type, mask in zip(types, masks, strict=False)
        )

    def key(self, image: Image, cell: Cell, data: bytes) -> Key:
        if self.by_rowid:
            return cell.rowid
        return self.order(image.values(cell, data, self.key_columns)) if self.order else None


@dataclass(eq=False, kw_only=True)
class Table(Tree):
    columns: list[str]
    """In stored order, which leaves out virtual columns and may put the primary key first."""
    generated: frozenset[str] = frozenset()
    primary_key: list[str] = field(default_factory=list)
    own_key: list[int] = field(default_factory=list)
    """Where the columns stand that name a row, if its rowid is only a number."""
    rowid_alias: str | None = None
    rowid_name: str | None = None
    """A name that reaches the rowid in SQL, unless columns hide them all."""
    indexes: list[Index] = field(default_factory=list)
    required: set[int] = field(default_factory=set)
    """Where the columns stand that cannot have been added later."""
    realigned: bool = False
    """The store keeps its columns in another order than its definition, which is a donor's."""
    shadow_of: str | None = None
    derived: bool = False
    """Part of a full-text index that can be rebuilt, and so holds no history."""


@dataclass(eq=False, kw_only=True)
class Index(Tree):
    table: Table
    sources: list[int | None]
    """Where each of its columns stands in the table's record; None for a computed one."""
    partial: bool
    needs_app: bool = False
    """It uses a collation or function that only the store's own app has."""

    def key_for(self, rowid: int | None, values: list[Value]) -> Key:
        """The entry that a row should have here, or None if that cannot be worked out."""
        sources = [at for at in self.sources if at is not None and at < len(values)]
        if not self.order or len(sources) < len(self.sources):
            return None
        return self.order([rowid if at == ROWID else values[at] for at in sources])

    def columns_in(self, entry: list[Value]) -> dict[int, Value]:
        """An entry's values, by where they stand in the table's record."""
        pairs = zip(self.sources, entry, strict=False)
        return {at: value for at, value in pairs if at is not None and at != ROWID}

    def agrees(self, entry: list[Value], row: list[Value]) -> bool:
        return all(
            row[at] == value for at, value in self.columns_in(entry).items() if at < len(row)
        )

    def row_key(self, entry: list[Value]) -> Key:
        """The key in its table of the row that an entry lists."""
        if self.table.by_rowid:
            return entry[-1]
        known, order = self.columns_in(entry), self.table.order
        return order([known.get(at) for at in range(self.table.key_columns)]) if order else None
