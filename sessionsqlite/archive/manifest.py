"""The record of a run, in OpenClaw's format, so that each program can undo the other's work.

A manifest's paths are never followed. Only their last parts count, as names in the folders of a
target that we found ourselves: so a state folder can be moved, and a path cannot lead out of it.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...store.fs import files
from ...store.fs.safe_names import is_plain_name
from ...store.jsonl.jsontext import Object, dump, iso, parse, read_document
from ...store.jsonl.limits import LimitError
from ..layout import Target, runs_folder
from ..legacy.entries import part

if TYPE_CHECKING:
    from ..legacy.originals import Original

MANIFEST_VERSION = 3
READABLE_VERSIONS = (1, 2, 3, 4)
EXTENSION_VERSION = 1
# OpenClaw takes any other code in a manifest for a failure.
OPENCLAW_WARNINGS = (
    *("entry_invalid", "transcript_malformed", "transcript_missing", "legacy_index_informational"),
    *("active_sqlite_transcript_jsonl", "historical_transcript_deferred"),
    *("historical_duplicate_settled", "plugin_migration_source_retained"),
    *("retained_plugin_source_index_rebuilt", "transcript_archive_failed"),
    "unreferenced_jsonl_archive_failed",
)


class ManifestError(Exception):
    """Says what is wrong with a manifest."""


class Move(NamedTuple):
    source: Path
    archive: Path
    sha256: str | None
    """Manifests before version 3 have none."""
    completed: bool
    consumed: bool
    """It was restored since."""
    disposed: bool
    """OpenClaw's clean-up deleted it, on the user's request."""
    recorded: tuple[str, str]
    """The source and the archive as the manifest spells them."""


def now() -> str:
    return iso(time.time_ns() // 1_000_000)


def new_run_id() -> str:
    return f"session-sqlite-{time.time_ns() // 1_000_000}-{os.urandom(4).hex()}"


class Manifest:
    def __init__(self, path: Path, document: Any) -> None:
        """Raises ManifestError."""
        version = document.get("manifestVersion") if isinstance(document, dict) else None
        if type(version) is not int:
            raise ManifestError("it has no manifestVersion")
        if version not in READABLE_VERSIONS:
            raise ManifestError(f"its version is {version}, which this storemend does not know")
        self.path, self.run_id = path, path.stem
        self.document: Object = document
        for record in _objects(document, "targets"):
            _texts(record, "agentId", "storePath")
            _objects(record, "issues")
            for move in (*_objects(record, "plannedMoves"), *_objects(record, "completedMoves")):
                _texts(move, "sourcePath", "archivePath")

    @classmethod
    def begin(cls, state: Path) -> Manifest:
        run_id = new_run_id()
        document = {
            "manifestVersion": MANIFEST_VERSION,
            "openClawVersion": "storemend",
            "storemend": {"version": EXTENSION_VERSION},
            "runId": run_id,
            "startedAt": now(),
            "targets": [],
        }
        return cls(runs_folder(state) / f"{run_id}.json", document)

    def save(self) -> None:
        files.make_folder(self.path.parent)
        files.write_record(self.path, f"{dump(self.document)}\n".encode())

    def add_target(self, target: Target) -> Object:
        record: Object = {
            "agentId": target.agent,
            "sqlitePath": str(target.database),
            "storePath": str(target.index),
            "plannedMoves": [],
            "completedMoves": [],
            "issues": [],
            "validationBeforeArchive": "not_run",
        }
        self.document["targets"].append(record)
        return record

    def record_of(self, target: Target) -> Object | None:
        return next((r for r in self.document["targets"] if is_about(r, target)), None)

    def moves(self, target: Target) -> list[Move]:
        """Raises ManifestError if one of them is not between the target's own two folders."""
        record = self.record_of(target) or {"plannedMoves": [], "completedMoves": []}
        done = {_ends(move) for move in record["completedMoves"]}
        restore = part(self.document, "restore")
        consumed, restored = (_strings(restore, n) for n in ("consumedArchives", "restoredFiles"))
        moves = []
        for ends, move in {
            _ends(m): m for m in record["plannedMoves"] + record["completedMoves"]
        }.items():
            sessions = _parts(record["storePath"])[:-1]
            source = target.sessions / _name_in(ends[0], sessions)
            archive = target.archive / _name_in(ends[1], [*sessions[:-1], target.archive.name])
            artifact = part(move, "artifact")
            digest = part(artifact, "identity").get("sha256")
            moves.append(
                Move(
                    source,
                    archive,
                    sha256=digest if isinstance(digest, str) else None,
                    completed=ends in done,
                    consumed=ends[1] in consumed or ends[0] in restored,
                    disposed=part(artifact, "disposal").get("state") == "disposed",
                    recorded=ends,
                )
            )
        return moves

    def status(self, target: Target) -> str:
        """`completed`, `restored`, `failed` or `interrupted`."""
        record = self.record_of(target) or {}
        planned = {move["archivePath"] for move in record.get("plannedMoves", ())}
        restore = part(self.document, "restore")
        blocked = any(i.get("code") not in OPENCLAW_WARNINGS for i in record.get("issues", ()))
        blocked |= record.get("validationBeforeArchive") == "failed"
        if not blocked and ("completedAt" in self.document or "completedAt" in record):
            back = planned and planned <= _strings(restore, "consumedArchives")
            return "restored" if back else "completed"
        if "rolledBackAt" in record:
            return "restored"
        return "failed" if blocked or "failedAt" in self.document else "interrupted"

    def note_restored(self, moves: list[Move], conflicts: list[tuple[Move, str]]) -> None:
        earlier = part(self.document, "restore")
        sources = _strings(earlier, "restoredFiles") | {move.recorded[0] for move in moves}
        archives = _strings(earlier, "consumedArchives") | {move.recorded[1] for move in moves}
        self.document["restore"] = {
            "attemptedAt": now(),
            "status": "conflicts" if conflicts else "restored" if sources else "noop",
            "restoredFiles": sorted(sources),
            "consumedArchives": sorted(archives),
            "skippedFiles": [],
            "conflicts": [
                {"sourcePath": move.recorded[0], "archivePath": move.recorded[1], "reason": reason}
                for move, reason in conflicts
            ],
        }


def read_manifests(state: Path) -> tuple[list[Manifest], list[tuple[Path, str]]]:
    """The manifests, oldest first; and the files that should be one, each with its fault."""
    folder, manifests, unreadable = runs_folder(state), [], []
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        path = folder / name
        if name.endswith(".json") and not name.endswith(".failure.json") and name[0] != ".":
            try:
                if path.is_symlink() or not path.is_file():
                    raise ManifestError("it is not a regular file")
                manifests.append(Manifest(path, parse(read_document(path))))
            except (ManifestError, LimitError, ValueError) as error:
                unreadable.append((path, str(error)))
    return manifests, unreadable


def is_about(record: Object, target: Target) -> bool:
    """A store in the state folder is known by its place there, wherever that folder was."""
    parts = _parts(record["storePath"])
    if parts == _parts(str(target.index)):
        return True
    if not target.sessions.parent.is_relative_to(target.state):
        return False
    wanted = list(target.index.relative_to(target.state).parts)
    of_an_agent = parts[-4:-3] == ["agents"]
    return parts[-len(wanted) :] == wanted and of_an_agent == (wanted[-4:-3] == ["agents"])


def unfinished(manifests: list[Manifest], target: Target) -> list[Manifest]:
    """The failed and interrupted runs that no later run has made good, oldest first."""
    found: list[Manifest] = []
    for manifest in manifests:
        if manifest.record_of(target):
            status = manifest.status(target)
            if status in ("failed", "interrupted"):
                found.append(manifest)
            elif status == "completed":
                found.clear()
    return found


def planned_move(
    original: Original, archive: Path, kind: str, key: str | None, reason: str
) -> Object:
    stat = original.stat
    identity = {"dev": str(stat.st_dev), "ino": str(stat.st_ino), "mtimeNs": str(stat.st_mtime_ns)}
    return {
        "sourcePath": str(original.path),
        "archivePath": str(archive),
        "kind": kind,
        **({"sessionKey": key} if key else {}),
        "artifact": {
            "identity": identity | {"size": stat.st_size, "sha256": original.sha256},
            # OpenClaw's clean-up may delete an `imported` file, and never a `protected` one.
            "classification": "imported" if reason.startswith("verified-") else "protected",
            "reason": reason,
            "dependencies": [],
            "disposal": {"state": "retained"},
        },
    }


def _objects(holder: Object, name: str) -> list[Object]:
    value = holder.get(name)
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ManifestError(f"its {name} is not a list of objects")
    return value


def _texts(holder: Object, *names: str) -> None:
    for name in names:
        if not isinstance(holder.get(name), str):
            raise ManifestError(f"one {name} is not text")


def _strings(holder: Object, name: str) -> set[str]:
    value = holder.get(name)
    return {item for item in value if isinstance(item, str)} if isinstance(value, list) else set()


def _ends(move: Object) -> tuple[str, str]:
    return move["sourcePath"], move["archivePath"]


def _parts(path: str) -> list[str]:
    """The state may have been copied from Windows."""
    return path.split("/" if path.startswith("/") else "\\")


def _name_in(path: str, folder: list[str]) -> str:
    *parents, name = _parts(path)
    try:
        usable = len(os.fsencode(name)) < 256 and is_plain_name(name)
    except UnicodeError:
        usable = False
    if parents != folder or not usable:
        raise ManifestError("it names a file outside the sessions folder and its archive")
    return name
