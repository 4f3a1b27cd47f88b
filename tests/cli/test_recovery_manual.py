"""The pages on worktrees run as written, and name all that is promised."""

import json
import re
import shlex
from pathlib import Path

from storemend import recovery
from storemend.cli.recovery import command
from tests.recovery.scenes import listed, names_in, project, run
from tests.support import storemend

TESTS = Path(__file__).parents[1]
PAGE = "".join(
    (TESTS.parent / "docs" / name).read_text()
    for name in ("worktrees.md", "worktrees-reference.md")
)


def example(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def keys_in(value):
    if isinstance(value, dict):
        return {*value, *keys_in(list(value.values()))}
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_the_examples_run(monkeypatch):
    source = project()
    monkeypatch.chdir(source)
    for line in example("sh").splitlines():
        words = shlex.split(line.replace(" ID", f" {''.join(listed(source))}"), comments=True)
        assert storemend(*words[1:]).code == 0, line
    assert "greeting.txt" in names_in(source, "greeting") and not listed(source)
    exec(example("python"), {})
    assert (source / "hello.txt").read_text() == (source / "greeting.txt").read_text()


def test_every_command_option_and_public_name_is_there():
    for name, subcommand in command.commands.items():
        (row,) = re.findall(
            rf"^\| `{name}\b.*",
            PAGE.partition("\n## storemend recovery")[2].partition("\n### ")[0],
            re.MULTILINE,
        )
        options = {word for parameter in subcommand.params for word in parameter.opts}
        assert {word for word in options if word[0] == "-"} - {"-v", "--verbose"} == set(
            re.findall(r"`(-[-\w]+)`", row)
        )
    assert [name for name in recovery.__all__ if name not in PAGE] == []


def test_every_field_is_there_and_the_sample_record_has_them_all():
    source = project()
    ended = run(source, "echo new >> a.txt")
    lines = (["list"], ["inspect", ended.id], ["merge", ended.id], ["prune", "--dry-run"])
    printed = keys_in([storemend("recovery", *line, "--json", cwd=source).json for line in lines])
    stored = keys_in(json.loads(ended.path.with_name("record.json").read_text()))
    assert [key for key in printed | stored if f"`{key}`" not in PAGE] == []
    assert stored == keys_in(json.loads((TESTS / "recovery/record-version-1.json").read_text()))


def test_each_commands_help_has_a_whole_summary_and_an_example_that_works(monkeypatch):
    source = project()
    monkeypatch.chdir(source)
    overview = storemend("recovery", "--help").out
    run_id = run(source, "echo new > new.txt").id
    for name, subcommand in command.commands.items():
        assert f" {subcommand.help.splitlines()[0]}\n" in overview
        shown = storemend("recovery", name, "--help").out
        (line,) = re.findall(rf"^ +storemend (recovery {name} .*)", shown, re.MULTILINE)
        assert storemend(*shlex.split(line.replace("3f2a", run_id))).code == 0, line
