"""Random commands, and the advice that they print, on worktrees in odd states."""

import random
import re
import shlex
import shutil
import subprocess

import pytest

from corpora.repositories import git, linked_worktree, write
from tests.recovery.scenes import FILES, collect_garbage, held, listed, project, run, sweep
from tests.support import storemend

STEPS = 10
SCRIPTS = {
    "plain": "",
    "left": "git checkout -q --detach main",
    "amended": "git commit -q --amend -m reworded",
    "rebasing": "git rebase -f --exec false HEAD~2 >/dev/null 2>&1 || true",
}
FATES = ("none", "swept", "partly swept", "deleted", "unlisted", "branch deleted", "removed")


class World:
    """A project, and what must still be there to be had."""

    def __init__(self, chance, home):
        self.chance, self.home = chance, home
        self.source = project(FILES | {".gitignore": ".claude/\n"})
        write(self.source, {"notes.txt": "the only copy\n"})
        self.own = held(self.source)
        self.commits, self.contents, self.advice, self.pruned = set(), set(), [], ""

    def add_work(self, name, script, fate):
        work = f"""for n in 1 2; do echo {name}$n > {name}$n; git add {name}$n
            git commit -qm {name}$n; done; git rev-parse HEAD HEAD^ > {self.home}/made
            {SCRIPTS[script]}
            echo {name}3 > {name}3"""
        ours = fate in FATES[:5] and self.chance.random() < 0.5
        if ours:
            folder = run(self.source, work).path
        else:
            folder = linked_worktree(self.source, self.source / ".claude/worktrees" / name, name)
            subprocess.run(["sh", "-ec", work], cwd=folder, check=True)
        # Another tool's commit may give way to its amended version, which has the same files.
        self.commits.update((self.home / "made").read_text().split()[script == "amended" :])
        self.contents |= {f"{name}1", f"{name}2"}
        if ours or fate not in ("swept", "deleted", "removed"):
            self.contents.add(f"{name}3")
        self.befall(folder, name, fate)

    def befall(self, folder, name, fate):
        if fate in ("swept", "partly swept"):
            sweep(folder, (".git", f"{name}3") if fate == "partly swept" else ())
        elif fate == "deleted":
            shutil.rmtree(folder)
        elif fate == "unlisted":
            shutil.rmtree(self.source / ".git/worktrees" / folder.name)
        elif fate == "removed":
            git(self.source, "worktree", "remove", "--force", folder)
        if fate in ("branch deleted", "removed"):
            git(self.source, "update-ref", "-d", f"refs/heads/{name}")

    def type(self, *words):
        if words[0] == "prune":
            self.forgive_discarded()
        result = storemend("recovery", *words, cwd=self.source)
        said = result.out + result.err
        assert result.code in (0, 1), said
        self.pruned += said if words[0] == "prune" else ""
        self.advice = re.findall(r"(?:storemend recovery|git -C) [^`#\n]+", said) or self.advice
        assert self.own.items() <= held(self.source).items(), said

    def forgive_discarded(self):
        """To discard a run and prune it is to give up its result, and nothing else."""
        for found in listed(self.source).values():
            if found.state == "discarded":
                shown = storemend("recovery", "inspect", found.id, "--json", cwd=self.source).json
                self.contents -= {change["path"] for change in shown["changes"]}

    def step(self):
        if self.advice and self.chance.random() < 0.6:
            line = self.chance.choice(self.advice)
            if line.startswith("git"):
                subprocess.run(["bash", "-c", line], capture_output=True)
            else:
                self.type(*shlex.split(line)[2:])
            return
        verb = self.chance.choice(["list", "inspect", "merge", "merge", "keep", "discard", "prune"])
        if verb in ("list", "prune") or not (ids := sorted(listed(self.source).items(), key=age)):
            self.type(*(["prune", "--yes"] if verb == "prune" else ["list", "--all"]))
        else:
            self.type(verb, self.chance.choice(ids)[0])

    def check(self):
        for number, run_id in enumerate(listed(self.source)):
            self.type("keep", run_id, f"last-{number}")
        self.type("prune", "--yes")
        collect_garbage(self.source)
        reachable = git(self.source, "rev-list", "--all").split()
        assert [c for c in self.commits if c not in reachable and c[:10] not in self.pruned] == []
        in_git = git(self.source, "log", "--all", "-p", "--format=").splitlines()
        on_disk = held(self.source)
        assert [c for c in self.contents if f"+{c}" not in in_git and c not in on_disk] == []


def age(item):
    """An order that does not depend on the ids, which are random."""
    return item[1].tool, item[1].state, str(item[1].size)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.soak) for n in range(4, 112))]
)
def test_every_commit_and_file_can_still_be_had(seed, home):
    world = World(random.Random(seed), home)
    for number, name in enumerate(("x", "y"), start=2 * seed):
        world.add_work(name, list(SCRIPTS)[number % len(SCRIPTS)], FATES[(number + 1) % len(FATES)])
    if world.chance.random() < 0.3:
        world.source = world.source.rename(world.source.with_name("renamed"))
    for _ in range(STEPS):
        world.step()
    world.check()
