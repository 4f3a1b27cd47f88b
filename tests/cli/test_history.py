"""`storemend history`: every source can be read, and users' text stays text."""

import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from corpora.app_stores import MODELS, talks
from corpora.truth import Truth
from storemend.store.history import volumes
from tests.stores import app_running, make, overwrite, ruin_header, zero_pages
from tests.support import has_mode, next_action, paste, snapshot, storemend

HERMES = MODELS["hermes"]
HOSTILE = [
    "<script>alert(1)</script> <img src=http://example.test/a onerror=alert(2)>",
    "[a](javascript:alert(3)) ![b](http://example.test/b.png) <javascript:alert(4)>",
    "\x1b[2J\x1b]0;title\x07 ```\n```python\nnever closed",
    "**bold** and [a link](https://example.test/ok)\n\n```python\nprint('<b>')\n```",
]


def listed(*words):
    return storemend("history", "list", "--json", *words).json["conversations"]


def exported(*words):
    files = storemend("history", "export", "--json", "--format", "jsonl", "-o", "out", *words).json[
        "files"
    ]
    records = (list(map(json.loads, Path(file).read_text("utf-8").splitlines())) for file in files)
    return {head["id"]: [message["text"] for message in rest] for head, *rest in records}


@pytest.mark.parametrize("app", MODELS)
def test_the_export_holds_what_the_app_shows_and_nothing_changes(home, app):
    store = MODELS[app].build(home, talks())
    before = snapshot(home)
    assert exported() == MODELS[app].shown(store) and snapshot(home) == before
    assert [(c["app"], c["title"], c["messages"], c["lost"]) for c in listed()][-1] == (
        app,
        "Fix login",
        20,
        0,
    )


@pytest.mark.parametrize(
    "source", ["live", "damaged", "quarantine", "backup", "increment", "folder"]
)
def test_any_source_is_read_and_no_scratch_is_left(home, tmp_path, monkeypatch, source):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store = HERMES.build(home, talks(range(3)))
    storemend("backup", "create", "--incremental")
    everything, path = HERMES.shown(HERMES.build(home, talks([3]))), store
    if source in ("backup", "increment"):
        made = storemend("backup", "create", "--json", *["--incremental"] * (source == "increment"))
        path = made.json["results"][0]["backup"]["path"]
    elif source != "live":
        zero_pages(store, Truth(store).trees["messages"].leaves[::2], 1024)
        moved = store if source == "damaged" else store.rename(f"{store}.corrupt-1")
        path = home / ".hermes" if source == "folder" else moved
    with app_running(make(store, "PRAGMA journal_mode=WAL") if source == "live" else "other.db"):
        assert exported(path) == everything
    assert not list(tmp_path.iterdir())


def test_what_lies_hidden_is_listed_once_and_leads_to_the_repair(home):
    store = HERMES.build(home, talks(range(3)))
    for ending in ("bak", "old"):
        ruin_header(shutil.copy(store, f"{store}.{ending}"))
    make(store, "DELETE FROM messages WHERE id <= 20; DELETE FROM sessions WHERE rowid = 1")
    assert [c["hidden"] for c in listed()] == [False, False, True]
    assert "storemend repair" in storemend("history", "list").out


def test_gaps_are_counted_and_marked_before_and_after_a_repair(home):
    store = MODELS["opencode"].build(home, talks([1]))
    zero_pages(store, Truth(store).trees["part"].leaves[2:3], 1024)
    for _ in range(2):
        (talk,) = listed()
        shown = storemend("history", "show", "ses").out
        assert talk["lost"] and shown.count("\nGap") == talk["lost"]
        assert f"{talk['lost']} message" in storemend("history", "list").out
        storemend("repair")


def test_with_no_schema_and_in_rows_set_aside_the_text_is_still_found(home):
    store = HERMES.build(home, said := talks())
    zero_pages(store, [*Truth(store).trees["sqlite_schema"].leaves, 1], 1024)
    storemend("salvage", store, "-o", "by-shape.db")
    for source in (store, "by-shape.db"):
        assert storemend("history", "search", said[2][5], source, "--json").json["matches"]


def test_a_large_store_is_checked_only_when_reading_it_fails(home):
    store = HERMES.build(home, talks())
    assert "not checked" in storemend("history", "list", before=all_are_large).err
    zero_pages(store, Truth(store).trees["messages"].leaves[-2:], 1024)
    result = storemend("history", "search", ">", before=all_are_large)
    assert "80 matches in 4" in result.out and "is damaged" in result.err


def test_filters_and_the_start_of_an_id(home):
    for app in ("hermes", "llm"):
        MODELS[app].build(home, talks())
    assert {c["app"] for c in listed("--app", "llm")} == {"llm"} and len(listed()) == 8
    assert [c["title"] for c in listed("--since", "2026-01-03T12:00")] == ["Trip to Lisbon"]
    assert [c["id"] for c in listed("--conversation", "talk_0002")] == ["talk_0002"]
    short = storemend("history", "list").out.splitlines()[1].split()[0]
    assert "Trip to Lisbon" in storemend("history", "show", short).out
    for start, why in (("talk", "4 ids start with"), ("zz", "no conversation has")):
        result = storemend("history", "show", start)
        assert result.code == 1 and why in result.err


@pytest.mark.parametrize(
    "text", ['a "quoted" 100%_', "ПРИВЕТ", "数据库", "two\nlines", "c:\\dir", "'; --"]
)
@pytest.mark.parametrize("app", ["hermes", "opencode"])
def test_search_finds_text_however_the_store_spells_it(home, app, text):
    MODELS[app].build(home, {0: ["a quoted 100 or so", f"before {text.lower()} after"]})
    (match,) = storemend("history", "search", "--json", "--", text).json["matches"]
    assert (match["context"], match["role"]) == (f"before {text.lower()} after", "assistant")


def test_a_message_with_an_image_or_broken_text_is_read_and_found(home):
    parts = json.dumps([{"type": "text", "text": "look here"}, {"type": "image_url"}])
    store = HERMES.build(home, {0: [f"\0json:{parts}", "x"]})
    make(store, "UPDATE messages SET content = CAST(x'6f6b20e29c' AS TEXT) WHERE id = 2")
    assert exported() == {"talk_0000": ["look here", "ok \ufffd"]}
    assert "1 match" in storemend("history", "search", "look").out


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("form", ["html", "markdown"])
def test_users_text_stays_text_in_pages_and_names(home, form):
    store = HERMES.build(home, {0: HOSTILE, 1: ["x"]})
    make(store, "UPDATE sessions SET title = '../aux <i>[x](y)' || char(27, 10), started_at = 0")
    assert storemend("history", "export", "-o", "out", "--format", form).code == 0
    assert has_mode("out", 0o700) and len(os.listdir("out")) == 3
    tags, links, attributes = [], [], []
    for file in Path("out").iterdir():
        assert has_mode(file, 0o600) and file.name.isprintable()
        viewer = MarkdownIt().enable("table")
        viewer.validateLink = lambda url: True
        page = Page(file.read_text("utf-8") if form == "html" else viewer.render(file.read_text()))
        assert page.tags.count("script") == (file.name == "index.html")
        assert not {"img", "i", "b"} & set(page.tags) and "onerror" not in dict(page.attributes)
        tags += page.tags
        attributes += page.attributes
        links += [value for name, value in page.attributes if name in ("href", "src")]
    assert "strong" in tags and "src" not in dict(attributes)
    assert [link for link in links if ":" in link and not link.endswith(".png")] == [
        "https://example.test/ok"
    ]
    for words in (["list"], ["show", "talk_0000"], ["search", "title"]):
        assert "\x1b" not in storemend("history", *words).out


def test_an_export_overwrites_nothing(home):
    HERMES.build(home, talks())
    storemend("history", "export", "-o", "out")
    before = snapshot(Path("out"))
    again = storemend("history", "export", "-o", "out")
    assert again.code == 1 and paste(next_action(again)).code == 0
    assert snapshot(Path("out")) == before and len(os.listdir("out-2")) == 5


def test_a_source_that_cannot_be_read_is_named_and_the_others_are_shown(home):
    store = HERMES.build(home, talks())
    Path("noise.db").write_bytes(bytes(9000))
    result = storemend("history", "list", "noise.db", store, "absent")
    assert result.code == 1 and "4 conversations" in result.out
    assert "noise.db was not read" in result.err and "absent was not read" in result.err


def all_are_large():
    volumes._CHECKED_UP_TO = 0


def test_a_large_store_that_was_not_checked_says_so_and_how_to_check_it(home):
    store = HERMES.build(home, talks())
    lose_an_entry = Truth(store).trees["messages_by_session"].leaves[0]
    overwrite(store, (lose_an_entry - 1) * 1024 + 3, (5).to_bytes(2))
    for words in (["list"], ["show", "talk_0000"], ["search", "<0."]):
        result = storemend("history", *words, before=all_are_large)
        assert "may hold more than is shown" in result.err
    assert paste(result.err).code == 1


def test_a_large_store_shows_what_lies_in_a_wal_that_sqlite_ignores(home):
    store = make(HERMES.build(home, talks([0])), "PRAGMA journal_mode=WAL")
    late = "INSERT INTO sessions(id, source, started_at) VALUES ('late', 'cli', 1)"
    overwrite(Path(f"{make(store, late, keep_wal=True)}-wal"), 0, bytes(4))
    assert "2 conversations" in storemend("history", "list", before=all_are_large).out


def test_an_id_is_not_denied_while_a_source_is_unread(home):
    Path("notes.db").write_text("no store")
    result = storemend("history", "show", "other", HERMES.build(home, talks()), "notes.db")
    assert result.code == 1 and "may be in" in result.err and "notes.db" in result.err


@pytest.mark.parametrize("kept_as", ["copy", "backup"])
@pytest.mark.soak
def test_the_way_back_works_also_for_what_a_repair_leaves_alone(home, kept_as):
    everything = HERMES.shown(store := HERMES.build(home, talks()))
    if kept_as == "copy":
        shutil.copy(store, f"{store}.bak")
    else:
        storemend("backup", "create", "--to", store.parent / "backups")
    make(store, "DELETE FROM messages WHERE id <= 20; DELETE FROM sessions WHERE rowid = 1")
    storemend("repair")
    assert paste(storemend("history", "list", store.parent).out.splitlines()[-1]).code == 0
    assert HERMES.shown(store) == everything
