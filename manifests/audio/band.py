"""The band that 16-bit audio holds, and the usual rates that hold a band."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from .measures import faintest_shares
from .spectrum import BIN_HZ, WINDOW_SECONDS

USUAL_RATES = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
STEP_BINS = 10
STEP_HZ = STEP_BINS * BIN_HZ
# One frame in three shows the band, at a sixth of the cost of a whole spectrogram.
HOP_FRAMES, FEWEST_FRAMES = 3, 16
ROUNDING_POWER = 1 / 12  # In each bin, of rounding to 16 bits.
ABOVE_ROUNDING = 4


def lowest_rate(band_hz: float, sample_rate: int) -> int:
    """The lowest usual rate that holds the band, or else `sample_rate`."""
    return next((rate for rate in USUAL_RATES if 2 * band_hz <= rate < sample_rate), sample_rate)


def sample_band(noisy: np.ndarray, clean: np.ndarray | None, sample_rate: int) -> float:
    """A sample's `band_hz`: that of its target, or of its input where it has no target or a silent one."""
    return (clean is not None and measure_band(clean, sample_rate)) or measure_band(noisy, sample_rate)


def measure_band(pcm: np.ndarray, sample_rate: int) -> float:
    """The highest frequency that it holds, rounded up to a step. 0 for silence."""
    for hop_frames in (HOP_FRAMES, 0.5):  # A lone click may lie between the frames.
        if band_hz := band_of(mean_power(frame_spectra(pcm, sample_rate, hop_frames)), sample_rate):
            return band_hz
    return sample_rate / 2 if np.ptp(pcm.astype(np.int32)) else 0.0  # It is mostly rounding, which is white.


def band_of(power: np.ndarray, sample_rate: int) -> float:
    """From the mean power in each bin. 0 if nothing stands out from the rounding."""
    held = np.flatnonzero(by_step(power) > by_step(faintest_power(power)))
    return min(float(held[-1] + 1) * STEP_HZ, sample_rate / 2) if len(held) else 0.0


def faintest_power(power: np.ndarray) -> np.ndarray:
    """What each bin needs to count as sound."""
    return np.maximum(power.max() * faintest_shares(len(power)), ABOVE_ROUNDING * ROUNDING_POWER)


def by_step(values: np.ndarray, bins: int = STEP_BINS) -> np.ndarray:
    return np.add.reduceat(values, np.arange(0, len(values), bins))


def frames_of(audio: np.ndarray, sample_rate: int, hop_frames: float = HOP_FRAMES) -> np.ndarray:
    size = round(WINDOW_SECONDS * sample_rate)
    if len(audio) < size:
        audio = np.pad(audio, (0, size - len(audio)), "reflect")
    hop = min(round(hop_frames * size), max(len(audio) // FEWEST_FRAMES, size // 2))
    return sliding_window_view(audio, size)[::hop]


def frame_spectra(pcm: np.ndarray, sample_rate: int, hop_frames: float = HOP_FRAMES) -> np.ndarray:
    """Complex (frames, bins), where white noise has its power in every bin. DC is left out."""
    frames = frames_of(pcm, sample_rate, hop_frames).astype(np.float32)
    frames *= _window(frames.shape[1])
    spectra = fft.rfft(frames, overwrite_x=True)[:, :-1]
    spectra[:, :3] = 0
    return spectra


def mean_power(spectra: np.ndarray) -> np.ndarray:
    return mean_product(spectra, spectra)


def mean_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In each bin, the real part of the two spectra's cross-spectrum."""
    sums = np.einsum("ij,ij->j", first.view(np.float32), second.view(np.float32))
    return (sums[::2] + sums[1::2]) / len(first)


@cache
def _window(size: int) -> np.ndarray:
    window = np.kaiser(size, 9.5)  # A Hann window would leak a loud band's edge into the step above it.
    return (window / np.linalg.norm(window)).astype(np.float32)
