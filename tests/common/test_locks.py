import errno
import fcntl
import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from filelock import FileLock

from noisemill.common import locks
from noisemill.common.errors import UserError
from noisemill.common.files import list_files, locate
from noisemill.common.locks import is_locked, take_lock
from noisemill.common.out_folders import FolderKind

JOB = FolderKind("job", marker=".job")


def mount(monkeypatch, folder, kind, options="rw"):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw")]
    mounts.append(SimpleNamespace(mountpoint=str(folder.resolve()), fstype=kind, opts=options))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


@pytest.fixture(params=["no flock", "gpfs rw", "lustre rw,localflock", "nfs rw,local_lock=all", "s3"])
def out(request, monkeypatch, tmp_path):
    """Where the operating system's lock cannot keep another machine out."""

    def not_implemented(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    if request.param == "s3":
        return locate(request.getfixturevalue("url"))
    if request.param == "no flock":
        monkeypatch.setattr(fcntl, "flock", not_implemented)
    else:
        mount(monkeypatch, tmp_path, *request.param.split())
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # As if each caller were on a node of its own.
    return tmp_path / "out"


def test_a_second_writer_is_refused_where_flock_would_not(out, monkeypatch):
    monkeypatch.setattr(locks, "MISSED_BEATS", 600)
    with JOB.claim(out) as check:
        assert is_locked(out / JOB.lock)
        with pytest.raises(UserError, match="Another job is writing"), JOB.claim(out):
            pass
        check()
    assert is_locked(out / JOB.lock) is False
    assert list_files(out).keys() <= {JOB.marker, JOB.lock}


def test_a_silent_writer_is_replaced_and_never_gets_its_folder_back(out, monkeypatch):
    with ExitStack() as first:
        with monkeypatch.context() as frozen:
            frozen.setattr(locks, "HEARTBEAT_SECONDS", 1000)
            check_first = first.enter_context(JOB.locked(out))
        assert is_locked(out / JOB.lock) is False
        for _ in range(2):  # The second time, the new holder has the first one's number.
            with JOB.claim(out) as check:
                with pytest.raises(UserError, match="has taken over"):
                    check_first()
                check()
            with pytest.raises(UserError, match="has taken over"):
                check_first()
        with JOB.claim(out) as check:
            first.close()
            check()


def test_asking_after_a_lock_leaves_no_file(tmp_path):
    lock = tmp_path / "lock"
    assert is_locked(lock) is False and not lock.exists()
    with take_lock(lock, "busy"):
        assert is_locked(lock)
    assert is_locked(lock) is False


def test_a_lock_on_nfs_is_waited_for_as_long_as_a_dead_holders_lease(monkeypatch, tmp_path, capsys):
    mount(monkeypatch, tmp_path, "ext4")
    (holder := FileLock(path := tmp_path / "lock", thread_local=False)).acquire()
    with pytest.raises(UserError, match="Busy"), take_lock(path, "Busy"):
        pass
    assert not capsys.readouterr().err
    mount(monkeypatch, tmp_path, "nfs4", "rw,local_lock=none")
    with monkeypatch.context() as patch:
        patch.setattr(locks, "NFS_LEASE_SECONDS", 0)
        with pytest.raises(UserError, match="Busy"), take_lock(path, "Busy"):
            pass
    threading.Timer(0.2, holder.release).start()
    with take_lock(path, "Busy"):
        assert "in case its holder has died" in capsys.readouterr().err
