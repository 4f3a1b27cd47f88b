"""Damage costs only the damaged record, and ordinary oddities cost nothing."""

import json
import random

import pytest
import zstandard

from corpora import fuzz_transcripts
from corpora.transcripts import DAMAGE, conversation, header, jsonl, line, message
from storemend.store.jsonl import limits
from tests.sessionsqlite.scenes import changes, codes, said, shown

TALK = conversation("s")
LINES = [line(event) for event in TALK]
TEXTS = [raw.decode().strip() for raw in LINES]
CLEAN = b"".join(LINES)


def with_line(number, replacement):
    return b"".join([*LINES[: number - 1], replacement, *LINES[number:]])


def imported(state, data):
    """Imports, and checks that the original is archived and that validation agrees."""
    report = state.with_transcript(data).run("import")
    assert state.archived("s.jsonl").read_bytes() == data
    assert state.run("validate")["validatedTranscriptEvents"] == len(state.texts())
    return report


def test_events_keep_their_bytes(state):
    odd = (
        '{ "type":"message", "id":"m7","parentId":"m6", "big":12345678901234567890, "one":1.0,'
        f'"huge":{"9" * 5000},"twice":1,"twice":2,"text":"\\u00e9 é \u2028 \\ud83d \\/ \\u0000" }}'
    )
    unknown = '{"type":"from-the-future","data":[1e400]}'
    assert not imported(state, CLEAN + f"{odd}\n{unknown}\n".encode())["issues"]
    assert state.texts() == [*TEXTS, odd, unknown]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace(b"\n", b"\r"), id="CR"),
        pytest.param(b"\xef\xbb\xbf" + CLEAN, id="byte-order mark"),
        pytest.param(b"\n" + CLEAN.replace(b"\n", b" \n\t\n\n"), id="blank lines"),
        pytest.param(CLEAN[:-1], id="no last line end"),
        pytest.param(CLEAN.decode().encode("utf-16"), id="UTF-16"),
        pytest.param(zstandard.compress(CLEAN), id="zstd"),
        pytest.param(b"".join(map(zstandard.compress, LINES)), id="zstd frames"),
        pytest.param(with_line(3, LINES[2] * 2), id="exact repeat"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(state, data):
    assert not imported(state, data)["issues"]
    assert state.texts() == TEXTS


def test_formatted_events_are_read(state):
    data = "".join(json.dumps(event, indent=2) + "\n" for event in TALK).encode()
    assert not imported(state, data)["issues"]
    assert [json.loads(text) for text in state.texts()] == TALK


@pytest.mark.parametrize(
    ("data", "expected", "reported"),
    [
        (
            with_line(4, LINES[3][:60] + b"\n"),
            (1, 2, 4, 5, 6),
            [("torn_record", 4), ("lost_parent", 5)],
        ),
        (with_line(4, LINES[3][:-9]), (1, 2, 4, 5, 6), [("torn_record", 4), ("lost_parent", 4)]),
        (with_line(4, b""), (1, 2, 4, 5, 6), [("lost_parent", 4)]),
        (CLEAN[:-20], (1, 2, 3, 4, 5), [("torn_record", 7)]),
        (with_line(4, b"Segmentation fault\n[1]\n" + LINES[3]), (), [("junk", 4), ("junk", 5)]),
        (with_line(4, bytes(4096) + LINES[3]), (), [("nul_run", 4)]),
        (with_line(4, LINES[3][:-1]), (), [("run_together", 4)]),
        (with_line(1, b""), (), [("missing_header", 1)]),
        (with_line(4, line(header("x")) + LINES[3]), (), [("extra_header", 4)]),
        (with_line(4, LINES[3].replace(b"user", b"us\xffer")), (), [("invalid_utf8", 4)]),
        (with_line(4, LINES[3].replace(b"user", b"us\ter")), (), [("control_character", 4)]),
    ],
    ids=lambda value: value[0][0] if isinstance(value, list) else "",
)
def test_the_app_shows_both_sides_of_damage(state, data, expected, reported):
    report = imported(state, data)
    assert state.shown() == said(*expected)
    assert changes(report) == reported
    assert {issue["file"] for issue in report["issues"]} == {str(state.sessions / "s.jsonl")}


def test_one_id_with_two_contents_keeps_both(state):
    report = imported(state, with_line(4, LINES[3] + line(message("m3", "m2", "other"))))
    assert state.shown() == [*said(1, 2, 3), "other", *said(4, 5, 6)]
    assert changes(report) == [("duplicate_id", 5)]


def test_a_torn_record_that_shows_its_parent_keeps_its_branch(state):
    torn = line(message("b1", "m2", "lost"))[:60] + b"\n"
    imported(state, CLEAN + torn + line(message("b2", "b1", "branch")))
    assert state.shown() == [*said(1, 2), "branch"]


def test_an_event_quoted_inside_a_torn_one_is_not_taken_for_history(state):
    outer = message("m7", "m6", "x") | {"details": {"inner": message("q", "m1", "quoted"), "n": 1}}
    imported(state, CLEAN + line(outer)[:-3])
    assert state.texts() == TEXTS


def test_a_damaged_zstd_frame_costs_only_its_events(state):
    frames = [zstandard.ZstdCompressor(write_checksum=True).compress(raw) for raw in LINES]
    frames[3] = frames[3][:10] + bytes(len(frames[3]) - 10)
    report = imported(state, b"".join(frames))
    assert state.shown() == said(1, 2, 4, 5, 6)
    assert "broken_compression" in [issue["kind"] for issue in report["issues"]]


def test_version_1_gets_ids_and_a_compaction_its_first_kept_event(state):
    plain = [{k: v for k, v in event.items() if k not in ("id", "parentId")} for event in TALK[1:]]
    compaction = {"type": "compaction", "firstKeptEntryIndex": 2}
    assert not imported(state, jsonl([header("s", None), *plain, compaction]))["issues"]
    events = [json.loads(text) for text in state.texts()]
    assert state.shown() == said()
    assert events[0]["version"] == 3
    assert events[-1]["firstKeptEntryId"] == events[2]["id"]
    assert "firstKeptEntryIndex" not in events[-1]


def test_version_2_has_its_hook_role_renamed(state):
    imported(state, jsonl([header("s", 2), message("m1", None, "hi", "hookMessage")]))
    assert json.loads(state.texts()[1])["message"]["role"] == "custom"


def test_an_event_of_20_megabytes_is_ordinary(state):
    large = line(message("m7", "m6", "é" * 10_000_000))
    state.with_transcript(CLEAN + large).run("import")
    assert state.texts()[-1].encode() == large[:-1]


def zeros(megabytes):
    return zstandard.compress((bytes(1023) + b"\n") * 1024) * megabytes


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN + b'{"a":' + b"[" * 600 + b"]" * 600 + b"}", "512 levels"),
        (CLEAN + b'{"a":' * 100_000, "512 levels"),
        (zstandard.compress(b"x" * limits.MIB) * 129, "longer than 128 MiB"),
        (zeros(257), "more than 256 MiB"),
    ],
    ids=["nesting", "unclosed nesting", "line", "decompressed"],
)
def test_past_a_limit_nothing_moves(state, data, words):
    before = state.with_transcript(data).legacy()
    report = state.run("import", code=1)
    assert codes(report) == ["limit_exceeded"]
    assert words in report["issues"][0]["message"] and report["issues"][0]["nextAction"]
    assert state.legacy() == before and not state.database.exists()


def test_endless_damage_is_counted_not_listed(state):
    report = state.with_transcript(CLEAN + b"junk\n" * 1500).run("dry-run")
    assert len(report["issues"]) == 1001 and "500 more" in report["issues"][-1]["message"]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_damage_leaves_every_whole_record_on_the_branch(seed):
    dice, talk = random.Random(seed), conversation("s", 12)
    for _ in range(150):
        data, whole = line(talk[0]), []
        for n, event in enumerate(talk[1:], 1):
            harm, survives = dice.choice([*DAMAGE.values(), *[(lambda raw, _: raw, True)] * 20])
            data += harm(line(event), dice)
            whole += [n] if survives else []
        events, _ = fuzz_transcripts.read(data)
        assert shown(event.text for event in events) == said(*whole), data


def test_the_readers_invariants_hold_under_mutation():
    dice = random.Random(1)
    for data in fuzz_transcripts.seeds() * 8:
        for _ in range(8):
            fuzz_transcripts.check(data := fuzz_transcripts.mutate(data, dice))


@pytest.mark.parametrize(("loose", "strict"), [("NaN", "null"), ("[-Infinity, ]", "[null ]")])
def test_json_from_a_careless_writer_keeps_its_message(state, loose, strict):
    event = line(message("m7", "m6", 'NaN,} \\"') | {"n": "?"}).decode().strip()
    report = state.with_transcript(CLEAN + event.replace('"?"', loose).encode()).run("import")
    assert changes(report) == [("loose_json", 8)]
    assert state.texts()[-1] == event.replace('"?"', strict)


def test_a_version_written_with_a_point_is_that_version(state):
    data = CLEAN.replace(b'"version":3', b'"version":3.0')
    assert not state.with_transcript(data).run("import")["notices"]
    assert state.texts() == data.decode().splitlines()
