"""What commands ask of a local folder before they write to it."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import UserError

# A folder that holds only these is empty to its user.
SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "lost+found"})


def names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - SYSTEM_FILES


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def refuse_url(out: Path) -> None:
    if re.match(r"\w{2,}:/", str(out)):  # A Path has lost the second slash.
        raise UserError(f"--out {out}: this is written to a folder, not to a URL. Give a local or mounted folder.")


def take_lock(path: Path, busy_message: str) -> AbstractContextManager[object]:
    """The lock is the operating system's, so it ends with the process however that ends."""
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise UserError(busy_message) from None
