"""What a recording keeps when it is copied: its spectrogram's peaks, or an RIR's spectral ripple.

There are 20 to 30 peaks a second, as individual in hiss as in speech. A pure tone or one brief sound has too few, and
an RIR's ripple changes if it is cut short within its decay.
"""

from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..audio.resampling import resample_blocks
from ..audio.spectrum import spectrogram
from ..audio.track import Samples, Track, pieces, spooled

# Datasets store fingerprints, and those of another version are not compared. So keep the method, or raise this.
VERSION = 2

# A copy may have been through 8 kHz, so only what lies well under 4 kHz counts.
RATE = 8000
WINDOW, HOP = 512, 128
HANN = np.hanning(WINDOW).astype(np.float32)
LOWEST_BIN, HIGHEST_BIN = 6, 228
# A peak is the largest value within this many frames (128 ms) and bins (220 Hz) either way.
REACH_FRAMES, REACH_BINS = 8, 14
# Each magnitude is first divided by the mean of this many around it, or a steep spectrum would have few peaks.
ENVELOPE_FRAMES, ENVELOPE_BINS = 63, 29
BLOCK_FRAMES = 1024
MARGIN_FRAMES = REACH_FRAMES + ENVELOPE_FRAMES // 2
FLOOR = 1e-5  # Of the largest sample: rounding makes no peaks.
TICKS_PER_FRAME = 4
TICK_S = HOP / TICKS_PER_FRAME / RATE
# A peak is its tick above its bin's eight bits. Ticks wrap after 18 hours, which differences survive.
PEAK = np.dtype("<u4")
BIN_BITS = 8

RIPPLE = np.dtype("<f2")
RIPPLE_SIZE = 432
RIPPLE_HZ = 200 + 7 * np.arange(RIPPLE_SIZE + 2)
# A bare impulse is flatter than this, and says nothing of a room.
FLATTEST_RIPPLE = 1e-3


def fingerprint(audio: Samples, sample_rate: int, is_rir: bool) -> bytes:
    """Empty if there is nothing to know the audio by."""
    if not any(piece.any() for piece in pieces(audio, sample_rate)):
        return b""
    if is_rir:
        return _ripple(audio[:], sample_rate).tobytes()
    blocks = resample_blocks((piece.astype(np.float32, copy=False) for piece in pieces(audio)), sample_rate, RATE)
    padding = [np.zeros(WINDOW // 2, np.float32)]
    with spooled(chain(padding, blocks, padding)) as track:
        return _peaks(track).tobytes()


def _peaks(audio: Track) -> np.ndarray:
    """In order of time."""
    largest = max(np.float32(1e-30), *(np.abs(piece).max() for piece in pieces(audio)))
    window = HANN / largest
    ticks, bins = [], []
    for start in range(0, (len(audio) - WINDOW) // HOP + 1, BLOCK_FRAMES):
        first = max(start - MARGIN_FRAMES, 0)
        block = audio[first * HOP : (start + BLOCK_FRAMES + MARGIN_FRAMES - 1) * HOP + WINDOW]
        magnitude = spectrogram(block, window, HOP, lambda spectrum: np.abs(spectrum[:, LOWEST_BIN:HIGHEST_BIN]))
        magnitude /= (
            _around(np.add, magnitude, ENVELOPE_FRAMES, ENVELOPE_BINS) / (ENVELOPE_FRAMES * ENVELOPE_BINS) + FLOOR
        )
        around = _around(np.maximum, magnitude, 2 * REACH_FRAMES + 1, 2 * REACH_BINS + 1)
        frame, bin_ = np.divmod(np.flatnonzero((magnitude == around) & (magnitude > 1)), magnitude.shape[1])
        inside = (frame >= max(start - first, 1)) & (frame < min(start - first + BLOCK_FRAMES, len(magnitude) - 1))
        frame, bin_ = frame[inside], bin_[inside]
        # A crop moves the frames, so a parabola finds the peak between them. A plateau has none.
        before, top, after = (np.log(magnitude[frame + step, bin_] + FLOOR) for step in (-1, 0, 1))
        curvature = 2 * top - before - after
        sharp = curvature > 0
        between = (after - before)[sharp] / (2 * curvature[sharp])
        ticks.append(np.rint((first + frame[sharp] + between) * TICKS_PER_FRAME).astype(np.int64))
        bins.append(bin_[sharp])
    return np.sort(np.concatenate(ticks) << BIN_BITS | np.concatenate(bins)).astype(PEAK)


def _around(combine: np.ufunc, values: np.ndarray, num_frames: int, num_bins: int) -> np.ndarray:
    """The sum or the maximum of the box around each value, as scipy.ndimage's filters give it in five times as long."""
    padded = np.pad(values, ((num_frames // 2,), (num_bins // 2,)), "symmetric")
    width = padded.shape[1]
    boxes = _runs(combine, _runs(combine, padded.ravel(), num_frames, width), num_bins, 1)
    return sliding_window_view(boxes, values.shape[1])[::width]


def _runs(combine: np.ufunc, values: np.ndarray, length: int, step: int) -> np.ndarray:
    """Combines each run of `length` values that lie `step` apart, from runs of half that length."""
    if length == 1:
        return values
    halves, shift = _runs(combine, values, length // 2, step), length // 2 * step
    runs = combine(halves[:-shift], halves[shift:])
    return combine(runs[:-step], values[2 * shift :], out=runs[:-step]) if length % 2 else runs


def _ripple(rir: np.ndarray, sample_rate: int) -> np.ndarray:
    """How each magnitude stands against its neighbours.

    Gain, sign and delay cancel. So does whatever is smooth in frequency, as a resampler and the direct path are.
    """
    # Summing the seconds gives the whole response's spectrum at each whole frequency.
    folded = np.pad(rir.astype(np.float64), (0, -len(rir) % sample_rate)).reshape(-1, sample_rate).sum(axis=0)
    magnitude = np.abs(fft.rfft(folded))[RIPPLE_HZ] + np.finfo(np.float64).tiny
    middle, sides = 2 * magnitude[1:-1], magnitude[:-2] + magnitude[2:]
    ripple = (middle - sides) / (middle + sides)
    return (ripple if ripple.std() >= FLATTEST_RIPPLE else ripple[:0]).astype(RIPPLE)
