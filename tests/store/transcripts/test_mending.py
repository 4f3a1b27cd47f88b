"""The doctor and the repair, on the transcripts of all three apps."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from corpora.agent_transcripts import APPS, DAMAGE, Talk, damage, find, line_of
from storemend.store.jsonl import limits
from storemend.store.progress import silent
from storemend.store.transcripts import checking, finding
from tests.store.transcripts.models import assert_codex_can_go_on, marks, path_of, records_in, sent
from tests.support import contents, has_mode, next_action, paste, snapshot, storemend


def damaged(app, home, kind="joined", number=1):
    talk = Talk(app, home, number).turns(1, 2, 3, 4)
    data, lost = damage(app, talk.lines, kind, 3)
    return talk.save(data), [m for m in everything(1, 2, 3, 4) if m not in lost]


def everything(*turns):
    return [f"{kind}{turn}x" for turn in turns for kind in "ucra"]


def checks(*words):
    found = storemend("doctor", "--json", *words).json["checks"]
    return [check for check in found if check["id"].startswith("transcript")]


@pytest.mark.parametrize("app", APPS)
def test_every_kind_of_damage_is_found_mended_once_and_undone(home, app):
    cases = {kind: damaged(app, home, kind, n) for n, kind in enumerate(DAMAGE[app], 1)}
    healthy = Talk(app, home, 99).turns(1).save()
    for talk, _ in cases.values():
        talk.path.chmod(0o640)
        os.utime(talk.path, (1e9, 1e9))
    before, folder = snapshot(home / f".{app}"), home / f".{app}"
    failing = {c["path"][-40:] for c in checks() if c["status"] == "fail" and "hidden" in c}
    assert failing == {str(talk.path)[-40:] for talk, _ in cases.values()}
    assert storemend("repair", "--dry-run").code == 0
    assert snapshot(folder) == before

    assert storemend("repair").code == 0
    for kind, (talk, alive) in cases.items():
        assert sent(app, talk.path) == alive, kind
        assert has_mode(talk.path, 0o640) and talk.path.stat().st_mtime == 1e9
        assert len(list(talk.path.parent.glob(f"*{talk.id}*.jsonl"))) == 1
        if app == "codex":
            assert_codex_can_go_on(talk)
        if app != "claude":
            assert talk.folder in json.dumps(records_in(talk.path)[0]).replace("\\\\", "\\")
    mended, name = snapshot(folder), str(healthy.path.relative_to(folder))
    assert mended[name] == before[name]
    assert storemend("repair").code == storemend("doctor", "--deep", "--app", app).code == 0
    assert snapshot(folder) == mended

    assert storemend("undo").code == 0
    after = snapshot(folder)
    assert [name for name, state in before.items() if state[0] and after[name] != state] == []


@pytest.mark.parametrize(
    ("app", "kind", "said"),
    [
        ("pi", "joined", "10 of its 16 messages are hidden"),
        ("pi", "header-torn", "pi cannot open it, which hides its 16 messages"),
        ("pi", "bad-bytes", "none of its 16 messages is hidden"),
        ("claude", "phantom", "8 of its 16 messages are hidden"),
        ("codex", "surrogate", "1 of its 16 messages is hidden"),
        ("codex", "unnumbered", "Codex cannot open it"),
    ],
)
def test_the_doctor_counts_what_is_hidden_and_its_advice_brings_it_back(home, app, kind, said):
    talk, alive = damaged(app, home / "it's $HOME", kind)
    result = storemend("doctor", talk.path)
    assert result.code == 1 and said in result.out
    assert not marks(result.out + storemend("doctor", "--json", talk.path).out)
    assert paste(next_action(result)).code == 0
    assert sent(app, talk.path) == alive


def test_doctor_repair_mends_them_too(home):
    talk, alive = damaged("pi", home, "phantom")
    (check,) = checks("--repair")
    assert check["links"] == [{"line": 10, "to_line": 9, "certain": False}]
    assert sent("pi", talk.path) == alive
    assert storemend("undo").code == 0 and b"never-written" in talk.path.read_bytes()


def rewound(app, home):
    talk = Talk(app, home).turns(1)
    kept = talk.tip
    talk.turns(2).tip = kept
    return talk.turns(3)


@pytest.mark.parametrize("app", ["pi", "claude"])
def test_a_torn_record_that_names_its_parent_revives_nothing(home, app):
    lines = (talk := rewound(app, home)).lines
    lines[at] = lines[(at := find(lines, "u3x"))][:75] + b"\n"
    talk.save(b"".join(lines))
    assert "took back" not in storemend("repair").out
    assert sent(app, talk.path) == everything(1, 3)[:4] + everything(3)[1:]


def test_a_bridge_that_may_revive_turns_is_reported(home):
    lines = (talk := rewound("pi", home)).lines
    del lines[find(lines, "u3x")]
    talk.save(b"".join(lines))
    said = storemend("repair").out
    assert "Line 10 now follows line 9" in said and "took back" in said


def parallel(home):
    """Each result hangs from its own call, so one of them is off the path."""
    talk = Talk("claude", home).turns(1)
    talk.say("u2x")
    first, _ = talk.say("c2x"), talk.say("c2001x")
    talk.say("r2001x")
    talk.tip = first
    talk.say("r2x"), talk.say("a2x")
    return talk.turns(3)


def test_healthy_oddities_are_left_alone(home):
    parallel(home).save()
    rewound("pi", home).save()
    for number, change in enumerate(
        (
            lambda lines: lines[:-2],  # A call that is still at work.
            lambda lines: lines[1:],  # It goes on from another file.
            lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]],
            lambda lines: [*lines[:6], *lines[4:]],
            lambda lines: [b"\xef\xbb\xbf", *(line[:-1] + b"\r\n\r\n" for line in lines)],
            lambda lines: [*lines, b'{"type":"cost","big":1e999}\n'],
            lambda lines: [],
        ),
        2,
    ):
        talk = Talk("claude", home, number).turns(1, 2)
        talk.save(b"".join(change(talk.lines)))
    for app in APPS:
        talk = Talk(app, home, 20).turns(1)
        talk.save(talk.data[:-1])
    before = contents(home / ".claude") | contents(home / ".pi") | contents(home / ".codex")
    assert [(c["status"], c["healthy"]) for c in checks()] == [
        ("pass", 9),
        ("pass", 1),
        ("pass", 2),
    ]
    assert storemend("repair").code == 0
    assert contents(home / ".claude") | contents(home / ".pi") | contents(home / ".codex") == before


@pytest.mark.parametrize("lost", ["c2x", "c2001x", "r2x", "r2001x"])
def test_parallel_calls_are_paired_again(home, lost):
    lines = (talk := parallel(home)).lines
    del lines[find(lines, lost)]
    talk.save(b"".join(lines))
    assert storemend("repair").code == 0
    blocks = [b for record in records_in(talk.path) for b in record["message"]["content"]]
    calls = sorted(b["id"] for b in blocks if b["type"] == "tool_use")
    assert calls == sorted(b["tool_use_id"] for b in blocks if b["type"] == "tool_result")
    assert len(calls) == 4 and sum("[storemend: " in json.dumps(b) for b in blocks) == 1
    assert {"u1x", "u2x", "a3x"} <= set(sent("claude", talk.path))
    assert storemend("doctor", talk.path).code == 0


def test_a_compaction_of_pi_keeps_what_followed_its_lost_first_message(home):
    talk = Talk("pi", home).turns(1)
    first, second = talk.say("u2x"), talk.say("a2x")
    talk.add(type="compaction", summary="so far", firstKeptEntryId=first)
    lines = talk.turns(3).lines
    del lines[find(lines, "u2x")]
    talk.save(b"".join(lines))
    storemend("repair")
    assert [r["firstKeptEntryId"] for r in records_in(talk.path) if "summary" in r] == [second]


def test_a_lost_boundary_does_not_undo_a_compaction_of_claude_code(home):
    talk = Talk("claude", home).turns(1)
    talk.tip = "the lost boundary"
    talk.add(type="user", isCompactSummary=True, message={"role": "user", "content": "so far"})
    talk.save(talk.turns(2).data + b'{"parentUu')
    storemend("repair")
    assert sent("claude", talk.path) == everything(2)


def test_a_transcript_that_a_backup_has_hard_linked_is_mended_and_undone(home):
    talk = Talk("pi", home).turns(1, 2)
    talk.save(damaged := talk.data + b'{"type":"mess')
    os.link(talk.path, "snapshot")
    assert storemend("repair").code == 0 and talk.path.read_bytes() == talk.data
    assert storemend("undo").code == 0
    assert talk.path.read_bytes() == Path("snapshot").read_bytes() == damaged


def test_a_lost_header_finds_its_project_on_the_disk(home):
    talk = Talk("pi", home).turns(1)
    (home / "my-project").mkdir(), (home / "my").mkdir()
    talk.save(b"".join(talk.lines[1:]))
    storemend("repair")
    assert records_in(talk.path)[0] == talk.records[0]


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize("seed", range(2))
def test_random_damage_leaves_every_whole_record_and_a_healthy_file(home, app, seed):
    rng, wanted = random.Random(seed), {}
    for number in range(1, 16):
        talk = Talk(app, home, number).turns(*range(1, 7))
        data = bytearray(talk.data)
        for _ in range(rng.randint(1, 4)):
            at, size = rng.randrange(len(data)), rng.choice((1, 30, 700))
            data[at : at + rng.choice((0, size))] = rng.choice((b"", bytes(size), b"\n"))
        talk.save(data)
        whole = [line for line in talk.lines if line[:-1] in data and b'"event_msg"' not in line]
        wanted[talk] = marks(b"".join(whole).decode())
    findings = checking.check(finding.chosen((), [app]), silent)
    assert not findings.unchecked and len(findings.damaged) > 5
    for plan in findings.damaged:
        plan.path.write_bytes(b"".join(list(plan.lines())))
    for talk, whole in wanted.items():
        if talk.path in {plan.path for plan in findings.damaged}:
            on_path = marks(json.dumps(path_of(app, records_in(talk.path))))
            assert [m for m in dict.fromkeys(on_path) if m in whole] == whole
    assert not checking.check(finding.chosen((), [app]), silent).damaged


def test_members_of_any_type_give_no_traceback(home):
    rng, number = random.Random(1), 0
    for app in APPS * 40:
        talk = Talk(app, home, number := number + 1).turns(1, 2)
        talk.save()
        for _ in range(4):
            value = rng.choice(talk.records)
            while isinstance(inner := value[name := rng.choice(list(value))], dict | list):
                inner = inner[0] if inner and isinstance(inner, list) else inner
                if rng.random() < 0.3 or not (inner and isinstance(inner, dict)):
                    break
                value = inner
            value[name] = rng.choice((None, 7, -1, 2**70, "", [], [[]], {}, {"a": []}, True))
        talk.path.write_bytes(talk.data)
    assert "could not" not in storemend("doctor", "--deep").out
    assert storemend("history", "search", "café").code == 0
    assert storemend("repair", "--dry-run").code == 0


def test_a_compressed_rollout_stays_compressed(home):
    talk, _ = damaged("codex", home)
    packed = talk.path.with_suffix(".jsonl.zst")
    packed.write_bytes(zstandard.compress(talk.path.read_bytes()))
    talk.path.unlink()
    assert storemend("repair").code == 0
    with zstandard.open(packed) as file:
        assert file.read() == talk.data


def test_a_line_past_the_limit_is_refused_for_that_file_alone(home, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    long = Talk("pi", home, 2).turns(1, filler="x" * 2 * limits.MIB).save()
    talk, alive = damaged("pi", home)
    for words in (["doctor"], ["repair"], ["history", "list"]):
        result = storemend(*words)
        assert "longer than 1 MiB (line 4)" in result.out + result.err
    assert sent("pi", talk.path) == alive and long.path.read_bytes() == long.data
    assert talk.id[:8] in result.out


@pytest.mark.parametrize("depth", [600, 1010, 5000])
def test_json_that_is_too_deep_is_refused(home, depth):
    talk = Talk("pi", home).turns(1, 2)
    data = damage("pi", talk.lines, "call-lost", 2)[0]
    deep = b'"toolName":' + b"[" * depth + b"]" * depth
    talk.save(data := data.replace(b'"toolName":"sh"', deep))
    result = storemend("repair")
    assert result.code == 1 and "nested" in result.out and talk.path.read_bytes() == data
    assert storemend("history", "list").code in (0, 1)


def test_the_doctor_reads_recent_files_and_says_so(home, monkeypatch):
    monkeypatch.setattr(checking, "RECENT_FILES", 2)
    old, _ = damaged("pi", home)
    os.utime(old.path, (1e9, 1e9))
    for number in (2, 3):
        Talk("pi", home, number).turns(1).save()
    (check,) = checks()
    assert (check["status"], check["unread"]) == ("pass", 1) and "--deep" in check["summary"]
    assert [check["status"] for check in checks("--deep")] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("app", "variable", "place"),
    [
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent"),
        ("pi", "PI_CODING_AGENT_SESSION_DIR", ".pi/agent/sessions"),
        ("claude", "CLAUDE_CONFIG_DIR", ".claude"),
        ("codex", "CODEX_HOME", ".codex"),
        ("pi", None, ".pi/agent/sessions"),
    ],
)
def test_they_are_found_where_a_setting_puts_them(home, monkeypatch, app, variable, place):
    talk, alive = damaged(app, home / "elsewhere")
    if variable:
        monkeypatch.setenv(variable, str(home / "elsewhere" / place))
    else:
        (home / ".pi/agent").mkdir(parents=True)
        settings = line_of({"sessionDir": f"~/elsewhere/{place}"})
        (home / ".pi/agent/settings.json").write_bytes(b"\xef\xbb\xbf" + settings)
    assert storemend("repair").code == 0
    assert sent(app, talk.path) == alive


def test_other_files_of_json_lines_are_never_rewritten(home):
    (other := home / "data.jsonl").write_bytes(b'{"a":1}\n{"a":')
    talk = Talk("pi", home).turns(1)
    (openclaws := home / f"{talk.id}.jsonl").write_bytes(talk.data[:-9])
    (home / "sessions.json").write_text("{}")
    zeroed = Talk("pi", home).save(bytes(900)).path
    before = contents(home)
    for path in (other, openclaws):
        result = storemend("repair", path)
        assert result.code == 1 and "no transcript of" in result.out
    assert "no record of a conversation" in storemend("repair", home).out
    assert before <= contents(home) and not list(home.rglob("*.corrupt-*")) and zeroed.exists()


HOLDERS = {
    "pi": "file = open(path)",
    "codex": "import fcntl; fcntl.flock(file := open(note, 'w'), fcntl.LOCK_EX)",
    "claude": "open(note, 'w').write(json.dumps({'pid': os.getpid(), 'sessionId': key}))",
}


@pytest.mark.posix
@pytest.mark.parametrize("app", APPS)
def test_a_conversation_that_its_app_has_open_is_refused(home, app):
    (talk, alive), (other, _) = damaged(app, home), damaged(app, home, number=2)
    before = talk.path.read_bytes()
    name = f"thread-writer-locks/{talk.id}.lock" if app == "codex" else "sessions/1.json"
    (note := home / f".{app}" / name).parent.mkdir()
    script = f"import json, os, sys\npath, note, key = sys.argv[1:]\n{HOLDERS[app]}\ninput('\\n')"

    def while_open(*words):
        command = [sys.executable, "-c", script, talk.path, note, talk.id]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            result = storemend(*words)
            holder.communicate(b"\n")
        return result

    result = while_open("repair")
    assert result.code == 1 and "same command again" in next_action(result)
    assert talk.path.read_bytes() == before and sent(app, other.path) == alive
    assert storemend("repair").code == 0
    assert while_open("undo").code == 1 and sent(app, talk.path) == alive


@pytest.mark.parametrize("name", ["chat.jsonl", "chat.TXT"])
def test_the_repair_of_a_saved_copy_leads_on_to_the_apps_own(home, name):
    talk = Talk("pi", home).turns(1, 2, 3)
    talk.save(damage("pi", talk.lines, "line-lost", 2)[0])
    (copy := home / name).write_bytes(talk.path.read_bytes())
    result = storemend("repair", copy)
    assert result.code == 0 and copy.read_bytes() != talk.path.read_bytes()
    result = paste(result.out.partition("own too: ")[2].splitlines()[0])
    assert copy.read_bytes() == talk.path.read_bytes() and "outside" not in result.out


def test_a_link_of_any_name_stands_for_its_transcript(home):
    (home / "latest").symlink_to(Talk("pi", home).turns(1).save().path)
    assert storemend("doctor", home / "latest").code == 0
