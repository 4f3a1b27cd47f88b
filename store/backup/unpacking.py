"""Turn any backup into a plain database, and prove that it is the one that was saved."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..errors import FREE_SPACE, NoSpaceError, StoreCorruptError, explained
from ..fileformat.sniff import what_it_seems
from ..fs import files
from ..fs.copies import sha256_of
from ..fs.isolation import StrPath
from ..progress import Progress, silent
from ..sql import integrity
from ..sql.copying import snapshot
from ..sql.reading import reading
from ..text import command
from .backup_records import FULL, INCREMENT, is_backup, manifest_of, read_backup


def fault_of(plain: Path) -> str:
    """By the full check: an index that is out of step escapes the quick one."""
    with reading(plain) as db:
        return next(iter(integrity.check(db, "integrity_check").problems), "")


def _bad(backup: Path, why: object) -> StoreCorruptError:
    return StoreCorruptError(
        f"the backup {backup} is damaged: {why}",
        f"Choose another from: {command('storemend', 'backup', 'verify')}",
    )


def read_back(
    path: Path, take: Callable[[bytearray], object] = len, progress: Progress = silent
) -> None:
    """Hand each block of its database to `take`. Raises StoreCorruptError if a hash differs."""
    from . import packing

    backup, digest, done = read_backup(path), hashlib.sha256(), 0
    if backup and sha256_of(path) != backup.compressed_sha256:
        raise _bad(path, "its hash is not the one in its manifest")
    try:
        with closing(packing.blocks(packing.lineage(path), checked=not backup)) as blocks:
            for block in blocks:
                digest.update(block)
                take(block)
                progress("Unpacking", done := done + len(block), backup.bytes if backup else 0)
                if backup and done > backup.bytes:
                    break
    except packing.DamagedError as error:
        raise _bad(path, error) from None
    if backup and digest.hexdigest() != backup.sha256:
        raise _bad(path, "the hash of its database is not the one in its manifest")


def reads_back(path: Path, progress: Progress = silent) -> bool:
    with suppress(StoreCorruptError):
        read_back(path, progress=progress)
        return True
    return False


def _unpack(path: Path, empty: Path, progress: Progress) -> None:
    files.step("write", empty)
    room = files.free_space(empty.parent)
    with empty.open("wb") as target:

        def write(block: bytearray) -> None:
            if target.tell() + len(block) > room:  # Without a manifest, its size is unknown.
                raise NoSpaceError(f"{path} does not fit into {empty.parent}", FREE_SPACE)
            target.write(block)

        read_back(path, write, progress)


def _require_database(path: Path) -> None:
    with path.open("rb") as file:
        if seems := what_it_seems(file):
            raise StoreCorruptError(
                f"{path} is neither a backup nor a database: it {seems}",
                f"Choose one from: {command('storemend', 'backup', 'list')}",
            )


def unpack_verified(path: Path, empty: Path, progress: Progress) -> None:
    """Fill a scratch file from a backup or a plain database, and prove that it is healthy."""
    backup = read_backup(path)
    files.require_space(empty.parent, backup.bytes if backup else path.stat().st_size)
    try:
        if is_backup(path):
            _unpack(path, empty, progress)
        elif path.stat().st_size:
            _require_database(path)
            snapshot(path, empty, progress)
        progress("Checking", 0, 0)
        problem = fault_of(empty) if empty.stat().st_size else "it is empty"
    except integrity.DAMAGE as error:
        problem = integrity.describe(error)
    if problem:
        raise _bad(path, problem)


@contextmanager
def unpacked(path: Path, folder: Path) -> Iterator[Path]:
    """A plain database as it is; a backup, full or incremental, as a scratch file in `folder`."""
    if not is_backup(path):
        yield path
        return
    with files.scratch(folder) as plain:
        unpack_verified(path, plain, silent)
        yield plain


@explained()
def verify_backup(path: StrPath, /, *, progress: Progress = silent) -> None:
    """Compare its hashes, and check a temporary copy. Raises StoreCorruptError if it fails."""
    import tempfile

    path = Path(path)
    files.sweep(temporary := Path(tempfile.gettempdir()))
    with files.scratch(temporary) as plain:
        unpack_verified(path, plain, progress)
    if path.name.endswith((FULL, INCREMENT)) and not read_backup(path):
        raise StoreCorruptError(
            f"the backup {path} holds a healthy database, but is not listed: "
            "its manifest is missing, unreadable or of a later version",
            f"Keep it: a restore takes it with --from. If you have {manifest_of(path).name}, "
            "put that beside it.",
        )
