"""Put a draft into words: what came back, and what is left to do."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..apps.app import App
from ..text import command, counted
from .draft import Draft
from .outcome import Outcome, accounted


def untouched(store: Path, place: str | None) -> Outcome:
    if store.exists():
        return Outcome(store, place, "healthy", "nothing to repair")
    return Outcome(store, place, "missing", "no store yet")


def to_save_as_text(source: Path) -> str:
    export = command("storemend", "history", "export", source, "-o", "history")
    return f"To save its conversations as text: {export}"


def told(draft: Draft, before: Outcome) -> Outcome:
    """`before` is the store's outcome if nothing changes."""
    merged, copies = (tuple(m.main for m in found) for found in (draft.merged, draft.offered))
    outcome = replace(before, merged=merged, copies=copies)
    if draft.broken or draft.changed:
        outcome = replace(outcome, state="repaired")
        outcome = _with_a_store(draft, outcome) if draft.path else _without_a_store(draft, outcome)
    elif draft.passed and not copies:
        more = f" and {len(draft.passed) - 1:,} more" * bool(draft.passed[1:])
        note = f"there is nothing to bring back from {draft.passed[0].main.name}{more}"
        outcome = replace(outcome, notes=(note,))
    if draft.needs:
        first = (App if draft.path else draft.app).first_start.format(draft.app)
        again = command("storemend", "repair", outcome.path)
        summary = f"the history is kept, but only {draft.app} itself can supply {draft.needs[0]}"
        return replace(
            outcome,
            state="waiting",
            summary=summary,
            next_action=f"{first}, then run this again: {again}",
        )
    for path, why in list(draft.refused.items())[:1]:
        summary = f"{outcome.summary}; but " * (outcome.state == "repaired")
        summary += f"{path.name} could not be merged: {why}"
        return replace(outcome, state="failed", summary=summary, next_action=to_save_as_text(path))
    return outcome


def _without_a_store(draft: Draft, outcome: Outcome) -> Outcome:
    if draft.app.is_derived(outcome.path):
        return replace(outcome, summary="it will build this store again from its other files")
    if draft.displaces_live:
        rest = "if you repair again after it has started, any other settings come back too"
        summary = "it will list its conversations again from its other files"
        return replace(outcome, summary=summary, lossless=False, notes=(rest,) * (not draft.needs))
    if not outcome.path.exists():
        return replace(outcome, summary="only its sidecars were left, and they hold no rows")
    way_on = (
        f"Start {draft.app}: it makes an empty store. If you have a copy elsewhere,"
        " add it with --from."
    )
    return replace(
        outcome, state="failed", lossless=False, summary=draft.hopeless, next_action=way_on
    )


def _with_a_store(draft: Draft, outcome: Outcome) -> Outcome:
    assert draft.path
    if draft.from_copy:
        note = (
            f"nothing was left of the store itself, so this is its copy {draft.from_copy};"
            " what came after that is lost"
        )
        outcome = replace(outcome, lossless=False, notes=(note,))
    elif draft.hopeless and outcome.path.exists():
        outcome = replace(outcome, lossless=False, notes=(draft.hopeless,))
    outcome = accounted(outcome, draft.path, draft.salvages)
    return replace(outcome, summary=_summary(outcome, draft))


def _summary(outcome: Outcome, draft: Draft) -> str:
    def are_back(number: int) -> str:
        return f"{counted(number, 'conversation')} {'is' if number == 1 else 'are'} back"

    sources = ", ".join(members.main.name for members in draft.merged)
    total, added = outcome.conversations, draft.added_conversations
    if total and draft.broken:
        return are_back(total) + f", with those of {sources}" * bool(sources)
    if total and 0 < added < total:
        return f"{are_back(added)} from {sources}, beside the {total - added:,} that it had"
    if total and (added or not sources):
        return are_back(total) + f" from {sources}" * bool(sources)
    done = f"what {sources} held is back" if sources else "the store is repaired"
    # Of an unknown app, only rows can be counted.
    in_rows = [] if outcome.lossless or outcome.app else [s.summary for s, _ in draft.salvages]
    return "; ".join([done, *in_rows])
