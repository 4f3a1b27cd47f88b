"""Small models of four apps' stores: their tables, their second copies, and what they would show.

`shown` is as strict as the app: a message with no parent, or past a broken link, is not shown.
`corpora.bench_apps` asks the real apps.
"""

import hashlib
import json
import random
import sys
from contextlib import closing
from typing import NamedTuple

import apsw

START = 1_767_225_600
_WORDS = [
    "login",
    "token",
    "branch",
    "retry",
    "cache",
    "schema",
    "résumé",
    "数据",
    "build",
    "parser",
    "socket",
]
_TITLES = ("Fix login", "Plan the release", "Flaky tests", "Trip to Lisbon", "Tax return")


def talks(numbers=range(4), turns=10, seed=1):
    """By number, texts that alternate between the user and the model. No two are alike."""
    dice = random.Random(seed)
    return {
        talk: [
            f"<{talk}.{n}> "
            + " ".join(dice.choices(_WORDS, k=dice.choice((20, 90)) if n % 2 else 9))
            for n in range(2 * turns)
        ]
        for talk in numbers
    }


def title(talk):
    return _TITLES[talk % len(_TITLES)] + f" {talk // len(_TITLES) + 1}" * (talk >= len(_TITLES))


def _role(n):
    return "assistant" if n % 2 else "user"


def _put(db, table, **row):
    marks = ", ".join("?" * len(row))
    db.execute(f"INSERT INTO {table}({', '.join(row)}) VALUES ({marks})", tuple(row.values()))


def _grouped(rows):
    view = {}
    for key, text in rows:
        view.setdefault(key, []).append(text)
    return view


_HERMES = """
CREATE TABLE schema_version(version INTEGER NOT NULL); INSERT INTO schema_version VALUES (22);
CREATE TABLE sessions(id TEXT PRIMARY KEY, source TEXT NOT NULL, started_at REAL NOT NULL,
  ended_at REAL, message_count INTEGER DEFAULT 0, title TEXT);
CREATE TABLE messages(id INTEGER PRIMARY KEY AUTOINCREMENT,
  session_id TEXT NOT NULL REFERENCES sessions(id), role TEXT NOT NULL, content TEXT,
  tool_call_id TEXT, tool_calls TEXT, tool_name TEXT, timestamp REAL NOT NULL, reasoning TEXT,
  active INTEGER NOT NULL DEFAULT 1);
CREATE INDEX messages_by_session ON messages(session_id, timestamp);
CREATE VIRTUAL TABLE messages_fts USING fts5(content);
CREATE TRIGGER indexing AFTER INSERT ON messages BEGIN
  INSERT INTO messages_fts(rowid, content) VALUES (new.id, printf('%s %s %s',
    ifnull(new.content, ''), ifnull(new.tool_name, ''), ifnull(new.tool_calls, ''))); END;
CREATE TRIGGER forgetting AFTER DELETE ON messages BEGIN
  DELETE FROM messages_fts WHERE rowid = old.id; END;
"""


def _fill_hermes(db, talk, texts):
    key, start = f"talk_{talk:04}", START + 1000 * talk
    times = {"started_at": start, "ended_at": start + len(texts)}
    _put(db, "sessions", id=key, source="cli", message_count=len(texts), title=title(talk), **times)
    for n, text in enumerate(texts):
        _put(db, "messages", session_id=key, role=_role(n), content=text, timestamp=start + n)


def _show_hermes(db):
    joined = "SELECT s.id, content FROM sessions s JOIN messages m ON session_id = s.id"
    return _grouped(db.execute(f"{joined} WHERE active ORDER BY m.id"))


_LLM = """
CREATE TABLE _llm_migrations(name TEXT PRIMARY KEY, applied_at TEXT);
INSERT INTO _llm_migrations VALUES ('m001', '2026'), ('m002', '2026'), ('m003', '2026');
CREATE TABLE conversations(id TEXT PRIMARY KEY, name TEXT);
CREATE TABLE responses(id TEXT PRIMARY KEY, prompt TEXT, system TEXT, response TEXT,
  conversation_id TEXT REFERENCES conversations, datetime_utc TEXT);
CREATE TABLE fragments(id INTEGER PRIMARY KEY, content TEXT);
CREATE TABLE messages(hash TEXT PRIMARY KEY, parent_hash TEXT REFERENCES messages, role TEXT);
CREATE INDEX messages_by_parent ON messages(parent_hash);
CREATE TABLE parts(id INTEGER PRIMARY KEY, message_hash TEXT REFERENCES messages,
  position INTEGER, type TEXT, text TEXT, payload TEXT, UNIQUE(message_hash, position));
CREATE TABLE part_fragments(part_id INTEGER REFERENCES parts, fragment_id REFERENCES fragments);
CREATE TABLE threads(id TEXT PRIMARY KEY, name TEXT, tip_message_hash TEXT REFERENCES messages,
  datetime_utc TEXT);
CREATE TABLE turns(id TEXT PRIMARY KEY, thread_id TEXT REFERENCES threads,
  parent_message_hash TEXT REFERENCES messages, tip_message_hash TEXT REFERENCES messages,
  model TEXT, datetime_utc TEXT);
CREATE INDEX turns_by_thread ON turns(thread_id);
CREATE TABLE turn_search(id INTEGER PRIMARY KEY, turn_id TEXT UNIQUE REFERENCES turns,
  prompt TEXT, response TEXT);
"""


def _fill_llm(db, talk, texts):
    thread, chain, when = f"01k{talk:04}000{'0' * 16}", [None], f"2026-01-{talk % 28 + 1:02}"
    for n, text in enumerate(texts):
        said = {"parts": [{"text": text, "type": "text"}], "role": _role(n)}
        whole = json.dumps(
            {"message": said, "parent": chain[-1]}, separators=(",", ":"), ensure_ascii=False
        )
        chain.append("b2:" + hashlib.blake2b(whole.encode(), digest_size=16).hexdigest())
        _put(db, "messages", hash=chain[-1], parent_hash=chain[-2], role=_role(n))
        _put(db, "parts", message_hash=chain[-1], position=0, type="text", text=text)
        if n % 2:
            turn = f"01k{talk:04}{n:03}{'0' * 16}"
            ends = {"parent_message_hash": chain[-2], "tip_message_hash": chain[-1]}
            _put(db, "turns", id=turn, thread_id=thread, model="m", datetime_utc=when, **ends)
            _put(db, "turn_search", turn_id=turn, prompt=texts[n - 1], response=text)
    _put(db, "threads", id=thread, name=title(talk), tip_message_hash=chain[-1], datetime_utc=when)


def _show_llm(db):
    if db.execute("SELECT count(*) FROM _llm_migrations").get < 3:
        return {}
    return _grouped(
        db.execute(
            "SELECT thread_id, text FROM turns JOIN threads ON threads.id = thread_id"
            " JOIN messages ON hash IN (parent_message_hash, turns.tip_message_hash)"
            " JOIN parts ON message_hash = hash WHERE role = iif(hash = parent_message_hash,"
            " 'user',"
            " 'assistant') ORDER BY turns.id, role DESC"
        )
    )


_OPENCODE = """
CREATE TABLE migration(id TEXT PRIMARY KEY, time_completed INTEGER NOT NULL);
INSERT INTO migration VALUES ('2026_a', 1), ('2026_b', 1);
CREATE TABLE project(id TEXT PRIMARY KEY, worktree TEXT NOT NULL, time_created INTEGER NOT NULL,
  time_updated INTEGER NOT NULL, sandboxes TEXT NOT NULL);
INSERT INTO project VALUES ('p1', '/code/shop', 1, 1, '[]');
CREATE TABLE session(id TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES project,
  directory TEXT NOT NULL, title TEXT NOT NULL, time_created INTEGER NOT NULL,
  time_updated INTEGER NOT NULL);
CREATE TABLE message(id TEXT PRIMARY KEY, session_id TEXT NOT NULL REFERENCES session,
  time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL, data TEXT NOT NULL);
CREATE INDEX message_by_session ON message(session_id, time_created, id);
CREATE TABLE part(id TEXT PRIMARY KEY, message_id TEXT NOT NULL REFERENCES message,
  session_id TEXT NOT NULL, time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL,
  data TEXT NOT NULL);
CREATE INDEX part_by_message ON part(message_id, id);
CREATE TABLE event_sequence(aggregate_id TEXT PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE event(id TEXT PRIMARY KEY, aggregate_id TEXT NOT NULL REFERENCES event_sequence,
  seq INTEGER NOT NULL, type TEXT NOT NULL, data TEXT NOT NULL, UNIQUE(aggregate_id, seq));
"""


def _fill_opencode(db, talk, texts):
    key, start, events = f"ses_{talk:04}", 1000 * (START + 1000 * talk), []
    facts = {"id": key, "directory": "/code/shop", "title": title(talk)}
    _put(db, "session", project_id="p1", time_created=start, time_updated=start, **facts)
    info = facts | {"projectID": "p1", "time": {"created": start, "updated": start}}
    events.append(("session.created.1", {"info": info}))
    for n, text in enumerate(texts):
        message, part = f"msg_{talk:04}{n:04}", f"prt_{talk:04}{n:04}"
        row = {"session_id": key, "time_created": start + n, "time_updated": start + n}
        info = {"role": _role(n), "time": {"created": start + n}}
        info |= (
            {"parentID": f"msg_{talk:04}{n - 1:04}", "path": {"cwd": "/code/shop"}} if n % 2 else {}
        )
        said = {"type": "text", "text": text}
        _put(db, "message", id=message, data=json.dumps(info, separators=(",", ":")), **row)
        _put(db, "part", id=part, message_id=message, data=json.dumps(said), **row)
        events.append(("message.updated.1", {"info": info | {"id": message, "sessionID": key}}))
        ids = {"id": part, "sessionID": key, "messageID": message}
        events.append(("message.part.updated.1", {"part": said | ids}))
    if talk % 2 == 0:  # An imported session has no events.
        _put(db, "event_sequence", aggregate_id=key, seq=len(events) - 1)
        for seq, (kind, data) in enumerate(events):
            _put(
                db,
                "event",
                id=f"{key}-{seq}",
                aggregate_id=key,
                seq=seq,
                type=kind,
                data=json.dumps(data),
            )


def _show_opencode(db):
    if db.execute("SELECT count(*) FROM migration WHERE time_completed").get < 2:
        return {}
    return _grouped(
        db.execute(
            "SELECT s.id, p.data ->> 'text' FROM project JOIN session s ON project_id = project.id"
            " JOIN message m ON m.session_id = s.id JOIN part p ON message_id = m.id"
            " WHERE directory = '/code/shop' AND project_id = 'p1' ORDER BY m.time_created,"
            " m.id, p.id"
        )
    )


_OPENCLAW = """
PRAGMA user_version = 23;
CREATE TABLE schema_meta(meta_key TEXT NOT NULL PRIMARY KEY, role TEXT NOT NULL,
  schema_version INTEGER NOT NULL, agent_id TEXT) STRICT;
INSERT INTO schema_meta VALUES ('primary', 'agent', 23, 'main');
CREATE TABLE session_nodes(session_key TEXT NOT NULL PRIMARY KEY, current_session_id TEXT NOT NULL,
  entry_json TEXT NOT NULL, entry_valid INTEGER NOT NULL DEFAULT 0, updated_at INTEGER NOT NULL);
CREATE TABLE session_windows(session_id TEXT NOT NULL PRIMARY KEY,
  session_key TEXT NOT NULL REFERENCES session_nodes, created_at INTEGER NOT NULL,
  updated_at INTEGER NOT NULL);
CREATE TABLE transcript_events(session_id TEXT NOT NULL REFERENCES session_windows,
  seq INTEGER NOT NULL, event_json TEXT, created_at INTEGER NOT NULL, event_zstd BLOB,
  PRIMARY KEY(session_id, seq));
CREATE TABLE transcript_event_identities(session_id TEXT NOT NULL, event_id TEXT NOT NULL,
  seq INTEGER NOT NULL, event_type TEXT, parent_id TEXT, created_at INTEGER NOT NULL,
  PRIMARY KEY(session_id, event_id), FOREIGN KEY(session_id, seq) REFERENCES transcript_events);
CREATE VIRTUAL TABLE session_transcript_fts USING fts5(text, session_id UNINDEXED,
  message_id UNINDEXED, role UNINDEXED, timestamp UNINDEXED);
CREATE TABLE session_transcript_fts_rows(id INTEGER PRIMARY KEY, session_id TEXT NOT NULL);
CREATE TRIGGER forgetting AFTER DELETE ON session_transcript_fts_rows BEGIN
  DELETE FROM session_transcript_fts WHERE rowid = OLD.id; END;
"""


def _fill_openclaw(db, talk, texts):
    # Every store's first conversation has the same key.
    session, time = f"s{talk:04}", 1000 * (START + 1000 * talk)
    key = f"agent:main:{talk if db.execute('SELECT 1 FROM session_nodes').get else 'main'}"
    entry = json.dumps({"sessionId": session, "displayName": title(talk)})
    _put(
        db,
        "session_nodes",
        session_key=key,
        current_session_id=session,
        entry_json=entry,
        entry_valid=1,
        updated_at=time,
    )
    _put(
        db, "session_windows", session_id=session, session_key=key, created_at=time, updated_at=time
    )
    events = [{"type": "session", "id": session}]
    for n, text in enumerate(texts):
        said = {"role": _role(n), "content": [{"type": "text", "text": text}]}
        events.append(
            {
                "type": "message",
                "id": f"e{n}",
                "parentId": f"e{n - 1}" if n else None,
                "message": said,
            }
        )
        _put(db, "session_transcript_fts_rows", session_id=session)
        copy = {"text": text, "session_id": session, "message_id": f"e{n}", "role": _role(n)}
        _put(db, "session_transcript_fts", rowid=db.last_insert_rowid(), timestamp=time, **copy)
    for seq, event in enumerate(events):
        place = {"session_id": session, "seq": seq, "created_at": time}
        _put(db, "transcript_events", event_json=json.dumps(event), **place)
        link = {
            "event_id": event["id"],
            "event_type": event["type"],
            "parent_id": event.get("parentId"),
        }
        _put(db, "transcript_event_identities", **link, **place)


def _show_openclaw(db):
    recorded = db.execute("SELECT schema_version FROM schema_meta").get
    if db.pragma("foreign_key_check") or not db.pragma("user_version") == recorded == 23:
        return {}
    view = {}
    for (session,) in db.execute(
        "SELECT current_session_id FROM session_nodes WHERE entry_valid"
    ).fetchall():
        stored = db.execute(
            "SELECT event_json FROM transcript_events WHERE session_id = ? ORDER BY seq", (session,)
        )
        events = {event["id"]: event for (text,) in stored if (event := json.loads(text))}
        event, view[session] = next(reversed(events.values()), None), []
        while event:
            view[session][:0] = [
                block["text"] for block in event.get("message", {}).get("content", ())
            ]
            event = events.get(event.get("parentId"))
    return view


CONFIG = {"darwin": "Library/Application Support", "win32": "AppData/Roaming"}.get(
    sys.platform, ".config"
)


class Model(NamedTuple):
    place: str
    schema: str
    fill: object
    show: object

    def build(self, home, conversations):
        """Also adds to a store that is there."""
        (path := home / self.place).parent.mkdir(parents=True, exist_ok=True)
        with closing(apsw.Connection(str(path))) as db:
            db.execute("PRAGMA page_size = 1024; PRAGMA synchronous = OFF")
            with db:
                if not db.execute("SELECT count(*) FROM sqlite_schema").get:
                    db.execute(self.schema)
                for talk, texts in conversations.items():
                    self.fill(db, talk, texts)
        return path

    def shown(self, path):
        """By conversation, its texts in order."""
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as db:
            return self.show(db)


MODELS = {
    "hermes": Model(".hermes/state.db", _HERMES, _fill_hermes, _show_hermes),
    "llm": Model(f"{CONFIG}/io.datasette.llm/logs.db", _LLM, _fill_llm, _show_llm),
    "opencode": Model(
        ".local/share/opencode/opencode.db", _OPENCODE, _fill_opencode, _show_opencode
    ),
    "openclaw": Model(
        ".openclaw/agents/main/agent/openclaw-agent.sqlite",
        _OPENCLAW,
        _fill_openclaw,
        _show_openclaw,
    ),
}
