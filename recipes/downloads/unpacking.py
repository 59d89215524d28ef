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
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ...common.errors import UserError

Member = tuple[str, Iterator[bytes] | None]  # A link or a device has no content.
BUFFER_BYTES = 1 << 20


class DamagedArchive(UserError):
    """The archive's bytes are not those that were published."""


class EndsEarly(DamagedArchive):
    """A tar breaks off in its last piece. The files before that are whole."""


class Unpacked(NamedTuple):
    left_out: list[str]  # Links and devices.
    broke_off_at: str | None  # The last member that was begun, if the tar ended early.


def unpack(
    name: str, pieces: Sequence[Path], folder: Path, advance: Callable[[int], None], may_end_early: bool = False
) -> Unpacked:
    """Writes the archive's files under `folder`. `advance` is told of the archive's bytes as they are read."""
    left_out, member, unfinished = [], None, None
    try:
        is_zip = name.endswith(".zip")
        with closing(_zip_members(pieces[0], advance) if is_zip else _tar(name, pieces, advance)) as members:
            for member, chunks in members:
                parts = PurePosixPath(member.replace("\\", "/").lstrip("/")).parts
                if ".." in parts:
                    raise DamagedArchive(f"{name} holds {member!r}, which leads out of its folder.")
                if chunks is None or not parts:
                    left_out.append(member)
                    continue
                unfinished = folder.joinpath(*parts)
                unfinished.parent.mkdir(parents=True, exist_ok=True)
                with unfinished.open("wb") as file:
                    file.writelines(chunks)
                unfinished = None
    except EndsEarly:
        if not may_end_early or member is None:
            raise
        if unfinished:
            unfinished.unlink()
        return Unpacked(left_out, member)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:  # The disk's fault. Decompressors give no number.
            raise
        raise DamagedArchive(f"{name} does not unpack: {error}.") from None
    except NotImplementedError as error:
        raise UserError(f"{pieces[0]}: {error}. Unpack it with `unzip` or `7z` instead.") from None
    return Unpacked(left_out, None)


def merge(source: Path, folder: Path) -> None:
    """Moves what `source` holds into `folder`. A file that is there already stays as it is."""
    for entry in list(source.iterdir()):
        target = folder / entry.name
        if not os.path.lexists(target):
            shutil.move(entry, target)
        elif entry.is_dir():
            merge(entry, target)


def _zip_members(path: Path, advance: Callable[[int], None]) -> Generator[Member, None, None]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                yield member.filename, None
            elif not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, _chunks(content)
            advance(member.compress_size)


def _tar(name: str, pieces: Sequence[Path], advance: Callable[[int], None]) -> Generator[Member, None, None]:
    # tarfile's own streaming skips gzip's checksum, and stops after the first of several bzip2 streams.
    decompress: Any = bz2.open if name.endswith(".bz2") else gzip.open
    joined = _Joined(pieces, advance)

    @contextmanager
    def noting_an_early_end() -> Iterator[None]:
        try:
            yield
        except (EOFError, tarfile.ReadError) as error:
            raise (DamagedArchive if joined.files else EndsEarly)(f"{name} does not unpack: {error}.") from None
        except gzip.BadGzipFile as error:
            if len(joined.files) > 1 or not str(error).startswith("Not a gzipped file"):  # Stray bytes after its end.
                raise
            raise EndsEarly(f"{name} does not unpack: {error}.") from None

    def chunks(content: Any) -> Iterator[bytes]:
        with noting_an_early_end():
            yield from _chunks(content)

    with (
        io.BufferedReader(joined, BUFFER_BYTES) as buffered,
        decompress(buffered) as stream,
        noting_an_early_end(),
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        for member in archive:
            if not member.isdir():
                yield member.name, chunks(archive.extractfile(member)) if member.isfile() else None
        # tarfile takes a damaged header for the end, and the checksum comes last.
        if any(chunk.strip(b"\0") for chunk in _chunks(archive.fileobj)):
            raise DamagedArchive(f"{name} does not unpack: it has a damaged header, with more data after it.")


def _chunks(content: Any) -> Iterator[bytes]:
    return iter(partial(content.read, BUFFER_BYTES), b"")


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
