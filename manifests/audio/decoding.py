"""The one decoder of users' audio: FFmpeg, given a file's bytes and nothing else."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import attrgetter
from typing import IO, Self

import av
import numpy as np

from ...common.streams.batches import open_blob
from ...common.streams.objects import Blob
from .containers import DecodeError, Link, Window, damaged, find_links, mpeg_links
from .streams import BLOCK_FRAMES, Stream, as_float, changing_format, unknown_format

__all__ = ["AudioFile", "AudioReader", "DecodeError"]

LFS_POINTER = b"version https://git-lfs"

AudioFile = IO[bytes] | str | os.PathLike[str]


class AudioReader:
    """A file's first audio stream. Whatever is wrong with it raises DecodeError, at once or from `blocks`."""

    def __init__(self, file: AudioFile) -> None:
        """An open file must be seekable. It is read from its first byte, wherever it stands, and is left open."""
        with ExitStack() as self._open, _as_decode_errors():
            if isinstance(file, str | os.PathLike):
                file = self._open.enter_context(open_blob(Blob(os.fspath(file))))
            self._file = file
            self._links = self._find_links()
            self._stream = Stream(self._file, self._links[0])
            self._open.callback(lambda: self._stream.container.close())
            if self._stream.format == "mp3":
                self._links = mpeg_links(Window(self._file, Link(0, self._links[0].end)))
                if not self._links:  # FFmpeg takes much for MP3.
                    raise unknown_format()
            (self.sample_rate, self.num_channels), self.codec = self._stream.shape, self._stream.codec
            self.is_16_bit, self.encoded_rate = self._stream.is_16_bit, self._stream.encoded_rate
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

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 blocks of (frames, channels), from the start. Reading them all checks the file and `is_16_bit`."""
        with _as_decode_errors():
            for kind, arrays in groupby(self._decode(), attrgetter("dtype")):  # Joined files can differ in depth.
                self.is_16_bit &= kind == np.int16
                gathered, count = [], 0
                for array in arrays:
                    gathered.append(array)
                    if (count := count + len(array)) >= BLOCK_FRAMES:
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

    def _decode(self) -> Iterator[np.ndarray]:
        for link in self._links:
            yield from self._stream_of(link).decode()


@contextmanager
def _as_decode_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError:
        raise damaged() from None
    except OSError as error:
        raise DecodeError("unreadable", f"it cannot be read ({error.strerror or error})") from None
