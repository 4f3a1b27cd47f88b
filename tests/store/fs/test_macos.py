"""The branches for macOS, against stand-ins that follow Apple's manual pages and headers."""

import ctypes
import errno
import os
import shutil
import struct
import sys
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from storemend.recovery.git import version
from storemend.store.fs import files, programs, system
from storemend.store.fs.copies import copy_verified
from tests.odd_stores import chat, said
from tests.stores import app_running, ruin_header
from tests.support import storemend

if sys.platform != "linux":
    pytest.skip("the stand-ins are built on Linux's calls", allow_module_level=True)

import fcntl

from storemend.store.fs import posix

F_FULLFSYNC, RENAME_EXCL = 51, 0x4
APPLES_FLOCK = struct.Struct("qqihh")  # l_start, l_len, l_pid, l_type, l_whence
LINUX_FLOCK = struct.Struct("hhqqi4x")


def failing(code):
    ctypes.set_errno(code)
    return -1


@pytest.fixture
def mac(monkeypatch):
    """`calls` notes what was asked for. `apfs` off makes it a disk with none of its features."""
    machine, linux_fcntl = SimpleNamespace(calls=[], apfs=True), fcntl.fcntl

    def control(descriptor, request, argument=0):
        if request == F_FULLFSYNC:
            if not machine.apfs:
                raise OSError(errno.ENOTSUP, "Operation not supported")
            return machine.calls.append("F_FULLFSYNC")
        start, length, _, kind, whence = APPLES_FLOCK.unpack(argument)
        answer = linux_fcntl(descriptor, request, LINUX_FLOCK.pack(kind, whence, start, length, 0))
        kind, whence, start, length, pid = LINUX_FLOCK.unpack(answer)
        return APPLES_FLOCK.pack(start, length, pid, kind, whence)

    def never_replacing(name, act, wanted_flags):
        def call(old, new, flags):
            assert flags == wanted_flags
            if not machine.apfs or os.path.lexists(new):
                return failing(errno.EEXIST if machine.apfs else errno.ENOTSUP)
            act(old, new), machine.calls.append(name)
            return 0

        return call

    libc = SimpleNamespace(
        renamex_np=never_replacing("renamex_np", os.rename, RENAME_EXCL),
        clonefile=never_replacing("clonefile", shutil.copy, 0),
    )
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: machine.calls.append("fsync"))
    monkeypatch.setattr(posix, "_libc", lambda: libc)
    monkeypatch.setattr(posix, "MACOS", True)
    monkeypatch.setattr(system, "NAME", "macos")
    return machine


@pytest.mark.parametrize(
    ("apfs", "calls"), [(True, {"clonefile", "F_FULLFSYNC", "renamex_np"}), (False, {"fsync"})]
)
def test_a_copy_is_cloned_flushed_and_renamed_as_far_as_the_disk_allows(mac, apfs, calls):
    mac.apfs = apfs
    Path("a").write_bytes(b"data")
    copy_verified(Path("a"), Path("b"))
    assert Path("b").read_bytes() == b"data" and set(mac.calls) == calls
    with pytest.raises(FileExistsError):
        files.move(Path("a"), Path("b"))
    assert sorted(os.listdir()) == ["a", "b"]


def test_a_lock_names_its_holder(mac):
    store = chat("s.db")
    with app_running(store) as app, pytest.raises(system.InUseError, match=f"pid {app.pid}"):
        system.keeping_apps_out(store).__enter__()


def test_a_network_volume_is_known(mac, monkeypatch):
    disk = namedtuple("disk", "mountpoint fstype")
    mounted = [disk("/", "apfs"), disk("/Volumes/team share", "smbfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounted)
    assert system.network_file_system(Path("/Volumes/team share/s.db")) == "smbfs"
    assert system.network_file_system(Path("/Volumes/team/s.db")) is None


def test_a_store_is_found_backed_up_and_repaired(mac, home):
    support = home / "Library/Application Support"
    history = said(store := chat(support / "io.datasette.llm/logs.db"))
    assert storemend("backup", "create").code == 0 and list(support.glob("storemend/backups/*/*"))
    ruin_header(store)
    assert storemend("doctor", "--repair", "--reinstate").code == 0 and said(store) == history


@pytest.mark.parametrize("tools", ["absent", "removed by an upgrade", "installed"])
def test_the_git_that_opens_a_dialog_is_never_started(mac, tmp_path, monkeypatch, tools):
    answer = "exit 2" if tools == "absent" else f"echo {tmp_path}/Developer"
    for name, script in (("git", ": >started; echo git version 2.50.1"), ("xcode-select", answer)):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    if tools == "installed":
        (tmp_path / "Developer/usr/bin/git").mkdir(parents=True)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_APPLES_STUBS", tmp_path)
    assert storemend("doctor").code == 0 and not Path("started").exists()
    assert version.installed() == ("2.50.1" if tools == "installed" else None)
    assert Path("started").exists() == (tools == "installed")
