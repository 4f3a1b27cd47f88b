"""Linux and macOS."""

# ruff: noqa: E402
from __future__ import annotations

import sys

assert sys.platform != "win32"  # For mypy, which checks each system's code apart.

import errno
import fcntl
import os
import shlex
import signal
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from .processes import LOCK_BYTES, InUseError, Process, process

MACOS = sys.platform == "darwin"
NAME = "macos" if MACOS else "linux"
VFS = "unix"
KEYBOARD_SIGNALS, ENDING_SIGNALS = (signal.SIGINT, signal.SIGQUIT), (signal.SIGTERM, signal.SIGHUP)
OWN_GROUP: dict[str, Any] = {"process_group": 0}
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afp", "9p", "fuse.sshfs", "ceph", "glusterfs")

read_at, open_file, user_id, set_owner = os.pread, os.open, os.geteuid, os.chown
replace, delete, status = os.replace, os.unlink, os.stat


def flush(path: Path) -> None:
    """Force a file or folder to the medium. On macOS, fsync stops at the drive's cache."""
    with _opened(path) as descriptor:
        with suppress(OSError):
            if MACOS:
                fcntl.fcntl(descriptor, 51)  # F_FULLFSYNC
                return
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def forget_cached(path: Path) -> None:
    """Have the next read of a flushed file come from its disk. macOS has no such call."""
    if sys.platform == "linux":
        with _opened(path) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def append_from(source: int, start: int, size: int, target: int) -> int:
    """Write up to that many bytes of one file to another, and return how many. Shares no blocks."""
    if MACOS:
        return os.write(target, read_at(source, size, start))
    return os.sendfile(target, source, start, size)


def clone(source: Path, empty: Path) -> bool:
    """Make a scratch file share the blocks of another, if the file system can."""
    if MACOS:
        empty.unlink()  # clonefile wants to create it.
        failed = _libc().clonefile(os.fsencode(source), os.fsencode(empty), 0)
        os.close(os.open(empty, os.O_RDONLY | os.O_CREAT, 0o600))
        return not failed
    with _opened(source) as old, _opened(empty, os.O_WRONLY) as new, suppress(OSError):
        fcntl.ioctl(new, 0x40049409, old)  # FICLONE
        return True
    return False


def is_held_open(error: OSError) -> bool:
    """Whether it failed only because a program has the file open, which never happens here."""
    return False


def rename_without_replacing(source: Path, target: Path) -> None:
    """Raises FileExistsError if the target exists, atomically where the file system allows."""
    import ctypes

    old, new, current_folder = os.fsencode(source), os.fsencode(target), -100
    code = errno.ENOSYS
    if MACOS:
        code = _libc().renamex_np(old, new, 4) and ctypes.get_errno()  # RENAME_EXCL
    elif hasattr(_libc(), "renameat2"):
        failed = _libc().renameat2(current_folder, old, current_folder, new, 1)  # NOREPLACE
        code = failed and ctypes.get_errno()
    if code in (errno.ENOSYS, errno.EINVAL, errno.ENOTSUP):
        code = errno.EEXIST if os.path.lexists(target) else 0
        if not code:
            os.rename(source, target)
    if code:
        raise OSError(code, os.strerror(code), str(target if code == errno.EEXIST else source))


@contextmanager
def held(path: Path, *, shared: bool = False) -> Iterator[int]:
    """Hold a lock on an existing file or folder, until the block ends or the process dies.

    Raises BlockingIOError at once if another process has it. Never use it on a database.
    """
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield descriptor


def handing_down(lock: int) -> dict[str, Any]:
    """The options of `Popen` with which a child shares what `held` yielded."""
    return {"pass_fds": [lock]}


def byte_lock_holder(descriptor: int, start: int, length: int, *, writers_only: bool) -> int | None:
    """The pid that holds a POSIX lock on those bytes (0 or less if unknown). Takes no lock."""
    kind = fcntl.F_RDLCK if writers_only else fcntl.F_WRLCK
    if MACOS:
        asked = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
        _, _, pid, found, _ = struct.unpack("qqihh", fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
    else:
        asked = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, asked)
        found, _, _, _, pid = struct.unpack("hhqqi4x", answer)
    return None if found == fcntl.F_UNLCK else int(pid)


@contextmanager
def keeping_apps_out(database: Path) -> Iterator[None]:
    """Hold SQLite's own lock. Raises InUseError at once if another process has a part of it."""
    writable, (start, length) = os.access(database, os.W_OK), LOCK_BYTES
    with _opened(database, os.O_RDWR if writable else os.O_RDONLY) as descriptor:
        if (pid := byte_lock_holder(descriptor, start, length, writers_only=False)) is not None:
            raise InUseError(process(pid))
        try:
            if writable:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
        except (BlockingIOError, PermissionError):
            raise InUseError(Process()) from None
        yield


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def end_group(leader: int) -> None:
    """End a child that was started with OWN_GROUP, and all that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def in_foreground() -> bool:
    with suppress(OSError), _opened(Path("/dev/tty")) as terminal:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    return False


def processes_using(paths: Iterable[Path]) -> list[Process]:
    """Who has any of these files open, this process included, as far as we may see."""
    import psutil

    wanted = {os.path.realpath(path) for path in paths}
    users = []
    for candidate in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if any(file.path in wanted for file in candidate.open_files()):
                users.append(Process(candidate.pid, candidate.name()))
    return users


def is_open_here(path: Path) -> bool:
    """Whether this process already has a descriptor of the file."""
    with suppress(OSError):
        wanted = path.stat()
        for name in os.listdir("/dev/fd"):
            with suppress(OSError):
                if os.path.samestat(wanted, os.fstat(int(name))):
                    return True
    return False


def network_file_system(path: Path) -> str | None:
    """The type of the file system that holds `path`, if it is a network one."""
    if MACOS:
        import psutil

        mounts = [(disk.mountpoint, disk.fstype) for disk in psutil.disk_partitions(all=True)]
    else:
        # Read directly: importing psutil would take a fifth of a healthy check's time.
        try:
            lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
        except OSError:
            return None
        mounts = [(line.split()[1].replace("\\040", " "), line.split()[2]) for line in lines]
    real = path.resolve()
    holding = [mount for mount in reversed(mounts) if real.is_relative_to(mount[0])]
    kind = max(holding, key=lambda mount: len(mount[0]), default=("", ""))[1]
    return kind if kind.startswith(_NETWORK_FILE_SYSTEMS) else None


def is_mounted_read_only(folder: Path) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # The `$'...'` form of bash, zsh and POSIX 2024, which is plain ASCII.
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\!`" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"


def shell_path(path: Path) -> str:
    path, home = path.absolute(), Path.home()
    if home in path.parents and home != home.parent:
        return "~/" + shell_word(str(path.relative_to(home)))
    return "~" if path == home else shell_word(str(path))
