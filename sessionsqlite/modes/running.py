"""Chooses the stores, takes the lock if the mode changes something, and runs the mode."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from ...store.errors import StoreBusyError, StoremendError, explained
from ...store.fs import system
from ...store.progress import Progress, silent
from ...store.text import command
from ..agentdb.ownership import gateway_lock
from ..agentdb.schemas import FIRST_SCHEMA
from ..archive.manifest import is_about, read_manifests
from ..draft import Draft
from ..layout import Target, all_targets, given, select, state_command
from ..legacy.legacy_files import awaits_import
from ..report import MigrationRun, Report
from .compacting import compact
from .exporting import export
from .importing import import_all, rehearse
from .inspecting import inspect
from .recovering import recover_all
from .restoring import restore
from .validation import validate

StrPath = str | os.PathLike[str]
_Work = Callable[[Sequence[Draft], Progress], MigrationRun | None]


def _each(work: Callable[[Draft, Progress], None], failure: str = "sqlite_read_failed") -> _Work:
    def run(drafts: Sequence[Draft], progress: Progress) -> None:
        for draft in drafts:
            with draft.guard(failure):
                work(draft, progress)

    return run


_LOOKING: dict[str, _Work] = {
    "inspect": _each(lambda draft, _: inspect(draft)),
    "dry-run": _each(rehearse),
    "validate": _each(validate),
}
_CHANGING: dict[str, _Work] = {
    "import": import_all,
    "compact": _each(compact, "sqlite_compact_failed"),
    "recover": recover_all,
    "restore": _each(restore, "restore_failed"),
}
_IF_UPGRADING_FURTHER = (
    "If you go straight to OpenClaw 2026.10 or later: install it, then run this import again."
)
_EVERY_AGENT_BY_DEFAULT = ("recover", "restore", "export")


@explained()
def run_migration(
    mode: str,
    *,
    state_dir: StrPath | None = None,
    agent: str | None = None,
    all_agents: bool = False,
    store: StrPath | None = None,
    output: StrPath | None = None,
    progress: Progress = silent,
) -> Report:
    """Run one mode of `storemend session-sqlite`, whose options these are.

    The report's `ok` is false after a blocking issue. Raises StoremendError only if the work
    could not start: nothing is selected, or the state is in use (StoreBusyError).
    """
    work, notes = _work_of(mode, output)
    unnamed = agent is None and store is None
    everyone = all_agents or (unnamed and mode in _EVERY_AGENT_BY_DEFAULT)
    state, index = (None if path is None else Path(path) for path in (state_dir, store))
    targets = select(state, agent, everyone, index)
    _require_closed_here(targets)
    drafts = [Draft(target) for target in targets]
    with gateway_lock(targets) if mode in _CHANGING else nullcontext():
        run = work(drafts, progress)
    notes = notes if all(draft.ok for draft in drafts) else ()
    if unnamed:
        notes += _about_the_others(mode, targets)
    if unnamed and mode in ("recover", "restore"):
        notes += _about_stores_elsewhere(mode, targets)
    reports = tuple(draft.finish() for draft in drafts)
    if mode == "import" and run and any(r.schema_version_after == FIRST_SCHEMA for r in reports):
        notes += (_IF_UPGRADING_FURTHER,)
    return Report(mode, targets[0].state, reports, run, notes)


def _require_closed_here(targets: list[Target]) -> None:
    """Closing our descriptor of a database would drop the locks of a host that has it open."""
    for target in targets:
        if system.is_open_here(target.database):
            message = f"{target.database} is open in this process"
            raise StoreBusyError(message, "Close it first, or run `storemend session-sqlite`.")


def _work_of(mode: str, output: StrPath | None) -> tuple[_Work, tuple[str, ...]]:
    """With what to tell the user if it succeeds."""
    if mode == "export":
        if output is None:
            raise StoremendError("export needs a folder to write to", "Name one with -o STATE.")
        folder = given(output)
        return lambda drafts, progress: _export_all(drafts, folder, progress), _way_back(folder)
    if mode not in (works := _LOOKING | _CHANGING):
        known = ", ".join([*works, "export"])
        raise StoremendError(f"there is no mode {mode!r}", f"Choose one of: {known}.")
    if output is not None:
        raise StoremendError(f"{mode} writes to no other folder", "Leave out -o: it is for export.")
    return works[mode], ()


def _export_all(drafts: Sequence[Draft], folder: Path, progress: Progress) -> None:
    first = drafts[0].target
    if folder.is_relative_to(first.state):
        message = f"an export leaves {first.state} untouched, so it cannot go there"
        raise StoremendError(message, "Give -o a folder outside the state folder.")
    if not any(draft.target.database.exists() for draft in drafts):
        message = f"there is no database to export at {first.database}"
        raise StoremendError(message, first.command("inspect"))
    for draft in {draft.target.database: draft for draft in reversed(drafts)}.values():
        with draft.guard("export_failed"):
            export(draft, folder, progress)


def _way_back(folder: Path) -> tuple[str, ...]:
    return (
        "The export holds conversations only: copy openclaw.json into it, and sign in again.",
        "The file-backed release will not start beside the newer state/ folder and agent "
        "databases, which hold credentials and stay where they are. Start it on the export:",
        f"  OPENCLAW_STATE_DIR={command(folder)} openclaw gateway",
    )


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
