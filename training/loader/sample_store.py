"""Fetches the bytes of single samples from a split's shards, and hands over none that it has not checked."""

import hashlib
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.compute as pc

from ...pipeline.dataset.folder import INDEX, Dataset
from ...recipes.errors import UserError

CACHE_FILE = "shards.cache"
RETRY_WAITS_S = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
UNKNOWN = -1


class SampleStore:
    """Samples are numbered by their row in the split's index."""

    def __init__(self, dataset: Dataset, split: str, cache_dir: Path | None, cache_bytes: int) -> None:
        columns = ["key", "shard", "byte_offset", "byte_length", "num_samples"]
        index = dataset.index(split, columns + ["crc32"] * dataset.has_sample_checksums)
        self._shards = dataset.description["shards"]
        numbers = pc.index_in(index["shard"], pc.cast([shard["path"] for shard in self._shards], index["shard"].type))
        if numbers.null_count:
            raise UserError(f"{dataset.folder / INDEX} names shards that the dataset does not have. Restore it.")
        self.keys, self._shard_numbers = index["key"].combine_chunks(), numbers.to_numpy()
        self._offsets, self._sizes, self.lengths = (index[name].to_numpy() for name in columns[2:])
        self._checksums = np.full(len(index), UNKNOWN)
        if dataset.has_sample_checksums:
            self._checksums[:] = index["crc32"].to_numpy()

        self._folder, self._cache = dataset.folder.absolute(), None
        self._filesystem = fsspec.filesystem("file") if isinstance(self._folder, Path) else self._folder.fs
        if isinstance(self._folder, Path):
            dataset.check_sizes(split)
        elif cache_dir is not None:
            self._cache = _Cache(cache_dir, cache_bytes)
        self._shard_starts = np.cumsum([0, *(shard["bytes"] for shard in self._shards)])

    def shard_of(self, row: int) -> str:
        return str(self._folder / self._shards[self._shard_numbers[row]]["path"])

    def damage(self, row: int, cause: object) -> UserError:
        return UserError(f"{self.shard_of(row)} is damaged at sample {self.keys[row]} ({cause}). Restore it.")

    def fetch(self, rows: Sequence[int]) -> list[bytes]:
        found = {}
        if self._cache:
            cached = {row: self._cache.read(self._place(row), self._sizes[row]) for row in rows}
            found = {row: data for row, data in cached.items() if self._is_sound(row, data)}
        waits_s = [] if isinstance(self._folder, Path) else list(RETRY_WAITS_S)
        while missing := [row for row in rows if row not in found]:
            try:
                self._download(missing, found)
            except UserError:
                if not waits_s:
                    raise
                time.sleep(waits_s.pop(0))
        return [found[row] for row in rows]

    def _download(self, rows: Sequence[int], found: dict[int, bytes]) -> None:
        """Adds the rows that arrive sound to `found`, then raises if any did not."""
        for row in rows:
            if self._checksums[row] == UNKNOWN:
                self._verify_shard(row)
        starts, problem = self._offsets[rows], None
        paths, ends = [self.shard_of(row) for row in rows], starts + self._sizes[rows]
        results = self._filesystem.cat_ranges(paths, starts.tolist(), ends.tolist(), on_error="return")
        for row, data in zip(rows, results, strict=True):
            if isinstance(data, Exception):
                problem = self._failure(row, data)
            elif not self._is_sound(row, data):
                problem = self.damage(row, "its checksum differs")
            else:
                found[row] = data
                if self._cache:
                    self._cache.write(self._place(row), data)
        if problem:
            raise problem

    def _verify_shard(self, row: int) -> None:
        """Format 1 has only a shard's sha256. One pass checks that, and takes each sample's checksum."""
        number = self._shard_numbers[row]
        rows = np.flatnonzero(self._shard_numbers == number)
        sha256, checksums = hashlib.sha256(), []
        try:
            with self._filesystem.open(self.shard_of(row), "rb") as file:
                # A shard's samples lie end to end, in the order of the index.
                for size in self._sizes[rows].tolist():
                    sha256.update(data := file.read(size))
                    checksums.append(zlib.crc32(data))
                sha256.update(file.read())
        except Exception as error:  # Each of fsspec's back ends raises its own kinds.
            raise self._failure(row, error) from None
        if sha256.hexdigest() != self._shards[number]["sha256"]:
            raise UserError(f"{self.shard_of(row)} is damaged (its sha256 differs). Restore it.")
        self._checksums[rows] = checksums

    def _failure(self, row: int, error: Exception) -> UserError:
        cause = f"{type(error).__name__}: {error}"
        return UserError(f"{self.shard_of(row)} is missing or cannot be read ({cause}). Restore it, or the connection.")

    def _is_sound(self, row: int, data: bytes) -> bool:
        return len(data) == self._sizes[row] and zlib.crc32(data) == self._checksums[row]

    def _place(self, row: int) -> int:
        return int(self._shard_starts[self._shard_numbers[row]] + self._offsets[row])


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
