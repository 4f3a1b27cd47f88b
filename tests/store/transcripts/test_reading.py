"""`storemend history` on transcripts."""

import codecs

import pytest

from corpora.agent_transcripts import APPS, DAMAGE, STATE, Talk, damage, find
from storemend.store.transcripts.messages import Reader
from tests.store.transcripts.models import marks
from tests.store.transcripts.test_mending import everything, parallel, rewound
from tests.support import next_action, paste, snapshot, storemend

LOSING = ("torn-joined", "nuls-over", "cut-short")


def read(talk):
    messages = list(Reader(talk.path, talk.app).messages())
    return marks(" ".join(part.text for m in messages for part in m.parts)), messages


@pytest.mark.parametrize("app", APPS)
def test_a_damaged_transcript_gives_each_surviving_message_once(home, app):
    for number, kind in enumerate(DAMAGE[app], 1):
        talk = Talk(app, home, number).turns(1, 2, 3)
        data, lost = damage(app, talk.lines, kind, 2)
        said, messages = read(talk.save(data))
        assert said == [m for m in everything(1, 2, 3) if m not in lost or m.encode() in data], kind
        if kind in (*LOSING, "joined", "notepad", "nuls-before"):
            assert any(m.damage for m in messages) == (kind in LOSING), kind


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_editor_changes_nothing(home, app, encoding):
    talk = Talk(app, home).turns(1, 2).save()
    clean = read(talk)
    talk.path.write_bytes(codecs.encode(talk.data.decode().replace("\n", "\r\n")[:-2], encoding))
    assert read(talk) == clean


@pytest.mark.parametrize("source", ["none", "folder", "files"])
def test_every_conversation_is_listed_once_and_nothing_is_written(home, source):
    talks = [Talk(app, home / "h", number).turns(1, 2).save() for number, app in enumerate(APPS, 1)]
    for folder in (home / "h").iterdir() if source == "none" else ():
        folder.rename(home / folder.name)
    named = {
        "none": [],
        "folder": [home],
        "files": [talks[0].path, talks[1].path, home / "h" / STATE],
    }
    before = snapshot(home)
    listed = storemend("history", "list", "--json", *named[source]).json["conversations"]
    assert sorted((c["id"], c["app"], c["messages"]) for c in listed) == [
        (talk.id, talk.app, 8) for talk in talks
    ]
    assert storemend("history", "search", "r2x", *named[source]).out.count("r2x café") == 3
    assert snapshot(home) == before


@pytest.mark.parametrize("app", ["pi", "claude"])
def test_turns_that_were_taken_back_come_last_under_a_note(home, app):
    said, messages = read(rewound(app, home).save())
    assert said == everything(1, 3, 2) and "taken back" in messages[8].text


def test_parallel_calls_and_compactions_are_one_conversation(home):
    talk = parallel(home)
    last, talk.tip = talk.tip, None
    talk.add(type="system", subtype="compact_boundary", logicalParentUuid=last)
    said, messages = read(talk.turns(4).save())
    assert said == marks(talk.data.decode()) and len(messages) == len(said)


def test_a_fork_starts_with_the_turns_that_it_inherits(home):
    parent = Talk("codex", home).turns(1)
    fork = Talk("codex", home, 2, parent).turns(2).save()
    parent.turns(3).save()
    assert read(fork)[0] == everything(1, 2)
    parent.path.unlink()
    assert parent.id in read(fork)[1][0].text


def test_what_codex_sends_in_the_users_name_is_left_out(home):
    talk = Talk("codex", home).turns(1)
    lines = talk.lines
    context = lines[find(lines, "u1x")].replace(b"u1x", b"<environment_context> u7x")
    assert read(talk.save(b"".join([lines[0], context, *lines[1:]])))[0] == everything(1)


def test_a_transcript_cannot_be_merged_and_is_read_instead(home):
    talk = Talk("codex", home).turns(1).save()
    result = storemend("merge", talk.path, "--into", home / STATE)
    assert result.code == 1 and "is a JSONL transcript" in result.err
    assert "u1x" in paste(next_action(result)).out


def test_clean_frees_an_original_only_if_the_mended_file_has_all_its_messages(home):
    talks = [Talk("pi", home, number).turns(1, 2) for number in (1, 2)]
    for talk in talks:
        talk.save(damage("pi", talk.lines, "joined", 2)[0])
    storemend("repair")
    talks[1].save(b"".join(talks[1].lines[:5]))
    assert storemend("clean", "--delete").code == 0
    assert [talks[1].id in path.name for path in home.rglob("*.corrupt-*")] == [True]
