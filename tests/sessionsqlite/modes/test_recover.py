"""`recover` after a failed run or with a corrupt database, and `compact`."""

import errno
import json
from pathlib import Path

import pytest

from corpora.transcripts import conversation, jsonl
from storemend.store import repair_store
from tests.sessionsqlite.scenes import at_archiving, codes, said
from tests.support import contents, snapshot, storemend


def test_with_nothing_wrong_it_changes_nothing(imported):
    before = snapshot(imported.sessions.parent), snapshot(imported.runs)
    assert imported.run("recover")["validatedTranscriptEvents"] == 14
    assert (snapshot(imported.sessions.parent), snapshot(imported.runs)) == before


def test_it_puts_back_the_files_of_an_interrupted_run(legacy):
    before = legacy.legacy()
    assert legacy.interrupt_import().run("inspect")["runs"][0]["status"] == "interrupted"
    assert len(legacy.run("dry-run")["wouldArchiveFiles"]) == 3
    report = legacy.run("recover")
    assert legacy.legacy() == before and len(report["restore"]["restoredFiles"]) == 1
    assert codes(report) == ["import_pending"] and report["validatedTranscriptEvents"] == 14


def test_a_failure_report_holds_no_conversation_and_no_key(legacy):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error", path)

    legacy.write(None, {"s.jsonl": jsonl(conversation("s")) + b'{"secret torn'})
    result = storemend(*legacy.words("import", "--json"), before=at_archiving("t.jsonl", fail))
    run = result.json["migrationRun"]
    reports = [Path(run[f"failureReport{kind}Path"]) for kind in ("Json", "Markdown")]
    texts = [path.read_text() for path in reports]
    assert legacy.run("inspect")["runs"][0]["status"] == "failed"
    legacy.run("recover")
    assert [path.read_text() for path in reports] == texts
    every = list(legacy.runs.glob("*.failure.*"))
    assert len(every) == 4
    for text in map(Path.read_text, every):
        assert "sqlite_import_failed" in text and "transcript_malformed" in text
        assert not any(word in text for word in ("secret", "agent:main", "agent_main"))
    assert json.loads(texts[0])["failureReportVersion"] == 1


def test_a_corrupt_database_is_quarantined_and_salvaged(legacy):
    legacy.at_version_23().run("import")
    _, rows = legacy.dump()
    legacy.zero_root_page("session_transcript_archives")
    corrupt = legacy.database.read_bytes()
    done = legacy.run("recover")["corruptRecovery"]
    assert done["reinstated"] and Path(done["quarantinedPath"]).read_bytes() == corrupt
    assert legacy.dump()[1] == rows and list(legacy.runs.glob("*.failure.md"))


def test_what_the_salvage_lost_comes_back_from_the_archive(imported):
    imported.zero_root_page("transcript_events")
    assert imported.run("recover")["validatedTranscriptEvents"] == 14
    assert imported.shown() == said(word="secret s")


def test_a_database_with_nothing_to_salvage_is_kept_and_the_archive_rebuilds_it(imported):
    imported.database.write_bytes(ruin := b"ruined" * 1000)
    assert codes(imported.run("recover", code=1)) == ["sqlite_corrupt_recovery_failed"]
    imported.run("restore"), imported.run("import")
    assert imported.shown() == said(word="secret s") and ruin in contents(imported.path)


@pytest.mark.parametrize("mode", ["inspect", "dry-run", "import", "compact"])
def test_no_new_database_takes_the_place_of_one_under_repair(legacy, mode):
    legacy.at_version_23().zero_root_page("session_transcript_archives")
    repair_store(legacy.database)
    assert codes(legacy.run(mode, code=1)) == ["sqlite_corrupt"] and not legacy.database.exists()
    legacy.run("recover"), legacy.run(mode)
    assert legacy.sql("SELECT * FROM credentials") == [("open sesame",)]


def test_compact_reports_what_it_reclaimed_and_keeps_every_row(legacy):
    assert legacy.run("compact")["compact"]["skipped"]
    legacy.at_version_23().run("import")
    legacy.sql("CREATE TABLE gone AS SELECT zeroblob(500000); DROP TABLE gone")
    rows, size = legacy.dump()[1], legacy.database.stat().st_size
    report = legacy.run("compact")
    assert report["compact"]["reclaimedBytes"] == size - legacy.database.stat().st_size > 490_000
    assert report["compact"]["freelistAfterPages"] == 0 and Path(report["backupPath"]).exists()
    assert legacy.dump()[1] == rows and legacy.sql("PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize(
    ("mode", "existing"), [("compact", True), ("import", True), ("import", False)]
)
def test_free_space_is_checked_first(legacy, monkeypatch, mode, existing):
    if existing:
        legacy.at_version_23()
    before = contents(legacy.sessions.parent)
    monkeypatch.setattr("storemend.store.fs.files.free_space", lambda folder: 100)
    (issue,) = legacy.run(mode, code=1)["issues"]
    assert "is needed" in issue["message"] and contents(legacy.sessions.parent) == before
