"""Seeded, healthy stores in the shapes that agent apps keep, aged by edits and deletions."""

import json
import random
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import apsw

_COMMON = (
    "I we the it a to is in and for not run read write test fails passes patch why déjà 日本語 ✓"
)
_ROLES = ("user", "assistant", "tool")


class Writer:
    """Invents ids and prose. The sizes have a long tail, as tool output does."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        rare = ["".join(dice.choices("bcdfglmnprstaeiou", k=7)) for _ in range(500)]
        self._corpus = " ".join(dice.choices(_COMMON.split() * 15 + rare, k=100_000))

    def prose(self, typical, longest=50_000):
        length = min(longest, 5 + round(self.dice.lognormvariate(0, 1.5) * typical))
        start = self.dice.randrange(len(self._corpus) - length)
        return self._corpus[start : start + length]

    def name(self, kind):
        return f"{kind}-{self.dice.randbytes(11).hex()}"

    def turns(self, session):
        for turn in range(self.dice.randrange(12, 88)):
            yield turn, _ROLES[turn % 3], 1_790_000_000_000 + session * 600_000 + turn * 900


class Shape(NamedTuple):
    schema: str
    add_session: Callable[[apsw.Connection, Writer, int], None]
    aging: str


def _chat(db, writer, n):
    session = writer.name("conv")
    db.execute(
        "INSERT INTO sessions(id, title, n) VALUES (?,?,?)", (session, writer.prose(20, 70), n)
    )
    db.executemany(
        "INSERT INTO messages(session_id, role, body, sent) VALUES (?,?,?,?)",
        [(session, role, writer.prose(250), at / 1e3) for _, role, at in writer.turns(n)],
    )
    if n == 3:  # Older rows then store fewer columns than newer ones.
        db.execute("ALTER TABLE messages ADD COLUMN cost REAL NOT NULL DEFAULT 0.5")


def _parts(db, writer, n):
    thread = writer.name("thr")
    db.execute("INSERT INTO thread VALUES (?,?,?)", (thread, n, writer.prose(20, 70)))
    for _, role, at in writer.turns(n):
        turn = writer.name("trn")
        db.execute("INSERT INTO turn VALUES (?,?,?,?)", (turn, thread, at, f'{{"by":"{role}"}}'))
        for _ in range(writer.dice.randrange(1, 4)):
            body = json.dumps({"kind": "text", "text": writer.prose(120)}, ensure_ascii=False)
            db.execute("INSERT INTO piece VALUES (?,?,?,?)", (writer.name("pce"), turn, at, body))


def _events(db, writer, n):
    job = writer.name("job")
    db.execute("INSERT INTO jobs(id, n, about) VALUES (?,?,?)", (job, n, '{"mode":"plan"}'))
    db.executemany(
        "INSERT INTO log VALUES (?,?,?,?,?)",
        [
            (writer.prose(150), job, role, turn, writer.dice.randbytes(20) if turn % 3 else None)
            for turn, role, _ in writer.turns(n)
        ],
    )


def _keys(db, writer, n):
    for turn, _, _ in writer.turns(n):
        table, key = ("cache", f"bubble/{n}/{turn}") if turn % 6 else ("prefs", f"view.{n}.{turn}")
        value = json.dumps({"v": writer.prose(400, 250_000)}).encode()
        db.execute(f"INSERT INTO {table} VALUES (?,?)", (key, value))


SHAPES = {
    # Integer keys, an external-content full-text index, and a counting trigger.
    "chat": Shape(
        """PRAGMA journal_mode=WAL; PRAGMA user_version=7;
        CREATE TABLE sessions(id TEXT PRIMARY KEY, title TEXT, n INTEGER NOT NULL,
          message_count INTEGER NOT NULL DEFAULT 0);
        CREATE TABLE messages(id INTEGER PRIMARY KEY AUTOINCREMENT,
          session_id TEXT NOT NULL REFERENCES sessions(id),
          role TEXT NOT NULL CHECK (role IN ('user', 'assistant', 'tool')), body TEXT, sent REAL);
        CREATE INDEX messages_in_order ON messages(session_id, sent);
        CREATE VIRTUAL TABLE words USING fts5(body, content='messages', content_rowid='id');
        CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
          INSERT INTO words(rowid, body) VALUES (new.id, new.body);
          UPDATE sessions SET message_count = message_count + 1 WHERE id = new.session_id; END;
        CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
          INSERT INTO words(words, rowid, body) VALUES ('delete', old.id, old.body); END;
        CREATE TRIGGER message_edited AFTER UPDATE OF body ON messages BEGIN
          INSERT INTO words(words, rowid, body) VALUES ('delete', old.id, old.body);
          INSERT INTO words(rowid, body) VALUES (new.id, new.body); END;
        CREATE VIEW busiest AS SELECT title FROM sessions ORDER BY message_count DESC;""",
        _chat,
        """UPDATE messages SET body = '(compacted)' WHERE id % 19 = 4;
        DELETE FROM messages WHERE session_id IN (SELECT id FROM sessions WHERE n % 8 = 5);
        DELETE FROM sessions WHERE n % 8 = 5;""",
    ),
    # Text keys, and two tables whose columns have the same types.
    "parts": Shape(
        """PRAGMA journal_mode=WAL;
        CREATE TABLE thread(id TEXT PRIMARY KEY, n INTEGER NOT NULL, title TEXT NOT NULL);
        CREATE TABLE turn(id TEXT PRIMARY KEY, thread_id TEXT NOT NULL REFERENCES thread,
          at INTEGER NOT NULL, data TEXT NOT NULL);
        CREATE TABLE piece(id TEXT PRIMARY KEY, turn_id TEXT NOT NULL REFERENCES turn,
          at INTEGER NOT NULL, data TEXT NOT NULL);
        CREATE INDEX turns_of_thread ON turn(thread_id);
        CREATE INDEX pieces_of_turn ON piece(turn_id);""",
        _parts,
        """UPDATE piece SET data = '{"kind":"gone"}' WHERE rowid % 29 = 7;
        DELETE FROM thread WHERE n % 7 = 2;
        DELETE FROM turn WHERE thread_id NOT IN (SELECT id FROM thread);
        DELETE FROM piece WHERE turn_id NOT IN (SELECT id FROM turn);""",
    ),
    # WITHOUT ROWID, STRICT, a generated column, a partial index and pointer maps.
    "events": Shape(
        """PRAGMA page_size=8192; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL;
        PRAGMA user_version=4; PRAGMA application_id=1936551268;
        CREATE TABLE jobs(id TEXT PRIMARY KEY, mode TEXT AS (about ->> 'mode'),
          n INTEGER NOT NULL UNIQUE, about TEXT NOT NULL CHECK (json_valid(about))) STRICT;
        CREATE TABLE log(line TEXT NOT NULL, job TEXT NOT NULL, role TEXT NOT NULL,
          step INTEGER NOT NULL, hash BLOB, PRIMARY KEY (job, step)) STRICT, WITHOUT ROWID;
        CREATE INDEX hashed ON log(hash) WHERE hash NOT NULL;""",
        _events,
        """DELETE FROM log WHERE job IN (SELECT id FROM jobs WHERE n % 6 = 1);
        DELETE FROM jobs WHERE n % 6 = 1;""",
    ),
    # Two identical key-value tables with large values, under a rollback journal.
    "keys": Shape(
        """PRAGMA user_version=1;
        CREATE TABLE prefs(key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
        CREATE TABLE cache(key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);""",
        _keys,
        """INSERT INTO cache SELECT key, CAST('{"v":null}' AS BLOB) FROM cache WHERE rowid % 13 = 0;
        DELETE FROM cache WHERE key GLOB 'bubble/*7/*';""",
    ),
}


def build(path, shape="chat", sessions=20, seed=1, *, in_wal=False, settings="", changes=""):
    """Write a store. With `in_wal`, it is left as after a crash: its last fifth is in the WAL."""
    path, recipe, writer = Path(path), SHAPES[shape], Writer(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    aged_at = sessions * 4 // 5
    with closing(apsw.Connection(str(path))) as db:
        db.execute(f"PRAGMA synchronous=OFF; PRAGMA secure_delete=OFF; {settings}").fetchall()
        db.execute(recipe.schema + changes).fetchall()
        with db:
            for n in range(aged_at):
                recipe.add_session(db, writer, n)
        db.execute(recipe.aging)
        if in_wal:
            db.execute("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=0").fetchall()
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        for n in range(aged_at, sessions):
            with db:
                recipe.add_session(db, writer, n)
    return path


def fresh_copy(path, target):
    """What the app would make on a fresh start: the same schema, and no rows."""
    with closing(open_immutable(path)) as old, closing(apsw.Connection(str(target))) as new:
        for setting in ("encoding", "user_version", "application_id"):
            new.pragma(setting, old.pragma(setting))
        shadows = "SELECT name FROM pragma_table_list WHERE type = 'shadow'"
        for (sql,) in old.execute(
            "SELECT sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*'"
            f" AND name NOT IN ({shadows})"
        ):
            new.execute(sql)
    return Path(target)


def open_immutable(path):
    """Leaves the file and its folder alone, and so ignores any WAL."""
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return apsw.Connection(f"{Path(path).absolute().as_uri()}?immutable=1", flags=flags)
