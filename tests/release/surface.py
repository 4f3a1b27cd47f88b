"""All that a program may rely on in the installed storemend, as a set of facts.

With a release installed, `python tests/release/surface.py FOLDER` writes its facts and a few files
that it has stored. Each release gets a folder beside this file.
"""

import dataclasses
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from importlib import import_module
from pathlib import Path

import apsw
import click

STORE = "home/.hermes/state.db"
ROWS = """PRAGMA page_size = 512; CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT);
    INSERT INTO notes VALUES (1, 'short'), (2, printf('long %.1500c', 'x'))"""
INDEX = '{"agent:main:main": {"sessionId": "s1", "updatedAt": 1767225600000}}'
EVENTS = (
    '{"type":"session","version":3,"id":"s1","timestamp":"2026-01-01T00:00:00Z","cwd":"."}\n'
    '{"type":"message","id":"a","parentId":null,"message":{"role":"user","content":"hello"}}\n'
)


def library():
    for package in ("store", "sessionsqlite", "recovery"):
        module = import_module(f"storemend.{package}")
        for name in module.__all__:
            yield (where := f"{package}.{name}")
            if inspect.isclass(thing := getattr(module, name)):
                yield from (
                    f"{where} is a {base.__name__}"
                    for base in thing.__mro__[1:]
                    if base.__name__ in module.__all__ or base is Exception
                )
                fields = (
                    [f.name for f in dataclasses.fields(thing)]
                    if dataclasses.is_dataclass(thing)
                    else []
                )
                yield from (
                    f"{where} field {n} {field}"
                    for n, field in enumerate(fields)
                    if field[0] != "_" and name == "Check"
                )
                yield from (
                    f"{where}.{attribute}"
                    for attribute in {*fields, *vars(thing)}
                    if attribute[0] != "_"
                )
            else:
                yield from _parameters(where, thing)


def _parameters(where, function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty]
    yield f"{where} requires {len(required)}"
    for n, parameter in enumerate(parameters):
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{where} takes argument {n}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            plain = isinstance(parameter.default, str | int | None)
            yield f"{where} takes {parameter.name}" + f"={parameter.default!r}" * plain


def command_line(group=None, path="storemend"):
    group = group or import_module("storemend.cli.main").main
    for option in (p for p in group.params if isinstance(p, click.Option)):
        yield from (f"{path} {flag}" for flag in option.opts)
        yield from (
            f"{path} {option.opts[-1]} {choice}" for choice in getattr(option.type, "choices", ())
        )
    for name in group.list_commands(None) if isinstance(group, click.Group) else ():
        yield f"{path} {name}"
        yield from command_line(group.get_command(None, name), f"{path} {name}")


def _keys(value, path):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from _keys(inner, f"{path}.{key}")
    for inner in value if isinstance(value, list) else ():
        yield from _keys(inner, path)


def _database(path, sql):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with closing(apsw.Connection(path)) as db:
        db.execute(sql).fetchall()


def reports(run, keep=lambda stage: None):
    """Exit codes and JSON keys of a session that uses each command, in an empty current folder."""

    def ask(words):
        code, out = run(*words.split())
        yield f"{words} exits {code}"
        yield from _keys(json.loads(out), f"{words}: ")

    _database(STORE, ROWS)
    for words in (f"backup create {STORE}", "backup list", "backup verify", "doctor"):
        yield from ask(f"{words} --json")
    keep("backup")
    os.truncate(STORE, os.path.getsize(STORE) - 512)
    for words in ("doctor", f"salvage {STORE} -o out.db", "doctor --repair", f"reinstate {STORE}"):
        yield from ask(f"{words} --json")
    keep("repair")
    _database("old.db", ROWS.replace("short", "older"))
    for words in (
        f"undo {STORE}",
        f"backup restore {STORE}",
        f"merge old.db --into {STORE}",
        f"compact {STORE}",
    ):
        yield from ask(f"{words} --json")
    (sessions := Path("home/.openclaw/agents/main/sessions")).mkdir(parents=True)
    (sessions / "sessions.json").write_text(INDEX)
    (sessions / "s1.jsonl").write_text(EVENTS)
    for mode in ("inspect", "dry-run", "import", "validate"):
        yield from ask(f"session-sqlite {mode} --json")
    keep("migration")
    yield from ask("session-sqlite restore --json")
    for words in (
        "init -q",
        "add old.db",
        "-c user.name=a -c user.email=a@example.test commit -qm a",
    ):
        subprocess.run(["git", *words.split()], check=True)
    Path(".git/info/exclude").write_text("home\nout.db*\n")
    run("recovery", "run", "--", "git", "mv", "old.db", "renamed.db")
    yield from ask("recovery list --json")
    name = json.loads(run("recovery", "list", "--json")[1])["recoveries"][0]["id"]
    for words in ("inspect", "merge"):
        yield from (fact.replace(name, "RUN") for fact in ask(f"recovery {words} {name} --json"))


def main(target):
    stored = {
        "backup": "home/.local/share/storemend/backups",
        "repair": "home/.hermes",
        "migration": "home/.openclaw",
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        environment = {"HOME": f"{folder}/home", "PATH": os.environ["PATH"]}

        def run(*words):
            program = Path(sys.executable).with_name("storemend")
            done = subprocess.run([program, *words], env=environment, capture_output=True)
            return done.returncode, done.stdout

        def keep(stage):
            for path in shutil.copytree(stored[stage], target / stage).rglob("*.json"):
                path.write_text(path.read_text().replace(f"{folder}/home", "/home/user"))

        facts = {*library(), *command_line(), *reports(run, keep)}
    (target / "facts.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
