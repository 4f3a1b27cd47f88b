"""Draw the reports of `storemend recovery`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from datetime import datetime

from ...recovery.layout import LEFT_BEHIND
from ...recovery.reports import (
    Commit,
    FileChange,
    Inspection,
    Listing,
    Outcome,
    PrunePlan,
    Recovery,
)
from ...recovery.wording import next_command, some
from ...store.text import command, counted, size
from .output import age, heading, say, table

_DONE = ("✓ ", "green")
_WARNING = ("! ", "yellow")
_MOST_MERGED_FILES = 20
_LEFT_BEHIND = "It left these commits behind. Its result lacks them, and no branch has them:"


def _size(run: Recovery) -> str:
    if run.size is None:
        return "-"
    if not run.size.files:
        return "no changes"
    return f"{counted(run.size.files, 'file')} +{run.size.insertions:,} -{run.size.deletions:,}"


def _age(run: Recovery) -> str:
    return age(max(time.time() - datetime.fromisoformat(run.created_at).timestamp(), 0))


def _notes(run: Recovery, *, err: bool = False) -> None:
    for note in run.notes:
        say("  ", _WARNING, note, err=err)


def started(run: Recovery) -> None:
    say(f"storemend: run {run.id} is in {run.path}", err=True)
    _notes(run, err=True)


def ended(run: Recovery) -> None:
    """On stderr, like the start: stdout is the command's."""
    say(f"storemend: run {run.id} ended with status {run.exit_code}: {_size(run)}", err=True)
    _notes(run, err=True)
    changed = run.size and run.size.files
    for verb in ("inspect", "merge", "keep", "discard") if changed else ("inspect", "discard"):
        say(f"  → {next_command(verb, run.id)}", err=True)


def listing(found: Listing, everywhere: bool) -> None:
    header = ["ID", "TOOL", "STATE", "AGE", "CHANGE", *["SOURCE"] * everywhere, "NEXT"]
    rows = []
    for run in found.recoveries:
        step = run.next_step or ("wait" if run.state == "running" else "-")
        source = [str(run.source or "-")] * everywhere
        rows.append([run.id, run.tool, run.state, _age(run), _size(run), *source, step])
    if rows:
        table(header, rows, indent="")
    elif everywhere:
        say("No runs, and no worktree with unmerged work.")
    else:
        say("No runs in this repository. `storemend recovery list --all` looks everywhere.")
    for run in found.recoveries:
        if run.path and run.tool not in ("storemend", "bonsai"):
            say(f"  {run.id} is {run.path}")
        for note in run.notes:
            say("  ", _WARNING, f"{run.id}: {note}")
    for warning in found.warnings:
        say(_WARNING, warning, err=True)


def _changes(changes: Sequence[FileChange]) -> None:
    for change in changes:
        name = f"{change.old_path} → {change.path}" if change.old_path else change.path
        counts = f"+{change.insertions} -{change.deletions}"
        say(f"  {change.status:<12} {name} ({'binary' if change.insertions is None else counts})")


def _outside_git(ignored: Sequence[str], nested: Sequence[str]) -> None:
    if ignored:
        say(f"    ignored files: {some(ignored)}")
    if nested:
        say(f"    nested repositories: {some(nested)}")


def _commits(title: str, commits: Sequence[Commit], *, advise: bool = True) -> None:
    if commits:
        say("  ", _WARNING, title)
    for commit in commits:
        short = commit.id[:10]
        say(f"    {short} {commit.subject}")
        if advise and commit.is_last:
            branch = ("branch", f"recovered-{short}", short)
            say(f"      → {command('git', '-C', commit.repository, *branch)}")


def inspection(found: Inspection, options: Sequence[str]) -> None:
    run = found.recovery
    heading(f"{run.id}: {run.tool}, {run.state}, started {_age(run)} ago")
    facts = {
        "Command": command(*run.command),
        "Status": run.exit_code,
        "Source": run.source,
        "Folder": run.path,
        "Branch": run.branch,
        "Base": f"{found.base[:10]}, the {found.base_kind}" if found.base else "nothing",
    }
    for label, value in facts.items():
        if value not in (None, ""):
            say(f"  {label:<8} {value}")
    _notes(run)
    if found.commits:
        heading(counted(len(found.commits), "commit"))
        for line in found.commits:
            say(f"  {line}")
    heading(_size(run))
    _changes(found.changes)
    if found.ignored or found.nested_repositories:
        say("  Only in its folder, and never merged:")
        _outside_git(found.ignored, found.nested_repositories)
    _commits(_LEFT_BEHIND, found.left_behind)
    _verdict(found, options)
    if found.patch:
        _patch(found.patch)


def _verdict(found: Inspection, options: Sequence[str]) -> None:
    run_id = found.recovery.id
    if found.can_merge:
        say(_DONE, "A merge would succeed now.")
        say(f"  → {next_command('merge', run_id, *options)}")
        return
    say(("✗ ", "red"), f"A merge would be refused: {'; '.join(found.obstacles)}.")
    if found.can_merge_three_way:
        say(f"  → {next_command('merge', run_id, '--three-way', *options)}  # would succeed")
    if found.recovery.state != "running":
        say(f"  → {next_command('keep', run_id, *options)}")


def _patch(patch: bytes) -> None:
    """Exact in a pipe, so that `git apply` takes it; harmless on a terminal."""
    say()
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
        return
    for line in patch.decode(errors="surrogateescape").removesuffix("\n").split("\n"):
        say((line.expandtabs(), {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")))


def _whereabouts(outcome: Outcome) -> None:
    run = outcome.recovery
    _notes(run)
    _commits(_LEFT_BEHIND, outcome.left_behind)
    _commits(
        "Its commits in submodules and nested repositories are saved:", outcome.submodule_commits
    )
    if outcome.kept_at and run.next_step == next_command("prune", run.id):
        say(f"  Its folder is kept at {outcome.kept_at}")
        _outside_git(outcome.ignored, outcome.nested_repositories)
        say(f"  → {run.next_step}  # frees that space")
    elif outcome.kept_at:
        say(f"  Its folder is left as it is, at {outcome.kept_at}")
        _outside_git(outcome.ignored, outcome.nested_repositories)


def merged(outcome: Outcome) -> None:
    run, changes = outcome.recovery, outcome.changes
    if changes:
        say(_DONE, f"Merged {run.id} into {run.source}, and verified each file:")
    else:
        say(_DONE, f"Merged {run.id}: no file of {run.source} needed to change.")
    _changes(changes[:_MOST_MERGED_FILES])
    if changes[_MOST_MERGED_FILES:]:
        say(f"  … and {len(changes) - _MOST_MERGED_FILES:,} more")
    if outcome.unmerged_submodules:
        names = some(outcome.unmerged_submodules)
        say("  ", _WARNING, f"Changes to submodules were not merged: {names}")
    if outcome.originals_at:
        say(f"  The files that it replaced are in {outcome.originals_at}")
    _whereabouts(outcome)


def kept(outcome: Outcome) -> None:
    say(_DONE, f"Kept {outcome.recovery.id} as the branch {outcome.recovery.branch}")
    if outcome.left_out:
        say(f"  Your own untracked files are not on it: {some(outcome.left_out)}")
    _whereabouts(outcome)


def discarded(outcome: Outcome) -> None:
    run = outcome.recovery
    news = f"Discarded {run.id}" if run.state == "discarded" else f"{run.id} is already {run.state}"
    say(_DONE, f"{news}. Nothing was deleted.")
    if outcome.result_ref:
        say(f"  Its result stays at {outcome.result_ref}")
        say(f"  → {next_command('keep', run.id)}  # gets it back as a branch")
    _whereabouts(outcome)


def prune_plan(plan: PrunePlan) -> None:
    for warning in plan.warnings:
        say(_WARNING, warning, err=True)
    say("Pruning removes:" if plan.runs else "Nothing to prune.")
    for run in plan.runs:
        say(f"  {run.id} ({run.state}, {size(run.size_bytes)})")
        for place in (*run.folders, *run.refs):
            say(f"    {place}")
        _outside_git(run.ignored, run.nested_repositories)
        _commits("No branch has these commits, which go too:", run.dropped_commits, advise=False)
        _commits(f"The commits that it left behind stay, in {LEFT_BEHIND}:", run.left_behind)
