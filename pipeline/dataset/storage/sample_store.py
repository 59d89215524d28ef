"""A dataset's samples by their row in the index. It hands over none that it has not checked."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.errors import UserError
from ....common.files import Location
from ..records.description import Description
from .spans import SPAN_COLUMNS, SampleSpan, check_shard, fetch_spans

CACHE_FILE = "shards.cache"
UNKNOWN = -1


class IndexedShards(Protocol):
    """What a store needs of a `Dataset`, whose own readers are built on a store."""

    folder: Location
    description: Description

    def index(self, split: str | None, columns: Sequence[str]) -> pa.Table: ...

    def check_sizes(self, split: str) -> None: ...


class SampleStore:
    """Samples are numbered by their row in the split's index, or in the whole index."""

    def __init__(
        self, dataset: IndexedShards, split: str | None = None, cache_dir: Path | None = None, cache_bytes: int = 0
    ) -> None:
        index = dataset.index(split, SPAN_COLUMNS)
        self._shards, folder = dataset.description.shards, dataset.folder.absolute()
        numbers = pc.index_in(index["shard"], pc.cast([shard.path for shard in self._shards], index["shard"].type))
        if numbers.null_count:
            raise UserError(f"The index of {dataset.folder} names shards that the dataset does not have. Restore it.")
        self.keys, self.shard_numbers = index["key"].combine_chunks(), numbers.to_numpy()
        self._offsets, self.sizes, self.lengths = (index[name].to_numpy() for name in SPAN_COLUMNS[2:5])
        self._checksums = index["crc32"].cast(pa.int64()).fill_null(UNKNOWN).to_numpy().copy()  # `span` fills it in.

        self._paths, self._cache = [folder / shard.path for shard in self._shards], None
        self._is_local = isinstance(folder, Path)
        if self._is_local:
            if split is not None:
                dataset.check_sizes(split)
        elif cache_dir is not None:
            self._cache = _Cache(cache_dir, cache_bytes)
        self._shard_starts = np.cumsum([0, *(shard.bytes for shard in self._shards)])

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def rows(self) -> dict[str, int]:
        """By key."""
        return {key: row for row, key in enumerate(self.keys.to_pylist())}

    def for_this_process(self) -> Self:
        """A remote file system does not survive a fork, and a copy of a path opens its own."""
        store = copy(self)
        store._paths = deepcopy(self._paths)
        return store

    def rows_by_shard(self) -> list[list[int]]:
        return [
            rows.tolist() for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.shard_numbers)) + 1)
        ]

    def span(self, row: int) -> SampleSpan:
        number = self.shard_numbers[row]
        if self._checksums[row] == UNKNOWN:  # The shard's SHA-256 vouches for it.
            rows = np.flatnonzero(self.shard_numbers == number)
            sizes = self.sizes[rows].tolist()
            self._checksums[rows] = check_shard(self._paths[number], self._shards[number].sha256, sizes)
        numbers = (int(column[row]) for column in (self._offsets, self.sizes, self.lengths, self._checksums))
        return SampleSpan(self.keys[row].as_py(), self._paths[number], *numbers)

    def read(
        self,
        rows: Sequence[int],
        fields: Collection[str],
        writable: bool = False,
        fetched: Sequence[bytes] | None = None,
    ) -> list[dict[str, Any]]:
        """Decoded, with embeddings as floats. Arrays may be read-only views, unless `writable`.

        `fetched` is what `fetch` gave for these rows.
        """
        # From a disk, a sample that is decoded as soon as it is read is still in the processor's cache.
        one_by_one = (self.fetch([row])[0] for row in rows)
        return [
            self.span(row).decode(bytearray(data) if writable else data, fields)
            for row, data in zip(rows, fetched or (one_by_one if self._is_local else self.fetch(rows)), strict=True)
        ]

    def files(self, row: int, fields: Collection[str]) -> dict[str, bytes]:
        """Each field's member, still encoded."""
        return self.span(row).files(self.fetch([row])[0], fields)

    def fetch(self, rows: Sequence[int]) -> list[bytes]:
        spans, by_row = {row: self.span(row) for row in rows}, {}
        if self._cache:
            cached = {row: self._cache.read(self._place(row), span.size) for row, span in spans.items()}
            by_row = {row: data for row, data in cached.items() if spans[row].is_sound(data)}
        missing = [row for row in spans if row not in by_row]
        for row, data in zip(missing, fetch_spans([spans[row] for row in missing]), strict=True):
            by_row[row] = data
            if self._cache:
                self._cache.write(self._place(row), data)
        return [by_row[row] for row in rows]

    def damage(self, row: int, cause: object) -> UserError:
        return self.span(row).damage(cause)

    def _place(self, row: int) -> int:
        return int(self._shard_starts[self.shard_numbers[row]] + self._offsets[row])


class _Cache:
    """One sparse file that mirrors the first `limit` bytes of a dataset's shards, laid end to end.

    Every epoch reads every sample once, so no choice of what to keep would hit more often. Whatever is read is
    checked like a download. So processes share the file without locks, and another dataset just overwrites it.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.path, self.limit = folder.expanduser().absolute() / CACHE_FILE, limit
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        if self.path.stat().st_size > limit:
            os.truncate(self.path, limit)

    def read(self, place: int, size: int) -> bytes:
        with suppress(OSError), self.path.open("rb") as file:
            return os.pread(file.fileno(), size, place)
        return b""

    def write(self, place: int, data: bytes) -> None:
        if place + len(data) <= self.limit:
            # A full disk costs downloads, not the run.
            with suppress(OSError), self.path.open("r+b") as file:
                os.pwrite(file.fileno(), data, place)
