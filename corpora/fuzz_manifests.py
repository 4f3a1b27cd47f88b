"""Fuzz the readers of manifests and indexes with atheris. `check` also serves the seeded tests.

python -m corpora.fuzz_manifests [libFuzzer options, such as -max_total_time=600]
"""

from __future__ import annotations

import json
import os
import random
from contextlib import suppress
from pathlib import Path
from typing import Any

from storemend.sessionsqlite.archive import manifest
from storemend.sessionsqlite.draft import Draft
from storemend.sessionsqlite.layout import agent_target
from storemend.sessionsqlite.legacy import entries, index
from storemend.store.jsonl import jsontext
from storemend.store.jsonl.limits import LimitError

from .fuzzing import fuzz
from .transcripts import entry

TARGET = agent_target(Path("/state"), "main")


def check(data: bytes) -> None:
    try:
        document = jsontext.parse(data)
    except (ValueError, LimitError):
        return
    if isinstance(document, dict):
        _check_index(document)
    with suppress(manifest.ManifestError):
        _check_manifest(manifest.Manifest(Path("run.json"), document))


def _check_manifest(run: manifest.Manifest) -> None:
    """No move leaves the target's two folders, and a manifest that we update stays readable."""
    assert run.status(TARGET) in ("completed", "restored", "failed", "interrupted")
    moves = run.moves(TARGET)
    for move in moves:
        for path, folder in ((move.source, TARGET.sessions), (move.archive, TARGET.archive)):
            assert Path(os.path.normpath(path)).parent == folder
            assert b"\0" not in os.fsencode(path) and len(os.fsencode(path.name)) < 256
    run.note_restored(moves, [])
    saved = manifest.Manifest(run.path, jsontext.parse(jsontext.pretty(run.document)))
    assert saved.moves(TARGET) == [move._replace(consumed=True) for move in moves]


def _check_index(document: dict[str, Any]) -> None:
    """Keys are distinct and canonical, and an entry matches itself after SQLite and an export."""
    found = index.entries_in(document, TARGET.index, Draft(TARGET), "main")
    assert len({item.key for item in found}) == len(found)
    for key, fields, *_ in found:
        assert key.encode() and entries.canonical_key(key, "main", "main") == key
        stored = jsontext.object_in(jsontext.dump(fields))
        assert not entries.differing_fields(fields, stored)
        assert entries.for_files(stored)["sessionId"] == fields["sessionId"]


def seeds() -> list[bytes]:
    def run(root: str, slash: str, **more: Any) -> dict[str, Any]:
        def path(text: str) -> str:
            return f"{root}/agents/main/{text}".replace("/", slash)

        archive, source = path("session-sqlite-import-archive/k.a.imported-1"), path("sessions/a")
        artifact = {"identity": {"sha256": "0" * 64}, "disposal": {"state": "retained"}}
        move = {"sourcePath": source, "archivePath": archive, "artifact": artifact}
        record = {"agentId": "main", "storePath": path("sessions/sessions.json")}
        record |= {"plannedMoves": [move], "completedMoves": [move]}
        record |= {"issues": [{"code": "transcript_missing"}], "validationBeforeArchive": "passed"}
        restore = {"restoredFiles": [source], "consumedArchives": [archive]}
        return {"manifestVersion": 3, "targets": [record], "restore": restore, **more}

    route = {"channel": "slack", "target": {"to": "C1"}, "thread": {"id": 7}}
    routed = entry("a", route=route, origin={"provider": "slack", "chatType": "group"}, lastTo="C1")
    forked = entry("b", spawnedBy="main", forkSource={"sessionKey": "X"}, provider="webchat")
    documents = (
        run("/home/user/.openclaw", "/", completedAt="2026-01-01T00:00:00.000Z"),
        run("C:/Users/user/.openclaw", "\\", failedAt="2026-01-01T00:00:00.000Z"),
        {"agent:main:main": routed, "Main": forked},
        {"agent:main:matrix:group:!Room:thread:$A": entry("c", deliveryContext=route)},
        {"signal:group:AbC=": entry("d", sessionFile="d.jsonl", delivery={"kind": "internal"})},
    )
    return [json.dumps(document).encode() for document in documents]


_VALUES = (None, True, -1, 3, 1.5, 10**30, "", " ", "..", "\0", "\ud800", "a" * 300, [], [[]], {})
_ENDINGS = ("/..", "/../../x", "\\..", "/", "/.", "\0", "\udcff", " ", ":", "İ", ":main")


def mutate(data: bytes, dice: random.Random) -> bytes:
    """Changes, renames, copies or drops one value, so that the document stays JSON."""
    document = jsontext.object_in(data.decode(errors="replace")) or json.loads(dice.choice(seeds()))
    places: list[tuple[Any, Any]] = []
    holders = [document]
    for holder in holders:
        for name in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, name))
            holders += [holder[name]] if isinstance(holder[name], dict | list) else []
    (holder, name), (other, other_name) = dice.choice(places), dice.choice(places)
    choice = dice.random()
    if choice < 0.1:
        del holder[name]
    elif choice < 0.2 and isinstance(holder, dict):
        holder[name + dice.choice(_ENDINGS)] = holder[name]
    elif choice < 0.4:
        holder[name] = json.loads(json.dumps(other[other_name]))
    elif choice < 0.7 and isinstance(holder[name], str):
        holder[name] += dice.choice(_ENDINGS)
    else:
        holder[name] = dice.choice(_VALUES)
    return json.dumps(document).encode()


if __name__ == "__main__":
    fuzz(check, (entries, index, jsontext, manifest), seeds(), mutate)
