"""Run the user's command, and outlive it whatever signal ends it."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from ...store.errors import StoremendError
from ...store.fs import system

# These would lead the command's own git calls back to the source.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
)


class CannotStartError(StoremendError):
    """The command does not exist, or cannot be executed."""

    exit_code = 127


def start(words: Sequence[str], folder: Path, run_id: str, lock: int) -> subprocess.Popen[bytes]:
    """The command inherits the lock, so the run stays live even if only we are killed."""
    environment = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    environment |= {"PWD": str(folder), "STOREMEND_RECOVERY_ID": run_id}
    try:
        return subprocess.Popen(words, cwd=folder, env=environment, **system.handing_down(lock))
    except OSError as error:
        refusal = CannotStartError(
            f"cannot run {words[0]}: {error.strerror}",
            "Check its name. Ignored files are not in the worktree: give their full path.",
        )
        refusal.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        raise refusal from None


def wait(process: subprocess.Popen[bytes]) -> int:
    """The exit status as a shell would give it. Signals meant for us are passed on."""

    def forward(number: int, _: object) -> None:
        # A terminal signals the command itself, and agents take a second Ctrl-C to mean "quit".
        if number not in system.KEYBOARD_SIGNALS or not system.in_foreground():
            process.send_signal(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    wanted = (*system.KEYBOARD_SIGNALS, *system.ENDING_SIGNALS) if on_main_thread else ()
    before = {number: signal.signal(number, forward) for number in wanted}
    try:
        code = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code
