"""The files inside a tar, a zip or a Parquet file, in the order in which they lie there. Nothing is unpacked."""

import bz2
import gzip
import io
import lzma
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import IO, Any, NamedTuple, Self

from ..errors import UserError
from .objects import REQUEST_BYTES, Blob, expect, open_container

TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)$", re.IGNORECASE)
ZIP, PARQUET = re.compile(r"\.zip$", re.IGNORECASE), re.compile(r"\.parquet$", re.IGNORECASE)
# A large member waits in a temporary file while it is decoded. 16 GiB is 24 hours of 48 kHz stereo.
MOST_MEMBER_BYTES = 16 << 30
ANY_AUDIO = ".*"  # After a stem, it names the tar's member that has that stem and is not JSON.
CHUNK_BYTES = 1 << 20
ROWS_AT_ONCE = 16


class Member(NamedTuple):
    name: str  # With no leading `./` or `/`. In a Parquet file, `column/row`.
    size: int
    chunks: Iterator[bytes] | None  # To be read before the next member is taken. None for a link or a device.


def read_members(archive: Blob, wanted: Collection[str] | None = None) -> Iterator[Member]:
    """All of them, or those that are `wanted` and there. Raises a UserError unless the archive is whole.

    A tar is always read to its end. Of a zip, only the chunks that are read or wanted are fetched.
    """
    is_tar = bool(TAR.search(archive.container))
    read = _tar_members if is_tar else _zip_members if ZIP.search(archive.container) else _parquet_members
    seen: set[str] = set()
    with open_container(archive, is_read_whole=is_tar) as file, explaining_damage(archive.container):
        for name, size, chunks in read(file, wanted):
            if name in seen:
                raise UserError(f"{archive.container} holds two files named {name}. Pack it again with one.")
            if size > MOST_MEMBER_BYTES:
                raise UserError(
                    f"{archive.container}: {name} expands to {size:,} bytes, and the limit is {MOST_MEMBER_BYTES:,}."
                )
            seen.add(name)
            yield Member(name, size, chunks and _explained(archive.container, chunks))


@contextmanager
def explaining_damage(location: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError, OSError) as error:
        if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):  # Decompressors give no number.
            raise
        raise UserError(f"{location} is cut short or damaged ({error}). Copy or download it again.") from None
    except (NotImplementedError, RuntimeError) as error:  # A zip's password, or its method.
        raise UserError(f"{location} cannot be read in place ({error}). Unpack it first.") from None


def _explained(location: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    with explaining_damage(location):
        yield from chunks


def _chunks(open_member: Callable[[Any], Any], member: object) -> Iterator[bytes]:
    with open_member(member) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _plain_name(name: str) -> str:
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


def _tar_members(file: IO[bytes], wanted: Collection[str] | None) -> Iterator[Member]:
    with tarfile.open(fileobj=_decompressed(file), mode="r|", bufsize=1 << 16, tarinfo=_CheckedHeader) as tar:
        while entry := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # Or it would remember millions.
            name = _plain_name(entry.name)
            if wanted is not None and name not in wanted and not name.endswith(".json"):
                name = posixpath.splitext(name)[0] + ANY_AUDIO
            if not entry.isdir() and (wanted is None or name in wanted):
                yield Member(name, entry.size, _chunks(tar.extractfile, entry) if entry.isfile() else None)
        # tarfile takes a missing header for the end, and a compressor's checksum comes last.
        rest = iter(lambda: tar.fileobj.read(CHUNK_BYTES), b"")
        if {bool(chunk.strip(b"\0")) for chunk in rest} != {False}:
            raise EOFError("it does not end as a tar does")


def _decompressed(file: IO[bytes]) -> Any:
    """tarfile's own streaming skips gzip's checksum, and stops after the first of several bzip2 streams."""
    head = file.read(6)
    file.seek(0)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        return pa.CompressedInputStream(file, "zstd")
    openers: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
    return next((opener(file) for magic, opener in openers.items() if head.startswith(magic)), file)


def _zip_members(file: IO[bytes], wanted: Collection[str] | None) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        if any(entry.volume or entry.header_offset < 0 for entry in entries):
            raise NotImplementedError("it is the last of several pieces")
        bounds = pairwise([*(entry.header_offset for entry in entries), archive.start_dir])
        chosen = [
            (entry, name, stretch)
            for entry, stretch in zip(entries, bounds, strict=True)
            if not entry.filename.endswith(("/", "\\"))
            and (name := _plain_name(_zip_name(entry)))
            and (wanted is None or name in wanted)
        ]
        expect(file, [stretch for *_, stretch in chosen] if wanted else [])
        for entry, name, _ in chosen:
            is_link = stat.S_ISLNK(entry.external_attr >> 16)
            yield Member(name, entry.file_size, None if is_link else _chunks(archive.open, entry))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and `zip` write UTF-8 without saying so, and zipfile then reads it as code page 437."""
    with suppress(UnicodeError):
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    return entry.filename


def _parquet_members(file: IO[bytes], wanted: Collection[str] | None) -> Iterator[Member]:
    """Of columns of bytes, or of Hugging Face's `{bytes, path}`."""
    import pyarrow.parquet as pq

    assert wanted is not None
    table = pq.ParquetFile(file, buffer_size=REQUEST_BYTES, pre_buffer=False, page_checksum_verification=True)
    sizes = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
    for group, (first, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
        for column in table.schema_arrow.names:
            if any(f"{column}/{row}" in wanted for row in range(first, stop)):
                batches = table.iter_batches(ROWS_AT_ONCE, [group], [column], use_threads=False)
                cells = (cell for batch in batches for cell in batch[0].to_pylist())
                for row, cell in enumerate(cells, first):
                    data = cell.get("bytes") if isinstance(cell, dict) else cell
                    if f"{column}/{row}" in wanted and isinstance(data, bytes):
                        yield Member(f"{column}/{row}", len(data), _chunks(io.BytesIO, data))
