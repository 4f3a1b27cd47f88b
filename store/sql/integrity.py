"""Run SQLite's own checks on a connection, and collect what they find."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import apsw

from ..text import counted, identifier
from .columns import columns_of
from .connections import bounded, open_in_memory, rows, run_first_statement
from .stand_ins import StandIns
from .trigram import try_older_trigram

PROBLEMS_KEPT = 20
_NO_LIMIT = 2**31 - 1
_MODULE = re.compile(r"\bUSING\s+[\"'`\[]?(\w+)", re.I)
_FULL_TEXT = re.compile("fts5|full-text", re.I)
# Invalid UTF-8 in a damaged schema surfaces when apsw decodes SQLite's message.
DAMAGE = (apsw.CorruptError, apsw.NotADBError, apsw.TooBigError, UnicodeDecodeError)


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    total: int = 0
    notes: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        self.total += 1
        if len(self.problems) < PROBLEMS_KEPT:
            self.problems.append(problem)

    @contextmanager
    def catching_damage(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            self.add(prefix + describe(error))


def describe(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "the schema holds bytes that are not text"
    # What follows would quote the damaged bytes, which may be anyone's text.
    return re.split(r" - (?:near|unrecognized)", str(error))[0]


def module_of(sql: str) -> str:
    """The module that a CREATE VIRTUAL TABLE statement names."""
    match = _MODULE.search(sql)
    return match[1].lower() if match else ""


def virtual_tables(db: apsw.Connection) -> list[tuple[str, str]]:
    """The name and module of each."""
    listed = rows(db, "SELECT name, sql FROM sqlite_schema WHERE type='table' AND rootpage=0")
    return [(name, module_of(sql)) for name, sql in listed]


def run_check(db: apsw.Connection, pragma: str, argument: str | int = _NO_LIMIT) -> Findings:
    findings = Findings()
    try:
        with findings.catching_damage():
            for (text,) in db.execute(f"PRAGMA {pragma}({argument})"):
                for line in text.splitlines():
                    if line != "ok" and not line.startswith("*** in database"):
                        findings.add(line)
    except apsw.SQLError:
        if not findings.total:  # An expression that fails on a row is no proof by itself.
            raise
    return findings


def check(db: apsw.Connection, pragma: str) -> Findings:
    """`quick_check` or `integrity_check`, as far as it goes without the app's extensions."""
    try:
        return _with_either_trigram(db, lambda: run_check(db, pragma))
    except apsw.SQLError:
        return _check_piecemeal(db, pragma)


def _with_either_trigram(db: apsw.Connection, look: Callable[[], Findings]) -> Findings:
    findings = look()
    only_full_text = findings.total and all(map(_FULL_TEXT.search, findings.problems))
    if only_full_text and try_older_trigram(db) and not (again := look()).total:
        again.notes.append("its trigram index is as SQLite before 3.48 writes it")
        return again
    return findings


def _check_piecemeal(db: apsw.Connection, pragma: str) -> Findings:
    stand_ins = StandIns(db, for_checking=True)
    db.pragma("ignore_check_constraints", True)
    findings = Findings()
    for name, module in virtual_tables(db):
        try:
            look = partial(run_check, db, "quick_check", identifier(name))
            for problem in _with_either_trigram(db, look).problems:
                findings.add(problem)
        except apsw.SQLError as error:
            if lacking := _what_it_lacks(db, name):
                findings.notes.append(f"{name} ({module}) was checked as plain pages: {lacking}")
            else:
                findings.add(f"{name}: {error}")
    db.drop_modules(None)
    db.execute("PRAGMA writable_schema=RESET")
    rest = stand_ins.run(lambda: run_check(db, "quick_check"))
    if pragma == "integrity_check" and not stand_ins.names:
        full = stand_ins.run(lambda: run_check(db, pragma))
        rest = rest if stand_ins.names else full
    if stand_ins.names:
        lacking = ", ".join(stand_ins.names)
        findings.notes.append(f"indexes and constraints were not compared: they need {lacking}")
    findings.problems = (findings.problems + rest.problems)[:PROBLEMS_KEPT]
    findings.total += rest.total
    return findings


def _what_it_lacks(db: apsw.Connection, name: str) -> str:
    """Only the creation of a virtual table tells a missing tokenizer from damage."""
    ((sql,),) = rows(db, "SELECT sql FROM sqlite_schema WHERE type='table' AND name=?", name)
    with closing(open_in_memory()) as empty:
        try:
            run_first_statement(empty, sql)
        except apsw.SQLError as error:
            return str(error) if lacks_extension(error) else ""
    return ""


def lacks_extension(error: apsw.Error) -> bool:
    """SQLite has no code for a missing module or tokenizer, only these words."""
    return bool(re.search(r"(no such|unknown) (module|tokenizer)", str(error)))


def check_full_text(db: apsw.Connection, name: str, module: str) -> None:
    """Compare a full-text index with its content. Raises CorruptError if they differ."""
    table = identifier(name)
    if module == "fts5":
        db.execute(f"INSERT INTO {table}({table}, rank) VALUES ('integrity-check', 1)")
    else:
        db.execute(f"INSERT INTO {table}({table}) VALUES ('integrity-check')")


def check_deeply(db: apsw.Connection, findings: Findings) -> None:
    """Add what `integrity_check` leaves out: full-text content, foreign keys, and valid text."""
    if db.pragma("journal_mode") == "delete":
        db.pragma("journal_mode", "memory")  # An INSERT first corrects an outdated header.
    compared = _with_either_trigram(db, partial(_compare_full_text, db))
    for problem in compared.problems:
        findings.add(problem)
    findings.notes += compared.notes
    tables = [name for (name,) in rows(db, "SELECT name FROM sqlite_schema WHERE type='table'")]
    for name in undefined_full_text(tables):
        findings.add(f"the full-text table {name} is not defined, though its own tables remain")
    for (table,) in rows(db, "SELECT name FROM sqlite_schema WHERE type='table' AND rootpage>0"):
        findings.notes += (*_orphans(db, table), *_undecodable(db, table))


def undefined_full_text(tables: Collection[str]) -> list[str]:
    """As SQLite's `.recover` leaves them. The app can then neither use nor create the table."""
    return [
        owner
        for name in tables
        for last, *others in (("_config", "_data", "_idx"), ("_segdir", "_segments"))
        if (owner := name.removesuffix(last)) not in tables
        if all(owner + ending in tables for ending in others)
    ]


def _compare_full_text(db: apsw.Connection) -> Findings:
    findings = Findings()
    for name, module in virtual_tables(db):
        if module in ("fts3", "fts4", "fts5"):
            try:
                with findings.catching_damage(f"full-text index {name}: "), bounded(db):
                    check_full_text(db, name, module)
            except apsw.ReadOnlyError:
                findings.notes.append(f"{name} is in use, so it was not compared with its content")
            except (apsw.SQLError, apsw.InterruptError) as error:
                findings.notes.append(f"{name} was not compared with its content: {error}")
    return findings


def _orphans(db: apsw.Connection, table: str) -> list[str]:
    try:
        found = db.execute(f"PRAGMA foreign_key_check({identifier(table)})")
        parents = Counter(parent for _, _, parent, _ in found)
    except apsw.SQLError as error:
        return [f"the foreign keys of {table} could not be checked: {error}"]
    return [
        f"foreign key violation: {counted(number, 'row')} of {table} with no parent in {parent}"
        for parent, number in parents.items()
    ]


def _undecodable(db: apsw.Connection, table: str) -> list[str]:
    """SQLite stores any bytes as text, but an app in Python or Rust fails on reading them."""

    def decodes(columns: list[str]) -> bool:
        texts = (f"iif(typeof({c}) = 'text', {c}, 0)" for c in map(identifier, columns))
        try:
            deque(db.execute(f"SELECT {', '.join(texts)} FROM {identifier(table)}"), maxlen=0)
        except UnicodeDecodeError:
            return False
        return True

    columns = [column.name for column in columns_of(db, table) if column.stored]
    with suppress(apsw.SQLError):  # Its key needs a collation that only the app has.
        if columns and not decodes(columns):
            names = ", ".join(column for column in columns if not decodes([column]))
            return [f"{table} holds text that is not valid UTF-8, in {names}; its app may fail"]
    return []
