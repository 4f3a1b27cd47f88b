"""What a repair did to one store, told in conversations. Field names are those of `--json`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..apps.app import App
from ..apps.unknown import app_of
from ..conversations.model import IS_LOST, IS_PARTIAL, RECOVERED, first_words
from ..conversations.tables import Tables
from ..salvage.mended import Mender
from ..salvage.salvage_report import Salvage
from ..sql.reading import reading
from ..transcripts.plan import Link


@dataclass(frozen=True)
class Affected:
    """A conversation that the damage touched."""

    id: str
    title: str
    messages: int
    lost: int
    partial: int
    """Messages of which only the start is left."""
    restored: Mapping[str, int]
    """By the second copy that they came from."""
    placeholder: bool
    """Whether its own row was lost, so that its title is ours."""


@dataclass(frozen=True)
class Outcome:
    path: Path
    app: str | None
    state: Literal["healthy", "missing", "repaired", "waiting", "failed"]
    summary: str
    next_action: str | None = None
    lossless: bool = True
    messages_whole: bool = True
    """Whether every message is proven to be there, if other rows are not."""
    conversations: int | None = None
    """How many the app has now, if its store is known."""
    affected: tuple[Affected, ...] = ()
    more_may_be_lost: bool = False
    """Whether the counts of lost messages are only a floor."""
    other_data_lost: bool = False
    """Whether rows outside the conversations are lost, such as settings."""
    restored_from_backup: int = 0
    placeholders: Mapping[str, int] = field(default_factory=dict)
    """By table, how many rows stand in for lost ones."""
    merged: tuple[Path, ...] = ()
    copies: tuple[Path, ...] = ()
    """Backups beside the store that hold more than it does, and were not merged."""
    quarantined: tuple[Path, ...] = ()
    aside: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    salvages: tuple[Salvage, ...] = ()
    links: tuple[Link, ...] = ()
    """The gaps that were bridged in a transcript."""

    @property
    def ok(self) -> bool:
        return self.state not in ("waiting", "failed")


def accounted(outcome: Outcome, result: Path, salvages: list[tuple[Salvage, Mender]]) -> Outcome:
    """With what the mended store at `result` holds, and what its salvages lost."""
    fates: dict[str, Counter[str]] = defaultdict(Counter)
    placeholders, notes = Counter[str](), list(outcome.notes)
    for done in (mender.done for _, mender in salvages if mender.done):
        for conversation, counts in done.fates.items():
            fates[conversation] += counts
        placeholders.update({table: len(keys) for table, keys in done.placeholders.items()})
        notes += done.notes
    with reading(result) as db:
        tables = Tables(db, outcome.path)
        app = app_of(tables, outcome.app)
        count, affected = _affected(tables, app, fates)
    harms = [mender.harm(salvage) for salvage, mender in salvages]
    filled = (
        t.filled_from_backup
        for s, _ in salvages
        for t in s.tables
        if t.name in (app.history[:1] or [t.name])
    )
    hurt = any(a.lost or a.partial for a in affected) or not outcome.lossless
    unsure = any("uncounted" in harm or (harm and not app.history) for harm in harms)
    return replace(
        outcome,
        messages_whole=not hurt and not unsure,
        app=app.name or outcome.app,
        lossless=not hurt and not any(harms),
        conversations=count,
        affected=affected,
        more_may_be_lost=any("uncounted" in harm for harm in harms),
        other_data_lost=any("other" in harm for harm in harms),
        restored_from_backup=sum(filled),
        placeholders=dict(+placeholders),
        notes=tuple(dict.fromkeys(notes)),
        salvages=tuple(_as_mended(salvage, outcome.path) for salvage, _ in salvages),
    )


def _as_mended(salvage: Salvage, store: Path) -> Salvage:
    """Without its scratch names, and without the orphans and advice that the mending has met."""
    tables = tuple(replace(table, orphans=0) for table in salvage.tables)
    return replace(salvage, output=store, aside=None, tables=tables, next_action=None)


def _affected(
    tables: Tables, app: App, fates: dict[str, Counter[str]]
) -> tuple[int | None, tuple[Affected, ...]]:
    headings = {heading.id: heading for heading in app.headings(tables)} if app.name else {}
    stand_ins = [key for key, heading in headings.items() if heading.title.endswith(RECOVERED)]
    affected = []
    for key in dict.fromkeys((*fates, *stand_ins)):
        counts, heading = Counter(fates.get(key)), headings.get(key)
        lost, partial = counts.pop(IS_LOST, 0), counts.pop(IS_PARTIAL, 0)
        said = (message.text for message in app.messages(tables, key) if not message.damage)
        title = (heading and heading.title) or first_words(next(filter(None, said), ""))
        total = max(heading.message_count if heading else 0, lost + partial + counts.total())
        affected.append(Affected(key, title, total, lost, partial, dict(counts), key in stand_ins))
    affected.sort(key=lambda a: (-a.lost - a.partial, -sum(a.restored.values()), a.id))
    gone = sum(a.id in headings and a.lost >= a.messages > 0 for a in affected)
    return len(headings) - gone if headings else None, tuple(affected)
