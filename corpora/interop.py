"""storemend against the real OpenClaw releases: `make interop`. Takes about half an hour.

python -m corpora.interop [--keep DIR] [STORY...]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from .interop_openclaw import (
    EARLIER,
    NEW,
    OLD,
    OpenClaw,
    UnavailableError,
    install,
    leave_the_network,
)
from .transcripts import conversation, entry, header, jsonl, line, message, write_sessions

MAIN = "agent:main:main"
DATABASE = "agents/main/agent/openclaw-agent.sqlite"
LONG = "a long message " * 2000
failures: list[str] = []


def expect(claim: str, holds: object, seen: object = "") -> None:
    print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
    if not holds:
        failures.append(claim)
        print(f"     {str(seen)[-1500:]}")


def expect_text(claim: str, seen: str, *wanted: str, absent: str | None = None) -> None:
    places = [seen.find(text) for text in wanted]
    in_order = -1 not in places and places == sorted(places)
    expect(claim, in_order and not (absent and absent in seen), seen)


def storemend(mode: str, state: Path, *more: str | Path) -> tuple[int, Any]:
    program = Path(sys.executable).with_name("storemend")
    environment = {"PATH": os.environ["PATH"], "HOME": str(state.parent / "home")}
    words = [program, "session-sqlite", mode, "--state-dir", state, "--json", *more]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"storemend {mode} printed no report:\n{done.stderr}")
    return done.returncode, json.loads(done.stdout)


def succeeds(claim: str, mode: str, state: Path, *more: str | Path) -> Any:
    code, report = storemend(mode, state, *more)
    expect(claim, code == 0, report)
    return report.get("targets", [{}])[0]


def refuses(claim: str, state: Path) -> None:
    code, report = storemend("import", state)
    expect(claim, code == 2 and "(pid " in report["error"]["message"], report)


def eventually(state: Path, rows: str) -> bool:
    """Whether the agent database has such rows, within a minute."""
    path = str(state / DATABASE)
    for _ in range(60):
        with closing(apsw.Connection(path)) as db:
            db.set_busy_timeout(5000)
            if db.execute(f"SELECT count(*) {rows}").get:
                return True
        time.sleep(1)
    return False


def counting(word: str, *numbers: int) -> list[str]:
    return [f"{word} {n}" for n in numbers or range(1, 7)]


def write_varied(state: Path, tag: str) -> None:
    """One session for each oddity. Keys, ids and texts all carry the tag."""

    def talk(name: str) -> list[dict[str, Any]]:
        return conversation(f"{tag}-{name}", word=f"{tag}{name}")

    torn = [line(event) for event in talk("torn")]
    torn[3] = torn[3][:70] + b"\n" + bytes(64)
    twin = talk("twin")
    twin.insert(4, message("m3", "m2", f"{tag}twin other"))
    first = [{k: v for k, v in e.items() if k not in ("id", "parentId")} for e in talk("v1")[1:]]
    first[1]["message"]["content"] = f"{tag}v1 2"
    transcripts = {
        "plain": jsonl(talk("plain")),
        "torn": b"".join(torn),
        "twin": jsonl(twin),
        "v1": jsonl([header(f"{tag}-v1", None), *first]),
        "bare": jsonl(talk("bare")[1:]),
    }
    now = time.time_ns() // 1_000_000
    fresh = {"updatedAt": now, "sessionStartedAt": now, "lastInteractionAt": now}
    index = {f"agent:main:{tag}{name}": entry(f"{tag}-{name}", **fresh) for name in transcripts}
    routing = {"provider": "slack", "lastProvider": "slack", "lastTo": "C1", "room": "#x"}
    index[f"{tag}Alias"] = entry(f"{tag}-plain", spawnedBy="main", **routing, **fresh)
    files = {f"{tag}-{name}.jsonl": data for name, data in transcripts.items()}
    write_sessions(state, index, files | {f"{tag}-stray.jsonl": jsonl(talk("stray"))})


def expect_served(app: OpenClaw, tag: str, where: str) -> None:
    def shows(what: str, name: str, *texts: str) -> None:
        expect_text(f"{where}: history shows {what}", app.history(f"agent:main:{name}"), *texts)

    shows("a conversation", f"{tag}plain", *counting(f"{tag}plain"))
    shows("both sides of a damaged line", f"{tag}torn", *counting(f"{tag}torn", 1, 2, 4, 5, 6))
    twins = [f"{tag}twin {n}" for n in (1, 3, "other", 6)]
    shows("both contents of one id", f"{tag}twin", *twins)
    shows("a version 1 transcript", f"{tag}v1", *counting(f"{tag}v1"))
    shows("a transcript without a header", f"{tag}bare", *counting(f"{tag}bare"))
    shows("a bare key that shares its session", f"{tag}alias", *counting(f"{tag}plain"))
    shows("a transcript that no entry named", f"recovered:{tag}-stray", *counting(f"{tag}stray"))
    expect_text(f"{where}: search finds it", app.search(f"{tag}torn"), "snippet", f"{tag}torn 5")
    for name, numbers in (("torn", (1, 2, 4, 6)), ("v1", (1, 2, 6))):
        sent = app.say(f"agent:main:{tag}{name}", "and then?")
        earlier = counting(f"{tag}{name}", *numbers)
        expect_text(
            f"{where}: a new turn carries the history ({name})", sent, *earlier, "and then?"
        )


def upgrade_and_downgrade(folder: Path) -> None:
    state, exported = folder / "state", folder / "exported"
    write_varied(state, "a")
    done = succeeds("import into a new database", "import", state)
    expect("it is of version 1", done.get("schemaVersionAfter") == 1, done)
    new = OpenClaw(NEW, state)
    with new.serving():
        expect_served(new, "a", "new database")
        refuses("import refuses while the new Gateway runs, and names it", state)
        succeeds("validate passes beside the Gateway, after new turns", "validate", state)
        new.say("agent:main:born", "begun in SQLite")
        new.say("agent:main:abare", "went on in SQLite")
        new.say(MAIN, "before the reset")
        new.call("sessions.reset", key=MAIN)
        new.say(MAIN, "after the reset")

    write_varied(state, "b")
    grown = conversation("a-plain", 8, "aplain")
    write_sessions(state, None, {"a-plain.jsonl": jsonl(grown)})
    forked = [*conversation("a-bare", 6, "abare"), message("late", "m3", "abare fork")]
    write_sessions(state, None, {"a-bare.jsonl": jsonl(forked[1:])})
    long_ago = conversation("c-cold", word="ccold")
    index = json.loads((state / "agents/main/sessions/sessions.json").read_bytes())
    index["agent:main:ccold"] = entry("c-cold")
    write_sessions(state, index, {"c-cold.jsonl": jsonl(long_ago)})
    done = succeeds("import into the Gateway's own database", "import", state)
    expect("it stays at version 23", done.get("schemaVersionAfter") == 23, done)
    with new.serving():
        expect_served(new, "b", "version 23")
        expect_text(
            "a session that grew shows it", new.history("agent:main:aplain"), "aplain 1", "aplain 8"
        )
        shown = new.history("agent:main:abare")
        newer = "abare 6", "went on in SQLite"
        expect_text("where both went on, the newer shows", shown, *newer, absent="abare fork")
        expect_text("newer history stays", new.history("agent:main:atorn"), "atorn 1", "and then?")
        new.say("agent:main:born", LONG)
        new.call("sessions.storage.run")
        frozen = eventually(state, "FROM session_transcript_cold_archives")
        expect("the Gateway moved an old session to a cold archive", frozen)
    packed = eventually(state, "FROM transcript_events WHERE event_zstd NOT NULL")
    expect("the Gateway compressed an event", packed)
    succeeds("validate passes after both imports", "validate", state)
    succeeds("compact", "compact", state)

    done = succeeds("export", "export", state, "-o", exported)
    expect("the reset was split off", any(".reset." in f for f in done["export"]["files"]), done)
    old = OpenClaw(OLD, exported)
    with old.serving():
        expect_text(
            "old Gateway: serves a conversation begun in SQLite",
            old.history("agent:main:born"),
            "begun in SQLite",
            LONG[:200],
        )
        shown = old.history("agent:main:ccold")
        expect_text("old Gateway: serves one from a cold archive", shown, *counting("ccold"))
        expect_text(
            "old Gateway: serves a migrated one, with its new turn",
            old.history("agent:main:atorn"),
            "atorn 1",
            "atorn 6",
            "and then?",
        )
        sent = old.say(MAIN, "back on files")
        expect_text(
            "old Gateway: sends the model only what followed the reset",
            sent,
            "after the reset",
            "back on files",
            absent="before the reset",
        )
        refuses("import refuses while the old Gateway runs, and names it", exported)


def legacy_files(state: Path) -> dict[str, bytes]:
    paths = state.glob("agents/main/sessions/*.json*")
    return {path.name: path.read_bytes() for path in paths}


def there_and_back(release: str, folder: Path, *, version: int = 1) -> None:
    """With version 8, the database is the one that we write for releases from 2026.10."""
    state, exported = folder / "state", folder / "exported"
    write_varied(state, "a")
    first_index = json.loads(legacy_files(state)["sessions.json"])
    originals = legacy_files(state)
    done = succeeds(f"{release}: import", "import", state)
    if version == 8:
        (config := state / "openclaw.json").write_text('{meta: {lastTouchedVersion: "2026.10.1"}}')
        done = succeeds(f"{release}: import again, for a later release", "import", state)
        config.unlink()
    expect(f"{release}: it is of version {version}", done["schemaVersionAfter"] == version, done)
    app = OpenClaw(release, state)
    fixed = app.run("doctor", "--fix", "--non-interactive")
    expect(f"{release}: its first doctor --fix passes", not fixed.returncode, fixed.stdout)

    write_varied(state, "b")
    write_sessions(state, first_index | json.loads(legacy_files(state)["sessions.json"]), {})
    originals |= legacy_files(state)
    done = succeeds(f"{release}: import into its own database", "import", state)
    expect(f"{release}: at version {done['schemaVersionAfter']}", done["schemaVersionAfter"] > 8)
    with app.serving():
        for tag, where in (("a", "new"), ("b", "own")):
            shown, wanted = app.history(f"agent:main:{tag}torn"), counting(f"{tag}torn", 1, 2, 4, 6)
            expect_text(f"{release}: serves the import into the {where} database", shown, *wanted)
        expect_text(f"{release}: search finds it", app.search("btorn"), "snippet", "btorn 5")
        sent = app.say("agent:main:bplain", "and then?")
        expect_text(f"{release}: a new turn carries it", sent, *counting("bplain"), "and then?")
        refuses(f"{release}: import refuses while the Gateway runs", state)
    succeeds(f"{release}: validate", "validate", state)
    succeeds(f"{release}: export", "export", state, "-o", exported)
    old = OpenClaw(OLD, exported)
    with old.serving():
        shown = old.history("agent:main:bplain")
        expect_text(f"{release}: the old Gateway serves the export", shown, "bplain 1", "and then?")
    succeeds(f"{release}: restore", "restore", state)
    expect(f"{release}: byte for byte", legacy_files(state) == originals, list(legacy_files(state)))


def each_restores_the_other(folder: Path) -> None:
    ours, theirs = folder / "ours", folder / "theirs"
    write_varied(ours, "a")
    before = legacy_files(ours)
    succeeds("our import", "import", ours)
    expect("it archived everything", not legacy_files(ours))
    done = OpenClaw(NEW, ours).run("doctor", "--session-sqlite", "restore", "--json")
    restored = done.returncode == 0 and legacy_files(ours) == before
    expect("its restore accepts our manifest", restored, done.stdout + done.stderr)
    old = OpenClaw(OLD, folder / "old")
    write_varied(old.state, "a")
    storemend("import", old.state)
    succeeds("our restore of our own import", "restore", old.state)
    with old.serving():
        sent = old.say("agent:main:aplain", "still here?")
        expect_text("the old Gateway runs beside our version 1", sent, "aplain 1", "still here?")

    write_varied(theirs, "a")
    for name in ("a-twin.jsonl", "a-bare.jsonl"):  # Its import would stop at these.
        (theirs / "agents/main/sessions" / name).unlink()
    index = json.loads(legacy_files(theirs)["sessions.json"])
    del index["aAlias"]  # It would store this key as it is, and its Gateway then not start.
    write_sessions(theirs, index, {})
    before = legacy_files(theirs)
    done = OpenClaw(NEW, theirs).run("doctor", "--session-sqlite", "import", "--json")
    expect(
        "its import", done.returncode == 0 and not legacy_files(theirs), done.stdout + done.stderr
    )
    code, report = storemend("validate", theirs)
    lacking = [i.get("sessionKey") for i in report["targets"][0]["issues"] if i["blocking"]]
    expect(
        "our validate finds what it dropped, and only that",
        (code, lacking) == (1, ["agent:main:atorn"]),
        report,
    )
    succeeds("our restore accepts its manifest", "restore", theirs)
    expect("byte for byte", legacy_files(theirs) == before)
    done = succeeds("our import on top of its import", "import", theirs)
    expect("it adds the three dropped events", done.get("importedTranscriptEvents") == 3, done)
    succeeds("validate then passes", "validate", theirs)
    new = OpenClaw(NEW, theirs)
    with new.serving():
        expect_text(
            "and the Gateway shows them",
            new.history("agent:main:atorn"),
            *counting("atorn", 1, 2, 4, 6),
        )


def recovery(folder: Path) -> None:
    state = folder / "state"
    write_varied(state, "a")
    succeeds("import", "import", state)
    new = OpenClaw(NEW, state)
    with new.serving():
        new.say("agent:main:born", "in no archive")
    with closing(apsw.Connection(str(state / DATABASE))) as db:
        where = "FROM sqlite_schema, pragma_page_size WHERE name = 'session_transcript_archives'"
        page, size = db.execute(f"SELECT rootpage, page_size {where}").get
    with (state / DATABASE).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    done = succeeds("recover, after a page was zeroed", "recover", state)
    expect("it reinstated a salvage", done.get("corruptRecovery", {}).get("reinstated"), done)
    succeeds("compact", "compact", state)
    with new.serving():
        expect_text("salvaged: search finds it", new.search("atorn"), "snippet", "atorn 5")
        sent = new.say("agent:main:born", "still there?")
        expect_text(
            "salvaged: a new turn carries the history", sent, "in no archive", "still there?"
        )


STORIES = {
    "gateways": upgrade_and_downgrade,
    "manifests": each_restores_the_other,
    "recovery": recovery,
    **{release: partial(there_and_back, release) for release in (*EARLIER, NEW)},
    "version-8": partial(there_and_back, NEW, version=8),
}


def main() -> int:
    parser = argparse.ArgumentParser(description="Check storemend against the real OpenClaw.")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    parser.add_argument("stories", nargs="*", metavar="STORY", help=" or ".join(STORIES))
    chosen = parser.parse_args()
    try:
        for release in (OLD, NEW, *(r for r in EARLIER if r in (chosen.stories or EARLIER))):
            install(release)
    except UnavailableError as error:
        print(f"Nothing was checked: {error}.")
        return 2
    leave_the_network()
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.stories or STORIES:
            STORIES[name]((chosen.keep or Path(scratch)).resolve() / name)
    print(f"{len(failures)} failed" if failures else "All hold.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
