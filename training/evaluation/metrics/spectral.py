"""Distances between spectra, as the URGENT challenge defines them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from ..results import RATE
from . import MultiRateMetric

FRAMES_AT_ONCE = 2048
EPSILON = 1e-8
LSD_WINDOW_MS, LSD_HOP_MS = 32, 16
MCD_WINDOW, MCD_HOP, MCD_POWER_FLOOR = 1024, 256, 1e-6  # The first two are in samples, whatever the rate.
MCD_ORDER_AND_WARPING = {
    8000: (13, 0.31),
    16000: (23, 0.42),
    22050: (34, 0.45),
    24000: (34, 0.46),
    32000: (36, 0.50),
    44100: (39, 0.53),
    48000: (39, 0.55),
}
MOST_NEWTON_STEPS, NEWTON_TOLERANCE = 100, 1e-6


class Lsd(MultiRateMetric):
    """The log-spectral distance, as URGENT defines it. It needs a reference, and digital silence in that counts against
    every system.
    """

    title, worst, higher_is_better, variant = "LSD", 40.0, False, "as URGENT defines it"

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        size, hop = (sample_rate * ms // 1000 for ms in (LSD_WINDOW_MS, LSD_HOP_MS))
        window, distances = signal.get_window("hann", size), []
        blocks = (frame_blocks(np.pad(audio, size // 2), size, hop) for audio in _at_one_level(clean, estimate))
        for frames in zip(*blocks, strict=True):
            wanted, estimated = (np.abs(fft.rfft(block * window)) for block in frames)
            log_ratios = np.log(np.square(wanted / (estimated + EPSILON)) + EPSILON)
            distances.append(np.sqrt(np.square(log_ratios).mean(axis=1)))
        return float(np.concatenate(distances).mean())


class Mcd(MultiRateMetric):
    """The mel-cepstral distortion in dB, as URGENT defines it, along the path of `fastdtw`. It needs a reference."""

    title, worst, higher_is_better, decimals = "MCD (dB)", 50.0, False, 2
    packages, variant = ("fastdtw",), "over mel-cepstra as URGENT defines them"
    sample_rates = tuple(MCD_ORDER_AND_WARPING)

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        from fastdtw import fastdtw

        if len(clean) < MCD_WINDOW:
            return np.nan
        wanted, estimated = (mel_cepstra(audio, sample_rate) for audio in _at_one_level(clean, estimate))
        total, path = fastdtw(wanted, estimated, dist=2)
        return float(10 / np.log(10) * np.sqrt(2) * total / len(path))


def mel_cepstra(audio: np.ndarray, sample_rate: int = RATE) -> np.ndarray:
    """(frames, order + 1), as SPTK's `mcep` defines them. Its Python package no longer imports."""
    window = np.hamming(MCD_WINDOW) / np.linalg.norm(np.hamming(MCD_WINDOW))
    powers = (np.square(np.abs(fft.rfft(frames * window))) for frames in frame_blocks(audio, MCD_WINDOW, MCD_HOP))
    return np.concatenate(
        [_fit_cepstra(power + MCD_POWER_FLOOR, *MCD_ORDER_AND_WARPING[sample_rate]) for power in powers]
    )


def _fit_cepstra(power: np.ndarray, order: int, warping: float) -> np.ndarray:
    """The c whose envelope, exp(2 sum of c[m] cos(m w)) over warped w, is nearest in Itakura-Saito distance.

    That is convex, so Newton's method finds it, from the least-squares fit of the logarithm.
    """
    plain, orders = np.linspace(0, np.pi, power.shape[1]), np.arange(order + 1)
    warped = plain + 2 * np.arctan2(warping * np.sin(plain), 1 - warping * np.cos(plain))
    cosines = np.cos(np.outer(warped, np.arange(2 * order + 1)))
    basis, weighted = 2 * cosines[:, orders], cosines.copy()
    weighted[[0, -1]] /= 2  # Every other bin stands for its mirror image too.
    cepstra = np.log(power) @ np.linalg.pinv(basis).T
    for _ in range(MOST_NEWTON_STEPS):
        moments = (power / np.exp(cepstra @ basis.T)) @ weighted
        curvature = moments[:, abs(orders[:, None] - orders)] + moments[:, orders[:, None] + orders]
        step = np.linalg.solve(curvature, (moments - weighted.sum(axis=0))[:, orders, None])[..., 0]
        cepstra += step
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    return cepstra


def _at_one_level(clean: np.ndarray, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the estimate at the gain that brings its waveform nearest to the reference."""
    clean, estimate = clean.astype(np.float64), estimate.astype(np.float64)
    return clean, estimate * (clean @ estimate) / (estimate @ estimate + EPSILON)


def frame_blocks(audio: np.ndarray, size: int, hop: int) -> list[np.ndarray]:
    frames = sliding_window_view(audio, size)[::hop]
    return [frames[start : start + FRAMES_AT_ONCE] for start in range(0, len(frames), FRAMES_AT_ONCE)]
