"""The short-time spectra from which the scan takes all that it measures of a stretch of audio."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

# Long enough for three periods of a deep voice, and a whole number of samples at every usual rate.
WINDOW_SECONDS = 0.04
BIN_HZ = 1 / WINDOW_SECONDS
# Larger batches leave the processor's cache, and their memory is faulted in anew for each.
BATCH_FRAMES = 128


def spectrogram(
    audio: np.ndarray, window: np.ndarray, hop: int, keep: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """What `keep` makes of the complex (frames, bins)."""
    frames = sliding_window_view(audio, len(window))[::hop]
    starts = range(0, len(frames), BATCH_FRAMES)
    return np.concatenate([keep(fft.rfft(frames[start : start + BATCH_FRAMES] * window)) for start in starts])


def power_spectrum(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """(frames, bins) of float32, without DC. A frame's bins add up to its mean square, whatever the rate."""
    size = round(WINDOW_SECONDS * sample_rate)
    audio = (audio - audio.mean()).astype(np.float32, copy=False)
    if len(audio) < size:
        audio = np.pad(audio, (0, size - len(audio)))
    return spectrogram(audio, _window(size), size // 2, _power)


def _power(spectrum: np.ndarray) -> np.ndarray:
    parts = spectrum.view(np.float32)
    np.square(parts, out=parts)
    return spectrum.real + spectrum.imag


@cache
def _window(size: int) -> np.ndarray:
    window = np.hanning(size + 1)[:-1]
    return (window * np.sqrt(2 / (size * np.square(window).sum()))).astype(np.float32)
