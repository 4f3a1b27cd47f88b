"""Read a file whole: to hash it, or to copy it to another disk and prove the copy."""

from __future__ import annotations

import errno
import hashlib
import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from ..progress import Progress, silent
from . import files, system


def chunks(
    path: Path, stage: str = "", progress: Progress = silent, size: int = 2**20
) -> Generator[bytes, None, None]:
    with path.open("rb", buffering=0) as file:
        done, total = 0, os.fstat(file.fileno()).st_size
        while chunk := system.read_at(file.fileno(), size, done):
            yield chunk
            progress(stage, done := done + len(chunk), total)


def sha256_of(path: Path, progress: Progress = silent) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(path, "Verifying", progress):
        digest.update(chunk)
    return digest.hexdigest()


def copy_verified(source: Path, target: Path, progress: Progress = silent) -> None:
    """`target` must be free, and appears only once its bytes were read back from its disk.

    It is a clone where the file system can make one. Mode, owner and time are kept where it can
    hold them. Not for a database that this process has open or locked.
    """
    status = source.stat()
    with files.scratch(target.parent) as copy:
        files.step("write", copy)
        if not system.clone(source, copy):
            files.require_space(target.parent, status.st_size)
            with copy.open("wb") as file:
                file.writelines(chunks(source, "Copying", progress))
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        files.sync(copy)
        system.forget_cached(copy)
        if sha256_of(copy, progress) != sha256_of(source, progress):
            raise OSError(errno.EIO, f"the copy differs from {source}", str(target))
        with suppress(PermissionError):  # FAT has no owners or modes.
            files.set_access(copy, status.st_mode & 0o777, (status.st_uid, status.st_gid))
        files.move(copy, target)
