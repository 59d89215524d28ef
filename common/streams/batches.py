"""Has workers read many files, each once: loose ones many at a time, and archives from start to end."""

import hashlib
import io
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, TypeVar

from ..errors import UserError
from ..mapping import Mapper, Result, map_ahead, working_on
from .archives import read_members
from .objects import REQUEST_BYTES, Blob, fetch, is_url, look_up, open_container

FILES_AT_ONCE = 16
FEWEST_BATCHES, MOST_FILES, BATCH_BYTES = 32, 256, 32 << 20
# An archive with more than this share of the files would keep one worker busy while the others wait. So the driver
# reads it, which feeds some ten workers, unless its compression is slower than they are.
MOST_SHARE_OF_A_WORKER = 1 / 16
SLOW_COMPRESSION = re.compile(r"(bz2?|xz)$", re.IGNORECASE)
Job = TypeVar("Job")
Content = bytes | Path | Blob | None  # In memory, in a temporary file, yet to be opened, or not there.


class Opened(NamedTuple):
    file: IO[bytes]  # It can seek.
    sha256: str


class Read(NamedTuple, Generic[Job]):
    job: Job
    blobs: tuple[Blob, ...]  # Those that it needs at once, such as the two sides of a pair.


# From a batch's jobs, each with its files or with None if one cannot be opened, to a result for each.
Process = Callable[[Iterator[tuple[Job, list[Opened] | None]]], list[Result]]


class _Fetch(NamedTuple):
    number: int
    job: Any
    blobs: tuple[Blob, ...]
    contents: tuple[Content, ...]


def read_in_batches(
    process: Process[Job, Result], reads: Sequence[Read[Job]], map_items: Mapper, label: str
) -> list[Result]:
    """The result of each job, in order."""
    items = [_Fetch(number, job, blobs, blobs) for number, (job, blobs) in enumerate(reads)]
    loose: list[_Fetch] = []
    by_archives: dict[tuple[str, ...], list[_Fetch]] = defaultdict(list)
    for item in items:
        archives = sorted({blob.container for blob in item.blobs if blob.member})
        (by_archives[tuple(archives)] if archives else loose).append(item)
    size = min(len(loose) // FEWEST_BATCHES + 1, MOST_FILES)
    results: dict[int, Result] = {}

    def batches() -> Iterator[list[_Fetch]]:
        yield from (loose[start : start + size] for start in range(0, len(loose), size))
        for archives, packed in by_archives.items():
            if len(packed) <= MOST_SHARE_OF_A_WORKER * len(items) or any(map(SLOW_COMPRESSION.search, archives)):
                yield packed
                continue
            for batch in _unpacked(packed):
                if any(isinstance(content, Path) for item in batch for content in item.contents):
                    results.update(_process(process, label, batch))  # No other machine has that temporary file.
                else:
                    yield batch

    if items:
        results.update(chain.from_iterable(map_items(partial(_process, process, label), batches(), label, len(items))))
    return [results[number] for number in range(len(items))]


@contextmanager
def open_blob(blob: Blob) -> Iterator[IO[bytes]]:
    """One file by itself. For one in a tar, the whole tar is read."""
    item = _Fetch(0, None, (blob,), (blob,))
    for [fetched] in _unpacked([item]) if blob.member else [[item]]:
        with _opened(fetched.contents[0]) as file:
            yield file


def _process(process: Process[Any, Result], label: str, items: list[_Fetch]) -> list[tuple[int, Result]]:
    def jobs(batch: list[_Fetch]) -> Iterator[tuple[Any, list[Opened] | None]]:
        for item in _fetching_ahead(batch):
            working_on(label, ", ".join(blob.location for blob in item.blobs))
            with ExitStack() as stack:
                try:
                    opened = [_hashed(stack.enter_context(_opened(content))) for content in item.contents]
                except OSError:
                    opened = None
                yield item.job, opened

    is_packed = any(isinstance(content, Blob) and content.member for content in items[0].contents)
    return [
        (item.number, result)
        for batch in (_unpacked(items) if is_packed else [items])
        for item, result in zip(batch, process(jobs(batch)), strict=True)
    ]


def _fetching_ahead(items: list[_Fetch]) -> Iterator[_Fetch]:
    """With the bytes of small remote objects."""

    def content_of(content: Content) -> Content:
        if not (isinstance(content, Blob) and is_url(content.container)):
            return content
        try:
            blob = look_up(content.container) if content.size is None else content
            return fetch(blob) if (blob.size or 0) <= REQUEST_BYTES else blob
        except FileNotFoundError:
            return None

    def fetched(item: _Fetch) -> _Fetch:
        return item._replace(contents=tuple(map(content_of, item.contents)))

    is_remote = any(is_url(blob.container) and not blob.member for item in items for blob in item.blobs)
    return map_ahead(fetched, items, FILES_AT_ONCE * is_remote, FILES_AT_ONCE)


@contextmanager
def _opened(content: Content) -> Iterator[IO[bytes]]:
    if content is None:
        raise FileNotFoundError("it is not there")
    if isinstance(content, bytes):
        yield io.BytesIO(content)
    elif isinstance(content, Path) or not is_url(content.container):
        with open_container(Blob(str(content)) if isinstance(content, Path) else content) as file:
            yield file
    else:
        with tempfile.TemporaryFile() as copy:
            with open_container(content) as remote, _temporary_space():
                shutil.copyfileobj(remote, copy, REQUEST_BYTES)
            copy.seek(0)
            yield copy


def _hashed(file: IO[bytes]) -> Opened:
    sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    file.seek(0)
    return Opened(file, sha256)


def _unpacked(items: list[_Fetch]) -> Iterator[list[_Fetch]]:
    """Batches of the items with their members' contents. Each is to be used before the next is taken."""
    users: dict[str, dict[str, list[_Fetch]]] = defaultdict(lambda: defaultdict(list))  # By archive and member.
    for item in items:
        for blob in {blob for blob in item.blobs if blob.member}:
            users[blob.container][blob.member].append(item)
    archives = {blob.container: blob for item in items for blob in item.blobs if blob.member}
    waiting, most = {item.number: item for item in items}, min(len(items) // FEWEST_BATCHES + 32, MOST_FILES)
    batch, batch_bytes = list[_Fetch](), 0
    with tempfile.TemporaryDirectory(prefix="noisemill-") as folder:
        for blob, size, chunks in _members(archives.values(), users):
            its_users = [waiting[item.number] for item in users[blob.container][blob.member]]
            # The side of a pair that comes first may wait for a whole corpus, so it waits on the disk.
            is_awaited = any(_lacking(item) > item.contents.count(blob) for item in its_users)
            if is_awaited or size > BATCH_BYTES:
                with _temporary_space(), tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.writelines(chunks)
            content = Path(file.name) if is_awaited or size > BATCH_BYTES else b"".join(chunks)
            for item in its_users:
                item = item._replace(contents=tuple(content if held == blob else held for held in item.contents))
                waiting[item.number] = item
                if not _lacking(item):
                    batch.append(_loaded(waiting.pop(item.number)))
            if (batch_bytes := batch_bytes + size * (not is_awaited)) >= BATCH_BYTES or len(batch) >= most:
                yield batch
                batch, batch_bytes = [], 0
                if size > BATCH_BYTES and not is_awaited:
                    Path(file.name).unlink()
        if batch := batch + [item._replace(contents=(None,)) for item in waiting.values()]:
            yield batch


def _members(
    archives: Iterable[Blob], wanted: dict[str, dict[str, Any]]
) -> Iterator[tuple[Blob, int, Iterator[bytes]]]:
    for archive in archives:
        try:
            for name, size, chunks in read_members(archive, wanted[archive.container]):
                if chunks:
                    yield archive._replace(member=name), size, chunks
        except FileNotFoundError:
            raise UserError(f"The archive {archive.container} is missing. Restore it.") from None


def _lacking(item: _Fetch) -> int:
    return sum(isinstance(content, Blob) and bool(content.member) for content in item.contents)


def _loaded(item: _Fetch) -> _Fetch:
    def load(content: Content) -> Content:
        is_small = isinstance(content, Path) and content.stat().st_size <= BATCH_BYTES
        return content.read_bytes() if isinstance(content, Path) and is_small else content

    return item._replace(contents=tuple(map(load, item.contents)))


@contextmanager
def _temporary_space() -> Iterator[None]:
    """Or a full disk would pass for a file that cannot be opened."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            raise
        raise UserError(f"A file cannot wait in {tempfile.gettempdir()} ({error}). Set TMPDIR to more space.") from None
