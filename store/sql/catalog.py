"""Have SQLite parse a schema, in memory, and ask it how each tree stores its columns."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import apsw

from ..fileformat.records import ANY, BLOB, INTEGER, NULL, REAL, TEXT, order_of
from ..fileformat.trees import ROWID, Index, Table, Tree
from . import virtual
from .columns import Column, ForeignKey, columns_of, foreign_keys, primary_key, unique_keys
from .connections import open_in_memory, rows, run_first_statement
from .stand_ins import StandIns
from .virtual import FULL_TEXT, VirtualTable

_STRICT = {"INT": INTEGER, "INTEGER": INTEGER, "REAL": INTEGER | REAL, "TEXT": TEXT, "BLOB": BLOB}
_CREATION_ORDER = ("TABLE", "VIRTUAL", "INDEX", "UNIQUE", "VIEW", "TRIGGER")
_KNOWN_SHAPES = {"sqlite_sequence": [TEXT, INTEGER], "sqlite_stat1": [TEXT, TEXT | NULL, TEXT]}


@dataclass(frozen=True)
class Entry:
    """A row of sqlite_schema."""

    type: str
    name: str
    table: str
    root: int
    sql: str | None
    from_donor: bool = False


def entries_of(db: apsw.Connection, *, from_donor: bool = False) -> list[Entry]:
    listed = rows(db, "SELECT type, name, tbl_name, coalesce(rootpage, 0), sql FROM sqlite_schema")
    return [Entry(kind, name, on, root, sql, from_donor) for kind, name, on, root, sql in listed]


def _creates(entry: Entry) -> str:
    match = re.match(r"CREATE\s+(\w+)", entry.sql or "", re.I)
    return match[1].upper() if match and match[1].upper() in _CREATION_ORDER else ""


def _only_definitions(action: int, *_: str | None) -> int:
    refused = action in (apsw.SQLITE_SELECT, apsw.SQLITE_ATTACH)
    return apsw.SQLITE_DENY if refused else apsw.SQLITE_OK


class Catalog:
    """Of the entries with one name, the first that parses wins."""

    def __init__(self, candidates: list[Entry], encoding: str) -> None:
        self.entries: list[Entry] = []
        self.rejected: list[Entry] = []
        self.trees: dict[str, Tree] = {}
        self.virtual: list[VirtualTable] = []
        self.app_collations: set[str] = set()
        self.app_functions: set[str] = set()
        self.donor_roots: dict[str, int] = {}
        self.foreign_keys: dict[str, list[ForeignKey]] = {}
        self._encoding = encoding
        self._db = open_in_memory()
        try:
            self._db.config(apsw.SQLITE_DBCONFIG_DQS_DDL, 1)
            self._db.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
            self._db.execute("PRAGMA writable_schema=ON; PRAGMA page_size=512; BEGIN")
            self._stand_ins = StandIns(self._db, for_checking=False)
            self._load(candidates)
        finally:
            self._db.close()

    @property
    def tables(self) -> list[Table]:
        return [tree for tree in self.trees.values() if isinstance(tree, Table)]

    def _load(self, candidates: list[Entry]) -> None:
        made: list[tuple[int, Entry]] = []
        shadows = tuple(f"{entry.name}_" for entry in candidates if _creates(entry) == "VIRTUAL")
        runnable = [
            (n, entry)
            for n, entry in enumerate(candidates)
            # A module defines its own tables afresh, so a garbled definition is not needed.
            if _creates(entry)
            and not (entry.name.startswith(shadows) and "\ufffd" in str(entry.sql))
        ]
        for stage in (("TABLE", "VIRTUAL"), ("INDEX", "UNIQUE", "VIEW"), ("TRIGGER",)):
            for position, entry in runnable:
                if _creates(entry) in stage:
                    made += [(position, new) for new in self._create(entry)]
            for table in self.virtual if "TABLE" in stage else ():
                for name, sql in table.shadows.items():
                    lost = Entry("table", name, name, 0, sql)
                    made += [(len(candidates), new) for new in self._create(lost)]
        roots = {entry.name: entry.root for entry in reversed(candidates) if not entry.from_donor}
        self.donor_roots = {entry.name: entry.root for entry in candidates if entry.from_donor}
        # What a statement makes on the side, such as sqlite_sequence, has a place of its own.
        unwritten = {
            e.name: n for n, e in enumerate(candidates) if not e.sql or e.name in _KNOWN_SHAPES
        }
        made = [(unwritten.get(entry.name, n), entry) for n, entry in made]
        rank = {"table": 0, "view": 0, "index": 1, "trigger": 1}
        # Schema order is kept, unless that would put an index or trigger before its table.
        position_of = {entry.name.lower(): n for n, entry in made if not rank[entry.type]}
        made.sort(
            key=lambda m: (max(m[0], position_of.get(m[1].table.lower(), 0)), rank[m[1].type])
        )
        self.entries = [entry for _, entry in made]
        names = {entry.name for entry in self.entries}
        self.rejected = [
            entry
            for entry in candidates
            if entry.sql and not entry.from_donor and entry.name not in names
            if not any(entry.sql == kept.sql for kept in self.entries)
        ]
        self._describe_all(roots)

    def _create(self, entry: Entry) -> list[Entry]:
        sql, db = entry.sql or "", self._db
        taken = {table.name.lower() for table in self.virtual}
        if entry.name.lower() in taken and entry.type != "trigger":
            return []
        if _creates(entry) == "VIRTUAL":
            exists = rows(db, "SELECT 1 FROM sqlite_schema WHERE name=? COLLATE NOCASE", entry.name)
            if exists or not (table := virtual.probe(entry.name, sql)):
                return []
            self.virtual.append(table)
            return [Entry("table", table.name, table.name, 0, table.sql, entry.from_donor)]
        ((last,),) = rows(db, "SELECT coalesce(max(rowid), 0) FROM sqlite_schema")
        db.authorizer = _only_definitions
        try:
            sql = self._stand_ins.run(lambda: run_first_statement(db, sql))
        except (apsw.SQLError, apsw.AuthError, apsw.TooBigError, apsw.CorruptError, ValueError):
            return []
        finally:
            db.authorizer = None
        new = rows(db, "SELECT type, name, tbl_name, sql FROM sqlite_schema WHERE rowid>?", last)
        made = [Entry(kind, name, on, 0, text, entry.from_donor) for kind, name, on, text in new]
        return [replace(made[0], root=entry.root, sql=sql), *made[1:]] if made else []

    def _describe_all(self, roots: dict[str, int]) -> None:
        self.app_collations = self._stand_ins.collations
        self.app_functions = self._stand_ins.functions
        kinds = rows(self._db, "SELECT name, wr, strict FROM pragma_table_list WHERE schema='main'")
        traits = {name: (without_rowid, strict) for name, without_rowid, strict in kinds}
        for entry in self.entries:
            tree: Tree
            if entry.type == "table" and entry.name in traits:
                tree = self._table(entry.name, *traits[entry.name])
            elif entry.type == "index":
                tree = self._index(entry)
            else:
                continue
            tree.root = (
                roots.get(entry.name, 0) if entry.from_donor or not entry.root else entry.root
            )
            self.trees[entry.name] = tree
        for table in self.virtual:
            self._mark_shadows(table)

    def _table(self, name: str, without_rowid: bool, strict: bool) -> Table:
        info = columns_of(self._db, name)
        stored = [column for column in info if column.stored]
        primary = rows(self._db, "SELECT name FROM pragma_index_list(?) WHERE origin='pk'", name)
        key = primary_key(self._db, name)
        alias = key[0] if len(key) == 1 and not primary else None
        order, key_columns = None, 0
        if without_rowid:
            layout = rows(self._db, "SELECT * FROM pragma_index_xinfo(?)", primary[0][0])
            stored = [info[column[1]] for column in layout]
            keys = [(column[4], bool(column[3])) for column in layout if column[5]]
            order, key_columns = order_of(keys, self._encoding), len(keys)
        masks = [(NULL, NULL) if c.name == alias else _classes(c, strict) for c in stored]
        masks = [(m, m) for m in _KNOWN_SHAPES[name]] if name in _KNOWN_SHAPES else masks
        # Only a column that is no key, and has a value for old rows, can have been added.
        original = [
            n
            for n, c in enumerate(stored)
            if c.key_position or c.hidden or (c.not_null and c.default is None)
        ]
        taken = {column.name.lower() for column in info}
        spare = [word for word in ("rowid", "_rowid_", "oid") if word not in taken]
        names = [column.name for column in stored]
        own = [] if alias or without_rowid else key or next(iter(unique_keys(self._db, name)), [])
        self.foreign_keys[name] = foreign_keys(self._db, name)
        return Table(
            name=name,
            by_rowid=not without_rowid,
            allowed=[allowed for allowed, _ in masks],
            usual=[usual for _, usual in masks],
            least_columns=len(masks) if name in _KNOWN_SHAPES else max(original, default=0) + 1,
            key_columns=key_columns,
            order=order,
            columns=names,
            generated=frozenset(column.name for column in info if column.generated),
            primary_key=key,
            required=set(original),
            own_key=[names.index(column) for column in own] if set(own) <= set(names) else [],
            rowid_alias=alias,
            rowid_name=None if without_rowid else alias or next(iter(spare), None),
        )

    def _index(self, entry: Entry) -> Index:
        table = self.trees[entry.table]
        assert isinstance(table, Table)
        layout = rows(self._db, "SELECT * FROM pragma_index_xinfo(?)", entry.name)
        sources: list[int | None] = []
        for _, number, column, *_ in layout:
            if number == ROWID or (column is not None and column == table.rowid_alias):
                sources.append(ROWID)
            else:
                sources.append(table.columns.index(column) if column in table.columns else None)

        def classes(masks: list[int]) -> list[int]:
            return [ANY if at is None else INTEGER if at == ROWID else masks[at] for at in sources]

        order = order_of([(column[4], bool(column[3])) for column in layout], self._encoding)
        ((partial,),) = rows(
            self._db,
            "SELECT partial FROM pragma_index_list(?) WHERE name=?",
            table.name,
            entry.name,
        )
        words = set(re.findall(r"\w+", (entry.sql or "").lower()))
        computed = None in sources and bool(table.generated) and bool(self.app_functions)
        index = Index(
            name=entry.name,
            by_rowid=False,
            allowed=classes(table.allowed),
            usual=classes(table.usual),
            least_columns=len(layout),
            key_columns=len(layout),
            order=order,
            table=table,
            sources=sources,
            partial=bool(partial),
            needs_app=not order
            or computed
            or any(name.lower() in words for name in self._stand_ins.names),
        )
        table.indexes.append(index)
        return index

    def _mark_shadows(self, owner: VirtualTable) -> None:
        for table in self.tables:
            own = table.name in owner.shadows
            if own or (owner.lacking and table.name.startswith(f"{owner.name}_")):
                table.shadow_of, table.least_columns = owner.name, len(table.columns)
                is_content = table.name == f"{owner.name}_content"
                if own and owner.module in FULL_TEXT:
                    table.derived = bool(owner.content) and not is_content
                    if is_content:
                        table.usual = [mask & ~BLOB for mask in table.usual]
                    elif table.by_rowid and len(table.columns) == 2:
                        table.allowed = table.usual = [NULL, BLOB | NULL]


def _classes(column: Column, strict: bool) -> tuple[int, int]:
    """The storage classes that a column can hold, and those that it usually does."""
    declared, nulls = column.type.upper(), 0 if column.not_null else NULL
    if strict:
        allowed = usual = _STRICT.get(declared, ANY)
    elif "INT" in declared or re.search("REAL|FLOA|DOUB", declared):
        allowed, usual = ANY, INTEGER | REAL
    elif re.search("CHAR|CLOB|TEXT", declared):
        allowed, usual = TEXT | BLOB, TEXT
    else:
        allowed, usual = ANY, BLOB | TEXT if "BLOB" in declared else ANY
    return allowed & ~NULL | nulls, usual & ~NULL | nulls
