"""Run the real command in a process of its own, and compare folders."""

import json
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from storemend import store
from storemend.cli.main import COMMANDS, main

STOREMEND = str(Path(sys.executable).with_name("storemend"))
NOBODY = 65534
IMPORTED_LATE = (
    "psutil",
    "zstandard",
    "humanize",
    "ctypes",
    "concurrent.futures.thread",
)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def storemend(*words, before=None, cwd=None):
    """Fork and run the command: a real process, without the cost of starting Python.

    `before` runs first in the child. A traceback fails the test.
    """
    for name in COMMANDS:
        import_module(f"storemend.cli.{name.replace('-', '_')}")
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        child = os.fork()
        if child == 0:
            _run_in_child([str(word) for word in words], out, err, before, cwd)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        result = Result(code, *(file.read().decode(errors="replace") for file in (out, err)))
    assert "Traceback" not in result.err, result.err
    return result


def _run_in_child(words, out, err, before, cwd):
    code = 70
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        os.closerange(3, 4096)  # A new process would not have the test's files open.
        sys.stdin = os.fdopen(0, encoding="utf-8")
        sys.stdout, sys.stderr = (os.fdopen(n, "w", encoding="utf-8") for n in (1, 2))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if cwd:
            os.chdir(cwd)
        if before:
            before()
        main(words, prog_name="storemend")
    except SystemExit as done:
        code = done.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def snapshot(folder):
    """Names, bytes and modification times of all below a folder."""
    return {
        str(path.relative_to(folder)): (
            path.read_bytes() if path.is_file() else None,
            path.lstat().st_mtime_ns,
        )
        for path in (folder, *folder.rglob("*"))
    }


def contents(folder):
    """The bytes of every file below a folder, whatever its name."""
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def paste(line, **options):
    """Run, in a real shell, the command that ends a line which storemend printed."""
    command = line[re.search(r"\b(storemend|chmod) ", line).start() :]
    path = f"{Path(STOREMEND).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", command], capture_output=True, env=os.environ | {"PATH": path}, **options
    )
    result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "Traceback" not in result.err, result.err
    return result


def next_action(result):
    return [line for line in (result.out + result.err).splitlines() if "→" in line][-1]


def as_nobody():
    """A `before` that drops root's right to ignore permissions."""
    if os.getuid() == 0:
        for module in pkgutil.walk_packages(store.__path__, "storemend.store."):
            if not module.name.endswith(".windows"):
                import_module(module.name)  # Python's own files may be out of reach afterwards.
        for name in IMPORTED_LATE:
            import_module(name)
        os.setgid(NOBODY)
        os.setuid(NOBODY)
