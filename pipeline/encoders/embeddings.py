"""Embeddings are known by their kind and the audio that they are of, so that none is computed twice."""

import hashlib
from typing import NamedTuple

import numpy as np

from .storage import Stored


class EmbeddingKey(NamedTuple):
    kind: str  # semantic, speaker, or a further name
    audio_hash: str


AudioToEmbed = dict[EmbeddingKey, np.ndarray]  # The 16-bit audio of embeddings that are still to compute.
Embeddings = dict[EmbeddingKey, Stored]


def audio_hash(pcm: np.ndarray, sample_rate: int) -> str:
    sha256 = hashlib.sha256(sample_rate.to_bytes(4))
    sha256.update(np.ascontiguousarray(pcm, "<i2").data)
    return sha256.hexdigest()[:32]
