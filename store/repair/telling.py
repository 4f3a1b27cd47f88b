"""Put a draft into words: what came back, and what is left to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..apps.app import App
from ..apps.discovery import stores_of
from ..apps.known import APPS
from ..fs.fileset import FileSet
from ..text import command, counted
from .draft import Draft
from .outcome import Outcome, accounted

_NAMED = 3


def untouched(store: Path, place: str | None) -> Outcome:
    if store.exists():
        return Outcome(store, place, "healthy", "nothing to repair")
    return Outcome(store, place, "missing", "no store yet")


def offering(outcome: Outcome, kept: Path) -> Outcome:
    """The user may have deleted that history on purpose, so it is not merged unasked."""
    state = "holds no conversation" if outcome.path.exists() else "is gone"
    adding = command("storemend", "repair", outcome.path, "--from", kept)
    return replace(
        outcome,
        lossless=False,
        notes=(f"the store {state}, but your file from before its last repair is still kept",),
        next_action=f"To bring back what that holds: {adding}",
    )


def to_save_as_text(source: Path) -> str:
    export = command("storemend", "history", "export", source, "-o", "history")
    return f"To save its conversations as text: {export}"


def told(draft: Draft, before: Outcome, sources: Sequence[Path]) -> Outcome:
    """`before` is the store's outcome if nothing changes. `sources` are those of `--from`."""
    merged, copies = (tuple(m.main for m in found) for found in (draft.merged, draft.offered))
    outcome = replace(before, merged=merged, copies=copies)
    if draft.broken or draft.changed:
        outcome = replace(outcome, state="repaired")
        outcome = _with_a_store(draft, outcome) if draft.path else _without_a_store(draft, outcome)
    elif draft.passed and not (copies or draft.unread):
        more = f" and {len(draft.passed) - 1:,} more" * bool(draft.passed[1:])
        note = f"there is nothing to bring back from {draft.passed[0].main.name}{more}"
        outcome = replace(outcome, notes=(note,))
    refusals = [f"{path.name} could not be merged: {why}" for path, why in draft.refused.items()]
    unsaid = [*refusals[0 if draft.needs else 1 :], *draft.unread]
    rest = [f"{len(unsaid) - _NAMED:,} more files were not merged"] * (len(unsaid) > _NAMED)
    outcome = replace(outcome, notes=(*outcome.notes, *unsaid[:_NAMED], *rest))
    if draft.needs:
        return _waiting(draft, outcome, sources)
    for path in list(draft.refused)[:1]:
        summary = f"{outcome.summary}; but " * (outcome.state in ("repaired", "failed"))
        way_on = to_save_as_text(path)
        return replace(outcome, state="failed", summary=summary + refusals[0], next_action=way_on)
    return outcome if before.app else _if_not_the_apps_own(outcome)


def _waiting(draft: Draft, outcome: Outcome, sources: Sequence[Path]) -> Outcome:
    """A source from elsewhere is in no record, so the next run must be given it again."""
    settled = {*outcome.merged, *draft.refused, *(members.main for members in draft.passed)}
    left = [source for source in sources if FileSet.of(source).main not in settled]
    again = command("storemend", "repair", outcome.path, *from_each(left))
    first = (App if draft.path else draft.app).first_start.format(draft.app)
    return replace(
        outcome,
        state="waiting",
        summary=f"the history is kept, but only {draft.app} itself can supply {draft.needs[0]}",
        next_action=f"{first}, then run this again: {again}",
    )


def from_each(sources: Sequence[Path]) -> list[str | Path]:
    return [word for source in sources for word in ("--from", source)]


def _if_not_the_apps_own(outcome: Outcome) -> Outcome:
    """A copy or a mistyped path may be repaired, and the app still show nothing."""
    if outcome.state != "repaired" or not outcome.app:
        return outcome
    app = APPS[outcome.app]
    stores = [FileSet.of(found.path) for found in stores_of(app)]
    if any(store.main == outcome.path for store in stores):
        return outcome
    note = f"this file is not in a place where {app} is known to look"
    own = [s.main for s in stores if app.is_read(s.main) and s.original == s.main]
    way_on = None
    if len(own) == 1:
        adding = command("storemend", "repair", own[0], "--from", outcome.path)
        way_on = f"If {app} does not show this history, add it to the store that it reads: {adding}"
    return replace(outcome, notes=(*outcome.notes, note), next_action=way_on)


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
