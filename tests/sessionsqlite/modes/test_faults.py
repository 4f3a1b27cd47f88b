"""Each mode that changes something, stopped at each of its steps."""

import os
import shutil
import signal

import pytest

from corpora.transcripts import conversation
from tests.faults import FAULTS, assert_durable_order, at_step, steps_of, with_fault
from tests.sessionsqlite.scenes import MAIN, OTHER, State, said
from tests.support import contents, storemend


class Scene:
    """A command on a prepared state, which can be put back as it was."""

    mode = "import"

    def __init__(self, state):
        self.state, self.out = state, State(state.path.with_name("out"))
        self.originals = state.with_two_sessions().legacy()
        state.run("restore")  # Makes the locks, so that every run has the same steps.
        self.prepare()
        self.pristine = shutil.copytree(state.path, state.path.with_name("pristine"))
        self.words = state.words(self.mode, *(("-o", self.out.path) * (self.mode == "export")))

    def prepare(self):
        pass

    def reset(self):
        for folder in (self.state.path, self.out.path, os.environ["HOME"]):
            shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(os.environ["HOME"])
        shutil.copytree(self.pristine, self.state.path)

    def steps(self):
        self.reset()
        return steps_of(*self.words)

    def assert_nothing_lost(self):
        assert set(self.originals.values()) <= contents(self.state.path)

    def assert_history_is_whole(self):
        assert self.state.shown("s") == said(word="secret s") and len(self.state.texts("t")) == 7
        assert {MAIN, OTHER} <= set(self.state.entries())
        assert self.state.sql("PRAGMA integrity_check") == [("ok",)]

    def assert_done(self):
        self.assert_history_is_whole()
        assert not self.state.legacy()
        self.state.run("restore")
        assert self.state.legacy() == self.originals

    def finish(self):
        """The same command again completes the job."""
        self.assert_nothing_lost()
        result = storemend(*self.words)
        assert result.code == 0, result.out + result.err
        self.assert_nothing_lost()
        assert not list(self.state.path.parent.rglob(".storemend-partial-*"))
        self.assert_done()


class ImportIntoVersion1(Scene):
    def prepare(self):
        self.state.sql("PRAGMA user_version = 1; CREATE TABLE auth AS SELECT 'k' AS key")

    def assert_done(self):
        assert self.state.sql("SELECT key FROM auth") == [("k",)]
        super().assert_done()


class ImportIntoVersion23(Scene):
    def prepare(self):
        self.state.at_version_23().begin_in_sqlite("agent:main:born", conversation("born"))

    def assert_done(self):
        assert self.state.shown("born") == said()
        super().assert_done()


class ResumedImport(Scene):
    def prepare(self):
        self.state.interrupt_import()


class Recover(ResumedImport):
    mode = "recover"

    def assert_done(self):
        assert self.state.legacy() == self.originals
        assert [run["status"] for run in self.state.run("inspect")["runs"]] == ["restored"]
        assert list(self.state.runs.glob("*.failure.md"))


class Restore(Scene):
    mode = "restore"

    def prepare(self):
        self.state.run("import")

    def assert_done(self):
        self.assert_history_is_whole()
        assert self.state.legacy() == self.originals
        assert self.state.run("inspect")["runs"][0]["status"] == "restored"


class Export(Restore):
    mode = "export"

    def assert_done(self):
        files = self.out.legacy()
        assert OTHER.encode() in files["sessions.json"]
        assert files | {"sessions.json": self.originals["sessions.json"]} == self.originals


class Compact(Restore):
    mode = "compact"

    def prepare(self):
        self.state.at_version_23().run("import")
        self.state.sql("CREATE TABLE gone AS SELECT zeroblob(99999); DROP TABLE gone")

    def assert_done(self):
        self.assert_history_is_whole()
        assert self.state.sql("PRAGMA freelist_count") == [(0,)]


class Salvage(Restore):
    mode = "recover"

    def prepare(self):
        self.state.at_version_23().run("import")
        self.state.zero_root_page("session_transcript_archives")
        self.originals["the corrupt database"] = self.state.database.read_bytes()

    def assert_done(self):
        self.assert_history_is_whole()
        assert self.state.sql("SELECT * FROM credentials") == [("open sesame",)]


SCENES = {
    "import": Scene,
    "import into 1": ImportIntoVersion1,
    "import into 23": ImportIntoVersion23,
    "resumed import": ResumedImport,
    "recover": Recover,
    "restore": Restore,
    "export": Export,
    "compact": Compact,
    "salvage": Salvage,
}


@pytest.fixture(params=SCENES)
def scene(request, state):
    return SCENES[request.param](state)


def test_writes_are_in_a_durable_order(scene):
    assert_durable_order(scene.steps())


def test_nothing_moves_before_its_data_and_its_plan_are_on_disk(state):
    steps = Scene(state).steps()
    first_move = next(n for n, step in enumerate(steps) if ".imported-" in step[-1])
    synced = [step[1] for step in steps[:first_move] if step[0] == "sync-folder"]
    assert str(state.runs) in synced[synced.index(str(state.database.parent)) :]
    moves = [step for step in steps[first_move:] if step[0] in ("rename", "sync-folder")]
    index = next(n for n, step in enumerate(moves) if step[1].endswith("sessions.json"))
    assert [step[0] for step in moves[:index]] == ["rename"] * 2 + ["sync-folder"] * 2


def interrupt(scene, number):
    ctrl_c = at_step(number, lambda step: signal.raise_signal(signal.SIGINT))
    result = storemend(*scene.words, before=ctrl_c)
    assert result.code == 130 and "again" in result.err
    assert not list(scene.state.path.parent.rglob(".storemend-partial-*"))


def survive(scene, number, fault):
    scene.reset()
    if fault == "Ctrl-C":
        interrupt(scene, number)
    else:
        with_fault(number, fault, *scene.words)
    scene.finish()


def test_a_fault_at_every_sixth_step(scene):
    faults = (*FAULTS, "Ctrl-C")
    for number in range(2, len(scene.steps()), 6):
        survive(scene, number, faults[number % len(faults)])


@pytest.mark.soak
@pytest.mark.parametrize("fault", [*FAULTS, "Ctrl-C"])
def test_every_fault_at_every_step(scene, fault):
    for number in range(len(scene.steps())):
        survive(scene, number, fault)
