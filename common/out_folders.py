"""How a command claims the folder that it writes to: what it refuses, how it marks it, and its lock."""

import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from .errors import UserError
from .files import PARTIAL_SUFFIX, Location, lies_inside, make_folder, write_bytes
from .locks import LEASES_SUFFIX, Check, take_lock

# A folder that holds only these is empty to its user.
SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "lost+found"})

Inputs = Iterable[tuple[str, Location]]  # What each is, such as "the dataset", and its folder.


@dataclass(frozen=True)
class FolderKind:
    """The output folder of one command. It is new, or empty, or one that this command has marked before."""

    writer: str  # Such as "export", as in "Another export is writing".
    lock: str = ".noisemill-lock"
    marker: str | None = None
    also_known_by: tuple[str, ...] = ()  # Files that show it to be this command's, as the marker does.
    leftovers: str = ""  # A pattern for the names that a killed command may leave before it has marked the folder.

    def check(self, out: Location, inputs: Inputs = ()) -> None:
        """Refuses a folder in which writing could harm other files. It changes nothing."""
        refuse_url(out)
        for what, folder in inputs:
            if lies_inside(out, folder):
                raise UserError(f"{out} lies inside {what} ({folder}), which is only read. Choose another --out.")
        if out.is_file():
            raise UserError(f"{out} is a file. Give --out a new or empty folder.")
        names = {path.name for path in out.iterdir()} if out.is_dir() else set()
        others = names - SYSTEM_FILES - {Path(self.lock).parts[0], self.lock + LEASES_SUFFIX}
        others = {name for name in others if not re.fullmatch(self.leftovers, name)}
        if others and not names & {self.marker, *self.also_known_by}:
            raise UserError(f"{out} holds other files, such as {min(others)}. Give --out a new or empty folder.")

    def mark(self, out: Location, inputs: Inputs = ()) -> None:
        """Checks the folder, and makes it this command's."""
        self.check(out, inputs)
        make_folder(out)
        if self.marker and isinstance(out, Path):
            (out / self.marker).touch()
        elif self.marker and not (out / self.marker).exists():
            write_bytes(out / self.marker, b"")

    @contextmanager
    def claim(self, out: Location, inputs: Inputs = ()) -> Iterator[Check]:
        """Marks the folder, and holds it for one writer at a time."""
        self.mark(out, inputs)
        with self.locked(out) as check:
            yield check

    def locked(self, out: Location) -> AbstractContextManager[Check]:
        busy_message = f"Another {self.writer} is writing to {out}. Wait for it, or choose another --out."
        return take_lock(out / self.lock, busy_message)


def check_writable(out: Location) -> None:
    """For a command that leaves no marker, so that a missing bucket or permission shows before its work."""
    write_bytes(probe := out / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}", b"")
    with suppress(OSError):  # A role may be allowed to write and not to remove.
        probe.unlink()


def free_bytes(folder: Location) -> int | None:
    """None at a URL, where there is no telling."""
    return shutil.disk_usage(nearest_existing(folder.resolve())).free if isinstance(folder, Path) else None


def check_space(what: str, needed_bytes: int, folder: Location, otherwise: str = "choose another --out") -> None:
    if (free := free_bytes(folder)) is not None and free < needed_bytes:
        raise UserError(
            f"{what} needs about {decimal(needed_bytes)} more, and the disk of {folder} has {decimal(free)} free. "
            f"Free some space, or {otherwise}."
        )


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def refuse_url(out: Location) -> None:
    if isinstance(out, Path) and (url := re.match(r"(\w{2,}):/", str(out))):  # A Path has lost the second slash.
        raise UserError(
            f"--out {url[1]}://...: this is written to a folder, not to a URL. Give a local or mounted folder, or in "
            "Python give the URL as a string and not as a Path."
        )
