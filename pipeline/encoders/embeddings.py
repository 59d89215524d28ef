"""Embeddings are known by their kind and the audio that they are of, so that none is computed twice."""

import hashlib
from typing import NamedTuple

import numpy as np

from .storage import Stored

# Audio per task, in samples of similar length: for a GPU, a full batch. It does not follow the number of workers,
# because batch mates change an embedding's last bits.
CHUNK_SECONDS = {"cpu": 200, "cuda": 480}
CALLS_AT_ONCE = 3  # One chunk is prepared and one is sent back while the device runs another.


class EmbeddingKey(NamedTuple):
    kind: str  # semantic, speaker, or a further name
    audio_hash: str


AudioToEmbed = dict[EmbeddingKey, np.ndarray]  # The 16-bit audio of embeddings that are still to compute.
Embeddings = dict[EmbeddingKey, Stored]


def audio_hash(pcm: np.ndarray, sample_rate: int) -> str:
    sha256 = hashlib.sha256(sample_rate.to_bytes(4))
    sha256.update(np.ascontiguousarray(pcm, "<i2").data)
    return sha256.hexdigest()[:32]
