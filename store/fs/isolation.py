"""Keep a host's locks safe when it calls us on a store that it has open.

Closing any descriptor of a file drops all of the process's POSIX locks on it, and a process
cannot see its own locks. So such a call runs in a child process.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar, cast

from ..errors import StoremendError
from . import system
from .fileset import FileSet

P = ParamSpec("P")
T = TypeVar("T")
StrPath = str | Path


def isolated(
    function: Callable[Concatenate[StrPath, P], T],
) -> Callable[Concatenate[StrPath, P], T]:
    @wraps(function)
    def call(path: StrPath, /, *arguments: P.args, **options: P.kwargs) -> T:
        paths = [Path(v) for v in (path, *options.values()) if isinstance(v, str | PathLike)]
        if not any(system.is_open_here(name) for p in paths for name in FileSet.of(p).names()):
            return function(path, *arguments, **options)
        options.pop("progress", None)
        return cast(T, _in_child(call, (path, *arguments), options))

    return call


def _in_child(*job: object) -> object:
    import pickle
    import subprocess

    # With -P, no module in the current folder can stand in for ours.
    child = [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve()"]
    done = subprocess.run(child, input=pickle.dumps(job), capture_output=True, check=False)
    if done.returncode:
        raise StoremendError(
            f"the helper process failed: {done.stderr.decode(errors='replace')[-300:]}",
            "Close the store in this process, then call again.",
        )
    outcome = pickle.loads(done.stdout)
    if isinstance(outcome, StoremendError):
        raise outcome
    return outcome


def serve() -> None:
    import pickle

    function, arguments, options = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments, **options)
    except StoremendError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
