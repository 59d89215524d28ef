"""Carries a room on above its own band, where its response would take the speech out of the input."""

import numpy as np
from scipy import fft

from ...recipes.reverberation import ARRIVAL_SECONDS

# The room gives way between these shares of its band, below where a resampler starts to weaken it.
CROSSOVER = (0.85, 0.95)
RINGING_SECONDS = 0.01
SEAM_HZ = 150  # Where two copies met abruptly, reflections would ring before the direct path.


def top_gains(size: int, sample_rate: int, band_hz: float) -> np.ndarray:
    """For each bin of a transform of this size: 0 within the room's band, and 1 above it."""
    start, end = (round(share * band_hz * size / sample_rate) for share in CROSSOVER)
    gains = np.ones(size // 2 + 1, np.float32)
    gains[:start], gains[start:end] = 0, np.sin(np.linspace(0, np.pi / 2, end - start)) ** 2
    return gains


def widen(rir: np.ndarray, delay: int, sample_rate: int, band_hz: float) -> tuple[np.ndarray, int]:
    """The RIR with reflections in its top band, but no direct path there, and its new delay.

    They are those of its highest octave, shifted up as often as needed, so they keep their times, level and decay.
    """
    margin, reach = round(RINGING_SECONDS * sample_rate), round(ARRIVAL_SECONDS * sample_rate)
    length, delay = len(rir) + 2 * margin, delay + margin
    padded = np.zeros((2, size := fft.next_fast_len(length, real=True)), rir.dtype)
    padded[:, margin : margin + len(rir)] = rir
    padded[1, : delay + 3 * reach] *= np.clip(np.arange(delay + 3 * reach) - delay - 2 * reach, 0, None) / reach
    (whole, reflections), gains = fft.rfft(padded, overwrite_x=True), top_gains(size, sample_rate, band_hz)
    start = round(CROSSOVER[0] * band_hz * size / sample_rate)
    octave = reflections[start // 2 : start]
    from_ends_hz = np.minimum(places := np.arange(len(octave), dtype=np.float32), places[::-1]) * (sample_rate / size)
    shifted = np.resize(octave * np.minimum(from_ends_hz / SEAM_HZ, 1), len(whole) - start)
    whole[start:] += gains[start:] * (shifted - whole[start:])
    return fft.irfft(whole, size, overwrite_x=True)[:length], delay
