"""Lets one build at a time write to a folder. A build that dies leaves no lock in the way."""

import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from upath import UPath

from ....common.errors import UserError
from ....common.files import PARTIAL_SUFFIX, Location, list_files, write_atomically
from ....common.out_folders import FolderKind, is_locked
from ...dataset.folder import DESCRIPTION

LOCK = ".noisemill-lock"
UNFINISHED = ".noisemill-unfinished"  # It holds the fingerprints of what is being built.
PARTIAL = re.compile(rf"(.*/)?\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}")
BUILD_FOLDER = FolderKind("build", LOCK, UNFINISHED, also_known_by=(DESCRIPTION,), leftovers=PARTIAL.pattern)
HEARTBEAT_SECONDS = 5.0
MISSED_BEATS = 4  # After this many, a lease's holder counts as dead.

Check = Callable[[], None]  # Raises if the lock has been lost.


def lock_folder(folder: Location) -> AbstractContextManager[Check]:
    return _file_lock(folder) if isinstance(folder, Path) else _lease(folder)


def is_held(folder: Location) -> bool | None:
    """Whether a build is alive there. None where the file system cannot tell."""
    if isinstance(folder, Path):
        return is_locked(folder / LOCK)
    taken = _taken(folder / LOCK)
    return bool(taken) and _is_beating(folder / LOCK / taken[-1])


@contextmanager
def _file_lock(folder: Path) -> Iterator[Check]:
    lock = BUILD_FOLDER.locked(folder)
    try:
        with lock:
            yield lambda: None
    finally:
        if (folder / DESCRIPTION).exists():
            (folder / LOCK).unlink(missing_ok=True)


@contextmanager
def _lease(folder: Location) -> Iterator[Check]:
    """Object stores have no locks. Holders are numbered, each number can be created once, and the highest rules."""
    leases = folder / LOCK
    taken = _taken(leases)
    if taken and _is_beating(leases / taken[-1]):
        raise UserError(BUILD_FOLDER.busy_message(folder))
    lease = leases / f"{int(taken[-1]) + 1 if taken else 0:06d}"
    try:
        with lease.open("xb") as file:
            file.write(uuid.uuid4().bytes)
    except FileExistsError:
        raise UserError(BUILD_FOLDER.busy_message(folder)) from None
    stop = threading.Event()

    def beat(seconds: float) -> None:
        while not stop.wait(seconds):
            with suppress(Exception), write_atomically(lease) as file:  # If beats fail for long, `check` tells.
                file.write(uuid.uuid4().bytes)

    def check() -> None:
        if any(name > lease.name for name in _taken(leases)):
            raise UserError(f"Another build has taken over {folder}, since this one gave no sign of life.")

    (heart := threading.Thread(target=beat, args=[HEARTBEAT_SECONDS], daemon=True)).start()
    try:
        yield check
    finally:
        stop.set()
        heart.join()
        for name in (*taken, lease.name):
            with suppress(Exception):  # One that stays only makes the next build wait.
                (leases / name).unlink()


def _taken(leases: Location) -> list[str]:
    return sorted(name for name in list_files(leases) if name.isdecimal())


def _is_beating(lease: Location) -> bool:
    assert isinstance(lease, UPath)
    # In one request: an opened file fails if a beat comes between its first look and its read.
    read = partial(lease.fs.cat_file, lease.path)
    try:
        first = read()
        for _ in range(MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if read() != first:
                return True
    except FileNotFoundError:  # Its holder has just left.
        pass
    return False
