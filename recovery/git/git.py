"""Run git so that no hook, inherited variable or display setting has a say."""

from __future__ import annotations

import errno
import os
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...store.errors import StoremendError, explain
from ...store.fs import files, system
from . import version
from .concurrency import Crew
from .linked import repository_of

_HOOKS_THAT_WE_SET_OFF = ("post-checkout", "post-index-change", "reference-transaction")
_SETTINGS = {
    "core.hooksPath": os.devnull,
    # Recent versions of git also take hooks from the configuration.
    **{f"hook.{event}.enabled": "false" for event in _HOOKS_THAT_WE_SET_OFF},
    "core.fsmonitor": "false",
    "core.fsync": "loose-object,reference",
    "core.fsyncMethod": "batch",
    "core.ignoreStat": "false",
    "core.quotePath": "true",
    "core.safecrlf": "false",
    "core.splitIndex": "false",
    "diff.orderFile": os.devnull,
    "diff.renameLimit": "1000",
    "diff.suppressBlankEmpty": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "merge.default": "text",
    "merge.directoryRenames": "conflict",
    "merge.renames": "true",
    "merge.renormalize": "false",
    "submodule.recurse": "false",
}
_VARIABLES = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LANGUAGE": "C",
}
_SYSTEM_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EACCES)
_FULL = 1 << 20
_scratch_numbers = count()


class GitError(StoremendError):
    """git failed, and the system was not the cause."""


class Checkout(NamedTuple):
    top: Path
    git_dir: Path
    repository: Path


def execute(
    folder: Path,
    words: Sequence[str | Path],
    *,
    stdin: bytes = b"",
    variables: Mapping[str, str | Path] | None = None,
    settings: Mapping[str, str | Path] | None = None,
    accept: Collection[int] = (0,),
    crew: Crew | None = None,
) -> subprocess.CompletedProcess[bytes]:
    options = [f"{name}={value}" for name, value in {**_SETTINGS, **(settings or {})}.items()]
    line = ["git", *(word for option in options for word in ("-c", option)), "-C", folder, *words]
    given = {**version.clean_environment(), **_VARIABLES, **(variables or {})}
    environment = {name: os.fspath(value) for name, value in given.items()}
    pipe, group = subprocess.PIPE, system.OWN_GROUP if crew else {}
    try:
        process = subprocess.Popen(
            line, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, **group
        )
    except FileNotFoundError:
        raise StoremendError("git is not installed", version.INSTALL) from None
    with process, crew.including(process.pid) if crew else nullcontext():
        try:
            out, err = process.communicate(stdin)
        except BaseException:
            process.terminate()  # Unlike a kill, this lets git remove its lock files.
            raise
    if process.returncode not in accept:
        name = next(word for word in map(str, words) if word[0] != "-" and "=" not in word)
        if process.returncode < 0:
            err += f" it was ended by signal {-process.returncode}".encode()
        raise failure(name, err)
    return subprocess.CompletedProcess(line, process.returncode, out, err)


def failure(name: str, complaint: bytes) -> StoremendError:
    said = " ".join(os.fsdecode(complaint).split())[:2000]
    cause = f"git {name} failed: {said or 'it gave no reason'}"
    for code in _SYSTEM_FAULTS:
        if os.strerror(code) in said:
            return explain(OSError(code, cause))
    return GitError(cause, "Mend what git names, then run the same command again.")


def require_git() -> None:
    if reason := version.shortfall(version.installed()):
        raise StoremendError(reason, version.INSTALL)


def locate(folder: Path) -> Checkout:
    """The working tree that holds a folder."""
    try:
        # One question a call: a folder's name may hold a line break.
        top, git_dir = (
            Path(os.fsdecode(execute(folder, ["rev-parse", question]).stdout[:-1]))
            for question in ("--show-toplevel", "--absolute-git-dir")
        )
    except GitError as error:
        if "not a git repository" not in error.message and "work tree" not in error.message:
            raise
        raise GitError(
            f"{folder.absolute()} is not inside the working tree of a git repository",
            "Change to a repository, or make one with `git init`. "
            "`storemend recovery list --all` works anywhere.",
        ) from None
    return Checkout(top, git_dir, repository_of(git_dir))


def try_locate(folder: Path) -> Checkout | None:
    try:
        return locate(folder)
    except StoremendError:
        return None


def fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def terminated(words: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{word}\0" for word in words))


@dataclass(frozen=True)
class Git:
    """A repository. When only `looking`, new objects go to the scratch folder instead."""

    repository: Path
    scratch: Path
    looking: bool
    git_dir: Path
    work_tree: Path | None = None
    crew: Crew | None = None
    _answers: dict[tuple[str, ...], bytes] = field(default_factory=dict)

    def at(self, git_dir: Path, work_tree: Path | None = None) -> Git:
        return replace(self, git_dir=git_dir, work_tree=work_tree)

    def scratch_path(self) -> Path:
        return self.scratch / str(next(_scratch_numbers))

    def call(
        self,
        *words: str | Path,
        stdin: bytes = b"",
        index: Path | None = None,
        accept: Collection[int] = (0,),
        writes: bool = False,
    ) -> subprocess.CompletedProcess[bytes]:
        variables: dict[str, str | Path] = {
            "GIT_DIR": self.git_dir,
            "GIT_INDEX_FILE": index or self.scratch / "no-index",
        }
        settings: dict[str, str | Path] = {}
        if not index or index.is_relative_to(self.scratch):
            settings["index.sparse"] = "false"
        if self.work_tree:
            variables["GIT_WORK_TREE"] = self.work_tree
        if self.looking:
            settings |= {"core.fsync": "none", "lfs.storage": self.scratch / "lfs"}
            variables |= {"GIT_OBJECT_DIRECTORY": self.scratch / "objects"}
            variables |= {"GIT_NO_LAZY_FETCH": "1"}
            # Asked to write an object that it can already see, git touches the file that has it.
            if not writes:
                spelled = "".join(f"\\{b:03o}" for b in os.fsencode(self.repository / "objects"))
                variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{spelled}"'
        elif writes:
            files.step("git", self.work_tree or self.repository)
        folder = self.work_tree or self.scratch
        try:
            return execute(
                folder,
                words,
                stdin=stdin,
                variables=variables,
                settings=settings,
                accept=accept,
                crew=self.crew,
            )
        except GitError as error:
            # Where it cannot write a checked-out file or an index, git does not say why.
            if "unable to write" in error.message.lower():
                for place in (folder, self.repository, self.scratch):
                    if files.free_space(place) < _FULL:
                        cause = f"{error}: {os.strerror(errno.ENOSPC)}"
                        raise explain(OSError(errno.ENOSPC, cause)) from error
            raise

    def read(self, *words: str | Path, stdin: bytes = b"", index: Path | None = None) -> bytes:
        return self.call(*words, stdin=stdin, index=index).stdout

    def recall(self, *words: str) -> bytes:
        """Read what cannot change, because the words name objects by their ids."""
        if words not in self._answers:
            self._answers[words] = self.read(*words)
        return self._answers[words]

    def write(self, *words: str | Path, stdin: bytes = b"", index: Path | None = None) -> bytes:
        return self.call(*words, stdin=stdin, index=index, writes=True).stdout

    def resolve(self, revision: str) -> str | None:
        answer = self.call(
            "rev-parse", "-q", "--verify", "--end-of-options", revision, accept=(0, 1)
        )
        return answer.stdout.decode().strip() or None

    def refs(self, prefix: str) -> dict[str, str]:
        listing = self.read("for-each-ref", "--format=%(refname) %(objectname)", prefix)
        return dict(os.fsdecode(line).split(" ") for line in listing.splitlines())

    def borrow(self, objects: Iterable[str]) -> None:
        """Make existing objects visible to the calls that write."""
        if self.looking and (wanted := "".join(f"{name}\n" for name in set(objects))):
            pack = self.scratch / "objects/pack/borrowed"
            self.read("pack-objects", "-q", "--window=0", pack, stdin=wanted.encode())


@contextmanager
def opened(repository: Path, *, looking: bool, crew: Crew | None = None) -> Iterator[Git]:
    with ExitStack() as stack:
        try:
            temporary = tempfile.TemporaryDirectory(prefix="storemend-", ignore_cleanup_errors=True)
            scratch = Path(stack.enter_context(temporary)).resolve()
            (scratch / "objects/pack").mkdir(parents=True)
        except OSError as error:
            raise StoremendError(
                f"cannot make a temporary folder: {explain(error)}",
                "Set TMPDIR to a folder on a disk with free space, then run the command again.",
            ) from error
        yield Git(repository, scratch, looking, repository, crew=crew)
