"""What points into a rollout: the list of threads, the projection, and forks."""

import shutil
from pathlib import Path

import pytest

from corpora.agent_transcripts import PROJECTION, STATE, Talk, damage, find, query
from tests.faults import FAULTS, assert_durable_order, steps_of, with_fault
from tests.store.transcripts.models import (
    assert_codex_can_go_on,
    assert_points,
    marks,
    records_in,
    sent,
)
from tests.support import contents, next_action, paste, storemend


def family(home, kind):
    parent = Talk("codex", home).turns(1, 2, 3)
    fork = Talk("codex", home, 2, parent).turns(4).save()
    grandchild = Talk("codex", home, 3, fork).turns(5).save()
    parent.turns(6)
    parent.save(damage("codex", parent.lines, kind, 2)[0])
    return parent, fork, grandchild


def assert_inherits(parent, fork, last):
    records = records_in(fork.path)
    base, data = records[0]["payload"]["history_base"], parent.path.read_bytes()
    assert_points(data, base["end_ordinal_exclusive"], base["end_byte_offset"])
    inherited = data[: base["end_byte_offset"]]
    assert marks(inherited.decode())[-1] == last and b"task_complete" in inherited.splitlines()[-1]
    assert records[0]["ordinal"] >= base["end_ordinal_exclusive"]


@pytest.mark.parametrize(
    ("kind", "keeps_offsets"),
    [
        *((kind, True) for kind in ("joined", "torn-joined", "nuls-over", "notepad", "utf-16")),
        *((kind, False) for kind in ("bad-bytes", "crlf", "falling", "unnumbered")),
    ],
)
def test_forks_inherit_the_same_turns_after_their_parent_is_mended(home, kind, keeps_offsets):
    parent, fork, grandchild = family(home, kind)
    assert storemend("doctor", "--app", "codex").code == 1
    assert storemend("repair", parent.path).code == 0
    assert_inherits(parent, fork, "a3x")
    assert_inherits(fork, grandchild, "a4x")
    assert assert_codex_can_go_on(parent) == (kind not in ("falling", "unnumbered"))
    assert_codex_can_go_on(fork)
    if keeps_offsets:
        assert list(home.rglob("*.corrupt-*")) == list(home.rglob(f"{parent.path.name}.corrupt-*"))
    assert storemend("doctor", "--deep", "--app", "codex").code == 0


def test_a_projection_that_passed_over_a_bad_line_is_made_again(home):
    talk = Talk("codex", home).turns(1, 2)
    lines = talk.lines
    lines[at] = lines[(at := find(lines, "u2x"))][:-1] + b" "
    talk.save(b"".join(lines))
    query(home / PROJECTION, "DELETE FROM thread_items WHERE rollout_ordinal = ?", at + 1)
    storemend("repair")
    assert not assert_codex_can_go_on(talk)


def test_a_placeholder_takes_the_ordinal_of_the_lost_call(home):
    talk = Talk("codex", home).turns(1)
    talk.say("c2x")
    talk.add(type="token_usage_record", payload={})
    talk.say("r2x")
    lines = talk.turns(3).lines
    del lines[find(lines, "c2x")]
    talk.save(b"".join(lines))
    assert "1 lost tool call got a placeholder" in storemend("repair").out
    kinds = [
        [(r["ordinal"], r["payload"].get("type")) for r in records]
        for records in (records_in(talk.path), talk.records)
    ]
    assert kinds[0] == kinds[1]


def test_the_list_of_threads_is_put_in_step(home):
    moved, unlisted, _ = (Talk("codex", home, number).turns(1).save() for number in (1, 2, 3))
    (archived := home / ".codex/archived_sessions").mkdir()
    now = moved.path.rename(archived / moved.path.name)
    query(home / STATE, "DELETE FROM threads WHERE id = ?", unlisted.id)
    result = storemend("doctor", "--app", "codex")
    assert "1 thread cannot be resumed" in result.out and "1 thread will not be" in result.out
    assert paste(next_action(result)).code == 0
    assert query(home / STATE, "SELECT rollout_path FROM threads")[0] == (str(now),)
    assert query(home / STATE, "SELECT * FROM backfill_state") == [(1, "pending", None)]
    assert storemend("doctor", "--app", "codex").code == 0


def test_what_only_the_projection_still_holds_can_be_had(home):
    talk = Talk("codex", home).turns(1, 2)
    talk.save(b"".join(talk.lines[: find(talk.lines, "u2x")]))
    assert "a2x" in storemend("history", "show", talk.id).out
    (advice,) = (line for line in storemend("repair").out.splitlines() if "history export" in line)
    assert "lost 2 of the items" in advice and paste(advice, cwd=home).code == 0
    assert any(b"a2x" in page for page in contents(home / "history"))


def test_one_undo_reverses_a_repair_of_the_store_and_of_its_paths(home):
    talk = Talk("codex", home).turns(1).save()
    query(home / STATE, "UPDATE threads SET rollout_path = 'gone'")
    with (home / STATE).open("r+b") as file:
        file.seek(36)
        file.write((7).to_bytes(4))  # The count of free pages.
    before = (home / STATE).read_bytes()
    assert storemend("repair").out.count("state_5.sqlite)") == 2
    assert query(home / STATE, "SELECT rollout_path FROM threads") == [(str(talk.path),)]
    assert "nothing to repair" in storemend("repair").out
    assert storemend("undo").code == 0 and (home / STATE).read_bytes() == before


def state_of(home, talks):
    tables = ("thread_history_projection_state", "thread_turns", "thread_items")
    rows = [query(home / PROJECTION, f"SELECT * FROM {table}") for table in tables]
    rows.append(query(home / STATE, "SELECT * FROM threads"))
    return rows, [talk.path.read_bytes() for talk in talks]


def run_with_faults(home, tmp_path, command, faults, stride):
    talks = family(home, "bad-bytes")
    query(home / STATE, "UPDATE threads SET rollout_path = 'gone' WHERE id = ?", talks[1].id)
    originals = contents(home / ".codex")
    if command == "undo":
        storemend("repair")
    shutil.copytree(home, tmp_path / "start")
    assert_durable_order(steps := steps_of(command))
    wanted = state_of(home, talks)
    for number in range(0, len(steps), stride):
        for fault in faults(number):
            shutil.rmtree(home)
            shutil.copytree(tmp_path / "start", home)
            with_fault(number, fault, command)
            assert originals <= contents(home), (steps[number], fault)
            again = storemend(command)
            assert again.code == 0, (steps[number], fault, again.out, again.err)
            assert state_of(home, talks) == wanted, (steps[number], fault)
            assert not list(home.rglob(".storemend-partial*"))
            if command == "repair":
                assert sent("codex", talks[0].path)[-1] == "a6x"


@pytest.mark.parametrize("command", ["repair", "undo"])
def test_a_fault_at_every_sixth_step_is_made_good_by_the_next_run(home, tmp_path, command):
    run_with_faults(home, tmp_path, command, lambda number: [FAULTS[number // 6 % 2]], 6)


@pytest.mark.soak
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["repair", "undo"])
def test_any_fault_at_any_step_is_made_good_by_the_next_run(home, tmp_path, command, fault):
    run_with_faults(home, tmp_path, command, lambda number: [fault], 1)


def test_a_stopped_swap_is_noticed_and_outlasts_the_repair_of_a_neighbour(home, tmp_path):
    def lay():
        talk = Talk("pi", home).turns(1, 2)
        return talk.save(damage("pi", talk.lines, "joined", 2)[0])

    talk = lay()
    steps = steps_of("repair")
    shutil.rmtree(home)
    lay()
    with_fault([step[::2] for step in steps].index(["rename", str(talk.path)]), "kill", "repair")
    neighbour = Talk("pi", home, 2).turns(1)
    neighbour.save(neighbour.data + b"{")
    assert storemend("repair", neighbour.path).code == 0 and not talk.path.exists()
    assert "u2x" in storemend("history", "show", talk.id).out
    assert paste(next_action(storemend("doctor", "--app", "pi"))).code == 0
    assert talk.path.read_bytes() == talk.data


@pytest.mark.parametrize(
    ("folder", "torn"), [("archived_sessions", 0), ("sessions/0ld", 0), ("sessions/old", 30)]
)
def test_an_older_copy_of_a_rollout_changes_nothing_of_the_one_in_use(home, folder, torn):
    talk = Talk("codex", home).turns(1)
    early = talk.data
    Talk("codex", home, 2, talk.turns(2)).turns(3).save()
    talk.save()
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    (copy := home / ".codex" / folder / talk.path.name).parent.mkdir()
    copy.write_bytes(early[: len(early) - torn])
    assert "Codex's index" not in storemend("doctor", copy).out
    result = storemend("repair", *[copy] * bool(torn))
    assert result.code == 0 and ("is a copy" in result.out) == bool(torn)
    assert before == {path: path.read_bytes() for path in before}
    assert storemend("doctor").code == 0


@pytest.mark.parametrize("folder", ["sessions/0ld", "sessions/old"])
def test_a_dead_path_is_led_to_the_longest_copy(home, folder):
    talk = Talk("codex", home).turns(1)
    (copy := home / ".codex" / folder / talk.path.name).parent.mkdir(parents=True)
    copy.write_bytes(talk.data)
    talk.turns(2).save()
    query(home / STATE, "UPDATE threads SET rollout_path = ?", f"/gone/{talk.path.name}")
    assert storemend("repair").code == 0
    assert query(home / STATE, "SELECT rollout_path FROM threads") == [(str(talk.path),)]
    assert assert_codex_can_go_on(talk)


@pytest.mark.parametrize("again", [slice(0, None), slice(7, 15)])
def test_lines_that_were_appended_twice_are_not_said_twice(home, again):
    talk = Talk("codex", home).turns(1, 2, 3)
    talk.save(talk.data + b"".join(talk.lines[again]))
    result = storemend("repair")
    assert "a conversation of 12 messages is mended" in result.out
    assert talk.path.read_bytes() == talk.data and assert_codex_can_go_on(talk)


@pytest.mark.parametrize("size", [0, 3000])
@pytest.mark.parametrize("asked", ["doctor", "repair"])
def test_a_rollout_with_nothing_left_leads_to_the_turns_that_codex_showed(home, size, asked):
    Talk("codex", home, 2).turns(3).save()
    Talk("codex", home, 3).save(b"")
    Talk("codex", home).turns(1, 2).save(bytes(size))
    out = storemend(asked).out
    (advice,) = (line for line in out.splitlines() if "still has 4 items" in line)
    assert (asked == "repair" or "2 transcripts healthy" in out) and paste(advice).code == 0
    exported = " ".join(path.read_text("utf-8") for path in Path("history").rglob("*.md"))
    assert set(marks(exported)) == {"u1x", "a1x", "u2x", "a2x"}
