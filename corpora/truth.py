"""What a healthy store holds, where each row's bytes lie, and how a salvage compares.

It shares no code with the engine, so that one mistake cannot agree with itself.
"""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import apsw

from .stores import open_immutable


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def history_tables(db):
    listed = db.execute("SELECT name, type FROM pragma_table_list WHERE schema = 'main'")
    return sorted(
        name
        for name, kind in listed
        if not name.startswith("sqlite_")
        if kind == "table" or (kind == "shadow" and name.endswith("_content"))
    )


def read_rows(db, table):
    """In stored order. Text is read as bytes, so that garbled text counts as a wrong row."""
    names = [quote(n) for (n,) in db.execute("SELECT name FROM pragma_table_xinfo(?)", (table,))]
    picked = (f"typeof({n}), iif(typeof({n}) = 'text', CAST({n} AS BLOB), {n})" for n in names)
    return db.execute(f"SELECT {', '.join(picked)} FROM {quote(table)} NOT INDEXED")


def _fingerprints(db, table):
    return [hash(row) for row in read_rows(db, table)]


def _varint(data, at):
    number = 0
    for n, byte in enumerate(data[at : at + 9], 1):
        number = number << 8 | byte if n == 9 else number << 7 | byte & 0x7F
        if byte < 0x80:
            break
    return number, at + n


@dataclass
class Tree:
    root: int
    leaves: list = field(default_factory=list)
    interiors: list = field(default_factory=list)
    spans: list = field(default_factory=list)
    """For each row, the byte ranges of the file that hold it."""


@dataclass
class Score:
    surviving: int = 0
    recovered: int = 0
    wrong: int = 0
    flaws: list = field(default_factory=list)

    @property
    def recall(self):
        return self.recovered / self.surviving if self.surviving else 1.0


class Truth:
    def __init__(self, path):
        self.data = Path(path).read_bytes()
        with closing(open_immutable(path)) as db:
            self.page_size = db.pragma("page_size")
            self._usable = self.page_size - self.data[20]
            self.rows = {table: _fingerprints(db, table) for table in history_tables(db)}
            self.schema = set(db.execute("SELECT type, name FROM sqlite_schema"))
            roots = dict(db.execute("SELECT name, rootpage FROM sqlite_schema WHERE rootpage"))
        self.trees = {name: Tree(root) for name, root in (roots | {"sqlite_schema": 1}).items()}
        for tree in self.trees.values():
            self._walk(tree, tree.root)
        self.pages = len(self.data) // self.page_size

    @property
    def largest(self):
        return sorted((self.trees[name] for name in self.rows), key=lambda t: -len(t.leaves))

    def offset(self, page):
        return (page - 1) * self.page_size

    def _number(self, at, size=4):
        return int.from_bytes(self.data[at : at + size])

    def _walk(self, tree, page):
        base = self.offset(page)
        head = base + (100 if page == 1 else 0)
        kind = self.data[head]
        interior = kind < 8
        (tree.interiors if interior else tree.leaves).append(page)
        for n in range(self._number(head + 3, 2)):
            start = base + self._number(head + (12 if interior else 8) + 2 * n, 2)
            if interior:
                self._walk(tree, self._number(start))
            if kind != 5:
                tree.spans.append(self._spans(start + 4 * interior, kind == 13))
        if interior:
            self._walk(tree, self._number(head + 8))

    def _spans(self, start, has_rowid):
        size, at = _varint(self.data, start)
        at = _varint(self.data, at)[1] if has_rowid else at
        most = self._usable - 35 if has_rowid else (self._usable - 12) * 64 // 255 - 23
        if size <= most:
            return [(start, at + size)]
        least = (self._usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (self._usable - 4)
        local = local if local <= most else least
        spans, page = [(start, at + local + 4)], self._number(at + local)
        for left in range(size - local, 0, 4 - self._usable):
            spans.append((self.offset(page), self.offset(page) + min(left + 4, self._usable)))
            page = self._number(self.offset(page))
        return spans

    def survives(self, name, damaged):
        """For each row of a tree, whether every byte of it is as it was."""
        for spans in self.trees[name].spans:
            yield all(damaged[a:b] == self.data[a:b] for a, b in spans)

    def score(self, damaged, output):
        result = Score()
        with closing(apsw.Connection(str(output) if Path(output).exists() else "")) as db:
            for table, held in self.rows.items():
                kept = zip(held, self.survives(table, damaged), strict=True)
                surviving = Counter(row for row, whole in kept if whole)
                try:
                    found = Counter(_fingerprints(db, table))
                except apsw.Error:
                    found = Counter()
                result.surviving += surviving.total()
                result.recovered += (found & surviving).total()
                result.wrong += (found - Counter(held)).total()
            try:
                result.flaws = self._flaws(db)
            except apsw.Error as error:
                result.flaws = [str(error)]
        return result

    def _flaws(self, db):
        lacking = self.schema - set(db.execute("SELECT type, name FROM sqlite_schema"))
        flaws = [f"no {name}" for _, name in lacking if not name.startswith("sqlite_")]
        flaws += [line for (line,) in db.execute("PRAGMA integrity_check(3)") if line != "ok"]
        for (name,) in list(
            db.execute("SELECT name FROM sqlite_schema WHERE sql LIKE '%USING fts5%'")
        ):
            db.execute(
                f"INSERT INTO {quote(name)}({quote(name)}, rank) VALUES ('integrity-check', 1)"
            )
        return flaws
