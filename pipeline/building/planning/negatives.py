"""The speaker embeddings of references: each is computed once, and shared by all who draw it.

A reference is a segment's target, which is drawn as a negative, or the enrolment that a segment gives.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....common.errors import UserError
from ....common.files import Location, write_atomically
from ...dataset.folder import CACHE

FEWEST_SEGMENTS = 512  # In a file but the last, so that batches are full and files are few.


class NegativeFiles:
    """Assigns a split's references to files as its shards first need them, so that no shard waits for them all."""

    def __init__(self, likely: Iterable[int]) -> None:
        """Files are filled up with those that are `likely` to be needed."""
        self.places: dict[int, tuple[int, int]] = {}  # The file and the row, by reference.
        self._count, self._others = 0, iter(likely)

    def assign(self, needed: Iterable[int]) -> list[int]:
        """The next file's references, or none if the files so far hold all that are needed."""
        if new := {segment for segment in needed if segment not in self.places}:
            others = (segment for segment in self._others if segment not in self.places and segment not in new)
            new.update(islice(others, max(FEWEST_SEGMENTS - len(new), 0)))
            self.places |= {segment: (self._count, row) for row, segment in enumerate(sorted(new))}
            self._count += 1
        return sorted(new)


def negatives_path(split: str, number: int) -> str:
    return f"{CACHE}/{split}.voices-{number:06d}.parquet"


def write_negatives(
    path: Location, content_keys: Sequence[str], audio_hashes: Sequence[str], vectors: np.ndarray
) -> int:
    """Returns the file's size."""
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.table({"seal": content_keys, "audio_hash": audio_hashes, "vector": column})
    with write_atomically(path) as file:
        pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)
        return file.tell()


def read_negatives(paths: Sequence[Location]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The content keys, empty where a file has none, the audio hashes, and the vectors as (segments, width)."""
    content_keys: list[str] = []
    audio_hashes, vectors = [], []
    for path in paths:
        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True).read(use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"{path} is damaged ({error}). Remove it, and it is computed again.") from None
        content_keys += table["seal"].to_pylist() if "seal" in table.column_names else [""] * len(table)
        audio_hashes += table["audio_hash"].to_pylist()
        vectors.append(table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1))
    return np.array(content_keys, "S"), np.array(audio_hashes, "S"), np.concatenate(vectors)


class KnownNegative(NamedTuple):
    audio_hash: str
    vector: np.ndarray


@dataclass(frozen=True)
class KnownNegatives:
    """An earlier dataset's, as plain arrays that a node's workers share in memory."""

    keys: np.ndarray  # Every content key and every audio hash, sorted.
    rows: np.ndarray  # Of each key.
    audio_hashes: np.ndarray
    vectors: np.ndarray

    @classmethod
    def read(cls, paths: Sequence[Location]) -> Self:
        content_keys, audio_hashes, vectors = read_negatives(paths)
        order = np.argsort(keys := np.concatenate([content_keys, audio_hashes]))
        return cls(keys[order], order % len(vectors), audio_hashes, vectors)

    def find(self, key: str | None) -> KnownNegative | None:
        """By a target's content key, which needs no rendering, or by the hash of its audio, which outlives our code."""
        if not key:
            return None
        place = min(int(self.keys.searchsorted(key.encode())), len(self.keys) - 1)
        if self.keys[place] != key.encode():
            return None
        return KnownNegative(self.audio_hashes[self.rows[place]].decode(), self.vectors[self.rows[place]])
