import os
import random

import pytest

from storemend.store.fs import system
from storemend.store.fs.copies import copy_verified

DATA = random.Random(1).randbytes(2_500_000) + b"\r\n\x1a"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "a").write_bytes(DATA)
    os.utime(tmp_path / "a", (10**9, 10**9))
    (tmp_path / "a").chmod(0o440)
    return tmp_path / "a"


def test_a_copy_has_the_bytes_mode_and_time_and_replaces_nothing(source):
    copy_verified(source, target := source.parent / "other/b")
    assert target.read_bytes() == DATA
    assert (target.stat().st_mode, target.stat().st_mtime) == (source.stat().st_mode, 10**9)
    with pytest.raises(FileExistsError):
        copy_verified(source, target)
    assert os.listdir(target.parent) == ["b"]


def test_a_copy_that_the_disk_garbles_never_gets_its_name(source, monkeypatch):
    monkeypatch.setattr(system, "forget_cached", lambda path: path.write_bytes(DATA[:-1] + b"?"))
    with pytest.raises(OSError, match="differs"):
        copy_verified(source, source.parent / "other/b")
    assert not os.listdir(source.parent / "other")
