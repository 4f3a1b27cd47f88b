import pytest

from storemend.store.fs.names import parse


@pytest.mark.parametrize(
    "name",
    [
        "state.db",
        "fix-broken-links.db",
        "opencode-fix-broken-2.db",
        "openclaw-quarantine.sqlite",
        "chat-backup.db",
        "chat.backup.db",
        "notes.oldest",
        "state.db.lock",
        "corrupt.db",
        "-wal",
    ],
)
def test_a_live_store_keeps_its_whole_name(name):
    assert parse(name)[:3] == (name, "", "live")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("state.db-wal", ("state.db", "-wal", "live", "")),
        ("state.db.corrupt-17.2", ("state.db", "", "quarantine", "17.2")),
        ("state.db-wal.corrupt-17", ("state.db", "-wal", "quarantine", "17")),
        ("state.db.malformed-backup-9-wal", ("state.db", "-wal", "quarantine", "backup-9")),
        ("state.db.zeroed-1-2.bak", ("state.db", "", "quarantine", "1-2.bak")),
        ("state.vscdb.corrupted.5", ("state.vscdb", "", "quarantine", "5")),
        ("chat-backup.db.corrupt-1", ("chat-backup.db", "", "quarantine", "1")),
        ("a.old.db.corrupt-1", ("a.old.db", "", "quarantine", "1")),
        ("sessions.corrupt-1", ("sessions", "", "quarantine", "1")),
        ("state.corrupt.5.db", ("state.db", "", "quarantine", "5")),
        ("state_corrupt_20260101.db-shm", ("state.db", "-shm", "quarantine", "20260101")),
        ("state.db.bak", ("state.db", "", "copy", "")),
        ("state.db.BAK2", ("state.db", "", "copy", "2")),
        ("state.db.2026-01-01.old", ("state.db", "", "copy", "")),
        ("a.sqlite3.pre-update-7.bak", ("a.sqlite3", "", "copy", "update-7.bak")),
        ("state.db.salvaged-17", ("state.db", "", "salvaged", "17")),
        ("state.db.salvaged-17.aside.2", ("state.db", "", "aside", "17.aside.2")),
        ("state.db-shm.replaced-17", ("state.db", "-shm", "replaced", "17")),
        ("new\nline.db.undone-17", ("new\nline.db", "", "undone", "17")),
    ],
)
def test_a_renamed_file_leads_to_its_store(name, read):
    assert parse(name)[:4] == read
