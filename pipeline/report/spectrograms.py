"""Spectrograms on one decibel scale, so that any two can be compared by eye."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

WINDOW_S, HOP_S = 0.032, 0.008
MOST_FRAMES = 2000  # A longer clip gets a longer hop, since no figure is wider.
RANGE_DB = 80.0
COLOUR_MAP = "magma"


def spectrogram_db(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """(frequencies, frames), in which a full-scale sine peaks at 0 dB."""
    half = round(WINDOW_S * sample_rate / 2)
    window = np.hanning(2 * half + 1)[:-1]
    hop = max(round(HOP_S * sample_rate), len(waveform) // MOST_FRAMES)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, half), len(window))[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * window)) / (window.sum() / 2)
    return 20 * np.log10(magnitudes.clip(1e-10)).T


def loudest_db(waveforms: list[np.ndarray], sample_rate: int) -> float:
    """A `top_db` that suits all of these."""
    return max(float(spectrogram_db(waveform, sample_rate).max()) for waveform in waveforms)


def draw_spectrogram(axes: Axes, waveform: np.ndarray, sample_rate: int, top_db: float = -10.0) -> AxesImage:
    """In seconds and kHz, coloured from `top_db` down by RANGE_DB. The result can be given to a colour bar."""
    return axes.imshow(
        spectrogram_db(waveform, sample_rate),
        cmap=COLOUR_MAP,
        vmin=top_db - RANGE_DB,
        vmax=top_db,
        origin="lower",
        aspect="auto",
        extent=(0, max(len(waveform), 1) / sample_rate, 0, sample_rate / 2000),
    )
