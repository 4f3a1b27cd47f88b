"""Drive fresh installs of five apps in a scratch home, against a stand-in model on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from . import interop_openclaw, transcripts

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "storemend-peers"
QUESTION = re.compile(r"<\d+\.\d+>")


class Model(BaseHTTPRequestHandler):
    """Answers the last question that it knows, in OpenAI's two streaming formats."""

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.prompts.append(json.dumps(json.loads(sent), ensure_ascii=False))
        answer = self.server.answers.get(
            (QUESTION.findall(self.server.prompts[-1]) or [""])[-1], "noted"
        )
        if self.path.endswith("responses"):
            item = {
                "type": "message",
                "role": "assistant",
                "id": "m",
                "content": [{"type": "output_text", "text": answer}],
            }
            events = [
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "r"}},
            ]
        else:
            deltas = (({"role": "assistant", "content": answer}, None), ({}, "stop"))
            events = [
                {
                    "id": "1",
                    "object": "chat.completion.chunk",
                    "created": 1,
                    "model": "m",
                    "choices": [{"index": 0, "delta": delta, "finish_reason": end}],
                }
                for delta, end in deltas
            ]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(
            "".join(f"data: {json.dumps(e)}\n\n" for e in events).encode() + b"data: [DONE]\n\n"
        )

    def log_message(self, *arguments):
        pass


def start_model():
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    model.prompts, model.answers = [], {}
    threading.Thread(target=model.serve_forever, daemon=True).start()
    return model


def _texts(value):
    if isinstance(value, dict | list):
        return [
            t
            for inner in (value.values() if isinstance(value, dict) else value)
            for t in _texts(inner)
        ]
    return [value] if isinstance(value, str) else []


class App:
    """`show` gives texts by conversation. `go_on` adds a turn, and returns what the model got."""

    name = package = store = ""
    tables = ()

    def __init__(self, home, model):
        self.home, self.model, self.programs = home, model, self.install()
        self.address = f"http://127.0.0.1:{model.server_port}/v1"
        self.environment = {
            "HOME": str(home),
            "PATH": f"{self.programs}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        (home / "project").mkdir(parents=True, exist_ok=True)

    @classmethod
    def install(cls):
        folder = CACHE / re.sub(r"[^\w.]+", "-", cls.package).strip("-")
        if (program := folder / "bin" / cls.name).exists():
            return program.parent
        if "==" in cls.package:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "-q", cls.package], check=True)
        else:
            subprocess.run(
                ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, cls.package],
                check=True,
            )
            native = max(
                (p for p in sorted(folder.rglob(cls.name)) if p.is_file() and "musl" not in str(p)),
                key=lambda p: p.stat().st_size,
            )
            program.parent.mkdir(exist_ok=True)
            program.symlink_to(native)
        return program.parent

    def start(self, *words, **options):
        streams = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        return subprocess.Popen(
            words, cwd=self.home / "project", env=self.environment, text=True, **streams, **options
        )

    def run(self, *words, given=""):
        return self.start(*words).communicate(given, timeout=300)[0]

    def write(self, place, text):
        (self.home / place).parent.mkdir(parents=True, exist_ok=True)
        (self.home / place).write_text(text)


class Hermes(App):
    name, package, store = "hermes", "hermes-agent==0.19.0", ".hermes/state.db"
    tables = ("messages", "sessions", "schema_version")

    def script(self, code, given=None):
        start = (
            "import json, sys, hermes_state\ndb, given = hermes_state.SessionDB(),"
            " json.load(sys.stdin)\n"
        )
        return self.run("python", "-c", f"{start}{code}\ndb.close()", given=json.dumps(given))

    def fill(self, talks):
        self.script(
            "for talk, texts in given.items():\n"
            " db.create_session(f'talk_{talk}', 'cli')\n"
            " for n, text in enumerate(texts): db.append_message(f'talk_{talk}', ('user',"
            " 'assistant')[n % 2], text)\n"
            " db.end_session(f'talk_{talk}', 'cli_close')",
            talks,
        )

    def show(self):
        lines = self.run("hermes", "sessions", "export", "-").splitlines()
        return {
            s["id"]: _texts([m["content"] for m in s["messages"]])
            for s in map(json.loads, filter(lambda line: line.startswith("{"), lines))
        }

    def search(self, word):
        return self.script("print(db.search_messages(given))", word)

    def go_on(self, key, text):
        code = (
            "db.append_message(given[0], 'user',"
            " given[1])\nprint(db.get_messages_as_conversation(given[0]))"
        )
        return self.script(code, [key, text])


class Llm(App):
    name, package, store = "llm", "llm==0.36", ".config/io.datasette.llm/logs.db"
    tables = ("parts", "turns", "messages")

    def fill(self, talks):
        settings = f"- {{model_id: m, model_name: m, api_base: '{self.address}'}}"
        self.write(".config/io.datasette.llm/extra-openai-models.yaml", settings)
        for texts in talks.values():
            self.run("llm", "chat", "-m", "m", given="\n".join([*texts[::2], "exit\n"]))

    def show(self):
        view = {}
        for turn in json.loads(self.run("llm", "logs", "-n", "0", "--json") or "[]"):
            view.setdefault(turn["conversation_id"], []).extend(
                _texts([turn["prompt"], turn["response"]])
            )
        return view

    def search(self, word):
        return self.run("llm", "logs", "-q", word)

    def go_on(self, key, text):
        self.run("llm", "--cid", key, "-m", "m", text)
        return self.model.prompts[-1]


class Opencode(App):
    name, package, store = "opencode", "opencode-ai@1.19.5", ".local/share/opencode/opencode.db"
    tables = ("part", "message", "session")

    @contextmanager
    def serving(self):
        switches = "DISABLE_MODELS_FETCH DISABLE_AUTOUPDATE DISABLE_DEFAULT_PLUGINS PURE"
        self.environment |= {f"OPENCODE_{switch}": "1" for switch in switches.split()}
        with self.start("opencode", "serve", "--port", "0") as server:
            addresses = (
                word
                for line in server.stdout
                for word in line.split()
                if word.startswith("http://127.0.0.1")
            )
            address = next(addresses, None)

            def call(route, body=None):
                asked = urllib.request.Request(
                    f"{address}{route}",
                    body and json.dumps(body).encode(),
                    {"content-type": "application/json"},
                )
                try:
                    return json.load(urllib.request.urlopen(asked, timeout=120))
                except OSError:
                    return []

            try:
                yield call if address else lambda *_: []
            finally:
                server.kill()

    def fill(self, talks):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.address},
            "models": {"m": {}},
        }
        self.write(
            ".config/opencode/opencode.json",
            json.dumps({"provider": {"mock": provider}, "model": "mock/m"}),
        )
        with self.serving() as call:
            for talk, texts in talks.items():
                key = call("/session", {"title": f"Talk {talk} {texts[0].split()[1]}"})["id"]
                for text in texts[::2]:
                    call(f"/session/{key}/message", {"parts": [{"type": "text", "text": text}]})

    def show(self):
        with self.serving() as call:
            return {
                s["id"]: _texts([m["parts"] for m in call(f"/session/{s['id']}/message")])
                for s in call("/session")
            }

    def search(self, word):
        """It searches titles alone."""
        with self.serving() as call:
            return json.dumps(call(f"/session?search={word}"))

    def go_on(self, key, text):
        with self.serving() as call:
            call(f"/session/{key}/message", {"parts": [{"type": "text", "text": text}]})
        return self.model.prompts[-1]


class Codex(App):
    name, package, store = "codex", "@openai/codex@0.177.3", ".codex/thread_history_1.sqlite"
    tables = ("thread_items", "thread_turns", "_sqlx_migrations")

    @contextmanager
    def serving(self):
        with self.start("codex", "app-server", bufsize=1) as server:
            numbers, replies = count(), map(json.loads, server.stdout)

            def call(method, until=None, **params):
                number = next(numbers)
                print(
                    json.dumps({"id": number, "method": method, "params": params}),
                    file=server.stdin,
                )
                result = next((r for r in replies if r.get("id") == number), {}).get("result", {})
                if until and result:
                    next(r for r in replies if r.get("method") == until)
                return result

            call(
                "initialize",
                clientInfo={"name": "bench", "version": "1"},
                capabilities={"experimentalApi": True},
            )
            yield call

    def fill(self, talks):
        off = "".join(f"{name} = false\n" for name in ("apps", "plugins", "daemon_auto_start"))
        self.write(
            ".codex/config.toml",
            f'model = "m"\nmodel_provider = "mock"\n[analytics]\nenabled = false\n[features]\n{off}'
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{self.address}"\n',
        )
        with self.serving() as call:
            for texts in talks.values():
                key = call("thread/start", historyMode="paginated")["thread"]["id"]
                for text in texts[::2]:
                    call(
                        "turn/start",
                        "turn/completed",
                        threadId=key,
                        input=[{"type": "text", "text": text}],
                    )

    def show(self):
        with self.serving() as call:
            view = {}
            for key in (thread["id"] for thread in call("thread/list", limit=100).get("data", ())):
                call("thread/resume", threadId=key, excludeTurns=True)
                view[key] = _texts(
                    call("thread/turns/list", threadId=key, limit=100, sortDirection="asc")
                )
            return view

    def search(self, word):
        with self.serving() as call:
            return json.dumps(call("thread/list", searchTerm=word))

    def go_on(self, key, text):
        with self.serving() as call:
            call("thread/resume", threadId=key, excludeTurns=True)
            call(
                "turn/start", "turn/completed", threadId=key, input=[{"type": "text", "text": text}]
            )
        return self.model.prompts[-1]


class OpenClaw(App):
    name, store = "openclaw", ".openclaw/agents/main/agent/openclaw-agent.sqlite"
    tables = ("transcript_events", "session_windows", "schema_meta")

    @classmethod
    def install(cls):
        return interop_openclaw.install(interop_openclaw.NEW).parent

    @contextmanager
    def serving(self):
        gateway = interop_openclaw.OpenClaw(interop_openclaw.NEW, self.home / ".openclaw")
        with gateway.serving():
            yield gateway

    def fill(self, talks):
        """By its own import, of which no archive is left to fall back on."""
        folder, index = self.home / ".openclaw/agents/main/sessions", {}
        folder.mkdir(parents=True, exist_ok=True)
        for talk, texts in talks.items():
            events = [transcripts.header(key := f"talk-{talk}")]
            for n, text in enumerate(texts):
                events.append(
                    transcripts.message(
                        f"e{n}", f"e{n - 1}" if n else None, text, ("user", "assistant")[n % 2]
                    )
                )
            (folder / f"{key}.jsonl").write_bytes(transcripts.jsonl(events))
            index[f"agent:main:{key}"] = transcripts.entry(key)
        (folder / "sessions.json").write_text(json.dumps(index))
        interop_openclaw.OpenClaw(interop_openclaw.NEW, self.home / ".openclaw").run(
            "doctor", "--session-sqlite", "import"
        )
        shutil.rmtree(folder.parent / "session-sqlite-import-archive")
        shutil.rmtree(self.home / ".openclaw/session-sqlite-migration-runs")
        self.search("x")

    def show(self):
        try:
            with self.serving() as gateway:
                keys = sorted(set(re.findall(r'"key": "([^"]+)"', gateway.call("sessions.list"))))
                return {
                    key: _texts(
                        json.JSONDecoder().raw_decode(gateway.history(key))[0].get("messages")
                    )
                    for key in keys
                }
        except RuntimeError:  # The Gateway did not start.
            return {}

    def search(self, word):
        with self.serving() as gateway:
            return gateway.search(word)

    def go_on(self, key, text):
        with self.serving() as gateway:
            return gateway.say(key, text)


APPS = {app.name: app for app in (Hermes, Llm, Opencode, Codex, OpenClaw)}
