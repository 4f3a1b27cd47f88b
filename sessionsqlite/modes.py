"""One function for each mode. Each imports only its own machinery."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from ..store.errors import StoremendError, explained
from ..store.progress import Progress, silent
from ..store.text import command
from .draft import Draft
from .layout import Target, all_targets, real, select, state_command
from .legacy_files import awaits_import
from .manifest import is_about, read_manifests
from .report import MigrationRun, Report

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which stores to work on. At most one of `agent`, `all_agents` and `store` may be given."""

    state_dir: StrPath | None = None
    """By default `$OPENCLAW_STATE_DIR`, else `~/.openclaw`."""
    agent: str | None = None
    all_agents: bool = False
    store: StrPath | None = None


_DEFAULT = Selection()
_Work = Callable[[Sequence[Draft]], MigrationRun | None]


def inspect_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Counts and sizes of the legacy files and the database, and past runs. Changes nothing."""
    from .inspecting import inspect

    return _run("inspect", selection, _each(lambda draft, _: inspect(draft), progress))


def plan_import(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """What `import_sessions` would do. Changes nothing."""
    from .importing import rehearse

    return _run("dry-run", selection, _each(rehearse, progress))


def validate_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Compare every legacy entry and event, in place or archived, with SQLite. Changes nothing."""
    from .validation import validate

    return _run("validate", selection, _each(validate, progress))


def import_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Import, verify, and only then archive the originals. Finishes an interrupted run."""
    from .importing import import_all

    return _run("import", selection, lambda drafts: import_all(drafts, progress))


def compact_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Checkpoint and vacuum the database, after a snapshot."""
    from .compacting import compact

    return _run("compact", selection, _each(compact, progress, "sqlite_compact_failed"))


def recover_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Put back the files of an unfinished run, salvage a corrupt database, and validate."""
    from .recovering import recover_all

    return _run("recover", selection, lambda drafts: recover_all(drafts, progress))


def restore_sessions(selection: Selection = _DEFAULT, *, progress: Progress = silent) -> Report:
    """Bring the archived originals back, byte for byte. The database stays as it is."""
    from .restoring import restore

    return _run("restore", selection, _each(restore, progress, "restore_failed"))


def export_sessions(
    output: StrPath, selection: Selection = _DEFAULT, *, progress: Progress = silent
) -> Report:
    """Write what the database holds as legacy files, into the state folder `output`."""
    from .exporting import export

    folder = real(Path(output).expanduser())

    def work(drafts: Sequence[Draft]) -> None:
        state = drafts[0].target.state
        if folder.is_relative_to(state):
            message = f"an export leaves {state} untouched, so it cannot go there"
            raise StoremendError(message, "Give -o a folder outside the state folder.")
        if not any(draft.target.database.exists() for draft in drafts):
            message = f"there is no database to export at {drafts[0].target.database}"
            raise StoremendError(message, drafts[0].target.command("inspect"))
        by_database = {draft.target.database: draft for draft in reversed(drafts)}
        one = _each(lambda draft, shown: export(draft, folder, shown), progress, "export_failed")
        one(list(by_database.values()))

    start = f"OPENCLAW_STATE_DIR={command(folder)} openclaw gateway"
    notes = (
        "The export holds conversations only: copy openclaw.json into it, and sign in again.",
        "The file-backed release will not start beside the newer state/ folder and agent "
        "databases, which hold credentials and stay where they are. Start it on the export:",
        f"  {start}",
    )
    return _run("export", selection, work, notes)


def _each(
    work: Callable[[Draft, Progress], None], progress: Progress, code: str = "sqlite_read_failed"
) -> _Work:
    def run(drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            with draft.guard(code):
                work(draft, progress)

    return run


@explained()
def _run(mode: str, selection: Selection, work: _Work, notes: tuple[str, ...] = ()) -> Report:
    from .ownership import owning

    state, store = (None if p is None else Path(p) for p in (selection.state_dir, selection.store))
    unnamed = selection.agent is None and store is None
    everyone = selection.all_agents or (unnamed and mode in ("recover", "restore", "export"))
    targets = select(state, selection.agent, everyone, store)
    drafts = [Draft(target) for target in targets]
    with owning(targets) if mode in ("import", "compact", "recover", "restore") else nullcontext():
        run = work(drafts)
    reports = tuple(draft.finish() for draft in drafts)
    notes = notes if all(report.ok for report in reports) else ()
    if unnamed:
        notes += _about_the_others(mode, targets)
    if unnamed and mode in ("recover", "restore"):
        notes += _about_stores_elsewhere(mode, targets)
    return Report(mode, targets[0].state, reports, run, notes)


def _about_the_others(mode: str, chosen: list[Target]) -> tuple[str, ...]:
    state = chosen[0].state
    others = [t.agent for t in all_targets(state) if t not in chosen and awaits_import(t)]
    if not others or mode == "compact":
        return ()
    everyone = state_command(state, mode, "--all-agents")
    return (f"Other agents have legacy files too ({', '.join(others)}): {everyone}",)


def _about_stores_elsewhere(mode: str, chosen: list[Target]) -> tuple[str, ...]:
    """A path in a manifest is never followed, so such a store waits until the user names it."""
    state = chosen[0].state
    records = [r for manifest in read_manifests(state)[0] for r in manifest.document["targets"]]
    paths = {r["storePath"] for r in records if not any(is_about(r, t) for t in chosen)}
    again = state_command(state, mode, "--store")
    return tuple(
        f"A run also covered {path}, which was left alone. Give its present path to: {again}"
        for path in sorted(paths)
    )
