"""Reads a seeded few of a dataset's samples, and of each only the bytes that the page shows."""

import io
import json
import tarfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import soundfile
from fsspec.spec import AbstractBufferedFile

from ...recipes.seeding import generator
from ..dataset.description import ShardEntry
from ..dataset.folder import Dataset
from ..files import Location
from .pages import excerpt_length

REMOTE_BLOCK_BYTES = 1 << 16
REMOTE_READERS = 16
DAMAGE = (FileNotFoundError, tarfile.TarError, soundfile.LibsndfileError, ValueError, EOFError)


class SampleReader:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._unreadable: set[str] = set()

    def choose(self, rows: pa.Table, count: int, purpose: str) -> list[dict[str, Any]]:
        rng = generator(self.dataset.described.recipe.seed, "report", purpose)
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

        shards = self.dataset.described.shards
        resized = {shard.path for shard, whole in zip(shards, self._map(is_whole, shards), strict=True) if not whole}
        return sorted(resized | self._unreadable)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with ThreadPoolExecutor(1 if isinstance(self.dataset.folder, Path) else REMOTE_READERS) as pool:
            return list(pool.map(function, items))

    def _read(self, row: dict[str, Any], fields: Collection[str]) -> dict[str, Any] | None:
        wanted = set(fields) & set(self.dataset.fields(row["split"]))
        sample: dict[str, Any] = {}
        try:
            with _open(self.dataset.folder / row["shard"]) as file:
                file.seek(row["byte_offset"])
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    while wanted - sample.keys():
                        member = archive.next()
                        if member is None or not member.name.startswith(f"{row['key']}."):
                            raise ValueError("a member is missing")
                        parts = member.name.split(".")
                        field, encoding = parts[1], parts[-1]
                        if field in wanted and (content := archive.extractfile(member)):
                            sample[field] = self._decode(content, encoding)
        except DAMAGE:
            self._unreadable.add(row["shard"])
            return None
        return sample

    def _decode(self, content: IO[bytes], encoding: str) -> Any:
        if encoding == "flac":
            return soundfile.read(content, excerpt_length(self.dataset.sample_rate), dtype="float32")[0]
        if encoding == "json":
            return json.load(content)
        if not np.isfinite(array := np.load(io.BytesIO(content.read()), allow_pickle=False)).all():
            raise ValueError("an embedding is not finite")
        return array


def _open(shard: Location) -> IO[bytes]:
    if isinstance(shard, Path):
        return shard.open("rb")
    # Not the file system's own kind of file, which may read 50 MB ahead, or be one object for every thread.
    return AbstractBufferedFile(shard.fs, shard.path, block_size=REMOTE_BLOCK_BYTES)
