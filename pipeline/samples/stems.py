"""The speech, the noise and the talker that add up to an input, before any distortion."""

import math

import numpy as np

from ...recipes.members import STEMS
from .mixing import FULL_SCALE, Mixture, peak_of

GAIN_DIGITS = 4


def stems_of(mixture: Mixture) -> dict[str, np.ndarray]:
    """In 16-bit steps, on the input's scale."""
    parts = mixture.parts
    assert parts
    silence = np.zeros(len(mixture.noisy), np.float32)
    speech, noise, talker = (silence if part is None else parts.gain * part for part in parts[:3])
    if parts.noise is None:  # All the rest, so that the sum is exact.
        speech, talker = np.rint(speech), np.rint(talker)
        noise = mixture.noisy - speech - talker
    return {
        name: stem.astype(np.float32, copy=False) for name, stem in zip(STEMS, (speech, noise, talker), strict=True)
    }


def stored_stems(mixture: Mixture) -> tuple[dict[str, np.ndarray], float]:
    """As 16-bit audio, and the gain that they needed for it: a stem can peak higher than the sum does."""
    stems = stems_of(mixture)
    peak = max(map(peak_of, stems.values()))
    gain = math.floor((FULL_SCALE - 1) / max(peak, FULL_SCALE - 1) * 10**GAIN_DIGITS) / 10**GAIN_DIGITS
    return {name: np.rint(gain * stem).astype(np.int16) for name, stem in stems.items()}, gain
