"""Real git repositories, and the worktrees that other tools would leave in them."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import apsw

_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Ada"), ("EMAIL", "ada@example.com"))
}
_BONSAI_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS sessions(id INTEGER PRIMARY KEY, status, last_heartbeat_ms);
    CREATE TABLE IF NOT EXISTS recovery_points(
        id TEXT PRIMARY KEY, session_id, project_path, repository_path, worktree_path,
        baseline_ref, result_ref, source_index_tree, state, branch_name, error,
        created_at_ms, updated_at_ms);
"""


def git(folder: Path, *words: str | Path, index: Path | None = None) -> str:
    """Run git as a user would, and return what it printed."""
    environment = {name: value for name, value in os.environ.items() if name[:4] != "GIT_"}
    environment |= _IDENTITY | {"GIT_OPTIONAL_LOCKS": "0"}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    line = ["git", "-c", "protocol.file.allow=always", "-c", "gc.auto=0", "-C", folder, *words]
    done = subprocess.run(line, env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"git {words} failed: {os.fsdecode(done.stderr)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def write(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(content))


def commit(folder: Path, files: Mapping[str, str | bytes], message: str = "work") -> str:
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def repository(folder: Path, files: Mapping[str, str | bytes] | None = None, *options: str) -> Path:
    """A new repository: with one commit of these files or, without any, with no commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "--template=", "--initial-branch=main", *options)
    for role, value in (("name", "Ada"), ("email", "ada@example.com")):
        git(folder, "config", f"user.{role}", value)
    if files:
        commit(folder, files, "first")
    return folder.resolve()


def large_repository(folder: Path, files: int) -> Path:
    """Distinct small files, 50 to a folder, two folders deep."""
    names = (f"pkg{n // 2500}/mod{n // 50 % 50}/file{n % 50}.txt" for n in range(files))
    top = repository(folder, {name: f"{name}\n" * 20 for name in names})
    git(top, "gc", "-q")
    return top


def linked_worktree(source: Path, folder: Path, branch: str | None = None) -> Path:
    git(source, "worktree", "add", "-q", *(["-b", branch] if branch else ["--detach"]), folder)
    return folder


class BonsaiRun:
    """The refs, worktree and row that Bonsai makes for a run, made the way that it makes them."""

    def __init__(self, source: Path, home: Path, run_id: str, *, age: float = 3600) -> None:
        self.source, self.id = source, run_id
        self.database = home / "bonsai.db"
        self.worktree = home / "worktrees" / "0123456789ab" / run_id
        self.refs = f"refs/bonsai/recovery/{run_id}"
        staged = git(source, "write-tree")
        baseline = self._snapshot(source, "HEAD", "baseline")
        git(source, "worktree", "add", "-q", "--detach", self.worktree, baseline)
        born = int((time.time() - age) * 1000)
        self.sql(
            "INSERT INTO recovery_points VALUES (?, NULL, ?, ?, ?, ?, NULL, ?, 'active', "
            "NULL, NULL, ?, ?)",
            *(run_id, str(source), str(source), str(self.worktree), f"{self.refs}/baseline"),
            *(staged, born, born),
        )

    def sql(self, statement: str, *values: str | int) -> None:
        with closing(apsw.Connection(str(self.database))) as db:
            db.execute(_BONSAI_SCHEMA).fetchall()
            db.execute(statement, values)

    def beat(self, seconds_ago: float) -> None:
        when = int((time.time() - seconds_ago) * 1000)
        self.sql("INSERT OR REPLACE INTO sessions VALUES (1, 'active', ?)", when)
        self.sql("UPDATE recovery_points SET session_id = 1 WHERE id = ?", self.id)

    def finish(self, files: Mapping[str, str | bytes]) -> BonsaiRun:
        write(self.worktree, files)
        self._snapshot(self.worktree, f"{self.refs}/baseline", "result")
        self.sql(
            "UPDATE recovery_points SET state = 'ready', result_ref = ? WHERE id = ?",
            *(f"{self.refs}/result", self.id),
        )
        return self

    def _snapshot(self, folder: Path, parent: str, name: str) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            index = Path(scratch, "index")
            git(folder, "read-tree", "HEAD", index=index)
            git(folder, "add", "-A", index=index)
            tree = git(folder, "write-tree", index=index)
        message = f"Bonsai recovery {self.id}: {name}"
        made = git(folder, "commit-tree", tree, "-p", parent, "-m", message)
        git(folder, "update-ref", f"{self.refs}/{name}", made)
        return made
