"""How clean a stretch of speech is, from its samples and one spectrum."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .estimator import TINY, estimate
from .spectrum import BIN_HZ, power_spectrum

BANDWIDTH_RANGE_DB = 60
# Speech goes on fading above 8 kHz, so the floor that ends its band must fall too.
FADING_FROM_HZ, FADING_DB_PER_OCTAVE = 8000, 9
LEVEL_STEPS, PLATEAU_STEPS, LOWEST_PLATEAU_STEP = 50, 3, 33
# Loud vowels pile up a little under the peak too, so a plateau there must hold this share of the samples.
TOP_STEP, LOWER_PLATEAU_SHARE = 48, 0.001


class Measures(NamedTuple):
    """At the dataset's rate. A second talker and a room's echoes count as speech in the SNR."""

    bandwidth_hz: float
    clipped_share: float
    estimated_snr_db: float
    speech_share: float  # Of the audible time, so clean speech gives nearly 1 whatever its pauses.
    loudness_lufs: float
    dnsmos_sig: float | None = None
    dnsmos_bak: float | None = None
    dnsmos_ovrl: float | None = None
    # A stored clip of format 3 has neither of these.
    overlap_share: float | None = None
    c50_db: float | None = None


DNSMOS_MEASURES = tuple(name for name in Measures._fields if name.startswith("dnsmos"))
MEASURES = tuple(name for name in Measures._fields if name not in DNSMOS_MEASURES)


def measure(audio: np.ndarray, sample_rate: int) -> Measures:
    """Rounded, so that two machines' last bits seldom give two datasets."""
    audio = audio - audio.mean()
    peak = max(float(audio.max()), -float(audio.min()), TINY)
    audio /= peak
    power = power_spectrum(audio, sample_rate)
    estimates = estimate(power)
    return Measures(
        bandwidth_hz=min(_bandwidth_hz(power), sample_rate / 2),
        clipped_share=round(_clipped_share(audio), 5),
        estimated_snr_db=round(estimates.snr_db, 1),
        speech_share=round(estimates.speech_share, 3),
        loudness_lufs=round(_loudness_lufs(power) + 20 * float(np.log10(peak)), 1),
        overlap_share=round(estimates.overlap_share, 3),
        c50_db=round(estimates.c50_db, 1),
    )


def _bandwidth_hz(power: np.ndarray) -> float:
    mean = power.mean(axis=0)
    return float(np.flatnonzero(mean >= mean.max() * faintest_shares(len(mean)))[-1] * BIN_HZ)


@cache
def faintest_shares(num_bins: int) -> np.ndarray:
    """The share of the strongest bin's power from which each bin counts as part of the band."""
    octaves = np.log2(np.maximum(np.arange(num_bins) * BIN_HZ / FADING_FROM_HZ, 1))
    return 10 ** (-(BANDWIDTH_RANGE_DB + FADING_DB_PER_OCTAVE * octaves) / 10)


def _clipped_share(audio: np.ndarray) -> float:
    """The samples that pile up near either extreme. A resampler or a codec since may have rippled the flat tops."""
    piled = 0
    for side in (audio.compress(audio > 0.2), -audio.compress(audio < -0.2)):
        if len(side):
            counts = np.bincount((side * (LEVEL_STEPS / side.max())).astype(np.intp), minlength=LEVEL_STEPS + 1)
            sums = np.convolve(counts, np.ones(PLATEAU_STEPS, np.intp))[LOWEST_PLATEAU_STEP - 2 * PLATEAU_STEPS :]
            higher, lower = sums[2 * PLATEAU_STEPS :], sums[: -2 * PLATEAU_STEPS]
            is_top = np.arange(len(higher)) >= TOP_STEP - LOWEST_PLATEAU_STEP
            is_no_chance = higher - lower > 3 * np.sqrt(higher + lower)
            piled += (
                (higher - lower) * (is_no_chance & (is_top | (higher - lower > LOWER_PLATEAU_SHARE * len(audio))))
            ).max()
    return float(piled / len(audio))


def _loudness_lufs(power: np.ndarray) -> float:
    """As ITU-R BS.1770 has it, with its two filters as weights of the bins, and its relative gate alone."""
    squares = np.square(np.arange(power.shape[1]) * BIN_HZ)
    high_pass = np.square(squares / (squares + 38.1**2))
    shelf = (1 + 2.512 * np.square(squares / 1682**2)) / (1 + np.square(squares / 1682**2))
    frames = power @ (high_pass * shelf)
    blocks = np.convolve(frames, np.full(size := min(20, len(frames)), 1 / size), "valid")  # Of 400 ms.
    return float(10 * np.log10(blocks[blocks >= blocks.mean() / 10].mean() + TINY) - 0.691)
