"""Short ways to set up a run, and to say what a folder holds."""

import os
import re
import subprocess
from pathlib import Path

from corpora.repositories import git, repository, write
from storemend import recovery

LINES = "".join(f"line {n}\n" for n in range(20))
FILES = {"a.txt": LINES, "src/b.txt": "b\n", ".gitignore": "*.log\nbuild/\n"}


def project(files=FILES, name="project"):
    return repository(Path(name).absolute(), files)


def make_dirty(source):
    write(source, {"src/b.txt": "staged\n", "added.txt": "added\n"})
    git(source, "add", "-A")
    write(source, {"src/b.txt": "unstaged\n", "notes.txt": "mine\n", "mine.log": "ignored\n"})
    return source


def run(source, script):
    ended = recovery.run_isolated(source, ["sh", "-ec", script])
    assert ended.exit_code == 0
    return ended


def listed(source, **options):
    return {found.id: found for found in recovery.list_recoveries(source, **options).recoveries}


def held(folder):
    """Each file's bytes and executable bit, and each symlink's target, outside `.git`."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            found[str(name)] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def names_in(source, revision):
    return set(git(source, "ls-tree", "-r", "-z", "--name-only", revision).split("\0")[:-1])


def subjects(source, revision):
    return git(source, "log", "--format=%s", revision).splitlines()


def collect_garbage(source):
    git(source, "reflog", "expire", "--expire=now", "--all")
    git(source, "gc", "-q", "--prune=now")


def sweep(folder, spare=()):
    """As a cleaner of temporary folders does: files go, folders stay."""
    for path in folder.rglob("*"):
        if path.is_file() and path.name not in spare:
            path.unlink()


def on_refs(source):
    """The subjects of the commits that outlive a garbage collection."""
    collect_garbage(source)
    return subjects(source, "--all")


def paste_branches(printed):
    """Paste each `git branch` that was advised, and return the branches' names."""
    lines = re.findall(r"→ (git -C .* branch (\S+) \w+)$", printed, re.MULTILINE)
    for line, _ in lines:
        subprocess.run(["bash", "-c", line], check=True, cwd="/")
    return [name for _, name in lines]
