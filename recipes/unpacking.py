"""Unpacks zip and tar archives as plain files, none of which can land outside the folder."""

import bz2
import gzip
import io
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from .errors import UserError

Member = tuple[str, IO[bytes] | None]  # A link or a device has no content.
BUFFER_BYTES = 1 << 20


class Damaged(UserError):
    """The archive's bytes are not those that were published."""


def unpack(name: str, pieces: Sequence[Path], folder: Path, advance: Callable[[int], None]) -> list[str]:
    """Writes the archive's files under `folder`, and returns the names of the links and devices that it left out.

    `advance` is told of the archive's bytes as they are read.
    """
    left_out = []
    try:
        for member, content in (
            _zip_members(pieces[0], advance) if name.endswith(".zip") else _tar(name, pieces, advance)
        ):
            parts = PurePosixPath(member.replace("\\", "/").lstrip("/")).parts
            if ".." in parts:
                raise Damaged(f"{name} holds {member!r}, which leads out of its folder.")
            if content is None or not parts:
                left_out.append(member)
                continue
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file, BUFFER_BYTES)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:  # The disk's fault. Decompressors give no number.
            raise
        raise Damaged(f"{name} does not unpack: {error}.") from None
    except NotImplementedError as error:
        raise UserError(f"{pieces[0]}: {error}. Unpack it with `unzip` or `7z` instead.") from None
    return left_out


def merge(source: Path, folder: Path) -> None:
    """Moves what `source` holds into `folder`. A file that is there already stays as it is."""
    for entry in list(source.iterdir()):
        target = folder / entry.name
        if not os.path.lexists(target):
            shutil.move(entry, target)
        elif entry.is_dir():
            merge(entry, target)


def _zip_members(path: Path, advance: Callable[[int], None]) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                yield member.filename, None
            elif not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, content
            advance(member.compress_size)


def _tar(name: str, pieces: Sequence[Path], advance: Callable[[int], None]) -> Iterator[Member]:
    # tarfile's own streaming skips gzip's checksum, and stops after the first of several bzip2 streams.
    decompress: Any = bz2.open if name.endswith(".bz2") else gzip.open
    with (
        io.BufferedReader(_Joined(pieces, advance), BUFFER_BYTES) as joined,
        decompress(joined) as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        for member in archive:
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isfile() else None
        while stream.read(BUFFER_BYTES):  # The checksum comes last.
            pass


class _Joined(io.RawIOBase):
    """Several files, read as one."""

    def __init__(self, pieces: Sequence[Path], advance: Callable[[int], None]) -> None:
        self.files = [piece.open("rb") for piece in pieces]
        self.advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self.files:
            if count := self.files[0].readinto(buffer):
                self.advance(count)
                return count
            self.files.pop(0).close()
        return 0

    def close(self) -> None:
        while self.files:
            self.files.pop().close()
        super().close()
