"""OpenClaw states to run the real command on."""

import hashlib
import json
import os
import signal
import sys
from contextlib import closing
from importlib import import_module

import apsw
import zstandard

from corpora.transcripts import START, conversation, entry, jsonl, line, write_sessions
from storemend.sessionsqlite.agentdb.ownership import lock_paths
from storemend.store import text
from storemend.store.fs import system
from tests.support import NOBODY, storemend

MAIN, OTHER = "agent:main:main", "agent:main:other"
# The parts of OpenClaw's version 23 that a migration meets. `make interop` uses the real one.
VERSION_23 = """
PRAGMA page_size = 1024; PRAGMA journal_mode = wal; PRAGMA user_version = 23;
CREATE TABLE schema_meta (meta_key TEXT PRIMARY KEY, role TEXT, schema_version INT) STRICT;
INSERT INTO schema_meta VALUES ('primary', 'agent', 23);
CREATE TABLE credentials (secret TEXT) STRICT;
INSERT INTO credentials VALUES ('open sesame');
CREATE TABLE session_nodes (
  session_key TEXT PRIMARY KEY, current_session_id TEXT NOT NULL, entry_json TEXT NOT NULL,
  updated_at INT NOT NULL, entry_valid INT NOT NULL DEFAULT 0, status TEXT, created_at INT,
  parent_session_key TEXT, spawned_by TEXT, fork_source_session_key TEXT,
  fork_source_session_id TEXT, fork_source_entry_id TEXT, label TEXT, display_name TEXT,
  category TEXT, pinned_at INT, archived_at INT, last_read_at INT, last_interaction_at INT,
  last_activity_at INT) STRICT;
CREATE TRIGGER doubt_new AFTER INSERT ON session_nodes
  BEGIN UPDATE session_nodes SET entry_valid = 0 WHERE rowid = new.rowid; END;
CREATE TRIGGER doubt_changed AFTER UPDATE OF entry_json ON session_nodes
  BEGIN UPDATE session_nodes SET entry_valid = 0 WHERE rowid = new.rowid; END;
CREATE TABLE session_windows (
  session_id TEXT PRIMARY KEY, session_key TEXT NOT NULL REFERENCES session_nodes,
  created_at INT, updated_at INT, transcript_updated_at INT, transcript_observed_at INT,
  session_scope TEXT, session_entry_provenance INT, acp_owned INT, plugin_owner_id TEXT,
  hook_external_content_source TEXT, started_at INT, ended_at INT, status TEXT, chat_type TEXT,
  channel TEXT, account_id TEXT, model_provider TEXT, model TEXT, agent_harness_id TEXT,
  parent_session_key TEXT, spawned_by TEXT, display_name TEXT) STRICT;
CREATE TABLE transcript_events (
  session_id TEXT REFERENCES session_windows, seq INT, event_json TEXT, created_at INT,
  event_zstd BLOB, event_utf8_bytes INT, PRIMARY KEY (session_id, seq)) STRICT;
CREATE TABLE transcript_event_identities (
  session_id TEXT, event_id TEXT, seq INT, event_type TEXT, parent_id TEXT,
  message_idempotency_key TEXT, created_at INT, PRIMARY KEY (session_id, event_id),
  UNIQUE (session_id, message_idempotency_key),
  FOREIGN KEY (session_id, seq) REFERENCES transcript_events) STRICT;
CREATE TABLE transcript_rewrite_watermarks (
  session_id TEXT PRIMARY KEY, generation TEXT, updated_at INT) STRICT;
CREATE TABLE session_transcript_index_state (session_id TEXT PRIMARY KEY, needs_rebuild INT) STRICT;
CREATE TABLE session_transcript_archives (
  archive_name TEXT, archive_sha256 TEXT, archive_blob BLOB) STRICT;
CREATE TABLE session_transcript_cold_archives (
  session_id TEXT PRIMARY KEY REFERENCES session_windows,
  archive_name TEXT, archive_sha256 TEXT, event_count INT,
  raw_bytes INT, archive_blob BLOB) STRICT;
"""
# By OpenClaw's source: no triggers from 25, derived columns from 26, chunks from 37.
UP_TO_VERSION_45 = """
PRAGMA user_version = 45; UPDATE schema_meta SET schema_version = 45;
DROP TRIGGER doubt_new; DROP TRIGGER doubt_changed;
CREATE TABLE session_canonical_validation_pending (session_key TEXT PRIMARY KEY) STRICT;
CREATE TABLE session_entry_snapshots (
  session_key TEXT REFERENCES session_nodes, field TEXT, value_json TEXT NOT NULL,
  PRIMARY KEY (session_key, field)) STRICT, WITHOUT ROWID;
ALTER TABLE session_nodes ADD session_started_at INT;
ALTER TABLE session_nodes ADD has_optional_references INT NOT NULL DEFAULT 0;
ALTER TABLE transcript_events ADD navigation_type TEXT;
ALTER TABLE transcript_events ADD navigation_custom_type TEXT;
ALTER TABLE transcript_events ADD navigation_display INT NOT NULL DEFAULT 0;
ALTER TABLE transcript_events ADD message_role TEXT;
ALTER TABLE transcript_events ADD navigation_last_type TEXT;
ALTER TABLE transcript_events ADD navigation_last_custom_type TEXT;
CREATE TABLE session_transcript_cold_archive_chunks (
  session_id TEXT REFERENCES session_transcript_cold_archives, chunk_index INT, archive_name TEXT,
  archive_sha256 TEXT, event_count INT, archive_blob BLOB,
  PRIMARY KEY (session_id, chunk_index)) STRICT, WITHOUT ROWID;
"""
DOWN_TO_VERSION_19 = """
PRAGMA user_version = 19; UPDATE schema_meta SET schema_version = 19;
ALTER TABLE transcript_events DROP event_zstd; ALTER TABLE transcript_events DROP event_utf8_bytes;
ALTER TABLE session_nodes DROP last_activity_at; DROP TABLE session_transcript_cold_archives;
"""


class State:
    def __init__(self, path, agent="main"):
        self.path, self.agent = path, agent
        self.sessions = path / "agents" / agent / "sessions"
        self.archive = self.sessions.with_name("session-sqlite-import-archive")
        self.database = self.sessions.with_name("agent") / "openclaw-agent.sqlite"
        self.runs = path / "session-sqlite-migration-runs"

    def write(self, index, files):
        write_sessions(self.path, index, files, self.agent)
        return self

    def with_transcript(self, data):
        """One session, `s`."""
        return self.write({MAIN: entry("s")}, {"s.jsonl": data})

    def with_two_sessions(self):
        files = {f"{name}.jsonl": jsonl(conversation(name, word=f"secret {name}")) for name in "st"}
        return self.write({MAIN: entry("s"), OTHER: entry("t")}, files)

    def words(self, mode, *more):
        return ("session-sqlite", mode, "--state-dir", self.path, *more)

    def run(self, mode, *more, code=0, **options):
        """The first target's JSON report, after checking the exit code."""
        result = storemend(*self.words(mode, "--json", *more), **options)
        assert result.code == code, result.out + result.err
        return result.json["targets"][0] if code < 2 else result.json["error"]

    def interrupt_import(self):
        """Killed with one transcript in the archive."""
        kill = at_archiving("t.jsonl", lambda path: os.kill(os.getpid(), signal.SIGKILL))
        killed = storemend(*self.words("import"), before=kill)
        assert killed.code == -signal.SIGKILL
        return self

    def legacy(self):
        return {path.name: path.read_bytes() for path in self.sessions.iterdir() if path.is_file()}

    def manifest_paths(self):
        return sorted(p for p in self.runs.glob("*.json") if ".failure" not in p.name)

    def edit_manifest(self, change):
        path = self.manifest_paths()[-1]
        document = json.loads(path.read_bytes())
        change(document)
        path.write_text(json.dumps(document))

    def archived(self, name):
        (path,) = self.archive.glob(f"*.{name}.imported-*")
        return path

    def sql(self, statement, *values):
        self.database.parent.mkdir(parents=True, exist_ok=True)
        with closing(apsw.Connection(str(self.database))) as db:
            db.pragma("synchronous", "off")
            return db.execute(statement, values).fetchall()

    def dump(self):
        """Every row of the database, and its schema."""
        schema = self.sql("SELECT type, name, sql FROM sqlite_schema")
        rows = {n: self.sql(f"SELECT * FROM {n}") for kind, n, _ in schema if kind == "table"}
        return schema, rows

    def texts(self, session="s"):
        query = "SELECT event_json FROM transcript_events WHERE session_id = ? ORDER BY seq"
        return [text for (text,) in self.sql(query, session)]

    def shown(self, session="s"):
        return shown(self.texts(session))

    def entries(self):
        table = "session_nodes" if self.sql("PRAGMA user_version") >= [(14,)] else "session_entries"
        return {
            k: json.loads(v) for k, v in self.sql(f"SELECT session_key, entry_json FROM {table}")
        }

    def at_version_23(self):
        self.sql(VERSION_23)
        return self

    def at_version(self, version):
        self.sql(VERSION_23 + {19: DOWN_TO_VERSION_19, 23: "", 45: UP_TO_VERSION_45}[version])
        return self

    def begin_in_sqlite(self, key, events, **fields):
        """A session as the new Gateway stores it."""
        session = events[0]["id"]
        self.sql(
            "INSERT INTO session_nodes (session_key, current_session_id, entry_json, updated_at) "
            "VALUES (?, ?, ?, ?); INSERT INTO session_windows (session_id, session_key) "
            "VALUES (?, ?)",
            *(key, session, json.dumps(entry(session, **fields)), START, session, key),
        )
        self.append(session, *events)

    def append(self, session, *events):
        self.sql(
            "INSERT INTO transcript_events (session_id, seq, event_json, created_at) "
            "SELECT ?1, key + (SELECT count(*) FROM transcript_events WHERE session_id = ?1), "
            "value, 0 FROM json_each(?2)",
            *(session, json.dumps([line(event).decode().strip() for event in events])),
        )

    def compress(self, session, seq):
        data = self.texts(session)[seq].encode()
        self.sql(
            "UPDATE transcript_events SET event_json = NULL, event_zstd = ?, event_utf8_bytes = ? "
            "WHERE session_id = ? AND seq = ?",
            *(zstandard.compress(data), len(data), session, seq),
        )

    def _cold_archive(self, session, rows, as_file):
        """Its path, and its name, hash, number of events and blob."""
        header = {"kind": "header", "version": 1, "sessionId": session, "generation": "g"}
        packed = zstandard.compress(jsonl([header, *({"kind": "event", "row": r} for r in rows)]))
        digest = hashlib.sha256(packed).hexdigest()
        path = self.sessions / "cold" / f"{digest}.jsonl.zst"
        if as_file:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(packed)
        return path, (path.name, digest, len(rows), None if as_file else packed)

    def _rows(self, session):
        return [{"seq": n, "event_json": text} for n, text in enumerate(self.texts(session))]

    def move_to_cold_storage(self, session, *, as_file):
        path, row = self._cold_archive(session, self._rows(session), as_file)
        self.sql(
            "INSERT INTO session_transcript_cold_archives VALUES (?, ?, ?, ?, 100, ?);"
            "DELETE FROM transcript_event_identities WHERE session_id = ?;"
            "DELETE FROM transcript_events WHERE session_id = ?",
            *(session, *row, session, session),
        )
        return path

    def move_to_cold_chunks(self, session, *, as_file):
        """Three events in each, and rows that only point to them. Returns their paths."""
        rows, paths = self._rows(session), []
        for n in range(0, len(rows), 3):
            path, row = self._cold_archive(session, rows[n : n + 3], as_file)
            add = "INSERT INTO session_transcript_cold_archive_chunks VALUES (?, ?, ?, ?, ?, ?)"
            self.sql(add, session, n // 3, *row)
            paths.append(path)
        self.sql(
            "INSERT INTO session_transcript_cold_archives VALUES (?, 'all', '', ?, 100, NULL);"
            "UPDATE transcript_events SET event_json = NULL WHERE session_id = ?",
            *(session, len(rows), session),
        )
        return paths

    def zero_root_page(self, name):
        ((page, size),) = self.sql(
            "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?", name
        )
        with self.database.open("r+b") as file:
            file.seek((page - 1) * size)
            file.write(bytes(size))
        os.utime(self.database, (1, 1))


def shown(texts):
    """What the app shows: the messages on the branch that ends at the tip."""
    events = [json.loads(text) for text in texts][1:]
    by_id = {event["id"]: event for event in events}
    at, said = events[-1].get("targetId", events[-1]["id"]), []
    while at:
        if message := by_id[at].get("message"):
            said.append(message["content"][0]["text"])
        at = by_id[at]["parentId"]
    return said[::-1]


def said(*numbers, word="text"):
    return [f"{word} {n}" for n in numbers or range(1, 7)]


def codes(target):
    return [issue["code"] for issue in target["issues"]]


def changes(target):
    return [(issue["kind"], issue["line"]) for issue in target["issues"]]


def at_archiving(name, act):
    """A `before` for `storemend()` that calls `act(path)` as that file is about to be archived."""

    def hook(event, step):
        if event == "storemend.step" and f".{name}.imported-" in step[-1]:
            act(step[-1])

    return lambda: sys.addaudithook(hook)


def become_nobody():
    """A `before` for `storemend()`. Python itself may lie where only root can read."""
    if os.geteuid() == 0:
        for name in ("ctypes", "psutil", "storemend.store.sql.guard_vfs"):
            import_module(name)
        text.size(0)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


def remove_locks(folder):
    """Of the state folders below this one. One of OpenClaw's locks lies in /tmp itself."""
    for agents in folder.glob("**/agents"):
        for user in {system.user_id(), agents.parent.stat().st_uid}:
            lock_paths(agents.parent, user)[0].unlink(missing_ok=True)
