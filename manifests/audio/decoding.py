"""The one decoder of users' audio: FFmpeg, given a file's bytes and nothing else."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Self

import av
import numpy as np

from .containers import DecodeError, Link, Window, damaged, find_links, mpeg_links
from .landmarks import Landmark, Surveyor, unpack
from .stamps import is_url, read_url
from .streams import BARE_FORMATS, BLOCK_FRAMES, Stream, as_float, changing_format, unknown_format

__all__ = ["AudioReader", "DecodeError"]

LFS_POINTER = b"version https://git-lfs"


class AudioReader:
    """A file's first audio stream. Whatever is wrong with it raises DecodeError, at once or from `blocks`."""

    def __init__(self, location: str | os.PathLike[str], landmarks: bytes = b"") -> None:
        """`landmarks`, from an earlier reading of the same file, let `blocks` start anywhere without delay."""
        self.landmarks = landmarks
        with ExitStack() as self._open, _as_decode_errors():
            self._file = self._open.enter_context(_open_bytes(os.fspath(location)))
            self._links = list(dict.fromkeys(mark.link for mark in unpack(landmarks))) or self._find_links()
            self._stream = Stream(self._file, self._links[0])
            self._open.callback(lambda: self._stream.container.close())
            if self._stream.format == "mp3" and not landmarks:
                self._links = mpeg_links(Window(self._file, Link(0, self._links[0].end)))
                if not self._links:  # FFmpeg takes much for MP3.
                    raise unknown_format()
            self.sample_rate, self.num_channels = self._stream.shape
            self.is_16_bit, self.encoded_rate = self._stream.is_16_bit, self._stream.encoded_rate
            # Whether `blocks` can start anywhere without landmarks.
            self.is_plain = self._stream.is_plain and len(self._links) == 1 and not landmarks
            self._open = self._open.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def seconds(self) -> float:
        """An estimate, for which nothing is decoded."""
        with _as_decode_errors():
            return sum(self._stream_of(link).seconds() for link in self._links)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Float32 blocks of (frames, channels). Reading them all checks the file and sets `landmarks`."""
        with _as_decode_errors():
            position, arrays = self._decode_from(start, stop) if start or stop is not None else (0, self._decode_all())
            gathered, count = [], 0
            for array in arrays:
                first, position = position, position + len(array)
                if position > start:
                    gathered.append(array[max(start - first, 0) : None if stop is None else stop - first])
                    count += len(gathered[-1])
                if stop is not None and position >= stop:
                    break
                if count >= BLOCK_FRAMES:
                    yield as_float(gathered)
                    gathered, count = [], 0
            if count:
                yield as_float(gathered)

    def _find_links(self) -> list[Link]:
        whole = Window(self._file, Link(0, self._file.seek(0, os.SEEK_END)))
        if not whole.size:
            raise DecodeError("empty", "it is empty")
        if whole.at(0, len(LFS_POINTER)) == LFS_POINTER:
            raise DecodeError("lfs_pointer", "it is a Git LFS pointer: run `git lfs pull`")
        return find_links(whole)

    def _stream_of(self, link: Link) -> Stream:
        """At its start."""
        if self._stream.is_used or self._stream.link != link:
            self._stream.container.close()
            self._stream = Stream(self._file, link, self._stream.format)
            if self._stream.shape != (self.sample_rate, self.num_channels):
                raise changing_format()
        return self._stream

    def _decode_all(self) -> Iterator[np.ndarray]:
        surveyor = Surveyor(self.sample_rate)
        for link in self._links:
            stream = self._stream_of(link)
            surveyor.start_link(link, None if self.is_plain else stream.codec, stream.format in BARE_FORMATS)
            first = surveyor.num_frames
            for array in stream.decode(map(surveyor.pass_packet, stream.packets()), is_checked=True):
                surveyor.num_frames += len(array)
                yield array
            stream.check_length(surveyor.num_frames - first)
        self.landmarks = surveyor.packed()

    def _decode_from(self, start: int, stop: int | None) -> tuple[int, Iterator[np.ndarray]]:
        """The number of a frame at or before `start`, and the audio from there on."""
        marks = unpack(self.landmarks)
        mark = max((mark for mark in marks if mark.frame <= start), default=Landmark.first(self._links[0], 0))
        stream, position, packets = self._stream_of(mark.link), mark.frame, None
        if self.is_plain:
            position, packets = start, stream.plain_packets(start, stop)
        elif not mark.is_first and (packets := stream.seek_landmark(mark)) is None:
            stream, position = self._stream_of(mark.link), mark.first_frame

        def arrays() -> Iterator[np.ndarray]:
            left = mark.stop_frame - position
            for array in stream.decode(packets or stream.packets()):
                yield array[:left]
                if (left := left - len(array)) <= 0:
                    break
            for link in self._links[self._links.index(mark.link) + 1 :]:
                yield from (later := self._stream_of(link)).decode(later.packets())

        return position, arrays()


def _open_bytes(location: str) -> IO[bytes]:
    if is_url(location):
        return io.BytesIO(read_url(location))
    if not stat.S_ISREG(os.stat(location).st_mode):  # A pipe would block.
        raise DecodeError("unreadable", "it is not a file")
    return open(location, "rb")


@contextmanager
def _as_decode_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError:
        raise damaged() from None
    except OSError as error:
        raise DecodeError("unreadable", f"it cannot be read ({error.strerror or error})") from None
