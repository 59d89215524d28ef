"""Reads a seeded few of a dataset's samples, and notes which shards are damaged."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...common.seeding import generator
from ..dataset.folder import Dataset
from ..dataset.records.description import ShardEntry
from ..dataset.storage.spans import Damaged, SampleSpan

REMOTE_READERS = 16


class SampleReader:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._unreadable: set[str] = set()

    def choose(self, rows: pa.Table, count: int, purpose: str) -> list[dict[str, Any]]:
        rng = generator(self.dataset.description.recipe.seed, "report", purpose)
        return rows.take(rng.choice(len(rows), min(count, len(rows)), replace=False)).to_pylist()

    def read(self, rows: Sequence[dict[str, Any]], fields: Collection[str]) -> list[dict[str, Any]]:
        """Those of these fields that each row of the index has. Damaged samples are left out."""
        return [sample for sample in self._map(lambda row: self._read(row, fields), rows) if sample]

    def find_damage(self) -> list[str]:
        """The shards in which a sample could not be read so far, and those that are missing or have another size."""

        def is_whole(shard: ShardEntry) -> bool:
            try:
                return (self.dataset.folder / shard.path).stat().st_size == shard.bytes
            except FileNotFoundError:
                return False

        shards = self.dataset.description.shards
        resized = {shard.path for shard, whole in zip(shards, self._map(is_whole, shards), strict=True) if not whole}
        return sorted(resized | self._unreadable)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with ThreadPoolExecutor(1 if isinstance(self.dataset.folder, Path) else REMOTE_READERS) as pool:
            return list(pool.map(function, items))

    def _read(self, row: dict[str, Any], fields: Collection[str]) -> dict[str, Any] | None:
        wanted = set(fields) & set(self.dataset.fields(row["split"]))
        span = SampleSpan.of(self.dataset.folder, row)
        with suppress(Damaged):
            sample = span.decode(span.fetch(retries=False), wanted)
            if all(np.isfinite(array).all() for field, array in sample.items() if field != "json"):
                return sample
        self._unreadable.add(row["shard"])
        return None
