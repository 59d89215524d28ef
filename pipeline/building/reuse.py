"""What a build takes over from an earlier dataset: its splits, its scan and its embeddings."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ...manifests.scan_cache import ScanCache, read_scan_cache
from ...manifests.splits.placements import EarlierSplits
from ...recipes.corpora.base import Mapper
from ...recipes.errors import UserError
from ...recipes.schema import GroupKind
from ...recipes.seeding import digest
from ..dataset.folder import CACHE, SCAN_CACHE, Dataset
from ..dataset.members import stored_members
from ..encoders.embeddings import EmbeddingKey, Embeddings, audio_hash
from ..encoders.storage import as_quantised, storage_of
from ..files import Location, list_files
from ..samples.mixing import FULL_SCALE


@dataclass(frozen=True)
class EarlierSample:
    shard: Location
    key: str
    offset: int
    length: int
    crc32: int | None
    kinds: tuple[str, ...]  # Those whose encoder is unchanged.
    to_quantise: tuple[str, ...]  # Those of them that it holds as floats, and the new dataset as bytes.

    def embeddings(self) -> Embeddings:
        """Each under the hash of the audio that it was computed from."""
        try:
            with self.shard.open("rb") as file:
                file.seek(self.offset)
                data = file.read(self.length)
        except OSError as error:
            raise _damaged(self.shard, str(error)) from None
        if self.crc32 not in (None, zlib.crc32(data)):
            raise _damaged(self.shard, f"at sample {self.key}")
        fields = ["json", "noisy", *self.kinds, *(["positives"] if "speaker" in self.kinds else [])]
        stored = stored_members(data, self.key, fields)
        heard = audio_hash((stored["noisy"] * FULL_SCALE).astype(np.int16), stored["json"]["sample_rate"])
        stored |= {kind: as_quantised(stored[kind]) for kind in self.to_quantise}
        found = {EmbeddingKey(kind, heard): stored[kind] for kind in self.kinds}
        for positive, vector in zip(stored["json"]["positives"], stored.get("positives", ()), strict=False):
            if "audio_hash" in positive:  # Format 1 does not say what a positive's audio was.
                found[EmbeddingKey("speaker", positive["audio_hash"])] = vector
        return found


class EarlierDataset:
    def __init__(self, dataset: Dataset, identities: Mapping[str, Mapping[str, Any]]) -> None:
        """`identities` are those of the new build's encoders."""
        self.dataset, self.folder = dataset, dataset.folder.resolve()
        self.fingerprint = digest([shard.sha256 for shard in dataset.described.shards])
        storage = {
            kind: (storage_of(kind, theirs), storage_of(kind, own))
            for kind, own in identities.items()
            if (theirs := dataset.encoders.get(kind, {})).get("fingerprint") == own["fingerprint"]
        }
        # float16 can become bytes, but what bytes have lost must be computed again.
        self.kinds = tuple(
            kind for kind, (old, new) in storage.items() if old == new or (old, new) == ("float16", "uint8")
        )
        self._to_quantise = tuple(kind for kind in self.kinds if len(set(storage[kind])) > 1)
        self._index = dataset.index().combine_chunks()
        self._rows = {key: row for row, key in enumerate(self._index["key"].to_pylist())}

    def check(self, map_items: Mapper) -> None:
        """Where samples carry no checksum, whole shards are hashed before anything is copied from them."""
        if self.kinds:
            self.dataset.check_sizes()
            if not self.dataset.has_sample_checksums:
                shards = [(self.folder / shard.path, shard.sha256) for shard in self.dataset.described.shards]
                map_items(_check_shard, shards, "Checking the reused shards")

    def splits(self) -> EarlierSplits:
        test_sets = self.dataset.test_sets
        splits_of, tested = defaultdict(list), set()
        for kind, group, split in self.dataset.groups():
            if split in test_sets:
                tested.add(group)
            else:
                splits_of[cast(GroupKind, kind), group].append(split)
        columns = [name for name in ("split", "source", "path", "part") if name in self._index.column_names]
        recordings = {
            f"{source}/{path}" + "".join(f"#{own}" for own in part if own): split
            for split, source, path, *part in zip(*self._index.select(columns).to_pydict().values(), strict=True)
            if split not in test_sets
        }
        groups = {group: splits[0] for group, splits in splits_of.items() if len(splits) == 1}
        return EarlierSplits(groups, recordings, tested, self._rows.keys())

    def sample(self, key: str) -> EarlierSample | None:
        if not self.kinds or key not in self._rows:
            return None
        [row] = self._index.slice(self._rows[key], 1).to_pylist()
        shard = self.folder / row["shard"]
        return EarlierSample(
            shard, key, row["byte_offset"], row["byte_length"], row.get("crc32"), self.kinds, self._to_quantise
        )

    def voices(self, split: str) -> list[Location]:
        names = list_files(self.folder / CACHE) if "speaker" in self.kinds else {}
        return [self.folder / CACHE / name for name in sorted(names) if name.startswith(f"{split}.voices-")]


def read_cache(dataset: Location) -> ScanCache:
    """A cache that is missing or damaged costs only time."""
    with suppress(OSError, ValueError), (dataset / SCAN_CACHE).open("rb") as file:
        return read_scan_cache(file)
    return {}


def _check_shard(shard: tuple[Location, str]) -> None:
    path, sha256 = shard
    if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
        raise _damaged(path, "its SHA-256 has changed")


def _damaged(shard: Location, cause: str) -> UserError:
    return UserError(f"{shard} is damaged ({cause}). Restore it, or build without --reuse.")
