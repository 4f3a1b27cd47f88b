"""`storemend repair`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..store.apps.discovery import Found, placed
from ..store.apps.known import APPS
from ..store.apps.places import folders_of
from ..store.apps.services import Services
from ..store.checks import Check
from ..store.errors import NoSpaceError, StoremendError
from ..store.fs.fileset import FileSet
from ..store.progress import Progress
from ..store.transcripts import finding
from .logs import is_verbose, only_looking
from .render.output import PATH, app_option, json_option, progress
from .restart import restart_option, services_for

if TYPE_CHECKING:
    from ..store.repair.last_run import Run
    from ..store.repair.outcome import Outcome
    from ..store.repair.whole import Wishes


@click.command("repair", short_help="Bring the history back into its app.")
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE...]")
@app_option("Only this app's history, such as hermes or codex.")
@click.option("--dry-run", is_flag=True, help="Say what would come back, and change nothing.")
@click.option(
    "--from",
    "sources",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="Also add all that this earlier store or backup holds to the one STORE.",
)
@click.option(
    "--to",
    type=click.Path(path_type=Path, readable=False, file_okay=False),
    metavar="FOLDER",
    help="If the store's disk is full: work in this folder, and keep the damaged file there.",
)
@restart_option
@json_option
def command(
    paths: tuple[Path, ...],
    app_names: tuple[str, ...],
    dry_run: bool,
    sources: tuple[Path, ...],
    to: Path | None,
    restart: bool,
    as_json: bool,
) -> None:
    """Mend damaged stores and transcripts, and merge history that an app has left behind.

    With no STORE, it looks at all known apps. Quit the app first. Your files are kept as they
    were under new names, and `storemend undo` reverses it all.

    \b
    Examples:
      storemend repair
      storemend repair --app hermes --dry-run
      storemend repair ~/Downloads/state.db
    """
    from ..store.repair.last_run import Run
    from ..store.repair.whole import Wishes
    from .render import repair_report

    stores, transcripts = finding.with_stores(paths, app_names)
    if sources and len(stores) != 1:
        raise click.UsageError("--from needs one STORE to add to.")
    if dry_run:
        only_looking()
    run = None if dry_run else Run()
    wishes = Wishes(dry_run, [source.absolute() for source in sources], to, run)
    with services_for(restart, changes=not dry_run) as services, progress() as show:
        outcomes = [_repair(found, wishes, show, services) for found in stores]
        outcomes += _repair_transcripts([] if sources else transcripts, run, show, services)
    if "openclaw" in app_names or not (paths or app_names):
        outcomes += _openclaw_settings()
    if run:
        run.finish()
    if as_json:
        repair_report.emit(outcomes, dry_run)
    else:
        repair_report.show(outcomes, dry_run, is_verbose())
    if not (services.ok and all(outcome.ok for outcome in outcomes)):
        sys.exit(1)


def _repair(found: Found, wishes: Wishes, show: Progress, services: Services) -> Outcome:
    """One store's failure does not keep the others from their repair."""
    from ..store.custody.elsewhere import way_to_room
    from ..store.doctor.doctor import checks_of
    from ..store.repair.outcome import Outcome
    from ..store.repair.telling import from_each
    from ..store.repair.whole import repair_whole
    from ..store.sql.diagnosis import Diagnosis

    in_place = placed(found)
    try:
        outcome = services.attempt(found.path, lambda: repair_whole(in_place, wishes, show))
    except StoremendError as error:
        way_on = error.next_action
        if isinstance(error, NoSpaceError) and not wishes.to:
            way_on = way_to_room(FileSet.of(found.path), *from_each(wishes.sources))
        return Outcome(found.path, found.app, "failed", f"not repaired: {error}", way_on, False)
    if outcome.state == "missing" and not (found.app or outcome.notes):
        way_on = "Check the path. To repair all known apps: storemend repair"
        return Outcome(found.path, None, "failed", "there is no such file", way_on)
    if outcome.state in ("healthy", "missing") and not outcome.copies:
        checks = checks_of(found, Diagnosis(found.path, outcome.state, ""))
        return _unless_one_fails(outcome, checks)
    return outcome


def _repair_transcripts(
    found: Sequence[finding.Transcript], run: Run | None, show: Progress, services: Services
) -> list[Outcome]:
    """With one outcome for all that are healthy of each app."""
    if not found:
        return []
    from ..store.repair.outcome import Outcome
    from ..store.repair.transcripts import repair_transcripts

    outcomes, findings = repair_transcripts(found, run, show, services)
    for app, number in findings.healthy.items():
        place = Path(os.path.commonpath([each.path for each in found if each.app == app]))
        outcomes.append(Outcome(place, app, "healthy", "nothing to repair", conversations=number))
    return outcomes


def _unless_one_fails(outcome: Outcome, checks: Sequence[Check]) -> Outcome:
    """What a repair does not mend may still be why the app fails."""
    for check in checks:
        if not check.ok:
            return replace(
                outcome, state="failed", summary=check.summary, next_action=check.next_action
            )
    offers = [note for check in checks for note in check.notes if "backup restore" in note]
    return replace(
        outcome, notes=(*outcome.notes, *offers), lossless=outcome.lossless and not offers
    )


def _openclaw_settings() -> list[Outcome]:
    from ..store.doctor.openclaw_config import config_check
    from ..store.repair.outcome import Outcome

    check = config_check(folders_of(APPS["openclaw"])[0], fix=False)
    if not check or check.ok or not check.path:
        return []
    return [_unless_one_fails(Outcome(check.path, "openclaw", "healthy", ""), [check])]
