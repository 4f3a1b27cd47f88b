"""The doctor's checks of JSONL transcripts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..apps.known import APPS
from ..apps.services import Services
from ..checks import Check
from ..progress import Progress
from ..text import command, counted
from ..transcripts import telling
from ..transcripts.checking import Findings, check, recent
from ..transcripts.finding import Transcript
from ..transcripts.plan import Plan

if TYPE_CHECKING:
    from ..repair.last_run import Run

_ID, _INDEX = ("transcripts", "transcripts"), ("transcript-index", "Codex's index")


def transcript_checks(found: Sequence[Transcript], deep: bool, progress: Progress) -> list[Check]:
    read = list(found) if deep else recent(found)
    taken = {id(each) for each in read}
    findings = check(read, progress, others=[each for each in found if id(each) not in taken])
    checks = list(map(_of_damaged, findings.damaged))
    for changes in findings.stores:
        way_on = command("storemend", "repair", changes.home)
        details = {"app": "codex", "state": "out-of-step"}
        summary = telling.out_of_step(changes)
        checks.append(Check(*_INDEX, False, summary, way_on, details=details, path=changes.path))
    for each, error in findings.unchecked:
        summary = f"could not be checked: {error}"
        details = {"app": each.app or "", "state": "inconclusive"}
        checks.append(
            Check(*_ID, False, summary, error.next_action, details=details, path=each.path)
        )
    for plan in findings.ruined:
        checks.append(
            replace(
                _of_damaged(plan), ok=True, attention=True, summary=telling.RUINED, next_action=None
            )
        )
    return [*_of_the_healthy(found, read, findings), *checks]


def repaired(
    found: Sequence[Transcript], run: Run, progress: Progress, services: Services
) -> list[Check]:
    from ..repair.transcripts import repair_transcripts

    outcomes, findings = repair_transcripts(found, run, progress, services)
    checks = list(_of_the_healthy(found, found, findings))
    stores = {changes.path for changes in findings.stores}
    for done in outcomes:
        kept = [f"the original is kept as {path.name}" for path in done.quarantined[:1]]
        checks.append(
            Check(
                *(_INDEX if done.path in stores else _ID),
                done.ok,
                done.summary,
                done.next_action,
                (*done.notes, *kept),
                details={"app": done.app, "state": done.state, "links": done.links},
                path=done.path,
                attention=not done.lossless,
            )
        )
    return checks


def _of_damaged(plan: Plan) -> Check:
    details = {
        "app": plan.app,
        "state": "damaged",
        "messages": plan.messages,
        "hidden": plan.hidden,
        "faults": dict(plan.counts),
    }
    way_on = command("storemend", "repair", plan.path)
    problems = telling.problems(plan), plan.counts.total()
    return Check(*_ID, False, telling.harm(plan), way_on, (), *problems, details, plan.path)


def _of_the_healthy(
    found: Sequence[Transcript], read: Sequence[Transcript], findings: Findings
) -> Iterator[Check]:
    """One line for each app."""
    all_of, read_of = (Counter(each.app for each in some) for some in (found, read))
    for app in filter(None, all_of):
        healthy, unread = findings.healthy[app], all_of[app] - read_of[app]
        summary = f"{APPS[app]}: {counted(healthy, 'transcript')} healthy"
        if unread:
            summary += f", of the most recent; {unread:,} older or larger not read, as --deep would"
        details = {"app": app, "state": "healthy", "healthy": healthy, "unread": unread}
        if healthy or unread:
            yield Check(*_ID, True, summary, details=details, attention=not healthy)
