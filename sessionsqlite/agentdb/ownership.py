"""OpenClaw's own lock on a state folder, which keeps its Gateway and other migrations out."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import apsw

from ...store.apps.known.openclaw.settings import config_of
from ...store.errors import NO_SPACE, StoreBusyError, StoremendError
from ...store.fs import files, system
from ...store.jsonl.jsontext import Object, dump, iso, object_in
from ...store.sql import connections
from ..layout import Target, real, require_inside, runs_folder, shared_database

_ABANDONED_SECONDS = 90


@contextmanager
def gateway_lock(targets: Sequence[Target]) -> Iterator[None]:
    """Raises StoreBusyError at once, naming the owner, if the state folder has one."""
    state = targets[0].state
    for target in targets:
        target.require_contained()
    for folder in (runs_folder(state), state / "tmp"):
        require_inside(folder, state)
    # Under sudo, the Gateway to keep out is that of the folder's owner.
    user = state.stat().st_uid if system.user_id() == 0 and state.exists() else system.user_id()
    _refuse_old_gateway(state, user)
    with ExitStack() as stack:
        for path in lock_paths(state, user):
            stack.enter_context(_holding(path, state))
        stack.enter_context(_recorded_as_owner(state, user))
        stack.callback(_hand_over, state, targets)
        yield


def lock_paths(state: Path, user: int) -> tuple[Path, Path]:
    """In the order in which OpenClaw takes them. It ignores $TMPDIR for the first."""
    name = f"gateway-lifecycle.{_short_hash(real(shared_database(state)))}.lock.sqlite"
    local = state / "tmp" / _of_user("openclaw", user) / "gateway.state.lock.sqlite"
    return _outer_folder() / _of_user("openclaw-state-locks", user) / name, local


def _outer_folder() -> Path:
    is_windows = system.NAME == "windows"
    return Path.home() / "AppData/Local/OpenClaw/locks" if is_windows else Path("/tmp")


def _of_user(name: str, user: int) -> str:
    return name if system.NAME == "windows" else f"{name}-{user}"


def _short_hash(path: Path, digits: int = 8) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:digits]


@contextmanager
def _recorded_as_owner(state: Path, user: int) -> Iterator[None]:
    """Releases after 2026.9.6 lock by a file that names its process, and is gone when it ends."""
    folder = lock_paths(state, user)[1].parent
    if system.NAME == "windows":
        folder = _outer_folder() / "openclaw-state-owners"
    path = folder / f"state.{_short_hash(real(shared_database(state)), 16)}.lock"
    record: Object = {"pid": os.getpid(), "createdAt": iso(time.time_ns() // 1_000_000)}
    record |= {"role": "sqlite-maintenance", "configPath": str(config_of(state))}
    record |= {"processNamespace": space} if (space := _process_namespace()) else {}
    _clear_if_abandoned(path, state)
    with ExitStack() as stack:
        try:
            files.sweep(folder)
            files.make_folder(folder)
            files.write_new(path, dump(record).encode())
        except FileExistsError:
            raise _owned(state, "a process that has just started") from None
        except OSError as error:
            if error.errno not in NO_SPACE:  # A restore must work on a full disk.
                raise
        else:
            stack.callback(files.remove_own, path)
            give_to_owner(state, path)
        yield


def _process_namespace() -> Object | None:
    """On Linux, OpenClaw takes over a dead process's lock only if that says whose pid it holds."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("utf-8").strip()
        host = Path("/proc/sys/kernel/hostname").read_text("utf-8").strip()
        inode = os.readlink("/proc/self/ns/pid").strip("pid:[]")
        return {"host": host, "platform": "linux", "identity": boot, "pidNsInode": inode}
    return None


def _clear_if_abandoned(path: Path, state: Path) -> None:
    """An owner whose pid we cannot see, as in a container, shows by its touches of the file."""
    with suppress(FileNotFoundError):
        record, ours = object_in(path.read_text("utf-8", "replace")), _process_namespace()
        if record and ours in (None, record.get("processNamespace") or ours):
            if _wrote(record.get("pid"), path):
                raise _owned(state, str(system.process(record["pid"])))
        elif time.time() - path.stat().st_mtime < _ABANDONED_SECONDS:
            raise _owned(state, "a process in another container or on another machine")
        files.remove_own(path)


@contextmanager
def _holding(path: Path, state: Path) -> Iterator[None]:
    if path.is_symlink() or path.parent.is_symlink():
        raise StoremendError(f"the lock {path} leads through a link", "Remove that link.")
    files.make_folder(path.parent)
    if not path.exists():
        with suppress(FileExistsError):
            files.create(path)
    give_to_owner(state, state / "tmp", path.parent, path)
    with closing(connections.open_for_writing(path)) as db:
        db.set_busy_timeout(0)
        try:
            db.execute("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE").fetchall()
        except apsw.BusyError:
            db.close()
            raise _owned(state, _holder(path)) from None
        yield


def _holder(path: Path) -> str:
    if system.is_open_here(path):  # Closing a descriptor of it would drop our own lock.
        return "this process"
    with path.open("rb") as file:
        pid = system.byte_lock_holder(file.fileno(), *system.LOCK_BYTES, writers_only=False)
    return str(system.process(pid or 0))


def _owned(state: Path, owner: str) -> StoreBusyError:
    return StoreBusyError(
        f"{state} is in use by {owner}",
        "Stop it (for a Gateway: `openclaw gateway stop`), then run the same command again.",
    )


def _refuse_old_gateway(state: Path, user: int) -> None:
    """The file-backed release takes no lock. It has a pid file, and its shared database open."""
    config = config_of(state)
    for folder in {tempfile.gettempdir(), "/tmp"}:
        for path in Path(folder, _of_user("openclaw", user)).glob("gateway.*.lock"):
            with suppress(OSError, ValueError):
                record = object_in(path.read_text("utf-8"))
                ours = path.name == f"gateway.{_short_hash(config)}.lock"
                ours = ours or real(Path(str(record.get("configPath")))).parent == state
                if ours and _wrote(record.get("pid"), path):
                    raise _owned(state, str(system.process(record["pid"])))
    # The pid file is out of sight if the Gateway has another $TMPDIR, as under a service manager.
    if shared_database(state).exists():
        for process in system.processes_using([shared_database(state)]):
            if process.pid != os.getpid():
                raise _owned(state, str(process))


def _wrote(pid: object, path: Path) -> bool:
    """Whether that process is alive, and older than the file: pids are used again."""
    return type(pid) is int and pid > 0 and system.alive_since(pid, path.stat().st_mtime + 5)


def _hand_over(state: Path, targets: Sequence[Target]) -> None:
    runs = runs_folder(state)
    shared = shared_database(state)
    give_to_owner(state, runs, *runs.glob("*"), shared.parent, shared)
    for target in targets:
        beside = target.database.parent.glob(f"*{target.database.name}*")
        give_to_owner(state, target.sessions, target.archive, target.database.parent, *beside)


def give_to_owner(state: Path, *paths: Path) -> None:
    """What root makes in a user's state folder must be that user's, or OpenClaw cannot open it."""
    if system.user_id() != 0 or not state.exists() or (owner := state.stat()).st_uid == 0:
        return
    for path in paths:
        if path.exists() and not path.is_symlink() and (made := path.stat()).st_uid == 0:
            files.set_access(path, made.st_mode & 0o777, (owner.st_uid, owner.st_gid))
