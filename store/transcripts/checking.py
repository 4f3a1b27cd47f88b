"""Check many transcripts, and Codex's index with them. Nothing is changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from ..apps.known import APPS
from ..apps.known.codex import ROLLOUT_FOLDERS, rollout_id
from ..custody.repair_record import read_record
from ..errors import QUIT_THE_APP, StoreBusyError, StoremendError, explained
from ..progress import Progress
from ..text import command
from . import claude, dialects, finding, pi
from .codex_index import Changes, Projection, Threads
from .finding import Transcript
from .plan import Plan
from .rollouts import Mark, Rollout, base_of

RECENT_BYTES, RECENT_FILES = 48 * 10**6, 300
TREES = {"pi": pi.examined, "claude": claude.examined}


@dataclass
class Findings:
    healthy: Counter[str] = field(default_factory=Counter)
    """By app."""
    damaged: list[Plan] = field(default_factory=list)
    """A fork comes after the thread that it came from."""
    ruined: list[Plan] = field(default_factory=list)
    """Those in which no record is left."""
    unchecked: list[tuple[Transcript, StoremendError]] = field(default_factory=list)
    stores: list[Changes] = field(default_factory=list)

    def add(self, plan: Plan) -> None:
        if not plan.is_damaged:
            self.healthy[plan.app] += 1
        elif plan.has_changed:  # A line that is being written looks torn.
            raise StoreBusyError(f"{plan.path} changed while it was read", QUIT_THE_APP)
        else:
            (self.damaged if plan.recognised else self.ruined).append(plan)

    @contextmanager
    def about(self, transcript: Transcript) -> Iterator[None]:
        """One file's fault does not keep the others from their check."""
        try:
            with explained(), dialects.within_limits():
                yield
        except StoremendError as error:
            self.unchecked.append((transcript, error))


def recent(found: Sequence[Transcript]) -> list[Transcript]:
    """The named files, and as many of the newest as can be read at once. Apps take turns."""
    turns, ranked = Counter[str | None](), []
    for each in sorted(found, key=lambda each: -each.written):
        turns[each.app] += 1
        ranked.append((turns[each.app], each))
    taken, room = [], RECENT_BYTES
    for _, each in sorted(ranked, key=lambda pair: pair[0])[:RECENT_FILES]:
        cost = each.size * (10 if each.path.suffix == ".zst" else 1)
        if cost <= room and not each.named:
            taken.append(each)
            room -= cost
    return sorted([*taken, *(each for each in found if each.named)], key=lambda each: each.path)


def is_half_swapped(path: Path) -> bool:
    return bool(read_record(path).swap)


def check(
    found: Sequence[Transcript],
    progress: Progress,
    *,
    others: Sequence[Transcript] = (),
    with_forks: bool = False,
) -> Findings:
    """`others` are only compared with the index. `with_forks` also reads forks not asked for."""
    findings, total = Findings(), sum(each.size for each in found)
    homes: dict[Path | None, list[Transcript]] = defaultdict(list)
    done = 0

    def advance(each: Transcript) -> None:
        nonlocal done
        progress("Checking transcripts", min(done, total), total)
        done += each.size

    for each in found:
        with findings.about(each):
            if not _is_there(each):
                continue
            if each.app == "codex":
                homes[codex_home(each.path)].append(each)
            else:
                advance(each)
                findings.add(TREES[str(each.app)](each.path).plan)
    listed = defaultdict(list, {home: [t.path for t in some] for home, some in homes.items()})
    for each in others:
        if each.app == "codex" and each.size:
            listed[codex_home(each.path)].append(each.path)
    for home, paths in listed.items():
        with findings.about(Transcript(home or paths[0], "codex")), ExitStack() as stack:
            near = _rollouts_in(home) if with_forks or not others else []
            threads = Threads(stack, home)
            copies = threads.copies_among([*paths, *(each.path for each in near)]) if home else {}
            family = _Family(findings, threads, Projection(stack, home), copies)
            for each in family.in_order(homes[home], near if with_forks else []):
                advance(each)
                with findings.about(each):
                    family.check(each.path)
            in_use = [copies.get(path, path) for path in paths]
            threads.compare(in_use, {plan.path for plan in findings.damaged})
            stack.close()  # It raises if a store changed under the reading.
            findings.stores += threads.found() + family.projection.found()
    return findings


def _is_there(each: Transcript) -> bool:
    if not each.app:
        raise StoremendError(
            dialects.NO_TRANSCRIPT,
            "Check the path. For OpenClaw's transcripts: storemend session-sqlite inspect",
        )
    if not each.size and not each.path.exists():
        if is_half_swapped(each.path):
            again = command("storemend", "repair", each.path)
            raise StoremendError("its repair was stopped half way", again)
        return False
    return True


def codex_home(rollout: Path) -> Path | None:
    parts = rollout.parts
    depth = next((n for n in range(len(parts) - 2, 0, -1) if parts[n] in ROLLOUT_FOLDERS), 0)
    return _folder(parts[:depth]) if depth else None


def _rollouts_in(home: Path | None) -> list[Transcript]:
    folders = [home / name for name in ROLLOUT_FOLDERS if (home / name).is_dir()] if home else []
    return [each for folder in folders for each in finding.of(APPS["codex"], folder)]


@cache
def _folder(parts: tuple[str, ...]) -> Path:
    return Path(*parts)


class _Family:
    """The rollouts of one home. A fork points into its parent, so the parent is laid out first."""

    def __init__(
        self, findings: Findings, threads: Threads, projection: Projection, copies: dict[Path, Path]
    ) -> None:
        self.findings, self.threads, self.projection = findings, threads, projection
        self._copies = copies
        self._forks: dict[str, list[tuple[Transcript, Mark]]] = defaultdict(list)
        self._bases: dict[Path, tuple[Path, Mark]] = {}

    def in_order(self, wanted: list[Transcript], near: list[Transcript]) -> list[Transcript]:
        parents = {}
        for each in {each.path: each for each in (*near, *wanted)}.values():
            if base := base_of(dialects.first_record(each.path, "codex")):
                self._forks[base[0]].append((each, base[1]))
                parents[each.path] = base[0]
        ids = {rollout_id(each.path) for each in wanted}
        ordered = [each for each in wanted if parents.get(each.path) not in ids]
        taken = {each.path for each in ordered}
        for each in ordered:
            for fork, _ in self._forks.get(rollout_id(each.path), ()):
                ordered += [] if fork.path in taken else [fork]
                taken.add(fork.path)
        return ordered + [each for each in wanted if each.path not in taken]

    def check(self, path: Path) -> None:
        rollout, forks = Rollout(path), self._forks.get(rollout_id(path), [])
        parent, base = self._bases.get(path, (None, None))
        rollout.finish(partial(self.threads.row, path), base)
        rollout.plan.parent = parent if rollout.plan.counts["fork_base"] else None
        if in_use := self._copies.get(path):  # Nothing points into a copy.
            rollout.plan.notes.append(f"it is a copy; Codex uses {in_use}")
            self.findings.add(rollout.plan)
            return
        if not rollout.plan.recognised:
            self.projection.tell_what_is_left(rollout.plan)
        if rollout.plan.is_damaged and rollout.is_numbered:
            stored = (mark for _, mark in self.projection.marks(path))
            rollout.keep([*stored, *(mark for _, mark in forks)])
        self.findings.add(rollout.plan)
        self._bases |= {fork.path: (path, rollout.corrected(mark)) for fork, mark in forks}
        self.projection.compare(rollout, has_forks=bool(forks))
