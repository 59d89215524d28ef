"""Files in a folder or at a URL, which appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

from upath import UPath

from ..recipes.errors import UserError

PARTIAL_SUFFIX = ".partial"


def locate(location: str | Path | UPath) -> Path | UPath:
    """A plain Path, unless `location` is the URL of a remote file system."""
    if isinstance(location, Path) or "://" not in str(location):
        return Path(str(location))
    try:
        remote = UPath(location)
        remote.fs  # noqa: B018 - raises now if the protocol's package is missing.
    except (ImportError, ValueError) as error:
        raise UserError(f'Cannot open {location}: {error}. For S3, run: pip install "noisemill[s3]"') from None
    return Path(remote.path) if remote.protocol in ("file", "local") else remote


@contextmanager
def write_atomically(path: Path) -> Iterator[BufferedRandom]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
