"""Files in a folder or at a URL, which appear whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from upath import UPath

from .errors import UserError
from .extras import missing

Location = Path | UPath
PARTIAL_SUFFIX = ".partial"
# Where an upload shows only once it is complete.
OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "abfs", "az"})


def locate(location: str | Location) -> Location:
    """A plain Path, unless `location` is the URL of a remote file system."""
    if not isinstance(location, str):
        return location
    if "://" not in location:
        return Path(location)
    try:
        with _remote_errors(location):
            (remote := UPath(location)).exists()
    except OSError as error:
        if isinstance(error.__cause__, ImportError) and location.lower().startswith(("s3://", "s3a://")):
            raise UserError(f"Cannot reach {location}: {missing('s3fs', extra='s3')}") from None
        raise UserError(str(error)) from None
    return Path(remote.path) if remote.protocol in ("file", "local") else remote


def list_files(folder: Location) -> dict[str, int]:
    """The size of every file under a folder, by relative path. Empty if there is no such folder."""
    if isinstance(folder, Path):
        files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files if file.is_file()}
    with _remote_errors(folder):
        entries = folder.fs.find(folder.path, detail=True)
    folder.fs.invalidate_cache()  # Workers write here too, so a remembered listing would go stale.
    prefix = folder.path.rstrip("/") + "/"
    return {name.removeprefix(prefix): info["size"] for name, info in entries.items() if not name.endswith("/")}


@contextmanager
def write_atomically(path: Location) -> Iterator[IO[bytes]]:
    """Gives a file that can also seek and be read."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    if isinstance(path, Path) and isinstance(partial, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return
    assert isinstance(path, UPath) and isinstance(partial, UPath)
    with tempfile.NamedTemporaryFile() as staged:
        yield staged
        staged.flush()
        with _remote_errors(path):
            if path.protocol in OBJECT_STORES:
                path.fs.put_file(staged.name, path.path)
            else:
                path.fs.makedirs(path.parent.path, exist_ok=True)
                path.fs.put_file(staged.name, partial.path)
                path.fs.mv(partial.path, path.path)


@contextmanager
def _remote_errors(location: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has its own kinds, for credentials and for the network.
        raise OSError(f"Cannot reach {location}: {error}") from error
