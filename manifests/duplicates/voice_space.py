"""Learns from the speakers themselves which differences between voiceprints tell people apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .voiceprints import Voice

# A covariance of hundreds of dimensions, from perhaps forty speakers, is only partly believed.
WITHIN_BELIEF = 0.7


@dataclass(frozen=True)
class VoiceSpace:
    """Plays down the ways in which one speaker's recordings differ, and then those that many speakers share."""

    centre: np.ndarray
    within: np.ndarray  # After it, a second of a speaker's speech strays from their mean by 1, on average.
    between: np.ndarray

    @classmethod
    def fit(cls, voices: Sequence[Voice], between_belief: float) -> Self:
        means = np.stack([voice.mean for voice in voices])
        centre, scatter = means.mean(axis=0), np.zeros((means.shape[1],) * 2)
        for voice, mean in zip(voices, means, strict=True):
            if len(voice.seconds) > 1:
                strays = (voice.vectors - mean) * np.sqrt(voice.seconds)[:, None]
                scatter += strays.T @ strays
        scatter /= max(sum(len(voice.seconds) - 1 for voice in voices), 1)
        spreads = np.sqrt(scatter.diagonal()) if scatter.any() else means.std(axis=0)
        spreads = spreads.clip(spreads.mean() / 100 or 1)  # Bands above a low rate's limit hardly vary.
        within = _whitening(scatter / np.outer(spreads, spreads), WITHIN_BELIEF) / spreads[:, None]
        within /= np.sqrt(np.trace(within.T @ scatter @ within)) or 1
        directions = normalise((means - centre) @ within)
        return cls(centre, within, _whitening(directions.T @ directions, between_belief))

    def places(self, voices: Sequence[Voice]) -> np.ndarray:
        return (np.stack([voice.mean for voice in voices]) - self.centre) @ self.within


def _whitening(scatter: np.ndarray, belief: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(belief * variances / (variances.mean() or 1) + 1 - belief)


def normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
