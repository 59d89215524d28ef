"""The one way to read a sample from a shard: a ranged read, checked against the index, then decoded."""

import hashlib
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import soundfile
from upath import UPath

from ....common.errors import UserError
from ....common.files import Location
from ....common.streams.objects import RETRY_WAITS_S
from ...encoders.storage import as_floats
from .members import member_files, stored_members

# Reading past a gap of this size costs less than another request. The other two bound the memory in flight.
GAP_BYTES, REQUEST_BYTES, WAVE_BYTES = 1 << 20, 64 << 20, 256 << 20
SPAN_COLUMNS = ("key", "shard", "byte_offset", "byte_length", "num_samples", "crc32")


class Damaged(UserError):
    """A shard is missing, or does not hold what was written."""


class SampleSpan(NamedTuple):
    """Where a sample lies. It is small, and can be sent to another process."""

    key: str
    shard: Location
    offset: int
    size: int
    num_samples: int
    crc32: int | None  # Where the index gives none, `check_shard` stands in for it.

    @classmethod
    def of(cls, dataset: Location, row: Mapping[str, Any]) -> Self:
        """From its row of the index."""
        key, shard, offset, size, num_samples, crc32 = (row[name] for name in SPAN_COLUMNS)
        return cls(key, dataset / shard, offset, size, num_samples, crc32)

    def fetch(self, retries: bool = True) -> bytes:
        return fetch_spans([self], retries)[0]

    def is_sound(self, data: bytes) -> bool:
        return len(data) == self.size and self.crc32 in (None, zlib.crc32(data))

    def files(self, data: bytes, fields: Collection[str]) -> dict[str, bytes]:
        """Each field's member, still encoded."""
        with self._decoding():
            return member_files(data, self.key, fields)

    def stored(self, data: bytes | bytearray, fields: Collection[str]) -> dict[str, Any]:
        """Audio as float32, the JSON, and embeddings as they are stored. Arrays may be views of `data`."""
        with self._decoding():
            sample = stored_members(data, self.key, fields)
        if any(len(sample[name]) != self.num_samples for name in ("noisy", "clean") if name in sample):
            raise self.damage("its audio is not the length that the index gives")
        return sample

    def decode(self, data: bytes | bytearray, fields: Collection[str]) -> dict[str, Any]:
        """The same, with every embedding as floats."""
        return {field: as_floats(member) for field, member in self.stored(data, fields).items()}

    def damage(self, cause: object) -> Damaged:
        return Damaged(f"{self.shard} is damaged at sample {self.key} ({cause}). Restore it.")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, soundfile.SoundFileError) as error:
            raise self.damage(error) from None


def fetch_spans(spans: Sequence[SampleSpan], retries: bool = True) -> list[bytes]:
    """The checked bytes of samples of one dataset. At a URL, those that fail are asked for again."""
    if not spans:
        return []
    is_local, fetched = isinstance(spans[0].shard, Path), dict[int, bytes]()
    waits_s = list(RETRY_WAITS_S) if retries and not is_local else []
    while True:
        missing, problem = {place: span for place, span in enumerate(spans) if place not in fetched}, None
        for place, data in (_read_files if is_local else _download)(missing):
            if isinstance(data, Exception):
                problem = _unreadable(spans[place].shard, data)
            elif spans[place].is_sound(data):
                fetched[place] = data
            else:
                problem = spans[place].damage("its checksum differs")
        if problem is None:
            return [fetched[place] for place in range(len(spans))]
        if not waits_s:
            raise problem
        time.sleep(waits_s.pop(0))


def _read_files(spans: Mapping[int, SampleSpan]) -> Iterator[tuple[int, bytes | Exception]]:
    for place, span in spans.items():
        try:
            with span.shard.open("rb", buffering=0) as file:
                yield place, os.pread(file.fileno(), span.size, span.offset)
        except OSError as error:
            yield place, error


@dataclass
class _Request:
    shard: str
    start: int
    end: int
    places: list[int]


def _download(spans: Mapping[int, SampleSpan]) -> Iterator[tuple[int, bytes | Exception]]:
    """Neighbours in a shard share a request, and the requests of a wave are made together."""
    requests: list[_Request] = []
    for shard, start, place in sorted((str(span.shard), span.offset, place) for place, span in spans.items()):
        end, last = start + spans[place].size, requests[-1] if requests else None
        if last and last.shard == shard and start - last.end <= GAP_BYTES and end - last.start <= REQUEST_BYTES:
            last.end = end
            last.places.append(place)
        else:
            requests.append(_Request(shard, start, end, [place]))
    waves: dict[int, list[_Request]] = defaultdict(list)
    for request, total in zip(requests, accumulate(request.end - request.start for request in requests), strict=True):
        waves[total // WAVE_BYTES].append(request)
    file_system = cast(UPath, next(iter(spans.values())).shard).fs
    for wave in waves.values():
        ranges = [
            [request.shard for request in wave],
            [request.start for request in wave],
            [request.end for request in wave],
        ]
        for request, data in zip(wave, file_system.cat_ranges(*ranges, on_error="return"), strict=True):
            for place in request.places:
                start = spans[place].offset - request.start
                yield place, data if isinstance(data, Exception) else data[start : start + spans[place].size]


def check_shard(shard: Location, sha256: str, sizes: Sequence[int] = ()) -> list[int]:
    """Checks a whole shard. The same pass takes the checksums of its samples, which lie end to end with these sizes."""
    waits_s = [] if isinstance(shard, Path) else list(RETRY_WAITS_S)
    while True:
        hashed, checksums = hashlib.sha256(), []
        try:
            with shard.open("rb") as file:
                for size in sizes:
                    hashed.update(data := file.read(size))
                    checksums.append(zlib.crc32(data))
                while rest := file.read(1 << 20):
                    hashed.update(rest)
            if hashed.hexdigest() == sha256:
                return checksums
            problem: UserError = Damaged(f"{shard} is damaged (its sha256 differs). Restore it.")
        except Exception as error:  # Each of fsspec's back ends raises its own kinds.
            problem = _unreadable(shard, error)
        if not waits_s:
            raise problem
        time.sleep(waits_s.pop(0))


def _unreadable(shard: Location, error: Exception) -> UserError:
    kind, cause = Damaged if isinstance(error, FileNotFoundError) else UserError, f"{type(error).__name__}: {error}"
    return kind(f"{shard} is missing or cannot be read ({cause}). Restore it, or the connection.")
