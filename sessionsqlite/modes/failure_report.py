"""A report of a failed run that is safe to share: no conversation text, and no session keys."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from ...store.fs import files
from ...store.jsonl.jsontext import Object, pretty
from ...store.text import printable
from ..archive.manifest import Manifest, new_run_id, now
from ..layout import runs_folder, state_command
from ..report import MigrationRun, TargetReport

FAILURE_REPORT_VERSION = 1
_ARCHIVED = re.compile(r"[^/]*\.imported-\d+")  # Such a name starts with a session's key.


def write_failure_report(
    state: Path, manifest: Manifest | None, reason: str, targets: Sequence[TargetReport]
) -> MigrationRun:
    run_id = manifest.run_id if manifest else new_run_id()
    as_data, as_prose = _free_names(runs_folder(state), run_id)
    report: Object = {
        "failureReportVersion": FAILURE_REPORT_VERSION,
        "generatedAt": now(),
        "runId": run_id,
        "reason": reason,
        "recoveryCommand": state_command(state, "recover"),
        "targets": [_describe(target, manifest, state) for target in targets],
    }
    files.make_folder(as_data.parent)
    files.write_new(as_data, pretty(report))
    files.write_new(as_prose, _markdown(report).encode())
    if manifest:
        paths = {"jsonPath": str(as_data), "markdownPath": str(as_prose)}
        manifest.document.setdefault("failureReports", paths)
    return MigrationRun(run_id, manifest.path if manifest else None, as_data, as_prose)


def _free_names(folder: Path, run_id: str) -> tuple[Path, Path]:
    """An earlier report of the run, perhaps OpenClaw's, may be the only record of the cause."""
    starts = chain([run_id], (f"{run_id}.{n}" for n in count(2)))
    pairs = ((folder / f"{s}.failure.json", folder / f"{s}.failure.md") for s in starts)
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))


def _describe(target: TargetReport, manifest: Manifest | None, state: Path) -> Object:
    records = manifest.document["targets"] if manifest else []
    earlier = [i for r in records if r["agentId"] == target.agent_id for i in r["issues"]]
    issues = [
        {
            "code": issue.code,
            "kind": issue.kind,
            "message": _ARCHIVED.sub("FILE", issue.message).replace(str(state), "STATE"),
            "line": issue.line,
        }
        for issue in target.issues
    ]
    return {
        "agentId": target.agent_id,
        # Codes alone: another program's messages may quote the line that it could not parse.
        "recordedIssueCodes": sorted({str(issue.get("code"))[:80] for issue in earlier}),
        "restoredFiles": len(target.restore.restored_files) if target.restore else 0,
        "quarantined": target.corrupt_recovery is not None,
        "validatedEntries": target.validated_entries,
        "validatedTranscriptEvents": target.validated_transcript_events,
        "issues": issues,
    }


def _markdown(report: Object) -> str:
    lines = [f"# Migration run {report['runId']}", "", f"{report['reason']}."]
    for target in report["targets"]:
        lines += ["", f"## Agent {target['agentId']}", ""]
        lines.append(
            f"- Recorded by the run: {', '.join(target['recordedIssueCodes']) or 'no issue'}"
        )
        lines.append(f"- Files put back: {target['restoredFiles']}")
        lines.append(f"- Database quarantined: {'yes' if target['quarantined'] else 'no'}")
        lines += [f"- `{issue['code']}`: {issue['message']}" for issue in target["issues"]]
    return "".join(printable(line) + "\n" for line in lines)
