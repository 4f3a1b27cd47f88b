"""Transcripts as Codex, pi and Claude Code write them, and ways to damage them."""

import codecs
import json
import re
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from .transcripts import START, stamp

APPS = ("pi", "claude", "codex")
LINKS = {"pi": ("id", "parentId"), "claude": ("uuid", "parentUuid")}
STATE, PROJECTION = ".codex/state_5.sqlite", ".codex/thread_history_1.sqlite"
MARK = re.compile(r"(?:\b|(?<=\\n))[ucra]\d+x\b")
"""Each text starts with one: user, call, result or answer, and the number of the turn."""
_SCHEMAS = {
    STATE: """CREATE TABLE threads(id PRIMARY KEY, rollout_path, cwd, title, name);
        CREATE TABLE backfill_state(id, status, last_watermark);
        INSERT INTO backfill_state VALUES (1, 'complete', 'x');""",
    PROJECTION: """CREATE TABLE thread_items(thread_id, rollout_ordinal, created_at_ms, item_json);
        CREATE TABLE thread_turns(thread_id, rollout_ordinal, rollout_byte_offset,
            rollout_end_ordinal, rollout_end_byte_offset);
        CREATE TABLE thread_history_projection_state(thread_id PRIMARY KEY,
            next_rollout_byte_offset, next_rollout_ordinal);""",
}


def line_of(record):
    return json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def query(store, sql, *values):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        return db.execute(sql, values).fetchall()


class Talk:
    """One conversation, to which turns are added. `tip` is what the next record follows."""

    def __init__(self, app, home, number=1, parent=None):
        self.app, self.home, self.id = app, Path(home), str(uuid.UUID(int=number << 96, version=4))
        self.records, self.tip, self.folder = [], None, str(self.home / "my-project")
        self.first = parent.first + len(parent.records) if parent else 0
        head = {"id": self.id, "timestamp": stamp(START), "cwd": self.folder}
        if app == "pi":
            self.records.append({"type": "session", "version": 3, **head})
        elif app == "codex":
            base = parent and {
                "thread_id": parent.id,
                "end_ordinal_exclusive": self.first,
                "end_byte_offset": len(parent.data),
            }
            head |= {"source": "cli", "history_mode": "paginated", "history_base": base}
            self.add(type="session_meta", payload=head)

    @property
    def path(self):
        dashed = re.sub(r"[/\\:]", "-", self.folder.removeprefix("/"))
        places = {
            "pi": f".pi/agent/sessions/--{dashed}--/2026-05-28T20-26-40-000Z_{self.id}.jsonl",
            "claude": f".claude/projects/-{dashed}/{self.id}.jsonl",
            "codex": f".codex/sessions/2026/05/28/rollout-2026-05-28T20-26-40-{self.id}.jsonl",
        }
        return self.home / places[self.app]

    @property
    def lines(self):
        return list(map(line_of, self.records))

    @property
    def data(self):
        return b"".join(self.lines)

    def add(self, **record):
        count = len(self.records)
        own, time = f"{self.id[:8]}-{count:04}", stamp(START + 60_000 * (self.first + count))
        frames = {
            "pi": {"type": "", "id": own, "parentId": self.tip, "timestamp": time},
            "claude": {"parentUuid": self.tip, **record, "uuid": own, "timestamp": time},
            "codex": {"timestamp": time, "ordinal": self.first + count},
        }
        setting = {"sessionId": self.id, "cwd": self.folder} if self.app == "claude" else {}
        self.records.append(frames[self.app] | record | setting)
        self.tip = own
        return own

    def say(self, mark, filler=""):
        text, call = f'{mark} café {{"type":"message"}}{filler}', f"call_{mark[1:-1]}"
        getattr(self, f"_say_in_{self.app}")(mark[0], text, call)
        return self.tip

    def _say_in_pi(self, kind, text, call):
        said = {"role": "user" if kind == "u" else "assistant"}
        said["content"] = [{"type": "text", "text": text}]
        if kind == "c":
            said["content"] = [{"type": "toolCall", "id": call, "name": "sh", "arguments": [text]}]
        elif kind == "r":
            said |= {"role": "toolResult", "toolCallId": call, "toolName": "sh"}
        self.add(type="message", message=said)

    def _say_in_claude(self, kind, text, call):
        blocks = {
            "c": {"type": "tool_use", "id": call, "name": "sh", "input": {"run": text}},
            "r": {"type": "tool_result", "tool_use_id": call, "content": text},
        }
        role = "user" if kind in "ur" else "assistant"
        said = {"role": role, "content": [blocks.get(kind, {"type": "text", "text": text})]}
        reply = {"id": f"msg_{kind}{call.partition('00')[0]}"} if role == "assistant" else {}
        self.add(type=role, message=said | reply)

    def _say_in_codex(self, kind, text, call):
        role, shown = ("user", "UserMessage") if kind == "u" else ("assistant", "AgentMessage")
        items = {
            "c": {"type": "function_call", "name": "sh", "arguments": text, "call_id": call},
            "r": {"type": "function_call_output", "call_id": call, "output": text},
        }
        content = [{"type": "text", "text": text}]
        block = {"type": "input_text" if kind == "u" else "output_text", "text": text}
        said = {"type": "message", "role": role, "content": [block]}
        self.add(type="response_item", payload=items.get(kind, said))
        if kind in "ua":
            self._event("item_completed", item={"type": shown, "content": content})

    def _event(self, kind, **more):
        if self.app == "codex":
            self.add(type="event_msg", payload={"type": kind, **more})

    def turns(self, *numbers, filler=""):
        for number in numbers:
            self._event("task_started")
            for kind in "ucra":
                self.say(f"{kind}{number}x", filler * (kind == "r"))
            self._event("task_complete")
        return self

    def save(self, data=None):
        """Codex's stores describe the sound file, whatever `data` is saved in its place."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(self.data if data is None else data)
        for name, schema in _SCHEMAS.items() if self.app == "codex" else ():
            is_new = not (self.home / name).exists()
            with closing(sqlite3.connect(self.home / name)) as db, db:
                db.executescript("PRAGMA synchronous=OFF;" + schema * is_new)
                for table, *row in self._thread() if name == STATE else self._projection():
                    db.execute(f"INSERT INTO {table} VALUES (?{',?' * len(row)})", [self.id, *row])
        return self

    def _thread(self):
        yield "threads", str(self.path), self.folder, "", None

    def _projection(self):
        end, start = 0, ()
        for record, line in zip(self.records, self.lines, strict=True):
            number, body = record["ordinal"], record["payload"]
            if body.get("type") == "task_started":
                start = number, end
            end += len(line)
            if body.get("type") == "task_complete":
                yield "thread_turns", *start, number, end
            elif item := body.get("item"):
                shown = {"type": "agentMessage", "text": item["content"][0]["text"]}
                yield "thread_items", number, START + 60_000 * number, json.dumps(shown)
        yield "thread_history_projection_state", end, number + 1


def find(lines, mark):
    """The line by which the model gets that text."""
    return next(n for n, line in enumerate(lines) if mark in marks_in(line))


def marks_in(line):
    record = json.loads(line)
    is_said = record["type"] in ("message", "user", "assistant", "response_item")
    said = record.get("message") or record.get("payload")
    return MARK.findall(json.dumps(said)) if is_said else []


def _changed(line, **changes):
    return line_of({k: v for k, v in (json.loads(line) | changes).items() if v is not ...})


def _renumbered(lines, at, change):
    later = range(at, len(lines))
    return {n: _changed(lines[n], ordinal=change(json.loads(lines[n])["ordinal"])) for n in later}


def damage(app, lines, kind, turn):
    """Returns the file's bytes, and the marks of the texts that went with it."""
    u, c, r, a = (find(lines, f"{role}{turn}x") for role in "ucra")
    key, link = LINKS.get(app, ("", ""))
    end = next((n for n in range(a, len(lines)) if b'"task_complete"' in lines[n]), a)
    every = dict(enumerate(lines))
    ways = {
        "joined": lambda: ({u: lines[u][:-1]}, []),
        "torn-joined": lambda: ({a: lines[a][:70]}, [a]),
        "nuls-before": lambda: ({u: bytes(512) + lines[u]}, []),
        "nuls-over": lambda: ({u: bytes(len(lines[u]))}, [u]),
        "call-lost": lambda: ({c: b""}, [c]),
        "cut-short": lambda: (
            {n: lines[n][: 70 * (n == a)] for n in range(a, len(lines))},
            range(a, len(lines)),
        ),
        "bad-bytes": lambda: ({u: lines[u].replace("é".encode(), b"\xff\xfe")}, []),
        "surrogate": lambda: ({u: lines[u].replace("é".encode(), rb"\ud83d")}, []),
        "spread": lambda: ({u: json.dumps(json.loads(lines[u]), indent=2).encode() + b"\n"}, []),
        "notepad": lambda: (
            {0: codecs.BOM_UTF8 + b"".join(lines).replace(b"\n", b"\r\n")[:-2]},
            [],
        ),
        "utf-16": lambda: (
            {0: b"".join(lines).decode().replace("\n", "\r\n").encode("utf-16")},
            [],
        ),
        "unended": lambda: ({len(lines) - 1: lines[-1][:-1]}, []),
        "crlf": lambda: ({n: line[:-1] + b"\r\n" for n, line in every.items()}, []),
        "line-lost": lambda: ({a: b""}, [a]),
        "result-lost": lambda: ({r: b""}, [r]),
        "phantom": lambda: ({u: _changed(lines[u], **{link: "never-written"})}, []),
        "loop": lambda: ({u: _changed(lines[u], **{link: json.loads(lines[a])[key]})}, []),
        "header-torn": lambda: ({0: lines[0][:40] + b"\n"}, []),
        "foreign-last": lambda: ({len(lines): b'{"type":"marker"}\n'}, []),
        "end-zeroed": lambda: ({end: bytes(len(lines[end]))}, []),
        "twice": lambda: ({c: lines[c] * 2}, []),
        "falling": lambda: (_renumbered(lines, u, lambda n: max(1, n - 7)), []),
        "unnumbered": lambda: (_renumbered(lines, u, lambda n: ...), []),
    }
    changes, lost = ways[kind]()
    data = b"".join((changes if kind in ("notepad", "utf-16") else every | changes).values())
    if app == "codex" and kind in ("torn-joined", "nuls-over"):
        lost = []  # The copy for the screen is whole.
    return data, {mark for n in lost for mark in marks_in(lines[n])}


_OF_ANY = "joined torn-joined nuls-before nuls-over call-lost cut-short bad-bytes surrogate spread"
_OF_TREES = "line-lost result-lost phantom loop"
DAMAGE = {
    "pi": f"{_OF_ANY} utf-16 notepad {_OF_TREES} header-torn foreign-last".split(),
    "claude": f"{_OF_ANY} utf-16 {_OF_TREES}".split(),
    "codex": f"{_OF_ANY} utf-16 notepad header-torn twice falling unnumbered".split(),
}
