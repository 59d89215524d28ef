"""The one short-time spectrum from which the scan takes all that it measures of a stretch of audio."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

# Long enough for three periods of a deep voice, and a whole number of samples at every usual rate.
WINDOW_SECONDS = 0.04
BIN_HZ = 1 / WINDOW_SECONDS


def power_spectrum(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """(frames, bins) of float32, without DC. A frame's bins add up to its mean square, whatever the rate."""
    size = round(WINDOW_SECONDS * sample_rate)
    audio = (audio - audio.mean()).astype(np.float32, copy=False)
    if len(audio) < size:
        audio = np.pad(audio, (0, size - len(audio)))
    window = np.hanning(size + 1)[:-1]
    window *= np.sqrt(2 / (size * np.square(window).sum()))
    spectrum = fft.rfft(sliding_window_view(audio, size)[:: size // 2] * window.astype(np.float32))
    return np.square(spectrum.real) + np.square(spectrum.imag)
