"""The one decoder of users' audio: FFmpeg, given a file's bytes and nothing else."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import IO, Self

import av
import numpy as np

from ...common.streams.batches import open_blob
from ...common.streams.objects import Blob
from .containers import DecodeError, Link, Window, damaged, find_links, mpeg_links
from .resampling import resample_blocks
from .streams import BLOCK_FRAMES, Layout, Stream, as_float, unknown_format

__all__ = ["AudioFile", "AudioReader", "DecodeError"]

LFS_POINTER = b"version https://git-lfs"
OPUS_PACKET_MOST_SECONDS = 0.12

AudioFile = IO[bytes] | str | os.PathLike[str]


class AudioReader:
    """A file's first audio stream. Whatever is wrong with it raises DecodeError, at once or from `blocks`.

    Files that were joined get the highest rate and the most channels among them. Where nothing marks the join, as in
    bare AAC, the file keeps those of its start.
    """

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
            first = self._stream
            self.codec, self.is_16_bit, self.encoded_rate = first.codec, first.is_16_bit, first.encoded_rate
            shapes = [self._stream_of(link).shape for link in self._links] if len(self._links) > 1 else [first.shape]
            self.sample_rate, self.num_channels = max(rate for rate, _ in shapes), max(count for _, count in shapes)
            self.gaps: list[tuple[int, int]] = []  # Where the file lacks frames, which `blocks` gave as silence.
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
        self.gaps, position = [], 0
        with _as_decode_errors():
            for layout, run in groupby(self._decode(), itemgetter(0)):
                start = position
                for block in self._converted(_gathered(map(itemgetter(1), run)), layout):
                    position += len(block)
                    yield block
                if layout.kind is None:
                    page = round(self._stream.page_s * self.sample_rate)
                    packet = min(page, round(OPUS_PACKET_MOST_SECONDS * self.sample_rate))
                    self.gaps.append((max(start - packet, 0), position + page))

    def _converted(self, blocks: Iterator[np.ndarray], layout: Layout) -> Iterator[np.ndarray]:
        rate, num_channels, kind = layout
        self.is_16_bit &= kind in ("i2", None) and rate == self.sample_rate and num_channels <= self.num_channels
        if num_channels != self.num_channels:
            if min(num_channels, self.num_channels) > 1:  # Nothing says which channel goes on as which.
                raise DecodeError("changing_format", "its channels change on the way, and neither part is mono")
            blocks = (block.mean(axis=1, keepdims=True).repeat(self.num_channels, axis=1) for block in blocks)
        return filter(len, resample_blocks(blocks, rate, self.sample_rate, self.num_channels))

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
        return self._stream

    def _decode(self) -> Iterator[tuple[Layout, np.ndarray]]:
        for link in self._links:
            yield from self._stream_of(link).decode()


def _gathered(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    gathered, count = [], 0
    for array in arrays:
        gathered.append(array)
        if (count := count + len(array)) >= BLOCK_FRAMES:
            yield as_float(gathered)
            gathered, count = [], 0
    if count:
        yield as_float(gathered)


@contextmanager
def _as_decode_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError:
        raise damaged() from None
    except OSError as error:
        raise DecodeError("unreadable", f"it cannot be read ({error.strerror or error})") from None
