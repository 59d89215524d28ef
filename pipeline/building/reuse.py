"""What a build takes over from an earlier dataset: its splits, its scan and its embeddings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...manifests.scan_cache import ScanCache, read_scan_cache
from ...recipes.corpora.base import Mapper
from ...recipes.seeding import digest
from ..dataset.folder import CACHE, SCAN_CACHE, Dataset
from ..dataset.spans import SampleSpan, check_shard
from ..encoders.embeddings import EmbeddingKey, Embeddings, audio_hash
from ..encoders.storage import as_quantised
from ..files import Location, list_files
from ..samples.mixing import FULL_SCALE


@dataclass(frozen=True)
class EarlierSample:
    span: SampleSpan
    kinds: tuple[str, ...]  # Those whose encoder is unchanged.
    to_quantise: tuple[str, ...]  # Those of them that it holds as floats, and the new dataset as bytes.

    def embeddings(self) -> Embeddings:
        """Each under the hash of the audio that it was computed from."""
        fields = ["json", "noisy", *self.kinds, *(["positives"] if "speaker" in self.kinds else [])]
        stored = self.span.stored(self.span.fetch(), fields)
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
        self.fingerprint = digest([shard.sha256 for shard in dataset.description.shards])
        storage = {
            kind: (theirs.storage, own["storage"])
            for kind, own in identities.items()
            if (theirs := dataset.description.encoders.get(kind)) and theirs.fingerprint == own["fingerprint"]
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
                shards = [(self.folder / shard.path, shard.sha256) for shard in self.dataset.description.shards]
                map_items(_check_shard, shards, "Checking the reused shards")

    def sample(self, key: str) -> EarlierSample | None:
        if not self.kinds or key not in self._rows:
            return None
        [row] = self._index.slice(self._rows[key], 1).to_pylist()
        return EarlierSample(SampleSpan.of(self.folder, row), self.kinds, self._to_quantise)

    def voices(self, split: str) -> list[Location]:
        names = list_files(self.folder / CACHE) if "speaker" in self.kinds else {}
        return [self.folder / CACHE / name for name in sorted(names) if name.startswith(f"{split}.voices-")]


def read_cache(dataset: Location) -> ScanCache:
    """A cache that is missing or damaged costs only time."""
    with suppress(OSError, ValueError), (dataset / SCAN_CACHE).open("rb") as file:
        return read_scan_cache(file)
    return {}


def _check_shard(shard: tuple[Location, str]) -> None:
    check_shard(*shard)
