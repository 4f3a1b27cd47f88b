"""Installs the real OpenClaw releases, and runs them on a scratch state with a stand-in model."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

NEW, OLD = "2026.9.6", "2026.7.1-2"
EARLIER = ("2026.8.1", "2026.9.4", "2026.9.5")
"""Releases with SQLite, before NEW."""
REPLY = "stand-in reply"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "storemend-peers"
_PATH = f"{_CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
_SWITCHED_OFF = (
    *("OFFLINE", "NO_AUTO_UPDATE", "NO_RESPAWN", "DISABLE_BONJOUR", "SKIP_CHANNELS", "SKIP_CRON"),
    *("SKIP_GMAIL_WATCHER", "SKIP_CANVAS_HOST"),
)
_LOOPBACK = ("127.0.0.1", 0)
_ISOLATED = "STOREMEND_PEERS_ISOLATED"


class UnavailableError(Exception):
    """Says why a release cannot be had."""


def install(release: str) -> Path:
    """Into the user's cache folder, once. Returns the release's main script."""
    prefix = _CACHE / f"openclaw-{release}"
    script = prefix / "node_modules/openclaw/openclaw.mjs"
    if not _has_node():
        if not shutil.which("micromamba"):
            raise UnavailableError("OpenClaw needs Node 24.16 or later: install it, or micromamba")
        _fetch(
            "micromamba", "create", "-qy", "-p", _CACHE / "node", "-c", "conda-forge", "nodejs=24"
        )
    if not script.exists():
        _fetch("npm", "install", "--silent", "--prefix", prefix, f"openclaw@{release}")
    return script


def _has_node() -> bool:
    node = shutil.which("node", path=_PATH)
    version = subprocess.check_output([node, "--version"], text=True) if node else "v0"
    return [int(number) for number in version[1:].split(".")[:2]] >= [24, 16]


def _fetch(*words: str | Path) -> None:
    try:
        subprocess.run(words, env=os.environ | {"PATH": _PATH}, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnavailableError(f"{words[0]} could not install it: {error}") from error


def leave_the_network() -> None:
    """Start this program again with only loopback, where the system allows that."""
    if _ISOLATED in os.environ:
        return
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    inside = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if (
        shutil.which("unshare")
        and not subprocess.run([*inside, "true"], capture_output=True).returncode
    ):
        sys.stdout.flush()
        os.execvpe(
            "unshare", [*inside, sys.executable, *sys.orig_argv[1:]], os.environ | {_ISOLATED: "1"}
        )
    print("No network namespace here: OpenClaw is kept offline by its settings alone.")


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        said = [message for message in request["messages"] if message["role"] != "system"]
        self.server.prompts.append(json.dumps(said))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for delta, finish in (({"role": "assistant", "content": REPLY}, None), ({}, "stop")):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            chunk = {"id": "1", "object": "chat.completion.chunk", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *arguments: Any) -> None:
        pass


class OpenClaw:
    """One release on one state folder. Its home, settings and logs lie beside that folder."""

    def __init__(self, release: str, state: Path) -> None:
        self.release, self.state = release, state
        script = install(release)
        self.program = [shutil.which("node", path=_PATH) or "node", str(script)]
        self.beside = state.with_name(f"{state.name}-{release}")
        for name in ("home", "tmp", "workspace"):
            (self.beside / name).mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": _PATH,
            "HOME": str(self.beside / "home"),
            "TMPDIR": str(self.beside / "tmp"),
            "NODE_COMPILE_CACHE": str(_CACHE / "compiled"),
            "OPENCLAW_STATE_DIR": str(state),
            "OPENCLAW_CONFIG_PATH": str(self.beside / "config.json"),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            **{f"OPENCLAW_{name}": "1" for name in _SWITCHED_OFF},
        }
        # The model's port must not change: some releases keep the first address that they saw.
        with socket.create_server(_LOOPBACK) as first, socket.create_server(_LOOPBACK) as second:
            self._port, self._model_port = first.getsockname()[1], second.getsockname()[1]
        self._prompts: list[str] = []
        self._configure()

    def _configure(self) -> None:
        off = {"enabled": False}
        provider = {
            "api": "openai-completions",
            "baseUrl": f"http://127.0.0.1:{self._model_port}/v1",
            "apiKey": "none",
            "models": [{"id": "m", "name": "m", "contextWindow": 200_000, "maxTokens": 500}],
        }
        agent = {"model": {"primary": "mock/m"}, "workspace": str(self.beside / "workspace")}
        agent |= {"skipBootstrap": True, "skills": [], "heartbeat": {"every": "0m"}}
        gateway = {"mode": "local", "bind": "loopback", "port": self._port, "controlUi": off}
        settings = {
            "gateway": gateway | {"auth": {"mode": "token", "token": "interop"}},
            "agents": {"defaults": agent},
            "models": {"providers": {"mock": provider}},
            "plugins": off,
            "tools": {"allow": ["read"]},
            "update": {"checkOnStart": False},
            "discovery": {"mdns": {"mode": "off"}},
            "logging": {"file": str(self.beside / "log")},
        }
        settings["models"]["pricing" if self.release == OLD else "catalogRefresh"] = off
        if self.release == NEW:
            cold = {"enabled": True, "afterDays": 30}
            settings["session"] = {"maintenance": {"mode": "warn", "coldStorage": cold}}
        (self.beside / "config.json").write_text(json.dumps(settings))

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        words = (*self.program, *words)
        return subprocess.run(words, env=self.environment, capture_output=True, text=True)

    @contextmanager
    def serving(self) -> Iterator[None]:
        log = self.beside / "gateway.log"
        address = _LOOPBACK[0], self._model_port
        with ThreadingHTTPServer(address, _Model) as model, log.open("w") as output:
            model.prompts = self._prompts
            threading.Thread(target=model.serve_forever, daemon=True).start()
            words = [*self.program, "gateway", "run"]
            gateway = subprocess.Popen(words, env=self.environment, stdout=output, stderr=output)
            try:
                deadline = time.monotonic() + 240
                while not self._is_ready():
                    if gateway.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"the Gateway did not start:\n{log.read_text()[-2000:]}")
                    time.sleep(0.5)
                yield
            finally:
                gateway.terminate()
                gateway.wait()
                model.shutdown()

    def _is_ready(self) -> bool:
        with suppress(OSError):
            connection = HTTPConnection("127.0.0.1", self._port, timeout=5)
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False

    def call(self, method: str, *flags: str, **parameters: str) -> str:
        words = ("gateway", "call", method, "--json", "--timeout", "90000", *flags)
        done = self.run(*words, "--params", json.dumps(parameters))
        return done.stdout + done.stderr

    def history(self, key: str) -> str:
        return self.call("chat.history", sessionKey=key)

    def search(self, query: str) -> str:
        """Waits for the index, which the Gateway builds in the background."""
        for _ in range(5):
            found = self.call("sessions.search", query=query)
            if '"snippet"' in found:
                break
        return found

    def say(self, key: str, text: str) -> str:
        """A new turn. Returns what the model was sent, or why it was sent nothing."""
        self._prompts.clear()
        once = uuid.uuid4().hex
        answer = self.call(
            "agent", "--expect-final", sessionKey=key, message=text, idempotencyKey=once
        )
        return "".join(self._prompts) if REPLY in answer else answer
