"""What a build takes over from an earlier dataset: its scan, its simulated files, its samples and its embeddings."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....common.code_hashes import is_ours, mixing_version
from ....common.errors import UserError
from ....common.files import Location, list_files
from ....common.mapping import Mapper
from ....recipes.corpora.simulated.source import SimulatedSource
from ....recipes.schema import Recipe
from ...dataset.folder import CACHE, ROOMS, Dataset
from ...dataset.storage.spans import SPAN_COLUMNS, SampleSpan, check_shard
from ...encoders.embeddings import EmbeddingKey, Embeddings, audio_hash
from ...encoders.storage import as_quantised
from ...samples.metadata import SampleMetadata
from ...samples.mixing import FULL_SCALE

CONTENT_KEYS = f"{CACHE}/seals.parquet"  # A row for each of the index's.


@dataclass(frozen=True)
class EarlierSample:
    span: SampleSpan
    kinds: tuple[str, ...]  # Those whose encoder is unchanged.
    to_quantise: tuple[str, ...]  # Those of them that it holds as floats, and the new dataset as bytes.
    has_same_audio: bool  # It has the new sample's content key.
    is_whole: bool  # It has every kind of embedding too.
    negatives_hash: str | None

    def embeddings(self) -> Embeddings:
        """Each under the hash of the audio that it was computed from."""
        return self.read(self.span.fetch())[1] if self.kinds else {}

    def pcm(self, data: bytes, side: str) -> np.ndarray:
        return (self.span.stored(data, [side])[side] * FULL_SCALE).astype(np.int16)

    def read(self, data: bytes, input_name: str | None = None) -> tuple[SampleMetadata, Embeddings]:
        """Its JSON and its embeddings. Those of the input go under `input_name`, by default the hash of its audio."""
        stored = self.span.stored(data, ["json", *self.kinds, *(["positives"] if "speaker" in self.kinds else [])])
        if input_name is None:
            input_name = audio_hash(self.pcm(data, "noisy"), stored["json"]["sample_rate"])
        stored |= {kind: as_quantised(stored[kind]) for kind in self.to_quantise}
        embeddings = {EmbeddingKey(kind, input_name): stored[kind] for kind in self.kinds}
        for positive, vector in zip(stored["json"]["positives"], stored.get("positives", ()), strict=False):
            if "audio_hash" in positive:  # Without it, nothing says what audio the vector is of.
                embeddings[EmbeddingKey("speaker", positive["audio_hash"])] = vector
        return stored["json"], embeddings


class EarlierDataset:
    """Audio is copied only if this code and these libraries made it, and an embedding wherever its audio is the same.

    Formats 1 and 2 drew in another way, so their mixtures never come again and only their pairs' embeddings serve.
    """

    def __init__(self, dataset: Dataset, identities: Mapping[str, Mapping[str, Any]]) -> None:
        """`identities` are those of the new build's encoders."""
        self.dataset, self.folder = dataset, dataset.folder.resolve()
        self.fingerprint = dataset.description.shards_hash
        storage = {
            kind: (theirs.storage, identity["storage"])
            for kind, identity in identities.items()
            if (theirs := dataset.description.encoders.get(kind)) and theirs.fingerprint == identity["fingerprint"]
        }
        # float16 can become bytes, but what bytes have lost must be computed again.
        self.kinds = tuple(
            kind for kind, (old, new) in storage.items() if old == new or (old, new) == ("float16", "uint8")
        )
        self._to_quantise = tuple(kind for kind in self.kinds if len(set(storage[kind])) > 1)
        self._has_every_kind = len(self.kinds) == len(identities)
        # Whether a whole sample with the same negatives has the same bytes.
        self.is_stored_alike = set(self.kinds) == dataset.description.encoders.keys() and not self._to_quantise
        self._index = dataset.index(columns=SPAN_COLUMNS).combine_chunks()
        self.num_samples = len(self._index)
        # A split that is no longer frozen may hold the embeddings of other encoders.
        stale = [name for name in dataset.splits if dataset.encoders_of(name) != dataset.description.encoders]
        unusable = {key for name in stale for key in dataset.index(name, ["key"])["key"].to_pylist()}
        self._rows = {key: row for row, key in enumerate(self._index["key"].to_pylist()) if key not in unusable}
        self._content_keys = keys = self._read_content_keys()
        self.is_same_code = keys is not None and keys.schema.metadata == {b"version": mixing_version().encode()}

    def _read_content_keys(self) -> pa.Table | None:
        """Without them, or without the shards, every sample is rendered and its audio compared."""
        with suppress(OSError, KeyError, UserError, pa.ArrowException), (self.folder / CONTENT_KEYS).open("rb") as file:
            table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True).read(use_threads=False)
            if table["crc32"].equals(self._index["crc32"]):
                self.dataset.check_sizes()
                return table.combine_chunks()
        return None

    def check(self, map_items: Mapper) -> None:
        """Where samples carry no checksum, whole shards are hashed before anything is copied from them."""
        if self.kinds:
            self.dataset.check_sizes()
            if self._index["crc32"].null_count:
                shards = [(self.folder / shard.path, shard.sha256) for shard in self.dataset.description.shards]
                map_items(_check_shard, shards, "Checking the reused shards")

    def copy_simulated(self, recipe: Recipe, folder: Location, map_items: Mapper) -> bool:
        """Fills `folder` with the files of the recipe's simulated sources, if all would come out as they did."""
        description = self.dataset.description
        sources = [source for source in recipe.sources if isinstance(source, SimulatedSource)]
        recorded = [source.model_dump(mode="json", exclude_unset=True) for source in description.recipe.sources]
        if not (
            sources
            and self.is_same_code
            and (description.recipe.seed, self.dataset.sample_rate) == (recipe.seed, recipe.sample_rate)
            and all(
                is_ours(type(source).__module__) and source.model_dump(mode="json") in recorded for source in sources
            )
        ):
            return False
        prefixes = tuple(f"{ROOMS}/{source.name}/" for source in sources)
        copies = [
            (self.folder / path, folder / path.removeprefix(f"{ROOMS}/"), sha256)
            for path, sha256 in description.checksums.items()
            if path.startswith(prefixes)
        ]
        is_complete = len(copies) == sum(source.num_files * len(source.endings) for source in sources)
        return is_complete and all(map_items(_copy_if_sound, copies, "Copying simulated files"))

    def sample(self, key: str, content_key: str | None = None) -> EarlierSample | None:
        """`content_key` is that of the new sample."""
        if (row := self._rows.get(key)) is None:
            return None
        span = SampleSpan.of(self.folder, self._index.slice(row, 1).to_pylist()[0])
        is_same = content_key is not None and self._stored_key("seal", row) == content_key
        is_whole, negatives_hash = is_same and self._has_every_kind, self._stored_key("negatives_hash", row)
        return EarlierSample(span, self.kinds, self._to_quantise, is_same, is_whole, negatives_hash)

    def _stored_key(self, column: str, row: int) -> str | None:
        return None if self._content_keys is None else self._content_keys[column][row].as_py()

    def negative_files(self, split: str) -> list[Location]:
        names = list_files(self.folder / CACHE) if "speaker" in self.kinds else {}
        return [self.folder / CACHE / name for name in sorted(names) if name.startswith(f"{split}.voices-")]


def content_keys_table(content_keys: Sequence[str], negatives_hashes: Sequence[str]) -> pa.Table:
    return pa.table({"seal": content_keys, "negatives_hash": negatives_hashes})


def write_content_keys(content_keys: Sequence[pa.Table], index: pa.Table, file: IO[bytes]) -> None:
    """The samples' checksums tie the file to its dataset."""
    table = pa.concat_tables(content_keys).append_column("crc32", index["crc32"]).combine_chunks()
    table = table.replace_schema_metadata({"version": mixing_version()})
    pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)


def _check_shard(shard: tuple[Location, str]) -> None:
    check_shard(*shard)


def _copy_if_sound(copy: tuple[Location, Location, str]) -> bool:
    origin, destination, sha256 = copy
    if not origin.is_file() or hashlib.sha256(data := origin.read_bytes()).hexdigest() != sha256:
        return False
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(data)
    return True
