"""A local file or a remote object as a stream. Remote ones come in large requests, several at a time, with retries."""

import errno
import io
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any, NamedTuple, Self

from ..errors import Resumable, UserError
from ..extras import missing
from ..mapping import Item, Result, map_ahead
from ..seeding import digest

REQUEST_BYTES, REQUESTS_AT_ONCE = 8 << 20, 8
SMALL_REQUESTS_AT_ONCE = 32
GAP_BYTES = 4096  # Stretches that are closer share a request.
RETRY_WAITS_S = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
# What the stores' listings call the thing that changes with an object, the surest first.
VERSION_KEYS = ("ETag", "etag", "generation", "sha256", "blob_id", "LastModified", "last_modified", "mtime", "created")
# A password, which may hold slashes; a token as the user's name; a query, which is not a glob's `?`; fsspec's chain.
CREDENTIALS = re.compile(r"://[^/:]*:(?!\d+/).*@|https?://([^/]*@|.*\?)|\?.*=|::(?![\w:]*\])", re.IGNORECASE)
WEB = re.compile(r"https?://", re.IGNORECASE)


class Blob(NamedTuple):
    """Where a file's bytes are. It is small, and can be sent to another machine."""

    container: str  # An absolute path or a URL: of the file, or of the archive that holds it.
    member: str = ""  # Its name in that archive.
    size: int | None = None  # Of a remote container, once it is known.
    version: str = ""  # Changes whenever a remote container does. Empty where nothing tells.

    @classmethod
    def listed(cls, url: str, details: Mapping[str, Any]) -> Self:
        """From fsspec's details of an object."""
        mark = next((details[key] for key in VERSION_KEYS if details.get(key)), "")
        mark = str(mark.timestamp() if isinstance(mark, datetime) else mark)  # One store gives it both ways.
        return cls(url, "", details["size"], digest(url, details["size"], mark)[:16] if mark else "")

    @property
    def location(self) -> str:
        return f"{self.container}/{self.member}" if self.member else self.container


class Changed(Resumable):
    """A source is not what it was a moment ago. The next build scans it again."""


def is_url(location: str) -> bool:
    return not location.startswith("/") and "://" in location


def refuse_credentials(url: str) -> None:
    """A source's URL goes into the dataset's recipe, manifests and logs, so it must hold no secret."""
    if is_url(url) and CREDENTIALS.search(url):
        scheme = re.split(r"\W", url.partition("://")[0])[-1]
        raise UserError(
            f"A {scheme} URL holds a password, a query or a chain, which the dataset would then show. "
            "Give the plain URL, and the credentials in the store's variables or in fsspec's configuration."
        )


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's, and the URL's path in it."""
    import fsspec

    try:
        return fsspec.url_to_fs(url)
    except ImportError as error:
        is_s3 = url.lower().startswith(("s3://", "s3a://"))
        raise UserError(f"Cannot reach {url}: {missing('s3fs', extra='s3') if is_s3 else error}") from None
    except ValueError as error:
        raise UserError(f"Cannot reach {url}: {error}.") from None


def request(url: str, call: Callable[[], Result]) -> Result:
    """Tries again after what may pass. A missing object raises FileNotFoundError, and all else a UserError."""
    waits_s = list(RETRY_WAITS_S)
    while True:
        try:
            return call()
        except UserError:
            raise
        except Exception as raised:  # Each file system has its own kinds, for credentials and for the network.
            # fsspec reports any failure of a web server as a missing file.
            error = raised.__cause__ or raised if WEB.match(url) else raised
            if isinstance(error, FileNotFoundError) or getattr(error, "status", None) in (404, 410):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
            is_refused = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
            if is_refused or "Credentials" in type(error).__name__:
                raise UserError(f"The store refuses to give {url} ({error}). Check the credentials.") from None
            if not waits_s:
                raise Resumable(f"Cannot read {url} ({type(error).__name__}: {error}).") from None
        time.sleep(waits_s.pop(0))


def look_up(url: str) -> Blob:
    """With the size and the version that the object has now."""
    store, path = file_system(url)
    store.invalidate_cache(path)
    details = request(url, lambda: store.info(path))
    if details["type"] != "file":
        raise FileNotFoundError(url)
    if details["size"] is None:
        raise UserError(f"The server of {url} does not say how long it is, so a cut would not show. Download it first.")
    return Blob.listed(url, details)


def exists(url: str) -> bool:
    """As an object or as a folder."""
    store, path = file_system(url)
    store.invalidate_cache(path)
    try:
        return bool(request(url, lambda: store.info(path)))
    except FileNotFoundError:
        return False


def find(folder: str) -> list[Blob]:
    """The objects at any depth under it."""
    from fsspec import AbstractFileSystem

    if WEB.match(folder):  # fsspec would guess from a page's links, and could miss files.
        raise UserError(f"A web server cannot list {folder}. Name an archive, a table or a brace range there.")
    store, path = file_system(folder)
    store.invalidate_cache()
    # The general `find` passes over a folder that it cannot read.
    options = {"on_error": "raise"} if type(store).find is AbstractFileSystem.find else {}
    try:
        listed = request(folder, lambda: store.find(path, detail=True, **options))
    except FileNotFoundError:
        return []
    prefix = path.rstrip("/") + "/"
    return [
        Blob.listed(f"{folder}/{name.removeprefix(prefix)}", details)
        for name, details in listed.items()
        if name.startswith(prefix) and not name.endswith("/") and details["type"] != "directory"
    ]


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For small requests, which mostly wait. After an error, those that have not begun are dropped."""
    return list(map_ahead(function, items, SMALL_REQUESTS_AT_ONCE * (len(items) > 1), 4096, wait=True))


def fetch(blob: Blob, start: int = 0, stop: int | None = None) -> bytes:
    """One request for a remote container whose size is known."""
    assert blob.size is not None
    store, path = file_system(blob.container)
    stop = blob.size if stop is None else stop
    if start == stop:
        return b""
    end = stop + (stop == blob.size)  # One byte more shows an object that has grown.
    data: bytes = request(blob.container, lambda: store.cat_file(path, start=start, end=end))
    if len(data) != stop - start:
        raise Changed(f"{blob.container} changed while it was read, or its server cannot send a part of it.")
    return data


@contextmanager
def open_container(blob: Blob, is_read_whole: bool = True) -> Iterator[IO[bytes]]:
    """A file that can seek. A remote one that changes meanwhile raises Changed, by the time that it is left."""
    if not is_url(blob.container):
        if not stat.S_ISREG(os.stat(blob.container).st_mode):  # A pipe would block.
            raise OSError("it is not a file")
        with open(blob.container, "rb") as file:
            yield file
        return
    blob = look_up(blob.container) if blob.size is None else blob
    with io.BufferedReader(remote := _RemoteFile(blob)) as file:
        if is_read_whole:
            expect(file, [(0, blob.size or 0)])
        try:
            yield file
        finally:  # After an error too, since a change can look like damage.
            if remote.num_requests > 1 and look_up(blob.container).version != blob.version:
                raise Changed(f"{blob.container} changed while it was read.")


def expect(file: IO[bytes], stretches: Iterable[tuple[int, int]]) -> None:
    """Says which bytes will be read next, in order, so that a remote file asks for them ahead."""
    if isinstance(remote := getattr(file, "raw", None), _RemoteFile):
        joined: list[tuple[int, int]] = []
        for start, stop in stretches:
            joined.append((joined.pop()[0] if joined and start - joined[-1][1] <= GAP_BYTES else start, stop))
        remote.expected = deque(
            (at, min(at + REQUEST_BYTES, stop)) for start, stop in joined for at in range(start, stop, REQUEST_BYTES)
        )


class _RemoteFile(io.RawIOBase):
    """fsspec's own files wait for each block in turn, fetch bytes that nobody reads, and do not try again."""

    def __init__(self, blob: Blob) -> None:
        self.expected: deque[tuple[int, int]] = deque()
        self.num_requests = 0
        self._blob, self._size, self._position = blob, blob.size or 0, 0
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._asked: deque[tuple[int, int, Future[bytes]]] = deque()
        self._start, self._data = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("a seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._data):
            self._advance(len(buffer))
        piece = self._data[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _advance(self, count: int) -> None:
        self.num_requests += 1
        while self._asked and self._asked[0][1] <= self._position:
            self._asked.popleft()
        while self.expected and len(self._asked) < REQUESTS_AT_ONCE:
            start, stop = self.expected.popleft()
            if stop > self._position:
                self._asked.append((start, stop, self._pool.submit(fetch, self._blob, start, stop)))
        if self._asked and self._asked[0][0] <= self._position:
            self._start, data = self._asked[0][0], self._asked[0][2].result()
        else:
            self._start = self._position
            data = fetch(self._blob, self._start, min(self._start + count, self._size))
        self._data = memoryview(data)
