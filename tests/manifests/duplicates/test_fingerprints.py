"""Released datasets hold fingerprints, which new ones of the same audio must match."""

import base64

import numpy as np
import pytest
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from noisemill.manifests.duplicates.fingerprint_table import FingerprintRow, find_shared
from noisemill.manifests.duplicates.fingerprints import PEAK, VERSION, fingerprint
from support import hiss, voice

RELEASED_VERSION = 2
RELEASED = base64.b64decode(
    "eAkAAEsKAAAvFQAAjh0AABclAACiKgAAdiwAAF4yAAC0QgAAzUQAAAVGAAArUAAAeVUAADxaAACgZgAAwGYAABttAABLcAAA13MAALF3AAAsggAA"
    "PIYAAMeKAABpkQAAS5oAAI2fAAAPqAAAfKgAAKy8AACEzAAAOdIAAEjUAAAq1wAAXNoAAG7cAACc3AAA090AAAbsAACB/AAAcQcBAKsHAQA1CAEA"
    "vBEBAJcTAQBQHAEA0hwBAF8kAQAQQQEAIkgBAIBJAQDXVgEAUlgBAL5ZAQA3YQEAnWkBABtvAQBxhAEAuoUBAAWKAQCblAEAH5YBAISYAQDRpQEA"
    "V6kBAAGzAQAevgEAh8kBALfRAQBG0gEAdNgBAA/dAQA03QEAZN8BANTgAQCa6AEAAPsBAMH8AQBD/gEAawUCAK8YAgB/GwIAwyUCACooAgDdMwIA"
    "TDUCAHNAAgBbRQIAx0wCAKxbAgBcZwIAKnwCAEt9AgAIfwIA24oCAJmQAgDApgIAfq0CANS0AgAhuQIACscCADnRAgBZ0wIAt9wCAJbqAgA="
)


def plain_peaks(audio, rate):
    """The released method, on the whole recording at once and with SciPy's filters."""
    audio = np.pad(soxr.resample(audio.astype(np.float32), rate, 8000), 256)
    frames = sliding_window_view(audio, 512)[::128] * (np.hanning(512).astype(np.float32) / np.abs(audio).max())
    magnitude = np.abs(fft.rfft(frames))[:, 6:228]
    magnitude /= ndimage.uniform_filter(magnitude, (63, 29)) + 1e-5
    frame, bin_ = np.nonzero(((magnitude == ndimage.maximum_filter(magnitude, (17, 29))) & (magnitude > 1))[1:-1])
    before, top, after = (np.log(magnitude[frame + step, bin_] + 1e-5) for step in range(3))
    ticks = np.rint(4 * (frame + 1 + (after - before) / (2 * (2 * top - before - after))))
    return set((ticks.astype(np.int64) << 8 | bin_).tolist())


def test_a_released_fingerprint_is_known_again():
    audio = 0.1 * np.random.RandomState(0).standard_normal(48000)  # NumPy keeps this generator's values.
    released, new = (FingerprintRow("a", "a", peaks) for peaks in (RELEASED, fingerprint(audio, 16000, is_rir=False)))
    assert (VERSION, new) == (RELEASED_VERSION, released)
    crop = FingerprintRow("b", "b", fingerprint(-0.5 * audio[4321:], 16000, is_rir=False))
    assert list(find_shared([released], [crop], is_rir=False)) == [(released, crop)]


@pytest.mark.parametrize("make", [voice, hiss])
@pytest.mark.parametrize(("seconds", "rate"), [(0.2, 16000), (16.4, 8000), (70, 16000), (35, 44100)])
def test_peaks_taken_in_pieces_are_those_of_the_released_method(make, seconds, rate):
    audio = make(seconds, rate=rate)
    peaks, expected = np.frombuffer(fingerprint(audio, rate, is_rir=False), PEAK).tolist(), plain_peaks(audio, rate)
    assert len(expected) > 10 * seconds
    assert len(expected ^ set(peaks)) <= len(expected) / 500  # Sums in another order may round a peak the other way.
    assert peaks == sorted(set(peaks))
