"""Lets one process at a time write to a folder or a URL. One that dies leaves no lock in the way.

The lock is the operating system's where that holds across machines, and elsewhere a lease that its holder renews.
"""

import errno
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import UserError
from .files import Location, list_files, make_folder, write_atomically

# An NFS server keeps a dead machine's locks until its lease ends, which by default takes 90 s.
NFS_LEASE_SECONDS = 120
PROBE_SECONDS = 0.5  # `is_locked` holds a free lock for a moment, which must not turn a writer away.
# File systems and mount options with which `flock` succeeds, and keeps out only this machine's processes.
NODE_LOCAL_FLOCK = frozenset({"gpfs", "localflock", "nolock", "local_lock=flock", "local_lock=all"})
LEASES_SUFFIX = "-leases"
HEARTBEAT_SECONDS = 5.0
MISSED_BEATS = 4  # After this many, a lease's holder counts as dead.

Check = Callable[[], None]  # Raises if the lock has been lost.


@contextmanager
def take_lock(path: Location, busy_message: str) -> Iterator[Check]:
    make_folder(path.parent)
    if isinstance(path, Path):
        # Tried first, since without `flock` filelock falls back to a marker that outlasts a killed holder.
        path.touch()
        if _is_flocked(path) is not None:
            with _flock(path, busy_message):
                yield lambda: None
            return
    with _lease(path, busy_message) as check:
        yield check


def is_locked(path: Location) -> bool | None:
    """None where the file system cannot tell. It writes nothing, so any reader may ask."""
    try:
        if isinstance(path, Path) and (is_flocked := _is_flocked(path)) is not None:
            return is_flocked
        taken = _taken(leases := _leases_of(path))
        return bool(taken) and _is_beating(leases / taken[-1])
    except FileNotFoundError:
        return False
    except OSError:
        return None


def _is_flocked(path: Path) -> bool | None:
    """None where `flock` is missing, or would not keep other machines out."""
    import fcntl  # Windows has none, and must get as far as being told so.

    if NODE_LOCAL_FLOCK & _mount_of(path):
        return None
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP):
                return None
            raise OSError(error.errno, error.strerror, str(path)) from None
    return False


def _flock(path: Path, busy_message: str) -> AbstractContextManager[object]:
    with suppress(Timeout):
        return FileLock(path).acquire(timeout=PROBE_SECONDS)
    if {"nfs", "nfs4"} & _mount_of(path):
        print(f"{path} is locked. Waiting {NFS_LEASE_SECONDS} s at most, in case its holder has died.", file=sys.stderr)
        with suppress(Timeout):
            return FileLock(path).acquire(timeout=NFS_LEASE_SECONDS, poll_interval=0.5)
    raise UserError(busy_message)


def _mount_of(path: Path) -> set[str]:
    """The kind of its file system, and the options that it is mounted with."""
    import psutil

    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    mount = next((mounts[folder] for folder in path.resolve().parents if folder in mounts), None)
    return {mount.fstype, *mount.opts.split(",")} if mount else set()


@contextmanager
def _lease(path: Location, busy_message: str) -> Iterator[Check]:
    """Holders are numbered, each number can be created once, and the highest rules."""
    taken = _taken(leases := _leases_of(path))
    if taken and _is_beating(leases / taken[-1]):
        raise UserError(busy_message)
    lease, holder = leases / f"{int(taken[-1]) + 1 if taken else 0:06d}", uuid.uuid4().bytes
    make_folder(leases)
    try:
        with lease.open("xb") as file:
            file.write(holder)
    except FileExistsError:
        raise UserError(busy_message) from None
    stop = threading.Event()

    def check() -> None:
        # One that took over may have finished too, and then the numbers start again.
        if _taken(leases)[-1:] != [lease.name] or not _read(lease).startswith(holder):
            raise UserError(f"Another command has taken over {path.parent}, since this one gave no sign of life.")

    def beat(seconds: float) -> None:
        while not stop.wait(seconds):
            with suppress(Exception):  # If beats fail for long, `check` tells.
                check()
                # On a disk in place, since the folder's writer clears partial files.
                with lease.open("r+b") if isinstance(lease, Path) else write_atomically(lease) as file:
                    file.write(holder + uuid.uuid4().bytes)

    (heart := threading.Thread(target=beat, args=[HEARTBEAT_SECONDS], daemon=True)).start()
    try:
        yield check
    finally:
        stop.set()
        heart.join()
        with suppress(Exception):  # A lease that stays only makes the next writer wait.
            check()
            for name in (*taken, lease.name):
                (leases / name).unlink(missing_ok=True)
            if isinstance(leases, Path):
                leases.rmdir()


def _leases_of(path: Location) -> Location:
    """On a disk, the lock's own name is taken by the file that was tried."""
    return path.with_name(path.name + LEASES_SUFFIX) if isinstance(path, Path) else path


def _taken(leases: Location) -> list[str]:
    return sorted(name for name in list_files(leases) if name.isdecimal())


def _read(lease: Location) -> bytes:
    """Empty once its holder has left."""
    with suppress(FileNotFoundError):
        # In one request: an opened object fails if a beat comes between its first look and its read.
        return lease.read_bytes() if isinstance(lease, Path) else lease.fs.cat_file(lease.path)
    return b""


def _is_beating(lease: Location) -> bool:
    first = _read(lease)
    for _ in range(MISSED_BEATS):
        time.sleep(HEARTBEAT_SECONDS)
        if (latest := _read(lease)) != first:
            return bool(latest)
    return False
