"""What commands ask of a local folder before they write to it."""

import os
import re
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import UserError

# A folder that holds only these is empty to its user.
SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "lost+found"})
# An NFS server keeps a dead machine's locks until its lease ends, which by default takes 90 s.
NFS_LEASE_SECONDS = 120


def names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - SYSTEM_FILES


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def refuse_url(out: Path) -> None:
    if re.match(r"\w{2,}:/", str(out)):  # A Path has lost the second slash.
        raise UserError(f"--out {out}: this is written to a folder, not to a URL. Give a local or mounted folder.")


def take_lock(path: Path, busy_message: str) -> AbstractContextManager[object]:
    """The lock is the operating system's, so it ends with the process however that ends."""
    with suppress(Timeout):
        return FileLock(path).acquire(blocking=False)
    if _file_system(path).startswith("nfs"):
        print(f"{path} is locked. Waiting {NFS_LEASE_SECONDS} s at most, in case its holder has died.", file=sys.stderr)
        with suppress(Timeout):
            return FileLock(path).acquire(timeout=NFS_LEASE_SECONDS, poll_interval=0.5)
    raise UserError(busy_message)


def _file_system(path: Path) -> str:
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[folder] for folder in path.resolve().parents if folder in kinds), "")
