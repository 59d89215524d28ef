"""How a command claims the folder that it writes to: what it refuses, how it marks it, and its lock."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from rich.filesize import decimal

from .errors import UserError

if TYPE_CHECKING:
    from upath import UPath

# A folder that holds only these is empty to its user.
SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "lost+found"})
# An NFS server keeps a dead machine's locks until its lease ends, which by default takes 90 s.
NFS_LEASE_SECONDS = 120
PROBE_SECONDS = 0.5  # `is_locked` holds a free lock for a moment, which must not turn a writer away.


Inputs = Iterable[tuple[str, "Path | UPath"]]  # What each is, such as "the dataset", and its folder.


@dataclass(frozen=True)
class FolderKind:
    """The output folder of one command. It is new, or empty, or one that this command has marked before."""

    writer: str  # Such as "export", as in "Another export is writing".
    lock: str = ".noisemill-lock"
    marker: str | None = None
    also_known_by: tuple[str, ...] = ()  # Files that show it to be this command's, as the marker does.
    leftovers: str = ""  # A pattern for the names that a killed command may leave before it has marked the folder.

    def check(self, out: "Path | UPath", inputs: Inputs = ()) -> None:
        """Refuses a folder in which writing could harm other files. It changes nothing."""
        if isinstance(out, Path):
            refuse_url(out)
            for what, folder in inputs:
                if isinstance(folder, Path) and out.resolve().is_relative_to(folder.resolve()):
                    raise UserError(f"{out} lies inside {what} ({folder}), which is only read. Choose another --out.")
        if out.is_file():
            raise UserError(f"{out} is a file. Give --out a new or empty folder.")
        names = {path.name for path in out.iterdir()} if out.is_dir() else set()
        others = names - SYSTEM_FILES - {Path(self.lock).parts[0]}
        others = {name for name in others if not re.fullmatch(self.leftovers, name)}
        if others and not names & {self.marker, *self.also_known_by}:
            raise UserError(f"{out} holds other files, such as {min(others)}. Give --out a new or empty folder.")

    def mark(self, out: Path, inputs: Inputs = ()) -> None:
        """Checks the folder, and makes it this command's."""
        self.check(out, inputs)
        out.mkdir(parents=True, exist_ok=True)
        if self.marker:
            (out / self.marker).touch()

    @contextmanager
    def claim(self, out: Path, inputs: Inputs = ()) -> Iterator[None]:
        """Marks the folder, and holds it for one writer at a time."""
        self.mark(out, inputs)
        with self.locked(out):
            yield

    def locked(self, out: Path) -> AbstractContextManager[object]:
        (out / self.lock).parent.mkdir(parents=True, exist_ok=True)
        return take_lock(out / self.lock, self.busy_message(out))

    def busy_message(self, out: object) -> str:
        return f"Another {self.writer} is writing to {out}. Wait for it, or choose another --out."


def free_bytes(folder: "Path | UPath") -> int | None:
    """None at a URL, where there is no telling."""
    return shutil.disk_usage(nearest_existing(folder.resolve())).free if isinstance(folder, Path) else None


def check_space(what: str, needed_bytes: int, folder: "Path | UPath", otherwise: str = "choose another --out") -> None:
    if (free := free_bytes(folder)) is not None and free < needed_bytes:
        raise UserError(
            f"{what} needs about {decimal(needed_bytes)} more, and the disk of {folder} has {decimal(free)} free. "
            f"Free some space, or {otherwise}."
        )


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def refuse_url(out: Path) -> None:
    if re.match(r"\w{2,}:/", str(out)):  # A Path has lost the second slash.
        raise UserError(f"--out {out}: this is written to a folder, not to a URL. Give a local or mounted folder.")


def take_lock(path: Path, busy_message: str) -> AbstractContextManager[object]:
    """The lock is the operating system's, so it ends with the process however that ends."""
    with suppress(Timeout):
        return FileLock(path).acquire(timeout=PROBE_SECONDS)
    if _file_system(path).startswith("nfs"):
        print(f"{path} is locked. Waiting {NFS_LEASE_SECONDS} s at most, in case its holder has died.", file=sys.stderr)
        with suppress(Timeout):
            return FileLock(path).acquire(timeout=NFS_LEASE_SECONDS, poll_interval=0.5)
    raise UserError(busy_message)


def is_locked(path: Path) -> bool | None:
    """None where the file system cannot tell. Unlike filelock, it writes nothing, so any reader may ask."""
    import fcntl  # Windows has none, and must get as far as being told so.

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return False


def _file_system(path: Path) -> str:
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[folder] for folder in path.resolve().parents if folder in kinds), "")
