import os
import pty
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from corpora.repositories import BonsaiRun, commit, git, linked_worktree, repository, write
from storemend import recovery
from tests.faults import at_step
from tests.recovery.scenes import FILES, LINES, held, listed, make_dirty, project, run
from tests.support import NOBODY, STOREMEND, snapshot, storemend


@pytest.fixture
def source(monkeypatch):
    folder = project()
    monkeypatch.chdir(folder)
    return folder


def succeeds(*words, **options):
    result = storemend("recovery", *words, **options)
    assert result.code == 0, result.out + result.err
    return result


def test_run_passes_on_output_and_status_and_prints_the_next_steps(source):
    result = storemend("recovery", "run", "--", "sh", "-c", "echo said; echo 1 > new; exit 7")
    document = succeeds("list", "--json").json
    (found,) = document["recoveries"]
    assert (result.code, result.out) == (7, "said\n")
    assert f"storemend recovery merge {found['id']}" in result.err
    assert document["schema_version"] == 1
    assert (found["state"], found["exit_code"]) == ("ready", 7)
    assert found["size"] == {"files": 1, "insertions": 1, "deletions": 0}
    assert (Path(found["path"]) / "new").exists()
    row = succeeds("list").out.splitlines()[1]
    assert re.match(f"{found['id']} +storemend +ready .* 1 file \\+1 -0 +storemend rec", row)


def test_a_command_that_does_not_exist_leaves_nothing(source):
    result = storemend("recovery", "run", "no-such-command", "--flag")
    assert result.code == 127 and "cannot run no-such-command" in result.err
    assert not listed(source)
    assert len(git(source, "worktree", "list").splitlines()) == 1


def test_a_refused_merge_exits_1_and_points_to_keep(source):
    ended = run(source, "echo 1 > new")
    write(source, {"a.txt": "edited\n"})
    result = storemend("recovery", "merge", ended.id[:4])
    assert result.code == 1 and "a.txt" in result.err and f"keep {ended.id}" in result.err
    assert "--three-way  # would succeed" in succeeds("inspect", ended.id).out
    assert succeeds("merge", ended.id, "--three-way", "--json").json["changes"][0]["path"] == "new"


def test_discard_prints_where_things_are_and_a_command_that_gets_them_back(source):
    ended = run(source, "echo 1 > new; echo 2 > out.log")
    said = succeeds("discard", ended.id).out
    assert f"kept at {listed(source)[ended.id].path}" in said and "out.log" in said
    way_back = re.search(r"→ storemend recovery (keep .*?)  #", said)[1]
    succeeds(*way_back.split())
    assert git(source, "show", f"storemend/{ended.id}:new") == "1"


def test_a_piped_patch_is_exact(source, home):
    ended = run(source, r"printf '\0\377' > binary; printf '\t\351\r\n' >> a.txt")
    patch = subprocess.check_output([STOREMEND, "recovery", "inspect", ended.id, "--patch"])
    (home / "patch").write_bytes(patch)
    git(source, "apply", home / "patch")
    assert held(source) == held(ended.path)
    assert patch.endswith(os.fsencode(succeeds("inspect", ended.id, "-p", "--json").json["patch"]))


@contextmanager
def terminal(typed=b""):
    """A `before` that puts the command on a terminal, and a way to read the screen."""
    screen, line = pty.openpty()
    name = os.ttyname(line)
    os.write(screen, typed)

    def attach():
        descriptor = os.open(name, os.O_RDWR)
        os.dup2(descriptor, 0), os.dup2(descriptor, 1)

    yield attach, lambda: os.read(screen, 65536).decode()
    os.close(screen), os.close(line)


def test_prune_lists_first_and_needs_a_yes(source):
    ended = run(source, "echo 2 > out.log")
    kept = recovery.discard_recovery(source, ended.id).kept_at
    result = storemend("recovery", "prune")
    assert result.code == 1 and "out.log" in result.out and "prune --yes" in result.err
    assert succeeds("prune", "--dry-run", "--yes", "--json").json["removed"] is False
    with terminal(b"n\n") as (attach, _):
        assert storemend("recovery", "prune", before=attach).code == 1
    assert kept.exists()
    with terminal(b"y\n") as (attach, _):
        succeeds("prune", before=attach)
    assert not kept.exists()


def test_no_name_reaches_the_terminal_as_control_codes_or_breaks_a_command(home, monkeypatch):
    evil = "\x1b]0;x\x07\u202e\n'$(touch pwned)"
    source = project(FILES, f"repo{evil}")
    monkeypatch.chdir(source)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("STOREMEND_HOME", str(home / evil))
    theirs = linked_worktree(source, home / f"tree{evil}")
    commit(theirs, {evil: evil}, evil)
    BonsaiRun(source, home / ".bonsai", "-rf").finish({"x": "x"})
    script = 'echo "$0" > "$0"; echo 1 > "$0.log"; git init -q "$0.d"'
    said = succeeds("run", "--", "sh", "-c", script, evil).err + succeeds("list", "--all").out
    for found in listed(source).values():
        with terminal() as (attach, read):
            succeeds("inspect", "--patch", "--", found.id, before=attach)
            said += read().replace("\r\n", "\n")
        step = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {found.next_step}"])
        result = storemend(*step.decode().split("\0")[1:-1])
        assert result.code in (0, 1) and "no run has" not in result.err
        said += result.out + result.err + succeeds("keep", "--", found.id).out
    said += succeeds("prune", "--yes").out
    assert "\\x1b]0;x" in said
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", said)
    assert not list(home.parent.rglob("pwned"))


def crowded(source, home):
    """Runs of each kind, with work that is not captured and needs a three-way merge."""
    recovery.discard_recovery(source, run(source, "echo 1 > closed.txt").id)
    ours = run(make_dirty(source), "echo run >> a.txt; cp a.txt copy.txt")
    write(ours.path, {"late.txt": "b\n"})
    BonsaiRun(source, home / ".bonsai", "theirs").finish({"a.txt": f"{LINES}bonsai\n"})
    linked = linked_worktree(source, home / ".codex/worktrees/1/project")
    write(linked, {"a.txt": f"{LINES}codex\n", "same.txt": "b\n"})
    write(source, {"a.txt": f"user\n{LINES}"})
    git(source, "update-index", "--split-index")
    return list(listed(source))


def look_at_everything(ids, **options):
    assert len(succeeds("list", "--all", "--json", **options).json["recoveries"]) == len(ids) == 4
    for run_id in ids:
        assert succeeds("inspect", run_id, "-p", "--json", **options).json["can_merge_three_way"]
    assert len(succeeds("prune", "--dry-run", "--json", **options).json["runs"]) == 1


def test_looking_changes_no_name_byte_or_time(source, home):
    ids = crowded(source, home)
    for path in (*source.rglob("*"), *home.rglob("*")):
        os.utime(path, (1e9, 1e9))
    before = snapshot(source), snapshot(home)
    look_at_everything(ids)
    assert (snapshot(source), snapshot(home)) == before


@contextmanager
def of_an_ordinary_user(monkeypatch):
    """A home that such a user can reach, and a `before` that becomes that user."""

    def become():
        import concurrent.futures.thread  # noqa: F401  Python itself may be out of their reach.

        if os.geteuid() == 0:
            for path in (home, *home.rglob("*")):
                os.lchown(path, NOBODY, NOBODY)
            os.setgid(NOBODY), os.setuid(NOBODY)

    with tempfile.TemporaryDirectory() as name:
        home = Path(name).resolve()
        monkeypatch.setenv("HOME", str(home))
        yield home, become


def test_looking_works_on_a_read_only_folder_as_an_ordinary_user(monkeypatch):
    with of_an_ordinary_user(monkeypatch) as (home, become):
        source = repository(home / "project", FILES)
        ids = crowded(source, home)
        for path in (home, *home.rglob("*")):
            path.chmod(path.stat().st_mode & 0o555)
        look_at_everything(ids, before=become, cwd=source)


def test_an_ordinary_user_merges_after_a_refusal_and_prunes_read_only_caches(monkeypatch):
    with of_an_ordinary_user(monkeypatch) as (home, become):
        source = repository(home / "project", FILES)
        ended = run(
            source, "echo 2 > src/b.txt; mkdir -p build/x; : > build/x/y; chmod 555 build/x"
        )
        (source / "src").chmod(0o555)
        result = storemend("recovery", "merge", ended.id, before=become, cwd=source)
        assert result.code == 1 and "Permission denied" in result.err
        (source / "src").chmod(0o755)
        succeeds("merge", ended.id, before=become, cwd=source)
        succeeds("prune", "--yes", before=become, cwd=source)
        assert (source / "src/b.txt").read_text() == "2\n"
        assert not ended.path.parent.exists()


@contextmanager
def live_run(source):
    script = "echo work > new.txt; echo ready; exec sleep 60"
    line = [STOREMEND, "recovery", "run", "--", "sh", "-c", script]
    with subprocess.Popen(line, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            (run_id,) = listed(source)
            yield process, run_id
        finally:
            if listed(source)[run_id].state == "running":
                os.killpg(process.pid, signal.SIGKILL)


def test_a_live_run_cannot_be_closed_and_a_crashed_one_is_like_any_other(source):
    with live_run(source) as (process, run_id):
        for verb in ("merge", "keep", "discard"):
            result = storemend("recovery", verb, run_id)
            assert result.code == 1 and "still live" in result.err
        assert storemend("recovery", "prune", run_id, "--yes").code == 1
        assert "new.txt" in succeeds("inspect", run_id).out
        process.kill(), process.wait()
        assert listed(source)[run_id].state == "running"  # Its command works on.
        os.killpg(process.pid, signal.SIGKILL)
        process.stdout.read()
        while (found := listed(source)[run_id]).state == "running":
            time.sleep(0.01)
    assert (found.state, found.size.files) == ("interrupted", 1)
    succeeds("merge", run_id)
    assert (source / "new.txt").read_text() == "work\n"


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_ends_the_command_and_its_work_is_captured(source, send, number):
    with live_run(source) as (process, run_id):
        send(process.pid, number)
        assert process.wait(30) == 128 + number
    found = listed(source)[run_id]
    assert (found.state, found.size.files) == ("ready", 1)


def interrupt_at(wanted):
    """A `before` that presses Ctrl-C ahead of the first step with that word in it."""
    pressed = []

    def hook(event, step):
        if event == "storemend.step" and wanted in " ".join(step) and not pressed:
            pressed.append(step)
            os.kill(os.getpid(), signal.SIGINT)

    return lambda: sys.addaudithook(hook)


def test_ctrl_c_leaves_no_temporary_file_and_the_merge_can_be_run_again(source, home, monkeypatch):
    (home / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(home / "tmp"))
    ended = run(source, "echo new >> a.txt")
    assert storemend("recovery", "run", "true", before=interrupt_at("storemend-")).code == 130
    assert storemend("recovery", "merge", ended.id, before=interrupt_at("rename")).code == 130
    assert list(listed(source)) == [ended.id]
    assert not [*(home / "tmp").iterdir(), *home.rglob(".storemend-*"), *source.rglob("new")]
    succeeds("merge", ended.id)
    assert (source / "a.txt").read_text() == f"{LINES}new\n"


@pytest.mark.parametrize("verb", ["list", "inspect", "merge"])
def test_ctrl_c_does_not_wait_for_a_slow_filter(source, home, verb):
    commit(source, {".gitattributes": "a.txt filter=slow\n"})
    write(linked_worktree(source, home / "theirs"), {"a.txt": "changed\n"})
    os.mkfifo(home / "started")
    git(source, "config", "filter.slow.clean", f"trap '' INT; echo > {home}/started; sleep 60")
    line = [STOREMEND, "recovery", verb, *["theirs"] * (verb != "list")]
    with subprocess.Popen(line, start_new_session=True) as process:
        try:
            (home / "started").read_text()
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_two_commands_at_once(source, home):
    first, second = run(source, "echo 1 >> a.txt"), run(source, "echo 2 > new.txt")

    def meanwhile(_):
        for words in (("discard", first.id), ("merge", second.id, "--three-way"), ("list",)):
            rival = subprocess.run([STOREMEND, "recovery", *words], capture_output=True, text=True)
            with open(home / "rivals", "a") as log:
                print(rival.returncode, "another storemend command" in rival.stderr, file=log)

    succeeds("merge", first.id, before=at_step(3, meanwhile))
    assert (home / "rivals").read_text().splitlines() == ["1 True", "1 True", "0 False"]
    succeeds("merge", second.id, "--three-way")
    assert git(source, "status", "--porcelain") == " M a.txt\n?? new.txt"


def test_runs_that_start_together_do_not_mix(source):
    lines = [[STOREMEND, "recovery", "run", "sh", "-c", f"echo 1 > {n}"] for n in "xyz"]
    assert [process.wait() for process in [*map(subprocess.Popen, lines)]] == [0, 0, 0]
    changed = [recovery.inspect_recovery(source, run_id).changes for run_id in listed(source)]
    assert sorted(change.path for (change,) in changed) == ["x", "y", "z"]
