"""Files in a folder or at a URL, which appear whole or not at all."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from upath import UPath

from .errors import UserError, is_disk_full
from .extras import missing

Location = Path | UPath
PARTIAL_SUFFIX = ".partial"
# Where an upload shows only once it is complete.
OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "abfs", "az"})
# A URL's user and password, and its query, which may sign it.
URL_CREDENTIALS = re.compile(r"(://)(?:[^/\s]+@)?([^\s?]*)(?:\?[^\s'\"]+)?")


def locate(location: str | Location) -> Location:
    """A plain Path, unless `location` is the URL of a remote file system."""
    if not isinstance(location, str):
        return location
    if "://" not in location:
        return Path(location)
    try:
        with _remote_errors(location):
            if (remote := UPath(location)).protocol in OBJECT_STORES:
                # Other machines write there too, and a remembered listing would hide a checkpoint.
                remote = UPath(location, use_listings_cache=False)
            remote.exists()
    except OSError as error:
        if isinstance(error.__cause__, ImportError) and location.lower().startswith(("s3://", "s3a://")):
            raise UserError(f"Cannot reach {without_credentials(location)}: {missing('s3fs', extra='s3')}") from None
        raise UserError(str(error)) from None
    return Path(remote.path) if remote.protocol in ("file", "local") else remote


def address_of(location: str | Location) -> str:
    """The text that opens it. `str` would drop the host and the password of a URL such as sftp's."""
    if not isinstance(location, UPath) or "host" not in (options := location.storage_options):
        return str(location)
    login = ":".join(str(options[key]) for key in ("username", "password") if key in options)
    host = ":".join(str(options[key]) for key in ("host", "port") if key in options)
    return f"{location.protocol}://{login}{'@' * bool(login)}{host}/{location.path.lstrip('/')}"


def without_credentials(text: str | Location) -> str:
    """A location, or a text with URLs in it, as it may be shown and recorded."""
    return URL_CREDENTIALS.sub(r"\1\2", address_of(text))


def resolved(location: Location) -> Location:
    return location.resolve() if isinstance(location, Path) else location


def full_name(location: Location) -> str:
    """The same from any working directory, and with any credentials."""
    name = without_credentials(resolved(location))
    return name if isinstance(location, Path) else name.rstrip("/")


def lies_inside(location: Location, folder: Location) -> bool:
    return f"{full_name(location)}/".startswith(f"{full_name(folder).rstrip('/')}/")


def make_folder(folder: Location) -> None:
    """An object store has none, and would take it as a request for a new bucket."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
    elif folder.protocol not in OBJECT_STORES:
        with _remote_errors(folder):
            folder.fs.makedirs(folder.path, exist_ok=True)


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
    make_folder(path.parent)
    if isinstance(path, Path) and isinstance(partial, Path):
        try:
            with _writing_in(path.parent), partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return
    assert isinstance(path, UPath) and isinstance(partial, UPath)
    with _writing_in(tempfile.gettempdir()), tempfile.NamedTemporaryFile() as staged:
        yield staged
        staged.flush()
        with _remote_errors(path):
            if path.protocol in OBJECT_STORES:
                path.fs.put_file(staged.name, path.path)
            else:
                path.fs.put_file(staged.name, partial.path)
                path.fs.mv(partial.path, path.path)


def write_bytes(path: Location, content: bytes) -> None:
    with write_atomically(path) as file:
        file.write(content)


def append_bytes(path: Location, content: bytes) -> None:
    if isinstance(path, Path):
        with _writing_in(path.parent), path.open("ab") as file:  # Several processes may append at once.
            file.write(content)
    else:  # Object stores cannot append.
        write_bytes(path, read_if_present(path) + content)


def read_if_present(path: Location) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def copy_file(source: Location, target: Location) -> None:
    with source.open("rb") as original, write_atomically(target) as copy:
        shutil.copyfileobj(original, copy)


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """For a library that reads only from a disk. A file on one is not copied."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with _writing_in(tempfile.gettempdir()), _remote_errors(path):
            path.fs.get_file(path.path, str(copy := Path(folder, "copy")))
        yield copy


@contextmanager
def _writing_in(folder: str | Path) -> Iterator[None]:
    """A write that fails does not say where."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error) and not error.filename:
            error.filename = str(folder)
        raise


@contextmanager
def _remote_errors(location: str | Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has its own kinds, for credentials and for the network.
        if is_disk_full(error):
            raise
        raise OSError(f"Cannot reach {without_credentials(location)}: {without_credentials(str(error))}") from error
