"""The manual names every command, option and field, and its examples run."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from storemend import store as library
from storemend.cli.main import main
from storemend.store.apps.known import APPS
from storemend.store.merge.merging import MergedTable
from storemend.store.repair.cleaning import Leftover
from storemend.store.repair.outcome import Affected, Outcome
from storemend.store.salvage import salvage_report
from tests.stores import realistic, ruin_header, spoil
from tests.support import STOREMEND

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


def examples(language, *pages):
    found = (re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S) for page in pages)
    return [example for on_page in found for example in on_page]


def commands(group=main, path="storemend"):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield f"{path} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=lambda value: str(value)[:30])
def test_every_command_and_option_is_documented(path, command):
    text = "".join(page for page in PAGES.values() if f"storemend {path.split()[1]}" in page)
    options = [max(p.opts, key=len) for p in command.params if isinstance(p, click.Option)]
    assert path in text
    assert [option for option in options if not re.search(rf"{option}\b", text)] == []


def test_every_app_and_json_field_is_documented():
    assert [app for app in APPS if f"`{app}`" not in PAGES["apps.md"]] == []
    reports = [getattr(library, name) for name in ("Repair", "Merge", "Compaction", "Restoration")]
    reports += [
        library.Backup,
        MergedTable,
        Outcome,
        Affected,
        Leftover,
        *filter(dataclasses.is_dataclass, vars(salvage_report).values()),
    ]
    fields = {field.name for report in reports for field in dataclasses.fields(report)}
    assert {f for f in fields if f"`{f}`" not in "".join(PAGES.values())} == {"_manifest"}


@pytest.mark.posix
@pytest.mark.parametrize("example", examples("sh", "corrupt-store.md", "history.md", "commands.md"))
def test_shell_examples_run(home, example):
    spoil(realistic(home / ".hermes/state.db", sessions=60), "header-overwritten", "torn-heads")
    ruin_header(realistic(home / ".bonsai/bonsai.db.corrupt-1"))
    realistic(home / ".bonsai/bonsai.db", sessions=5, seed=2)
    path = f"{Path(STOREMEND).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", example], env=os.environ | {"PATH": path}, check=True)


def test_library_examples_run():
    check, migrate, read, plug_in = examples("python", "library.md")
    store = realistic(Path("sessions.db"))
    subprocess.run(
        [sys.executable, "-c", f"{migrate}\n{read}\n{plug_in}\nsandbox().summary"], check=True
    )
    assert library.list_backups(store)
    ruin_header(store)
    said = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stderr
    assert f"Run: storemend repair {store.absolute()}" in said


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\(([\w/.-]+\.md)#?([\w-]*)\)", PAGES[page]):
        text = (folder / target).read_text().lower().replace("-", " ")
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text


def test_the_files_that_the_architecture_names_exist():
    files = {path.as_posix() for path in ROOT.glob("[a-z]*/**/*")}
    named = re.findall(r"`([\w/]+(?:\.py|/))`", PAGES["architecture.md"])
    files |= {path.as_posix() for path in ROOT.iterdir()}
    assert [n for n in named if not any(f.endswith(f"/{n.rstrip('/')}") for f in files)] == []
