"""`storemend session-sqlite` as people and scripts meet it."""

import os
import re
import subprocess
import time
from itertools import count
from pathlib import Path

import pytest

from corpora.transcripts import conversation, entry, jsonl
from storemend.cli.session_sqlite import MODES
from tests.sessionsqlite.scenes import State, remove_locks
from tests.support import STOREMEND, storemend

MANUAL = "".join(map(Path.read_text, Path(__file__).parents[2].glob("docs/migration*.md")))
OPENCLAWS_TOTALS = {
    *("archivedLegacyStoreFiles", "archivedTranscriptFiles", "archivedUnreferencedJsonlFiles"),
    *("importedEntries", "importedTranscriptEvents", "issues", "legacyEntries", "sqliteEntries"),
    *("unreferencedJsonlFiles", "validatedEntries", "validatedTranscriptEvents"),
}


@pytest.fixture
def state(home):
    """In the default place."""
    yield State(home / ".openclaw").with_two_sessions()
    remove_locks(home)


def run(*words, code=0, **options):
    result = storemend("session-sqlite", *words, **options)
    assert result.code == code, result.out + result.err
    return result


def paste(text):
    """Run the last command that was printed as a next action, in a shell."""
    command = re.findall(r"→ (storemend .*)", text)[-1]
    environment = os.environ | {"PATH": f"{Path(STOREMEND).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)


def test_the_manuals_examples_run_in_order(state):
    examples = re.findall(r"^storemend session-sqlite ([^#\n]*)", MANUAL, re.MULTILINE)
    assert {example.split()[0] for example in examples} == set(MODES)
    (program,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    exec(program, names := {})
    assert names["report"].targets[0].legacy_entries == 2
    for example in examples:
        assert "✓" in run(*example.split()).out


def test_the_manual_lists_every_issue_code_and_json_field():
    package = Path(__file__).parents[2] / "sessionsqlite"
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    calls = r'(?:block|warn|notice|guard|RefusedError|_not_as_written)\(\s*"(\w+)"'
    named = r'"(sqlite_(?:entry|transcript|\w+_failed)\w*|restore_failed)"'
    fields = re.findall(r"^    (\w+): ", (package / "report.py").read_text(), re.MULTILINE)
    words = {*re.findall(calls, source), *re.findall(named, source)}
    words |= {re.sub("_(.)", lambda match: match[1].upper(), field) for field in fields}
    assert len(words) > 100 and {word for word in words if f"`{word}`" not in MANUAL} == set()


def test_an_import_names_the_database_its_versions_and_each_change(state):
    state.write(None, {"t.jsonl": jsonl(conversation("t")) + b"secret junk\n"})
    out = run("import").out
    assert f"{state.database} (schema none → 1)" in out and "2 entries, 14 events" in out
    assert f"{state.sessions / 't.jsonl'}:8: " in out and "with 1 warning" in out
    assert "secret" not in out


def test_scripts_find_openclaws_fields(state):
    report = run("import", "--json").json
    assert {"mode", "targets", "totals", "migrationRun"} <= report.keys()
    assert OPENCLAWS_TOTALS | {"targets"} <= report["totals"].keys()
    more = {"agentId", "storePath", "sqlitePath", "referencedTranscriptFiles", "compact"}
    assert OPENCLAWS_TOTALS | more <= report["targets"][0].keys()
    assert report["migrationRun"]["manifestPath"] == str(state.manifest_paths()[0])
    assert (report["totals"]["archivedTranscriptFiles"], report["reportVersion"]) == (2, 1)


def test_the_state_folder_is_the_option_else_the_variable_else_the_default(state, monkeypatch):
    def chosen(*words):
        return Path(run("inspect", "--json", *words).json["stateDir"])

    named, given = (State(state.path.with_name(name)).write({}, {}).path for name in "ab")
    assert chosen() == state.path
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(named))
    assert (chosen(), chosen("--state-dir", given)) == (named, given)


def test_selectors(state):
    def agents(*words):
        return [target["agentId"] for target in run("inspect", "--json", *words).json["targets"]]

    work = State(state.path, "work").with_two_sessions()
    assert agents() == ["main"] and "(work): storemend" in run("inspect").out
    assert agents("--all-agents") == ["main", "work"]
    assert (
        agents("--agent", "Work") == agents("--store", work.sessions / "sessions.json") == ["work"]
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["import", "--agent", "nobody"], "no agent named 'nobody'"),
        (["import", "--store", "absent.json"], "not an OpenClaw session store"),
        (["import", "--state-dir", "~absent"], "is not a folder"),
        (["import", "--state-dir", ".", "--all-agents"], "holds no OpenClaw agent"),
        (["import", "--agent", "main", "--all-agents"], "exclude each other"),
        (["import", "-o", "out"], "no other folder"),
        (["export"], "needs a folder"),
        (["export", "-o", "out"], "no database"),
    ],
)
def test_what_cannot_run_exits_2_with_a_next_action(state, words, cause):
    result = run(*words, "--json", code=2)
    assert cause in result.err and "→" in result.err and cause in result.json["error"]["message"]
    assert len(state.legacy()) == 3 and not os.listdir()


@pytest.mark.parametrize("selector", [["agent", "main"], ["agent", "x"], ["all-agents"], ["store"]])
def test_the_doctors_spelling_gives_the_same_report(state, selector):
    name, *value = [*selector, state.sessions] if selector == ["store"] else selector
    ours = storemend("session-sqlite", "dry-run", f"--{name}", *value, "--json")
    known = storemend(
        "doctor", "--session-sqlite", "dry-run", f"--session-sqlite-{name}", *value, "--json"
    )
    assert known == ours and ours.code == (2 if value == ["x"] else 0)


def test_the_doctor_fails_until_it_has_migrated(state):
    pending = storemend("doctor")
    assert pending.code == 1 and "await migration" in pending.out and len(state.legacy()) == 3
    assert storemend("doctor", "--fix").code == 0 and not state.legacy()
    assert storemend("doctor").code == 0 and len(state.texts()) == 7


def test_printed_commands_mend_a_lossy_import_in_an_awkward_folder(state):
    odd = State(state.path.with_name("it's $here")).with_two_sessions()
    assert paste(run("inspect", "--state-dir", odd.path).out).returncode == 0
    odd.sql("DELETE FROM transcript_events WHERE seq > 2")
    assert paste(run("validate", "--state-dir", odd.path, code=1).out).returncode == 0
    assert "2 entries, 14 events" in run("validate", "--state-dir", odd.path).out


@pytest.mark.posix
def test_no_name_puts_control_codes_on_the_terminal(state):
    state.write({"\x1b[2J": entry("s"), "\x1b]0;x\x07": {}}, {"\x1b[31m.jsonl": b"junk"})
    out = run("import").out
    assert "\\x1b" in out and not re.search("[\x07\x1b]", out)


@pytest.mark.posix
def test_progress_shows_on_a_terminal_only(state, monkeypatch):
    import pty

    monkeypatch.setattr(time, "monotonic", count().__next__)
    assert run("dry-run").err == ""
    screen, terminal = pty.openpty()
    name = os.ttyname(terminal)
    result = run("import", "--json", before=lambda: os.dup2(os.open(name, os.O_WRONLY), 2))
    assert b"Importing 100%" in os.read(screen, 4096) and result.json["ok"]
    os.close(screen), os.close(terminal)
