"""Find work that is only in commits which no branch holds, without their earlier versions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ..git import reflogs, trees, unreachable
from ..git.git import Git, fields
from ..git.linked import registered
from ..git.unreachable import Details, lines
from ..layout import OUR_REFS

_FIRST_VERSION = (b"commit: ", b"commit (initial): ", b"commit (merge): ")


class Work(NamedTuple):
    tip: Details
    versions: tuple[str, ...]
    """What it was amended or rebased from, as far as can be told."""
    seems_fetched: bool


def is_rewrite(old: Details, new: Details, *, share_a_file: bool) -> bool:
    """Whether `new` may be `old` again, amended or rebased."""
    if old.id == new.id or old.author != new.author or old.id in new.parents:
        return False
    alike = old.subject == new.subject or old.parents == new.parents
    return alike and (share_a_file or old.tree == new.tree)


def is_stash(commit: Details, parents: Iterable[Details]) -> bool:
    return len(commit.parents) > 1 and any(p.subject.startswith("index on ") for p in parents)


class Search:
    """`shown` are commits and refs that some run already accounts for."""

    def __init__(self, git: Git, shown: Iterable[str] = ()) -> None:
        self.git = git
        # A worktree's history ref also has what was done in it before it was reused.
        self._held = (
            "--ignore-missing",
            f"--exclude={OUR_REFS}/*/history",
            "--glob=refs/*",
            "HEAD",
            "--stdin",
        )
        # Named one by one, because `--all` fails for a single worktree whose HEAD is damaged.
        heads = (f"worktrees/{found.git_dir.name}/HEAD" for found in registered(git.repository))
        self._shown = lines([*shown, *(head for head in heads if head.isprintable())])
        self.held = set(git.read("rev-list", *self._held, stdin=self._shown).decode().split())
        self.commits = unreachable.details(git, unreachable.all_commits(git) - self.held)
        self.broken: list[Details] = []
        """Tips whose earlier commits git has already collected."""

    def _ancestry(self, starts: Iterable[str]) -> set[str]:
        """These commits and those before them, as far as they dangle."""
        found: set[str] = set()
        todo = list(starts)
        while todo:
            if (name := todo.pop()) in self.commits and name not in found:
                found.add(name)
                todo += self.commits[name].parents
        return found

    def _edges(self, names: Collection[str]) -> set[str]:
        """The commits that these stand on."""
        return {p for name in names for p in self.commits[name].parents if p not in names}

    def candidates(self) -> set[str]:
        """Without stashes, our own bookkeeping, and what the user has pruned."""
        ours = {name for name, commit in self.commits.items() if commit.is_ours}
        live = self.git.read("rev-list", f"--glob={OUR_REFS}/*").decode().split() if ours else []
        baselines = {name for name in ours if self.commits[name].subject.startswith("Baseline")}
        noise = ours | (self._ancestry(ours.difference(live)) - self._ancestry(baselines))
        for name, commit in self.commits.items():
            if is_stash(commit, (self.commits[p] for p in commit.parents if p in self.commits)):
                noise |= {name, *commit.parents[1:]}
            elif re.fullmatch(r"Bonsai recovery \S+: (baseline|result)", commit.subject):
                noise.add(name)  # Bonsai drops its refs once the user has decided on a run.
        return self.commits.keys() - noise

    def whole_tips(self) -> list[str]:
        names = self.candidates()
        tips = names - {parent for name in names for parent in self.commits[name].parents}
        return [tip for tip in tips if self._edges(self._ancestry([tip])) <= self.held]

    def work(self) -> Iterator[Work]:
        if not (names := self.candidates()):
            return
        recent = self._recent(min(self.commits[name].committed for name in names))
        edits = self._edits([*names, *recent])
        rewritten = self._rewritten(names, recent, edits)
        landed = {edit for name in recent for edit in edits[name]}
        strangers = self._by_strangers(names)
        for tip in self._tips(names, rewritten):
            edges = self._edges(line := self._ancestry([tip.id]))
            if not edges <= self.held:
                self.broken.append(tip)
            elif self._is_news(tip, edges, landed):
                versions = tuple(old for old, new in rewritten.items() if tip.id in new)
                yield Work(tip, versions, seems_fetched=line <= strangers)

    def _by_strangers(self, names: set[str]) -> set[str]:
        """Those that only a remote can explain. Git deletes a fetched branch's log with it."""
        if not self.git.read("remote") and not (self.git.repository / "FETCH_HEAD").exists():
            return set()
        locals_ = reflogs.addresses(self.git)
        return {name for name in names if self.commits[name].committer.lower() not in locals_}

    def _recent(self, since: int) -> dict[str, Details]:
        """The held commits that are late enough to have replaced a dangling one."""
        words = ("rev-list", f"--max-age={since}", *self._held)
        found = unreachable.details(
            self.git, self.git.read(*words, stdin=self._shown).decode().split()
        )
        return {name: commit for name, commit in found.items() if not commit.is_ours}

    def _edits(self, commits: list[str]) -> dict[str, set[tuple[str, str]]]:
        """For each commit, the paths that it changed with their new content."""
        whole = [c for c in commits if c not in self.commits or self._has_parents(self.commits[c])]
        words = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames")
        found: dict[str, set[tuple[str, str]]] = defaultdict(set)
        said = iter(fields(self.git.read(*words, stdin=lines(whole))))
        for word in said:
            if not word.startswith(":"):
                current = found[word]
            else:
                current.add((next(said), "" if word.endswith("D") else word.split()[3]))
        return found

    def _has_parents(self, commit: Details) -> bool:
        return all(parent in self.held or parent in self.commits for parent in commit.parents)

    def _rewritten(
        self, names: set[str], recent: dict[str, Details], edits: dict[str, set[tuple[str, str]]]
    ) -> dict[str, set[str]]:
        """Each commit that has later versions, with those. Reflogs tell, or else likeness."""
        logs = (
            self.git.repository / "logs/HEAD",
            *self.git.repository.glob("worktrees/*/logs/HEAD"),
        )
        moves = [move for log in logs for move in reflogs.moves(log)]
        firsts = {move.new for move in moves if move.reason.startswith(_FIRST_VERSION)}
        later: dict[str, set[str]] = defaultdict(set)
        for move in moves:
            if move.reason.startswith(b"commit (amend)") and move.old != move.new:
                later[move.old].add(move.new)
        amended = set(later)
        by_author: dict[bytes, list[Details]] = {self.commits[name].author: [] for name in names}
        for commit in (*(self.commits[name] for name in names), *recent.values()):
            if commit.author in by_author:
                by_author[commit.author].append(commit)

        def age(c: Details) -> tuple[object, ...]:
            return (
                c.id in recent,
                c.committed,
                c.id not in amended,
                unreachable.written(self.git, c.id),
                c.id,
            )

        for alike in by_author.values():
            alike.sort(key=age)
            for at, old in enumerate(alike):
                paths = {path for path, _ in edits[old.id]}
                for new in alike[at + 1 :] if old.id in names else ():
                    shared = any(path in paths for path, _ in edits[new.id])
                    if new.id not in firsts and is_rewrite(old, new, share_a_file=shared):
                        later[old.id].add(new.id)
        return {old: new for old, new in later.items() if old in names}

    def _tips(self, names: set[str], rewritten: Collection[str]) -> list[Details]:
        """A rewritten commit may stand on one that the rebase dropped."""
        current = names.difference(rewritten)
        covered = self._ancestry(p for name in current for p in self.commits[name].parents)
        return [self.commits[name] for name in sorted(current - covered)]

    def _is_news(self, tip: Details, edges: set[str], landed: set[tuple[str, str]]) -> bool:
        """False if it changes nothing, or a squash or a cherry-pick has taken all of it."""
        forks = self.git.read("merge-base", "--independent", *edges).split() if edges else [b""]
        changes = trees.changes(
            self.git, trees.tree_of(self.git, forks[0].decode() or None), tip.tree
        )
        return any((c.path, c.new.id if c.new else "") not in landed for c in changes)
