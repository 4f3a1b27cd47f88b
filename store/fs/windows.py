"""Windows. The names are those of `posix`, whose docstrings say what each must do."""

# ruff: noqa: E402
from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import errno
import msvcrt
import os
import re
import signal
import stat
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, UINT, WCHAR, WIN32_FIND_DATAW
from pathlib import Path
from typing import Any, TypeVar

from .processes import LOCK_BYTES, InUseError, Process

T = TypeVar("T")

NAME = "windows"
VFS = "win32-longpath"
KEYBOARD_SIGNALS, ENDING_SIGNALS = (signal.SIGINT, signal.SIGBREAK), (signal.SIGTERM,)
OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _ALREADY_EXISTS = 5, 32, 33, 183
# Virus scanners and indexers open each new file for a moment.
_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_seeking = threading.Lock()
_kept_by_us: set[tuple[int, int]] = set()


def _declared(name: str, result: Any, *arguments: Any) -> Any:
    function = _kernel[name]
    function.restype, function.argtypes = result, arguments
    return function


_create_file = _declared("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_create_mutex = _declared("CreateMutexW", HANDLE, LPVOID, BOOL, LPCWSTR)
_open_mutex = _declared("OpenMutexW", HANDLE, DWORD, BOOL, LPCWSTR)
_close = _declared("CloseHandle", BOOL, HANDLE)
_move = _declared("MoveFileExW", BOOL, LPCWSTR, LPCWSTR, DWORD)
_lock = _declared("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock = _declared("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
_find = _declared("FindFirstFileW", HANDLE, LPCWSTR, LPVOID)
_end_finding = _declared("FindClose", BOOL, HANDLE)
_drive_type = _declared("GetDriveTypeW", UINT, LPCWSTR)
_volume = _declared(
    "GetVolumeInformationW", BOOL, LPCWSTR, LPVOID, DWORD, LPVOID, LPVOID, LPVOID, LPVOID, DWORD
)


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", LPVOID * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


class _Holder(ctypes.Structure):
    """RM_PROCESS_INFO."""

    _fields_ = (
        ("pid", DWORD),
        ("started", DWORD * 2),
        ("name", WCHAR * 256),
        ("service", WCHAR * 64),
        ("rest", DWORD * 4),
    )


def _failure(path: Path) -> OSError:
    error = ctypes.WinError(ctypes.get_last_error())
    error.filename = str(path)
    return error


def _patiently(action: Callable[[], T], pauses: Iterable[float] = _RETRY_SECONDS) -> T:
    for pause in pauses:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def _long(path: Path) -> str:
    """The spelling that is not cut off at 260 characters."""
    full = os.path.abspath(path)
    if full.startswith(("\\\\?\\", "\\\\.\\")):
        return full
    return f"\\\\?\\UNC{full[1:]}" if full.startswith("\\\\") else f"\\\\?\\{full}"


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def status(path: Path, *, follow_symlinks: bool = True) -> os.stat_result:
    """`os.stat` opens the file, which would put off a writer's deletion of its journal.

    That deletion is the commit, so a journal is looked up in its folder instead.
    """
    if not path.name.endswith("-journal"):
        return os.stat(path, follow_symlinks=follow_symlinks)
    entry = WIN32_FIND_DATAW()
    if (search := _find(_long(path), byref(entry))) == HANDLE(-1).value:
        raise _failure(path)
    _end_finding(search)
    kind = stat.S_IFDIR if entry.dwFileAttributes & stat.FILE_ATTRIBUTE_DIRECTORY else stat.S_IFREG
    size, written = entry.nFileSizeHigh << 32 | entry.nFileSizeLow, entry.ftLastWriteTime
    since_1970 = (written.dwHighDateTime << 32 | written.dwLowDateTime) * 100 - 11644473600 * 10**9
    fields = (kind, 0, 0, 1, 0, 0, size, 0, since_1970 // 10**9, 0)
    return os.stat_result(fields, {"st_mtime_ns": since_1970})


def open_file(path: Path, flags: int, mode: int = 0o777) -> int:
    """In text mode, reads end at a 0x1A, and opening for writing cuts a final one off."""
    return os.open(path, flags | os.O_BINARY, mode)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """SQLite's lock bytes cannot be read while an app locks them. They hold no data."""
    try:
        return _read_in_place(descriptor, size, offset)
    except PermissionError:
        end = min(offset + size, os.fstat(descriptor).st_size)
        first, last = max(offset, LOCK_BYTES[0]), min(end, sum(LOCK_BYTES))
        if first >= last:
            raise
    before = _read_in_place(descriptor, first - offset, offset)
    return before + bytes(last - first) + _read_in_place(descriptor, end - last, last)


def _read_in_place(descriptor: int, size: int, offset: int) -> bytes:
    """A buffered file on the same descriptor counts on its position."""
    with _seeking:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)


def user_id() -> int:
    """What `stat` gives as the owner of every file."""
    return 0


def set_owner(path: Path, user: int, group: int) -> None:
    """A file takes its rights from its folder."""


def flush(path: Path) -> None:
    """A folder cannot be flushed, so renames are written through. A file must be writable."""
    if path.is_dir():
        return
    mode = path.stat().st_mode
    path.chmod(mode | 0o200)
    try:
        with _patiently(lambda: path.open("r+b", buffering=0)) as file:
            os.fsync(file.fileno())
    finally:
        path.chmod(mode)


def forget_cached(path: Path) -> None:
    """Opening a file without buffering purges it from the cache."""
    with suppress(OSError):
        _close(_opened(path, sharing=7, flags=0x20000000))


def append_from(source: int, start: int, size: int, target: int) -> int:
    return os.write(target, read_at(source, size, start))


def clone(source: Path, empty: Path) -> bool:
    """NTFS cannot."""
    return False


def _rename(source: Path, target: Path, flags: int) -> None:
    def once() -> None:
        if not _move(_long(source), _long(target), flags | 8):  # MOVEFILE_WRITE_THROUGH
            raise _failure(target if ctypes.get_last_error() == _ALREADY_EXISTS else source)

    _patiently(once)


def rename_without_replacing(source: Path, target: Path) -> None:
    _rename(source, target, 0)


def replace(source: Path, target: Path) -> None:
    _rename(source, target, 1)


def delete(path: str | Path) -> None:
    """The read-only mark stands in the way, and git sets it on its objects."""
    if not os.path.islink(path):
        os.chmod(path, 0o600)
    _patiently(lambda: os.unlink(path))


def is_held_open(error: OSError) -> bool:
    """Python's own `open` reports a sharing violation as a bare EACCES."""
    if error.errno != errno.EACCES or not isinstance(error.filename, str | Path):
        return False
    if error.winerror in (_SHARING_VIOLATION, _LOCK_VIOLATION):
        return True
    return _is_open_elsewhere(Path(error.filename), pauses=())


@contextmanager
def held(path: Path, *, shared: bool = False) -> Iterator[int]:
    """A folder takes no lock, so this is a named object, which lasts as long as a handle to it."""
    name = "Global\\storemend-{:x}-{:x}".format(*_identity(path))
    ctypes.set_last_error(0)
    handle = _open_mutex(0x100000, False, name) if shared else _create_mutex(None, False, name)
    code = ctypes.get_last_error()
    try:
        if (shared and handle) or code in (_ALREADY_EXISTS, _DENIED):
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN), str(path))
        if not shared and not handle:
            raise _failure(path)
        yield handle or 0
    finally:
        if handle:
            _close(handle)


def handing_down(lock: int) -> dict[str, Any]:
    os.set_handle_inheritable(lock, True)
    return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [lock]})}


def byte_lock_holder(descriptor: int, start: int, length: int, *, writers_only: bool) -> int | None:
    """A lock can only be tried. With `writers_only` the try is shared, as any reader's is."""
    handle, place = msvcrt.get_osfhandle(descriptor), _Overlapped(offset=start)
    if not _lock(handle, 1 if writers_only else 3, 0, length, 0, byref(place)):
        return 0
    _unlock(handle, 0, length, 0, byref(place))
    return None


def _opened(path: Path, sharing: int, flags: int = 0) -> int:
    handle: int = _create_file(_long(path), 0x80000000, sharing, None, 3, flags, None)
    if handle == HANDLE(-1).value:
        raise _failure(path)
    return handle


def _alone(path: Path, pauses: Iterable[float] = _RETRY_SECONDS[:5]) -> int | None:
    """A handle that shares only renaming. None if anyone has the file open, even idly."""
    try:
        return _patiently(lambda: _opened(path, sharing=4), pauses)
    except PermissionError as error:
        if error.winerror != _SHARING_VIOLATION:
            raise
        return None


def _is_open_elsewhere(path: Path, pauses: Iterable[float] = _RETRY_SECONDS[:5]) -> bool:
    with suppress(OSError):
        if path.is_file() and _identity(path) not in _kept_by_us:
            if (handle := _alone(path, pauses)) is None:
                return True
            _close(handle)
    return False


@contextmanager
def keeping_apps_out(database: Path) -> Iterator[None]:
    identity = _identity(database)
    if (handle := _alone(database)) is None:
        raise InUseError(_holders(database)[0])
    _kept_by_us.add(identity)
    try:
        yield
    finally:
        _kept_by_us.discard(identity)
        _close(handle)


def processes_using(paths: Iterable[Path]) -> list[Process]:
    """psutil's list of open files is slow and incomplete here, and can hang."""
    return next((_holders(path) for path in paths if _is_open_elsewhere(path)), [])


def _holders(path: Path) -> list[Process]:
    """The Restart Manager only names them: that there is one is known."""
    manager, session = ctypes.WinDLL("rstrtmgr"), DWORD()
    found, count = (_Holder * 16)(), UINT(16)
    if manager.RmStartSession(byref(session), 0, ctypes.create_unicode_buffer(33)):
        return [Process()]
    try:
        names = (LPCWSTR * 1)(os.path.abspath(path))
        failed = manager.RmRegisterResources(session, 1, names, 0, None, 0, None) or (
            manager.RmGetList(session, byref(UINT()), byref(count), found, byref(DWORD()))
        )
    finally:
        manager.RmEndSession(session)
    named = [] if failed else [Process(one.pid, one.name) for one in found[: count.value]]
    return [holder for holder in named if holder.pid] or [Process()]


def is_open_here(path: Path) -> bool:
    """It does not matter: a lock belongs to its handle, and closing another drops none."""
    return False


def is_running(pid: int) -> bool:
    """`os.kill(pid, 0)` would send Ctrl-C."""
    import psutil

    return pid < 2**31 and psutil.pid_exists(pid)


def end_group(leader: int) -> None:
    import psutil

    with suppress(psutil.Error, OSError):
        first = psutil.Process(leader)
        for member in (*first.children(recursive=True), first):
            with suppress(psutil.Error):
                member.kill()


def in_foreground() -> bool:
    """A console sends Ctrl-C to all its processes."""
    return True


def network_file_system(path: Path) -> str | None:
    return "smb" if _drive_type(path.resolve().anchor) == 4 else None  # DRIVE_REMOTE


def is_mounted_read_only(folder: Path) -> bool:
    flags = DWORD()
    _volume(folder.resolve().anchor, None, 0, None, None, byref(flags), None, 0)
    return bool(flags.value & 0x80000)  # FILE_READ_ONLY_VOLUME


def shell_word(word: str) -> str:
    """Double quotes suit both shells, unless one of them expands something in the word."""
    if re.fullmatch(r"[\w\\/:.-]+", word):
        return word
    if "PROMPT" in os.environ:  # cmd sets it. With quotes in it, %NAME% names no variable.
        return "%".join(_double_quoted(part) for part in word.split("%"))
    if re.search('[$`"“”„]', word):
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    return _double_quoted(word)


def _double_quoted(word: str) -> str:
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def shell_path(path: Path) -> str:
    return shell_word(str(path.absolute()))
