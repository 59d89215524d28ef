"""Learns from the speakers themselves which differences between voiceprints tell people apart."""

from collections.abc import Sequence

import numpy as np

from .voiceprints import Voice

# A covariance of hundreds of dimensions, from perhaps forty speakers, is only partly believed.
WITHIN_BELIEF = 0.7


def places_of(voices: Sequence[Voice]) -> np.ndarray:
    """Their means, with the ways in which one speaker's recordings differ played down.

    In these units, a second of a speaker's speech strays from their mean by 1, on average.
    """
    means = np.stack([voice.mean for voice in voices])
    scatter = np.zeros((means.shape[1],) * 2)
    for voice, mean in zip(voices, means, strict=True):
        if len(voice.seconds) > 1:
            strays = (voice.vectors - mean) * np.sqrt(voice.seconds)[:, None]
            scatter += strays.T @ strays
    scatter /= max(sum(len(voice.seconds) - 1 for voice in voices), 1)
    spreads = np.sqrt(scatter.diagonal()) if scatter.any() else means.std(axis=0)
    spreads = spreads.clip(spreads.mean() / 100 or 1)  # Bands above a low rate's limit hardly vary.
    within = _whitening(scatter / np.outer(spreads, spreads), WITHIN_BELIEF) / spreads[:, None]
    return (means - means.mean(axis=0)) @ within / (np.sqrt(np.trace(within.T @ scatter @ within)) or 1)


def directions_of(places: np.ndarray, cohort: np.ndarray, belief: float) -> np.ndarray:
    """From the middle of `cohort`, with the differences that many of those share played down."""
    shared = _normalise(cohort - (centre := cohort.mean(axis=0)))
    return _normalise((places - centre) @ _whitening(shared.T @ shared, belief)).astype(np.float32)


def _whitening(scatter: np.ndarray, belief: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(belief * variances / (variances.mean() or 1) + 1 - belief)


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
