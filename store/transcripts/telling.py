"""Findings in words, for the doctor and for a repair. They hold no text of a conversation."""

from __future__ import annotations

from ..apps.known import APPS
from ..text import command, counted
from .codex_index import Changes
from .finding import folders_with_transcripts
from .plan import FAULTS, Plan

RUINED = "it is damaged, and no record of a conversation can be read in it"


def harm(plan: Plan) -> str:
    app, total = APPS[plan.app], counted(plan.messages, "message")
    if plan.refused:
        return f"{app} cannot open it, which hides its {total}"
    if plan.hidden:
        return f"{plan.hidden:,} of its {total} {'is' if plan.hidden == 1 else 'are'} hidden"
    return f"it is damaged, but none of its {total} is hidden"


def gain(plan: Plan) -> str:
    total = counted(plan.messages, "message")
    if plan.refused:
        return f"a conversation of {total} opens again"
    if plan.hidden:
        back = (
            f"{counted(plan.hidden, 'hidden message')} {'is' if plan.hidden == 1 else 'are'} back"
        )
        return f"{back}, in a conversation of {plan.messages:,}"
    return f"a conversation of {total} is mended"


def problems(plan: Plan) -> tuple[str, ...]:
    """A file with no record gets no repair, so its notes are told here."""
    faults = (f"line {line:,}: {FAULTS[kind]}" for line, kind in sorted(plan.faults))
    return (*faults, *(() if plan.recognised else plan.notes))


def what_was_done(plan: Plan) -> tuple[str, ...]:
    notes = []
    if plan.gaps:
        were = "is" if len(plan.gaps) == 1 else "are"
        notes.append(f"at least {counted(len(plan.gaps), 'record')} of it {were} lost")
    if plan.restored:
        notes.append(f"{counted(plan.restored, 'message')} came from Codex's copy for its screen")
    if plan.counts["invalid_utf8"] or plan.counts["lone_surrogate"]:
        notes.append("characters that were ruined now show as \ufffd")
    notes += (f"line {link.line:,} now follows line {link.to_line:,}" for link in plan.links)
    if not all(link.certain for link in plan.links):
        notes.append(
            "if you had gone back at such a place, the turns that you took back show again"
        )
    for kind, what in (("no_call", "lost tool call"), ("no_result", "lost tool result")):
        if plan.counts[kind]:
            notes.append(f"{counted(plan.counts[kind], what)} got a placeholder")
    if plan.counts["no_header"]:
        notes.append("it has a header again")
    if plan.counts["fork_base"]:
        notes.append("it points again at the turns from before it was forked")
    app = APPS[plan.app]
    if not any(map(plan.path.is_relative_to, folders_with_transcripts(app))):
        notes.append(
            f"it lies outside {app}'s folders; if it is a copy, mend the app's own too: "
            + command("storemend", "repair", "--app", plan.app)
        )
    return (*notes, *plan.notes)


def out_of_step(changes: Changes) -> str:
    told = (
        (changes.dead_paths, "cannot be resumed, for the path to the rollout is wrong"),
        (changes.unlisted, "will not be listed"),
        (len(changes.stale), "would not show all turns"),
    )
    return "; ".join(f"{counted(number, 'thread')} {what}" for number, what in told if number)


def in_step(changes: Changes) -> str:
    told = (
        (changes.dead_paths, "can be resumed again"),
        (changes.unlisted, "will be listed at its next start"),
        (len(changes.stale), "will show all turns once resumed"),
    )
    return "; ".join(f"{counted(number, 'thread')} {what}" for number, what in told if number)
