"""Have real Codex, pi and Claude Code resume damaged transcripts, before and after a repair.

python -m corpora.interop_transcripts [--apps pi,claude,codex] [--only REGEX]
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from itertools import count
from pathlib import Path

from . import real_apps
from .agent_transcripts import DAMAGE, MARK, damage
from .interop_openclaw import leave_the_network
from .transcripts import START, stamp

TURNS, HIT = 5, 3
STOREMEND = Path(sys.executable).with_name("storemend")


class Model(real_apps.Model):
    """Answers each question with a tool call and then with words, as OpenAI or Anthropic would."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        said = asked.get("input") or asked.get("messages")
        self.server.prompts.append(said)
        last = (MARK.findall(json.dumps(said)) or ["a0x"])[-1]
        turn, calls = last[1:-1], last[0] == "u" and last != "u9x" and not self.server.summing
        # The result's mark is not in the command, so that each record holds one alone.
        run = f"echo q{turn}x | tr q r # c{turn}x" if calls else None
        text = "A summary." if self.server.summing else f"a{turn}x café"
        number = len(self.server.prompts)
        reply = _as_openai if self.path.endswith("responses") else _as_anthropic
        events = reply(number, text, run, asked)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.writelines(
            f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events
        )


def _as_openai(number, text, run, asked):
    item = {"type": "message", "role": "assistant", "id": f"msg_{number}"}
    item["content"] = [{"type": "output_text", "text": text}]
    if run:
        item = {"type": "function_call", "name": "exec_command", "call_id": f"call_{number}"}
        item["arguments"] = json.dumps({"cmd": run, "login": False})
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}"}},
    ]


def _as_anthropic(number, text, run, asked):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if run:
        tool = next(t["name"] for t in asked["tools"] if t["name"].lower() == "bash")
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": run})}
    usage = {"input_tokens": 10, "output_tokens": 5}
    start = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m"}
    end = {"stop_reason": "tool_use" if run else "end_turn"}
    return [
        {"type": "message_start", "message": start | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


class Pi(real_apps.App):
    name, package = "pi", "@earendil-works/pi-coding-agent@1.10.0"
    pattern = ".pi/agent/sessions/*/*.jsonl"

    @classmethod
    def install(cls):
        """It needs a newer Node than some systems have: that of `make interop` comes first."""
        folder = real_apps.CACHE / "pi-1.10.0"
        if not (folder / "node_modules/.bin/pi").exists():
            npm = ["npm", "install", "--silent", "--ignore-scripts", "--prefix"]
            subprocess.run([*npm, folder, cls.package], check=True)
        node = Path(shutil.which("node")).parent
        return f"{folder / 'node_modules/.bin'}:{real_apps.CACHE / 'node/bin'}:{node}"

    def begin(self):
        provider = {"baseUrl": self.address[:-3], "api": "anthropic-messages", "apiKey": "dummy"}
        provider["models"] = [{"id": "m"}]
        self.write(".pi/agent/models.json", json.dumps({"providers": {"mock": provider}}))
        settings = {"defaultProvider": "mock", "defaultModel": "m"}
        settings["compaction"] = {"keepRecentTokens": 50}
        self.write(".pi/agent/settings.json", json.dumps(settings))
        # A loop of parents would have it take all the memory there is.
        self.environment |= {"PI_OFFLINE": "1", "NODE_OPTIONS": "--max-old-space-size=300"}

    def ask(self, text):
        self.run("pi", "--continue", "--print", text)

    def compact(self):
        with self.start("pi", "--continue", "--mode", "rpc") as pi:
            print('{"type": "compact"}', file=pi.stdin, flush=True)
            assert next(r for r in map(json.loads, pi.stdout) if r["type"] == "response")["success"]


class Claude(real_apps.App):
    name, package = "claude", "@anthropic-ai/claude-code@2.1.358"
    pattern = ".claude/projects/*/*.jsonl"

    def begin(self):
        self.environment |= {
            "ANTHROPIC_BASE_URL": self.address[:-3],
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def ask(self, text):
        resume = [f"--resume={path.stem}" for path in self.home.glob(self.pattern)]
        self.run("claude", "--print", text, "--model=m", "--allowedTools=Bash", *resume[:1])

    def compact(self):
        self.ask("/compact")

    @contextmanager
    def holding(self):
        resume = f"--resume={next(self.home.glob(self.pattern)).stem}"
        streams = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        with self.start("claude", "--print", "--model=m", resume, *streams) as claude:
            said = {"type": "user", "message": {"role": "user", "content": "u9x"}}
            print(json.dumps(said), file=claude.stdin, flush=True)
            next(r for r in map(json.loads, claude.stdout) if r["type"] == "result")
            yield
            claude.communicate()


class Codex(real_apps.Codex):
    pattern = ".codex/sessions/*/*/*/*.jsonl"
    thread = shown = None

    def begin(self):
        self.fill({})

    def ask(self, text):
        with self.serving() as call:
            free = {"sandbox": "danger-full-access", "approvalPolicy": "never"}
            if self.thread:
                call("thread/resume", threadId=self.thread, excludeTurns=True, **free)
            else:
                self.thread = call("thread/start", historyMode="paginated", **free)["thread"]["id"]
            given = [{"type": "text", "text": text}]
            call("turn/start", "turn/completed", threadId=self.thread, input=given)
            turns = call("thread/turns/list", threadId=self.thread, limit=99, itemsView="full")
            self.shown = set(MARK.findall(json.dumps(turns)))

    def compact(self):
        with self.serving() as call:
            call("thread/resume", threadId=self.thread, excludeTurns=True)
            assert call("thread/compact/start", threadId=self.thread) == {}
            call("thread/read", "turn/completed", threadId=self.thread)

    @contextmanager
    def holding(self):
        with self.serving() as call:
            call("thread/resume", threadId=self.thread, excludeTurns=True)
            yield

    def fork(self):
        with self.serving() as call:
            self.thread = call("thread/fork", threadId=self.thread, excludeTurns=True)["thread"][
                "id"
            ]


def _is_paired(prompt):
    """Whether every result follows its call, and every call has one."""
    text = json.dumps(prompt)
    ids = re.findall(r'"(?:call_id|tool_use_id|id)": "((?:call|toolu)_\d+)"', text)
    return all(ids.count(each) == 2 for each in ids)


class Scene:
    """A home that a real app has filled, and that each case starts from."""

    def __init__(self, kind, model, folder, shape):
        self.app, self.model, self.copy = kind(folder / "home", model), model, folder / "copy"
        app, self.parent = self.app, None
        app.begin()
        for turn in range(1, TURNS + 1):
            app.ask(f"u{turn}x café")
            if turn == HIT + 1 and shape == "compacted":
                model.summing = True
                app.compact()
                model.summing = False
            if turn == 1:
                (self.path,) = app.home.glob(app.pattern)
            if turn == HIT + 1 and shape == "forked":
                self.parent = app.thread
                app.fork()
        self.lines = self.path.read_bytes().splitlines(keepends=True)
        if kind is Claude:  # It bridges a gap by itself where the times are seconds apart.
            times = (f'"timestamp":"{stamp(START + 60_000 * n)}"'.encode() for n in count())
            self.lines = [re.sub(rb'"timestamp":"[^"]+"', next(times), x) for x in self.lines]
            self.path.write_bytes(b"".join(self.lines))
        shutil.copytree(app.home, self.copy, symlinks=True)
        assert self.storemend("doctor", "--deep") == 0, "the doctor fails a healthy home"
        self.sent, self.shown, _ = self.resume()

    def storemend(self, *words):
        environment = {"HOME": str(self.app.home), "PATH": "/usr/bin:/bin"}
        done = subprocess.run(
            [STOREMEND, *words], env=environment, cwd=self.app.home, capture_output=True, text=True
        )
        self.said = done.stdout
        return done.returncode

    def lay(self, data):
        shutil.rmtree(self.app.home)
        shutil.copytree(self.copy, self.app.home, symlinks=True)
        self.path.write_bytes(data)

    def resume(self):
        before = len(self.model.prompts)
        self.app.ask("u9x")
        prompt = next(iter(self.model.prompts[before:]), [])
        sent = [mark for mark in MARK.findall(json.dumps(prompt)) if mark != "u9x"]
        return sent, getattr(self.app, "shown", set()), _is_paired(prompt)

    def while_open(self):
        self.lay(damage(self.app.name, self.lines, "nuls-over", HIT)[0])
        with self.app.holding():
            is_refused = self.storemend("repair") == 1 and "is open in" in self.said
        is_kept = b"\0" in self.path.read_bytes()
        return is_refused and is_kept and self.storemend("repair") == 0, "refused until closed"

    def attempt(self, kind, turn):
        """Returns whether the case is met, and its figures."""
        if kind == "open":
            return self.while_open()
        data, lost = damage(self.app.name, self.lines, kind, turn)
        wanted = [mark for mark in self.sent if mark not in lost]
        self.lay(data)
        before = len(set(self.resume()[0]) & set(wanted))
        self.lay(data)
        codes = [self.storemend("repair")]
        if self.parent and self.parent in self.said.partition("Resume thread")[2][:40]:
            with self.app.serving() as call:
                call("thread/resume", threadId=self.parent, excludeTurns=True)
        sent, shown, is_paired = self.resume()
        codes.append(self.storemend("doctor", "--deep"))
        missing = sorted(self.shown - lost - shown)
        is_met = [m for m in sent if m in wanted] == wanted and is_paired and not any(codes)
        figures = (
            f"sent {before} of {len(wanted)}, and {len(set(sent) & set(wanted))} once repaired"
        )
        figures += f"; not shown: {missing}" * bool(missing) + "; unpaired" * (not is_paired)
        return is_met and not missing, figures + f"; exit codes {codes}" * any(codes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", default="pi,claude,codex")
    parser.add_argument("--only", default="", help="of `SHAPE KIND`")
    options = parser.parse_args()
    kinds = [kind for kind in (Pi, Claude, Codex) if kind.name in options.apps.split(",")]
    for kind in kinds:
        kind.install()
    leave_the_network()
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    model.prompts, model.summing = [], False
    threading.Thread(target=model.serve_forever, daemon=True).start()
    results = []
    for kind in kinds:
        beside = ["joined", "torn-joined", "nuls-over", "call-lost"]
        shapes = {"plain": [*DAMAGE[kind.name], "unended", "crlf"], "compacted": beside}
        shapes["plain"] += ["open"] * hasattr(kind, "holding")
        if kind is Codex:
            shapes["forked"] = [*beside, "bad-bytes", "notepad", "crlf", "falling", "header-torn"]
            shapes["forked"].append("end-zeroed")
        for shape, ways in shapes.items():
            if not (ways := [w for w in ways if re.search(options.only, f"{shape} {w}")]):
                continue
            with tempfile.TemporaryDirectory() as folder:
                scene = Scene(kind, model, Path(folder).resolve(), shape)
                turns = {"compacted": (HIT + 1, HIT + 2), "forked": (HIT + 1,)}.get(shape, (HIT,))
                for way, turn in ((way, turn) for way in ways for turn in turns):
                    is_met, figures = scene.attempt(way, turn)
                    results.append(is_met)
                    verdict = "ok  " if is_met else "FAIL"
                    print(verdict, kind.name, shape, way, f"in turn {turn}:", figures, flush=True)
    print(f"{sum(results)} of {len(results)} cases are met")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
