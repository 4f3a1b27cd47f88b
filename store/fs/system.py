"""All that differs between operating systems. Linux and macOS; Windows is not supported."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

MACOS = sys.platform == "darwin"
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afp", "9p", "fuse.sshfs", "ceph", "glusterfs")


class Process(NamedTuple):
    pid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def data_folder() -> Path:
    """`$STOREMEND_HOME`, by default the platform's folder for user data. It may not exist."""
    if chosen := os.environ.get("STOREMEND_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("storemend")


def config_folder() -> Path:
    """Where other programs keep their settings."""
    if MACOS:
        return Path.home() / "Library/Application Support"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def flush(descriptor: int) -> None:
    """Force a file to the medium. On macOS, fsync stops at the drive's cache."""
    if sys.platform == "darwin":
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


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
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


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


def lock_bytes(descriptor: int, start: int, length: int) -> None:
    """Take a POSIX write lock, as SQLite does. Raises OSError at once if it is taken."""
    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def process(pid: int) -> Process:
    import psutil

    try:
        return Process(pid, psutil.Process(pid).name())
    except (psutil.Error, ValueError):
        return Process(pid, "another process")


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
