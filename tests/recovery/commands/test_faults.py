"""Kill or fail each command at each of its steps. `make test` takes a sample; `make soak` all."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest

from corpora.repositories import git, write
from storemend import recovery
from storemend.store import NoSpaceError, StoremendError
from tests.faults import FAULTS, assert_durable_order, at_step, steps_of, with_fault
from tests.recovery.scenes import FILES, LINES, held, listed, make_dirty, names_in, project, run
from tests.support import contents, storemend

WORK = """echo run >> a.txt; rm -r gone; mkdir -p new/deep; echo new > new/deep/file
echo run >> notes.txt; echo '*.bat eol=crlf' > .gitattributes; printf 'b\\r\\n' > x.bat
echo '*.out' > .gitignore; echo output > run.out"""


sampled = pytest.mark.parametrize("in_full", [False, pytest.param(True, marks=pytest.mark.soak)])


class Scene:
    """A source and a data folder, which can be put back as they were for each fault."""

    def __init__(self, monkeypatch):
        self.root = Path("scene").absolute()
        monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))  # A kill leaves its scratch.
        monkeypatch.setenv("STOREMEND_HOME", str(self.root / "data"))
        self.source = make_dirty(project(FILES | {"gone/x": "x\n", "x.bat": "a\n"}, "scene/source"))

    def finish_a_run(self):
        ended = run(self.source, WORK)
        write(ended.path, {"late.txt": "late\n"})
        return ended

    @contextmanager
    def put_back(self):
        saved = shutil.copytree(self.root, "saved", symlinks=True)
        yield
        shutil.rmtree(self.root)
        Path(saved).rename(self.root)

    def faults(self, in_full, *words):
        """Yields after each fault, with the scene as the fault left it."""
        with self.put_back():
            steps = steps_of("recovery", *words, cwd=self.source)
        assert_durable_order(steps)
        spread = [(len(steps) * (n + 1) // 5, fault) for n, fault in enumerate(FAULTS)]
        for number, fault in product(range(len(steps)), FAULTS) if in_full else spread:
            print(number, fault, steps[number])
            with self.put_back():
                with_fault(number, fault, "recovery", *words, cwd=self.source)
                yield

    def succeeds(self, *words):
        result = storemend("recovery", *words, cwd=self.source)
        assert result.code == 0, result.err


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch)


def bytes_in(*folders):
    return {file[0] for folder in folders for file in held(folder).values()}


@sampled
def test_run(scene, in_full):
    before = held(scene.source), (scene.source / ".git/index").read_bytes()
    words = ("run", "--", "sh", "-c", "echo new > new.txt")
    for _ in scene.faults(in_full, *words):
        for left in listed(scene.source).values():
            began = (left.path / "new.txt").exists()
            assert (left.size.files if left.size else 0) == began
            recovery.discard_recovery(scene.source, left.id)
        scene.succeeds("prune", "--yes")
        assert not list(scene.root.glob("data/recovery/*"))
        assert git(scene.source, "for-each-ref", "refs/storemend") == ""
        assert len(git(scene.source, "worktree", "list").splitlines()) == 1
        scene.succeeds(*words)
        assert (held(scene.source), (scene.source / ".git/index").read_bytes()) == before


@pytest.mark.parametrize("options", [(), pytest.param(("--three-way",), marks=pytest.mark.soak)])
@sampled
def test_merge(scene, in_full, options):
    ended = scene.finish_a_run()
    wanted = held(ended.path) | {"mine.log": (b"ignored\n", False)}
    del wanted["run.out"]
    if options:
        write(scene.source, {"a.txt": f"user\n{LINES}"})
        wanted["a.txt"] = (f"user\n{LINES}run\n".encode(), False)
    originals = bytes_in(scene.source, ended.path)
    index = (scene.source / ".git/index").read_bytes()
    for _ in scene.faults(in_full, "merge", ended.id, *options):
        assert originals <= contents(scene.root)
        scene.succeeds("merge", ended.id, *options)
        assert held(scene.source) == wanted
        assert not (scene.source / "gone").exists()
        assert (scene.source / ".git/index").read_bytes() == index
        assert originals <= contents(scene.root)
        assert listed(scene.source)[ended.id].state == "merged"


@pytest.mark.parametrize(("verb", "state"), [("keep", "kept"), ("discard", "discarded")])
@sampled
def test_keep_and_discard(scene, in_full, verb, state):
    ended = scene.finish_a_run()
    before, work = held(scene.source), held(ended.path)
    for _ in scene.faults(in_full, verb, ended.id):
        scene.succeeds(verb, ended.id)
        closed = listed(scene.source)[ended.id]
        assert (closed.state, held(closed.path), held(scene.source)) == (state, work, before)
        saved = closed.branch or f"refs/storemend/recovery/{ended.id}/result"
        assert {"late.txt", "new/deep/file"} <= names_in(scene.source, saved)
        assert "late.txt" in git(closed.path, "status", "--porcelain")


@sampled
def test_prune(scene, in_full):
    ended = scene.finish_a_run()
    recovery.merge_recovery(scene.source, ended.id)
    waiting = run(scene.source, "echo other > other.txt")
    before = held(scene.source), held(waiting.path)
    for _ in scene.faults(in_full, "prune", "--yes"):
        scene.succeeds("prune", "--yes")
        assert not list(scene.root.rglob(f"*{ended.id}*"))
        assert (held(scene.source), held(waiting.path)) == before


def steps_until(steps, wanted):
    return next(n for n, step in enumerate(steps) if wanted(step))


def test_a_merge_is_recorded_and_its_files_are_synced_before_the_source_changes(scene):
    ended = scene.finish_a_run()
    steps = steps_of("recovery", "merge", ended.id, cwd=scene.source)
    first = steps_until(steps, lambda step: step[0] == "rename")
    arrivals = [step[1] for step in steps if step[0] == "rename" and "/1/new/" in step[1]]
    synced = [step[1] for step in steps[:first] if step[0].startswith("sync")]
    assert len(arrivals) == 7
    assert set(arrivals) <= set(synced)
    assert any(path.endswith("new/deep/file") for path in synced)
    records = [n for n, step in enumerate(steps) if step[0] == "replace"]
    assert len([n for n in records if n < first]) == 2  # The capture, and the intent.


def halfway(scene):
    """A merge, killed when the old files are gone and the new ones have not come."""
    ended = scene.finish_a_run()
    with scene.put_back():
        steps = steps_of("recovery", "merge", ended.id, cwd=scene.source)
    number = steps_until(steps, lambda step: step[0] == "rename" and "/1/new/" in step[1])
    with_fault(number, "kill", "recovery", "merge", ended.id, cwd=scene.source)
    assert not (scene.source / "a.txt").exists()
    return ended


def test_a_half_merge_says_so_and_goes_on_to_edits_made_since(scene):
    ended = halfway(scene)
    found = listed(scene.source)[ended.id]
    assert (found.state, found.next_step) == ("interrupted", f"storemend recovery merge {ended.id}")
    write(ended.path, {"later.txt": "later\n"})
    assert recovery.inspect_recovery(scene.source, ended.id).can_merge
    recovery.merge_recovery(scene.source, ended.id)
    assert (scene.source / "a.txt").read_text() == f"{LINES}run\n"
    assert (scene.source / "later.txt").exists()


def test_a_half_merge_never_displaces_a_newer_edit_and_is_never_pruned(scene):
    ended = halfway(scene)
    write(scene.source, {"a.txt": "typed since\n"})
    with pytest.raises(recovery.MergeRefusedError, match=r"something else changed a\.txt"):
        recovery.merge_recovery(scene.source, ended.id)
    recovery.keep_recovery(scene.source, ended.id)
    assert recovery.plan_prune(scene.source).runs == ()
    (scene.source / "a.txt").unlink()
    recovery.merge_recovery(scene.source, ended.id)
    assert (scene.source / "notes.txt").read_text() == "mine\nrun\n"


def test_a_half_merge_can_be_given_up_once_the_user_has_their_files_back(scene):
    ended = halfway(scene)
    closed = recovery.discard_recovery(scene.source, ended.id)
    shelf = scene.source / f".git/storemend/{ended.id}.merge"
    assert str(shelf) in closed.recovery.notes[-1]
    assert str(shelf) in recovery.plan_prune(scene.source).warnings[0]
    shutil.copytree(shelf / "1/originals", scene.source, dirs_exist_ok=True)
    shutil.rmtree(shelf)
    scene.succeeds("discard", ended.id)
    scene.succeeds("prune", ended.id, "--yes")
    assert (scene.source / "notes.txt").read_text() == "mine\n" and not listed(scene.source)


def test_a_file_saved_while_the_merge_writes_aside_is_not_replaced(scene):
    ended = scene.finish_a_run()
    with scene.put_back():
        steps = steps_of("recovery", "merge", ended.id, cwd=scene.source)
    number = steps_until(steps, lambda step: step[0] == "sync" and "/1/new/" in step[1])
    save = at_step(number, lambda _: write(scene.source, {"a.txt": f"user\n{LINES}"}))
    before = held(scene.source)
    result = storemend("recovery", "merge", ended.id, before=save, cwd=scene.source)
    assert result.code == 1 and "something else changed a.txt" in result.err
    assert held(scene.source) == before | {"a.txt": (f"user\n{LINES}".encode(), False)}
    scene.succeeds("merge", ended.id, "--three-way")
    assert (scene.source / "a.txt").read_text() == f"user\n{LINES}run\n"


@pytest.fixture
def small_disk(monkeypatch):
    """A real file system of 2 MB, with the data folder on it."""
    disk = Path("disk").absolute()
    disk.mkdir()
    line = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(line, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    monkeypatch.setenv("STOREMEND_HOME", str(disk / "data"))
    yield disk
    subprocess.run(["umount", disk], check=True)


def fill(disk, leaving=0):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))


def test_a_full_disk_is_named_and_pruning_frees_it(small_disk):
    source = project(FILES, "disk/source")
    ended = run(source, "yes | head -c 400000 > big; echo run >> a.txt")
    fill(small_disk, leaving=100_000)
    with pytest.raises(NoSpaceError):
        recovery.merge_recovery(source, ended.id)
    assert git(source, "status", "--porcelain") == ""
    (small_disk / "filler").unlink()
    recovery.merge_recovery(source, ended.id)
    git(source, "pack-refs", "--all")
    fill(small_disk)
    recovery.prune_recoveries(source, [ended.id])
    assert shutil.disk_usage(small_disk).free > 400_000 and not listed(source)


def test_without_a_temporary_folder_the_way_on_is_tmpdir(source, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(source / "a.txt"))
    with pytest.raises(StoremendError) as refusal:
        run(source, "true")
    assert "TMPDIR" in refusal.value.next_action
