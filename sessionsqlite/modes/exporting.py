"""The full downgrade: legacy files from the database alone."""

from __future__ import annotations

import filecmp
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from ...store.apps.known.openclaw.cold import Unread
from ...store.fs import files
from ...store.fs.safe_names import is_plain_name
from ...store.jsonl.jsontext import Object, edit, iso, milliseconds, name_in, object_in, pretty
from ...store.progress import Progress
from ...store.text import counted
from ..agentdb.database import Database, cold_refusal, looking_at, require_healthy
from ..agentdb.schemas import lacking
from ..draft import Draft, RefusedError
from ..layout import INDEX, agent_target, require_inside
from ..legacy import entries, resets
from ..legacy.legacy_files import awaits_import
from ..legacy.relinking import bridged
from ..legacy.transcript import LEGACY_VERSION, derived_id, new_header
from ..report import Exported

_RETIRED = re.compile(r"\w[\w.-]{0,160}\.(reset|deleted)\.[\w.-]{1,80}", re.ASCII)


def export(draft: Draft, output: Path, progress: Progress) -> None:
    """The index is written last. A file that is already there, with the same bytes, is left."""
    target = draft.target
    if awaits_import(target):
        message = "there are legacy files too; whatever only they hold is not in the export"
        draft.warn("import_pending", message, next_action=target.command("import"))
    if not target.database.exists():
        draft.notice("sqlite_absent", "there is no database, so nothing to export")
        return
    require_healthy(target)
    folder = agent_target(output, target.agent).sessions
    require_inside(folder, output)
    with looking_at(target) as database:
        database.describe(draft)
        if absent := lacking(database):
            message = f"schema version {database.version} has no {absent}, so this may be partial"
            draft.warn("sqlite_schema_unsupported", message, file=target.database)
        _Export(database, draft, folder).run(progress)


class _Export:
    def __init__(self, database: Database, draft: Draft, folder: Path) -> None:
        self._database, self._draft, self._folder = database, draft, folder
        self._written: list[Path] = []
        self._events = 0

    def run(self, progress: Progress) -> None:
        index = self._index()
        text, path = pretty(index), self._folder / INDEX
        if path.exists() and path.read_bytes() != text:
            raise _taken(path)
        files.make_folder(self._folder)
        files.sweep(self._folder)
        session_ids = self._database.session_ids()
        for n, session_id in enumerate(session_ids):
            progress("Exporting", n, len(session_ids))
            self._write_session(session_id)
        self._write_retired()
        if unreached := self._database.unreached_events(session_ids):
            self._draft.block(
                "sqlite_event_unreadable",
                f"{counted(unreached, 'event')} cannot be found under any session, so are left out",
                self._draft.target.command("recover"),
            )
        self._write(INDEX, [text])
        self._draft.set(export=Exported(path, len(index), self._events, tuple(self._written)))

    def _index(self) -> Object:
        index = {}
        for key in self._database.entry_keys():
            entry = self._database.entry(key)
            if session_id := name_in(entry.get("sessionId")):
                # Without the file's name, the old release would start a new one for a topic.
                file_id = _file_id(session_id)
                place = {"sessionId": file_id, "sessionFile": f"{file_id}.jsonl"}
                index[key] = entries.for_files(entry) | place
            else:
                message = "an entry has no usable sessionId, and was left out"
                self._draft.warn("entry_invalid", message, session_key=key)
        return index

    def _write_session(self, session_id: str) -> None:
        stored = partial(self._database.events, session_id, lambda unread: None)
        file_id = _file_id(session_id)
        reset = resets.last_reset(stored())
        rows = bridged(self._readable(session_id), partial(self._report_damage, session_id))
        if (first := next(rows, None)) is None:
            return
        name, fields = f"{file_id}.jsonl", object_in(first[1])
        if fields.get("type") == "session":
            header = _legacy_header(first[1], fields, file_id)
        else:
            header = new_header(file_id, milliseconds(fields.get("timestamp")) or 0)
            rows = chain([first], rows)
        if not reset:
            self._write(name, _lines(header, (text for _, text in rows)))
            return
        stamp = iso(milliseconds(reset.fields.get("timestamp")) or 0).replace(":", "-")
        earlier = f"{name}.reset.{stamp}"
        before = (text for seq, text in rows if seq <= reset.seq)
        self._write(earlier, _lines(header, before))
        message = "the history before its last reset is in a file of its own"
        self._draft.notice("transcript_split", message, file=self._folder / earlier)
        kept = resets.carried_over(stored(), reset)
        self._write(name, _lines(header, resets.after(stored(), reset, kept)))

    def _report_damage(self, session_id: str, seq: int, fault: str) -> None:
        self._draft.warn("transcript_malformed", f"event {seq} of session {session_id} {fault}")

    def _readable(self, session_id: str) -> Iterator[tuple[int, str]]:
        unread: list[Unread] = []

        def note(archive: Unread) -> None:
            unread.append(archive)
            self._draft.issues.append(cold_refusal(archive).issue)

        for seq, text in self._database.events(session_id, note):
            if text:
                self._events += 1
                yield seq, text
            elif not unread:  # Or else it is a row that points into that archive.
                self._draft.block(
                    "sqlite_event_unreadable",
                    f"event {seq} of session {session_id} cannot be decoded, and was left out",
                    "The rest is exported. Look for that event in a backup or in the archive.",
                )

    def _write_retired(self) -> None:
        """The transcripts of deleted and reset sessions, which OpenClaw keeps as whole files."""
        columns = "archive_name, archive_sha256, archive_blob"
        for name, digest, data in self._database.rows("session_transcript_archives", columns):
            if not (_RETIRED.fullmatch(name) and is_plain_name(name)):
                name = f"{derived_id('archive', name)}.jsonl.deleted.unnamed"
            if hashlib.sha256(data).hexdigest() != digest:
                message = "it does not match its recorded hash, and was written as it is"
                self._draft.warn("archive_changed", message, file=self._folder / name)
            self._write(name, [data])

    def _write(self, name: str, pieces: Iterable[bytes]) -> None:
        path = self._folder / name
        with files.scratch(self._folder) as scratch:
            files.step("write", scratch)
            with scratch.open("wb") as file:
                file.writelines(pieces)
            if not path.exists():
                files.publish(scratch, path)
            elif not filecmp.cmp(scratch, path, shallow=False):
                raise _taken(path)
        self._written.append(path)


def _taken(path: Path) -> RefusedError:
    message = "another file has this name, and nothing is ever overwritten"
    return RefusedError("export_conflict", message, "Export into a new folder.", file=path)


def _file_id(session_id: str) -> str:
    """The file-backed release takes only ASCII ids."""
    usable = session_id.isascii() and entries.is_session_id(session_id)
    is_file = usable and is_plain_name(f"{session_id}.jsonl")
    return session_id if is_file else derived_id("session", session_id)


def _lines(header: str, texts: Iterable[str]) -> Iterator[bytes]:
    for text in chain([header], texts):
        # In JSON, a raw line break can only be space between tokens.
        yield text.encode(errors="backslashreplace").replace(b"\n", b" ") + b"\n"


def _legacy_header(text: str, fields: Object, session_id: str) -> str:
    changes: Object = {} if fields.get("id") == session_id else {"id": session_id}
    if type(version := fields.get("version")) is int and version > LEGACY_VERSION:
        changes["version"] = LEGACY_VERSION
    return edit(text, changes) if changes else text
