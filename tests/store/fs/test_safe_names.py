import os
import random

import pytest

from storemend.store.fs import system
from storemend.store.fs.safe_names import is_plain_name, safe_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Fix login", "Fix login"),
        ("../../etc/passwd", "etc passwd"),
        ("C:\\notes:stream", "C notes stream"),
        ("aux.jsonl", "_aux.jsonl"),
        ("COM1 .txt", "_COM1 .txt"),
        ("console", "console"),
        ("-rf *", "rf"),
        ("why? ...", "why"),
        ("a\nb\x1b[2J\u202ec\udc80", "a b [2J c"),
        ("e\u0301 日本", "é 日本"),
        ("日" * 99, "日" * 26),
        (" . ", "untitled"),
    ],
)
def test_a_safe_name(text, name):
    assert safe_name(text) == name


def test_any_text_gives_one_file_of_that_name(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "NAME", "windows")
    dice, parts = random.Random(1), [*'./\\: *"\0\n~é日', "nul", "CON", "..", "x" * 70]
    names = {safe_name("".join(dice.choices(parts, k=dice.randrange(6)))) for _ in range(300)}
    for name in names:
        assert is_plain_name(name) and len(name.encode()) <= 80
        (tmp_path / name).write_bytes(b"x")
    assert {name.lower() for name in os.listdir(tmp_path)} == {name.lower() for name in names}


@pytest.mark.parametrize("name", ["aux.jsonl", "a:b", "..\\up", "end.", "end ", "a?"])
def test_some_names_are_plain_everywhere_but_on_windows(name, monkeypatch):
    monkeypatch.setattr(system, "NAME", "linux")
    assert is_plain_name(name) and not is_plain_name(f"{name}/x")
    monkeypatch.setattr(system, "NAME", "windows")
    assert not is_plain_name(name)
