"""A small chat store, and the states in which SQLite sees less of it than the disk holds."""

from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from tests.stores import make, overwrite, query


@contextmanager
def opened(path):
    """As an app that will be killed has it: nothing is checkpointed."""
    with closing(apsw.Connection(str(path))) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        db.execute("PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=0").fetchall()
        yield db


def talk(db, tag, messages):
    for n in range(messages):
        body = f"{tag}/{n} " + "so it goes " * (3 + n * 7 % 20)
        db.execute("INSERT INTO messages(chat, body) VALUES (?, ?)", (tag, body))


def chat(path, messages=100, tag="a", settings="", counted=True):
    make(
        path,
        f"""{settings}; PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS
        messages(id INTEGER PRIMARY KEY {"AUTOINCREMENT" * counted}, chat TEXT, body TEXT);
        CREATE INDEX IF NOT EXISTS by_chat ON messages(chat)""",
    )
    with closing(apsw.Connection(str(path))) as db, db:
        talk(db, tag, messages)
    return Path(path)


def said(path):
    return {body for (body,) in query(path, "SELECT body FROM messages NOT INDEXED")}


def outdated_wal(path, before=40, after=200, first="", then="", tag="", **how):
    """A whole file, beside the WAL that it had earlier. Returns all that was said."""
    make(chat(path, tag=f"{tag}a", **how), first)
    with opened(path) as db:
        talk(db, f"{tag}b", before)
        wal = Path(f"{path}-wal").read_bytes()
        talk(db, f"{tag}c", after)
        db.execute(f"{then}; PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    everything = said(path)
    Path(f"{path}-shm").unlink(missing_ok=True)
    Path(f"{path}-wal").write_bytes(wal)
    return everything


def stale_header(path, tag="", **how):
    """A file whose front went back to an earlier state. Returns what is still on the disk."""
    front = chat(path, tag=f"{tag}a", **how).read_bytes()
    earlier = said(path)
    everything = said(chat(path, 300, f"{tag}b"))
    overwrite(path, 0, front)
    data = Path(path).read_bytes()
    return earlier | {body for body in everything if body.encode() in data}


def ruined_wal_header(path, tag=""):
    with opened(chat(path, tag=f"{tag}a")) as db:
        talk(db, f"{tag}b", 20)
    everything = said(path)
    Path(f"{path}-shm").unlink(missing_ok=True)
    overwrite(f"{path}-wal", 0, bytes(32))
    return everything
