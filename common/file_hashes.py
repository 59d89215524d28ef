"""The SHA-256 of files. That of a large one can be remembered while the file system vouches that it is unchanged."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from .files import Location
from .seeding import digest

SMALLEST_REMEMBERED_BYTES = 1 << 26
# A file that changed just now could change again within the same tick of its file system's clock.
SETTLED_NS = 60 * 10**9
# File systems without a true time of change, such as images, FAT and mounted buckets, give whole milliseconds.
COARSE_NS = 10**6


def file_sha256(path: Location) -> str:
    if not isinstance(path, Path) or (state := _state(path)) is None:
        return read_sha256(path)
    with suppress(OSError, ValueError):
        sha256, checksum = _entry(state).read_text().split()
        if checksum == digest(state, sha256):
            return sha256
    sha256 = read_sha256(path)
    if _state(path) == state:
        with suppress(OSError):  # A cache that cannot be written costs only time.
            _entry(state).write_text(f"{sha256} {digest(state, sha256)}")
    return sha256


def _state(path: Path) -> str | None:
    """Every write, rename or replacement sets the time of change, and no program can set it back."""
    status = path.stat()
    changed_ns = status.st_ctime_ns
    if status.st_size < SMALLEST_REMEMBERED_BYTES or not changed_ns % COARSE_NS:
        return None
    if time.time_ns() - changed_ns < SETTLED_NS:
        return None
    return digest(str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, changed_ns)


def _entry(state: str) -> Path:
    from huggingface_hub import cached_assets_path  # It is slow to import, and only large files need it.

    return cached_assets_path("noisemill", subfolder="sha256") / state


def read_sha256(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]  # Both kinds can readinto.
