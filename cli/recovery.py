"""`storemend recovery`: the commands. Their reports are drawn in `recovery_reports`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from .. import recovery
from ..store.errors import StoremendError
from ..store.text import command as spelled
from ..store.text import counted, size
from .render import recovery_reports as show
from .render.output import JSON_SCHEMA_VERSION, emit_json, json_option, jsonable, say

id_argument = click.argument("run_id", metavar="ID")
all_option = click.option("--all", "everywhere", is_flag=True, help="Look in every repository.")
deletions_option = click.option(
    "--with-deletions",
    is_flag=True,
    help="Take every file that the run's folder lacks as deleted on purpose.",
)
HERE = Path()


def _emit(report: object, **changed: object) -> None:
    values = jsonable(report)
    assert isinstance(values, dict)
    emit_json({"schema_version": JSON_SCHEMA_VERSION, **values, **changed})


@click.group("recovery")
def command() -> None:
    """Find, merge or keep work left in git worktrees.

    An ID may be shortened to any unique prefix, or be the name of a worktree's folder.

    \b
    Examples:
      storemend recovery list --all
      storemend recovery keep 3f2a rescued
    """


@command.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def run(words: tuple[str, ...]) -> None:
    """Run a command in a worktree of its own.

    The worktree starts with your staged, unstaged and untracked state, and your own working
    tree is not changed. Exits with the command's status.

    \b
    Example:
      storemend recovery run -- sh -c 'echo hello > greeting.txt'
    """
    from ..recovery.commands.child import CannotStartError
    from .main import report

    try:
        ended = recovery.run_isolated(HERE, words, on_start=show.started)
    except CannotStartError as error:
        report(error)
        sys.exit(error.exit_code)
    show.ended(ended)
    sys.exit(ended.exit_code)


@command.command("list")
@all_option
@json_option
def list_runs(everywhere: bool, as_json: bool) -> None:
    """Find work that awaits a decision.

    Shows our runs, Bonsai's, other worktrees with unmerged work, and commits that no branch
    holds. Changes nothing.

    \b
    Example:
      storemend recovery list --all
    """
    listing = recovery.list_recoveries(HERE, everywhere=everywhere)
    if as_json:
        _emit(listing)
    else:
        show.listing(listing, everywhere)


@command.command()
@id_argument
@click.option("--patch", "-p", is_flag=True, help="Print the change itself too.")
@deletions_option
@json_option
def inspect(run_id: str, patch: bool, with_deletions: bool, as_json: bool) -> None:
    """Show what a run changed.

    Also says whether a merge would succeed now. Changes nothing.

    \b
    Example:
      storemend recovery inspect 3f2a --patch
    """
    found = recovery.inspect_recovery(HERE, run_id, patch=patch, with_deletions=with_deletions)
    if as_json:
        _emit(found, patch=None if found.patch is None else os.fsdecode(found.patch))
    else:
        show.inspection(found, ["--with-deletions"] * with_deletions)


@command.command()
@id_argument
@click.option("--three-way", is_flag=True, help="Merge into a changed source, if that is clean.")
@deletions_option
@json_option
def merge(run_id: str, three_way: bool, with_deletions: bool, as_json: bool) -> None:
    """Apply a run's changes to your files.

    Your index and HEAD are left alone, and the files that it replaces are kept.

    \b
    Example:
      storemend recovery merge 3f2a
    """
    outcome = recovery.merge_recovery(
        HERE, run_id, three_way=three_way, with_deletions=with_deletions
    )
    (_emit if as_json else show.merged)(outcome)


@command.command()
@id_argument
@click.argument("branch", required=False)
@deletions_option
@json_option
def keep(run_id: str, branch: str | None, with_deletions: bool, as_json: bool) -> None:
    """Save a run's work as a new branch.

    The branch is storemend/ID unless you name one. Your files are not changed.

    \b
    Example:
      storemend recovery keep 3f2a rescued
    """
    outcome = recovery.keep_recovery(HERE, run_id, branch, with_deletions=with_deletions)
    (_emit if as_json else show.kept)(outcome)


@command.command()
@id_argument
@json_option
def discard(run_id: str, as_json: bool) -> None:
    """Close a run, deleting nothing.

    It can still be merged or kept, until it is pruned.

    \b
    Example:
      storemend recovery discard 3f2a
    """
    (_emit if as_json else show.discarded)(recovery.discard_recovery(HERE, run_id))


@command.command()
@click.argument("run_ids", metavar="[ID]...", nargs=-1)
@all_option
@click.option("--yes", is_flag=True, help="Do not ask. Needed without a terminal.")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option(
    "--drop-commits", is_flag=True, help="Do not spare the commits that a run left behind."
)
@json_option
def prune(
    run_ids: tuple[str, ...],
    everywhere: bool,
    yes: bool,
    dry_run: bool,
    drop_commits: bool,
    as_json: bool,
) -> None:
    """Free the space of closed runs, for good.

    Lists what will go, and asks first. This cannot be undone.

    \b
    Example:
      storemend recovery prune --dry-run
    """
    plan = recovery.plan_prune(HERE, run_ids, everywhere=everywhere, drop_commits=drop_commits)
    doomed = plan.runs
    ids = [run.id for run in doomed]
    if not as_json:
        show.prune_plan(plan)
    if doomed and not dry_run and not yes:
        if as_json or not sys.stdin.isatty():
            scope = ["--all"] * everywhere + ["--drop-commits"] * drop_commits
            scope += ["--", *run_ids] * bool(run_ids)
            again = spelled("storemend", "recovery", "prune", "--yes", *scope)
            raise StoremendError("nothing was removed", f"To remove it for good, run `{again}`.")
        if not click.confirm("Remove all this for good?"):
            say("Nothing was removed.")
            sys.exit(1)
    if not dry_run:
        recovery.prune_recoveries(HERE, ids, drop_commits=drop_commits)
    if as_json:
        _emit(plan, removed=not dry_run)
    elif doomed and not dry_run:
        freed = size(sum(run.size_bytes for run in doomed))
        say(("✓ ", "green"), f"Pruned {counted(len(doomed), 'run')}, freeing {freed}.")
