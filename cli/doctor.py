"""`storemend doctor`: gather the checks, and repair if asked."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..store.apps.known import APPS
from ..store.apps.places import folders_of
from ..store.apps.services import Services
from ..store.checks import Check
from ..store.doctor import doctor
from ..store.doctor.backup_checks import left_only_in_backups
from ..store.doctor.host_checks import host_checks
from ..store.progress import Progress
from ..store.text import counted
from ..store.transcripts import finding
from . import session_sqlite
from .render import doctor_report
from .render.output import PATH, app_option, json_option, progress, say
from .restart import restart_option, services_for

if TYPE_CHECKING:
    from ..store.repair.last_run import Run


@click.command("doctor")
@click.argument("paths", nargs=-1, type=PATH, metavar="[STORE...]")
@app_option("Only this app's stores, such as hermes or codex.")
@click.option("--deep", is_flag=True, help="Also compare indexes, and read every transcript.")
@click.option("--repair", "--fix", "repair", is_flag=True, help="Quarantine and salvage.")
@click.option("--reinstate", is_flag=True, help="With --repair: put the salvage in place at once.")
@click.option(
    "--force", is_flag=True, help="With --repair: quarantine even with no room to salvage."
)
@restart_option
@click.option("--lint", is_flag=True, help="Promise to change nothing.")
@click.option(
    "--non-interactive", is_flag=True, expose_value=False, help="It never prompts anyway."
)
@click.option(
    "--session-sqlite",
    "mode",
    type=click.Choice(session_sqlite.MODES),
    metavar="MODE",
    help="The same as `storemend session-sqlite MODE`.",
)
@click.option("--session-sqlite-agent", "agent", metavar="ID", help="Its --agent.")
@click.option("--session-sqlite-all-agents", "all_agents", is_flag=True, help="Its --all-agents.")
@click.option("--session-sqlite-store", "index", type=PATH, help="Its --store.")
@click.option("-o", "--output", type=PATH, metavar="STATE", help="Its --output.")
@json_option
def command(
    paths: tuple[Path, ...],
    app_names: tuple[str, ...],
    deep: bool,
    repair: bool,
    reinstate: bool,
    force: bool,
    restart: bool,
    lint: bool,
    mode: str | None,
    agent: str | None,
    all_agents: bool,
    index: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Say what is wrong. Without --repair, nothing is changed.

    With no STORE, checks the stores and transcripts of all known apps. A folder is searched.
    Exits 0 when every check passes, and otherwise 1.

    \b
    Examples:
      storemend doctor
      storemend doctor --deep --app hermes
    """
    if lint and (repair or reinstate or mode not in (None, "inspect", "dry-run", "validate")):
        raise click.UsageError("--lint changes nothing, so it cannot go with a flag that does.")
    if reinstate and not repair:
        raise click.UsageError("--reinstate goes with --repair; later, use `storemend reinstate`.")
    if restart and not repair:
        raise click.UsageError("--restart goes with --repair.")
    if mode and (paths or app_names or repair or deep):
        raise click.UsageError("--session-sqlite takes no STORE, --app, --deep or --repair.")
    if mode:
        selectors = {"agent": agent, "all_agents": all_agents, "store": index, "output": output}
        sys.exit(session_sqlite.run_mode(mode, state_dir=None, as_json=as_json, **selectors))  # type: ignore[arg-type]
    if agent or all_agents or index or output:
        raise click.UsageError("That option needs --session-sqlite MODE.")

    options = {"reinstate": reinstate, "deep": deep, "force": force}
    with services_for(restart, changes=repair) as services, progress() as show, _run(repair) as run:
        stores, transcripts = finding.with_stores(paths, app_names)
        stores += [] if paths else left_only_in_backups(stores, app_names)
        checks = []
        for found, diagnosis in zip(stores, doctor.diagnose_all(stores, deep, show), strict=True):
            if run:
                with run.watching(found.path):
                    checks += doctor.repaired(found, diagnosis, show, services, **options)
            else:
                checks += doctor.checks_of(found, diagnosis)
        checks += _transcript_checks(transcripts, deep, run, show, services)
        checks = checks or [doctor.none_found(bool(paths), repair)]
        if "openclaw" in app_names or not (paths or app_names):
            checks += _openclaw_checks(repair, show, services)
        if not (paths or app_names):
            from ..recovery.commands.doctor import git_check

            checks += [*doctor.passing_surroundings(checks), git_check(Path.cwd())]
            checks += host_checks()
    (doctor_report.emit if as_json else doctor_report.show)(checks)
    if failed := sum(not check.ok for check in checks):
        say(f"storemend: {failed} of {counted(len(checks), 'doctor check')} failed", err=True)
        sys.exit(1)
    sys.exit(0 if services.ok else 1)


@contextmanager
def _run(repair: bool) -> Iterator[Run | None]:
    """One for stores and transcripts, so that a bare `undo` reverses both."""
    if not repair:
        yield None
        return
    from ..store.repair.last_run import Run

    yield (run := Run())
    run.finish()


def _transcript_checks(
    found: list[finding.Transcript], deep: bool, run: Run | None, show: Progress, services: Services
) -> list[Check]:
    if not found:
        return []
    from ..store.doctor.transcript_checks import repaired, transcript_checks

    return repaired(found, run, show, services) if run else transcript_checks(found, deep, show)


def _openclaw_checks(fix: bool, show: Progress, services: Services) -> list[Check]:
    state = folders_of(APPS["openclaw"])[0]
    if not os.path.isdir(state):
        return []
    from ..sessionsqlite.modes.doctor import migration_checks
    from ..store.doctor.openclaw_config import config_check

    config = config_check(state, fix=fix)
    return [
        *([config] if config else []),
        *migration_checks(fix=fix, progress=show, services=services),
    ]
