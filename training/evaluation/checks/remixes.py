"""Tells from an estimate's sound that its input had the same speech and noise at another SNR."""

import math

import numpy as np
from scipy import signal

from ....common.files import Location
from ..measuring.delays import COMPARED_SAMPLES, align
from ..measuring.sounds import Measured, read_with_reference

WINDOW = 512
NOISE_GAINS = 10 ** (np.array([*range(-40, -1, 2), *range(2, 41, 2)]) / 20)
# Another mixture must leave at most this share of the phase error that the input and the reference leave.
# The bar is lower for a noisier one, which no system imitates.
MOST_ERROR_SHARES = {"cleaner": 0.1, "noisier": 0.5}
LEAST_KEPT_GAIN = 0.85


def is_remixed(reference: Location, noisy_path: Location, path: Location, delay: float) -> Measured:
    """Filters and masks keep their input's phase, and with it the SNR at which its speech and noise were added."""
    clean, noisy, estimate = (
        audio[:COMPARED_SAMPLES].astype(float) for audio in read_with_reference(reference, noisy_path, path)
    )
    length = min(len(clean), len(noisy))
    noise = align(noisy[:length] - clean[:length], estimate, delay)[0]
    clean, estimate = align(clean[:length], estimate, delay)
    if len(clean) < WINDOW:
        return {"is_remixed": False}
    speech_bins, noise_bins, bins = (signal.stft(audio, nperseg=WINDOW)[2] for audio in (clean, noise, estimate))
    weighted = bins * np.abs(bins)
    total = np.abs(weighted).sum()

    def phase_error(noise_gain: float) -> float:
        mixture = speech_bins + noise_gain * noise_bins
        # A filter turns each frequency by an angle of its own.
        return total - np.abs((weighted * mixture.conj() / (np.abs(mixture) + 1e-30)).sum(axis=1)).sum()

    error, noise_gain = min((phase_error(gain), gain) for gain in NOISE_GAINS)
    share = MOST_ERROR_SHARES["noisier" if noise_gain > 1 else "cleaner"]
    if not error + 1e-9 * total < share * min(phase_error(0), phase_error(1)):
        return {"is_remixed": False}
    # A very good system that lets some noise through sounds like a cleaner mixture too. But it leaves the speech at
    # its level, and a build, which sets the level of the sum, would have raised it.
    speech_gain = np.linalg.lstsq(np.stack([clean, noise], axis=1), estimate)[0][0]
    raised = np.linalg.norm(clean + noise) / np.linalg.norm(clean + noise_gain * noise)
    keeps_level = LEAST_KEPT_GAIN <= speech_gain <= math.sqrt(max(float(raised), 1.002))
    return {"is_remixed": bool(noise_gain > 1 or not keeps_level)}
