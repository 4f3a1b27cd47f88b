"""`storemend session-sqlite MODE`, which `doctor --session-sqlite MODE` runs too."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from ..store.errors import StoremendError
from .main import report as report_error
from .render.output import emit_json, json_option, progress

MODES = ("inspect", "dry-run", "validate", "import", "compact", "recover", "restore", "export")
CLEAN, BLOCKED, COULD_NOT_RUN = 0, 1, 2
_PATH = click.Path(path_type=Path, readable=False)


def run_mode(
    mode: str,
    *,
    state_dir: Path | None,
    agent: str | None,
    all_agents: bool,
    store: Path | None,
    output: Path | None,
    as_json: bool,
) -> int:
    """Prints the report, and returns the exit code."""
    from ..sessionsqlite import run_migration
    from ..sessionsqlite.report import REPORT_VERSION
    from .render.session_report import show

    try:
        with progress() as shown:
            report = run_migration(
                mode,
                state_dir=state_dir,
                agent=agent,
                all_agents=all_agents,
                store=store,
                output=output,
                progress=shown,
            )
    except StoremendError as error:
        if as_json:
            failure = {"message": error.message, "nextAction": error.next_action}
            emit_json(
                {"reportVersion": REPORT_VERSION, "mode": mode, "ok": False, "error": failure}
            )
        report_error(error)
        return COULD_NOT_RUN
    if as_json:
        emit_json(report.to_json())
    else:
        show(report)
    return CLEAN if report.ok else BLOCKED


@click.command("session-sqlite", short_help="Move OpenClaw's sessions to SQLite, and back.")
@click.argument("mode", type=click.Choice(MODES), metavar="MODE")
@click.option(
    "--state-dir", type=_PATH, help="OpenClaw's state folder [$OPENCLAW_STATE_DIR, ~/.openclaw]."
)
@click.option("--agent", metavar="ID", help="One agent [main; all for recover, restore, export].")
@click.option("--all-agents", is_flag=True, help="Every agent.")
@click.option("--store", type=_PATH, help="One sessions.json.")
@click.option("-o", "--output", type=_PATH, metavar="STATE", help="The folder that export fills.")
@json_option
def command(mode: str, **options: Any) -> None:
    """Migrate OpenClaw's JSONL sessions to SQLite, and back.

    \b
    inspect   Counts, sizes and past runs
    dry-run   What import would do
    validate  Compare every entry and event with SQLite
    import    Import, verify, then archive the originals
    compact   Checkpoint and vacuum the database
    recover   Undo an unfinished run; salvage a corrupt database
    restore   Bring the archived originals back
    export    Write legacy files from the database, into -o STATE

    The first three and export change nothing in the state folder. Exits 0 when clean or with
    warnings only, 1 on a blocking issue, and 2 when it could not run.

    \b
    Examples:
      storemend session-sqlite dry-run --all-agents
      storemend session-sqlite import --all-agents
      storemend session-sqlite export -o downgraded
    """
    sys.exit(run_mode(mode, **options))
