"""Run the real command in a process of its own, and compare folders."""

import gc
import json
import os
import pickle
import pkgutil
import re
import signal
import stat
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner

from storemend import store
from storemend.cli.main import COMMANDS, main

WINDOWS = sys.platform == "win32"
STOREMEND = str(Path(sysconfig.get_path("scripts"), "storemend.exe" if WINDOWS else "storemend"))
NOBODY = 65534
IS_ROOT = not WINDOWS and os.getuid() == 0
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
    if WINDOWS:
        words = [str(word) for word in words]
        return _spawned(words, before, cwd) if before else _in_this_process(words, cwd)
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


def _in_this_process(words, cwd):
    """A process is slow to start on Windows, where locks and sharing go by handle anyway."""
    with chdir(cwd or "."):
        done = CliRunner().invoke(main, words, prog_name="storemend", catch_exceptions=False)
    result = Result(done.exit_code, done.stdout, done.stderr)
    del done
    gc.collect()  # As the end of a process would, this closes what a traceback kept open.
    return result


def _spawned(words, before, cwd):
    """With no fork, only a `before` that can be pickled reaches the child."""
    try:
        job = pickle.dumps(before)
    except (pickle.PicklingError, AttributeError):
        pytest.skip("needs fork")
    script = (
        f"import pickle, sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n"
        "from storemend.cli.main import main\n"
        "(pickle.load(sys.stdin.buffer) or int)(); main(prog_name='storemend')"
    )
    return _result_of([sys.executable, "-P", "-c", script, *words], input=job, cwd=cwd)


def _result_of(command, **options):
    path = f"{Path(STOREMEND).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | ({"PYTHONIOENCODING": "utf-8"} if WINDOWS else {})
    done = subprocess.run(command, capture_output=True, env=environment, **options)
    said = (text.decode().replace(os.linesep, "\n") for text in (done.stdout, done.stderr))
    result = Result(done.returncode, *said)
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


def has_mode(path, mode):
    """Windows has no modes: a file takes its rights from its folder."""
    return WINDOWS or stat.S_IMODE(os.stat(path).st_mode) == mode


def contents(folder):
    """The bytes of every file below a folder, whatever its name."""
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def paste(line, **options):
    """Run, in a real shell, the command that ends a line which storemend printed."""
    command = line[re.search(r"\b(storemend|chmod|attrib) ", line).start() :].strip()
    return _result_of(command if WINDOWS else ["bash", "-c", command], shell=WINDOWS, **options)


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
