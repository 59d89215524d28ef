"""The noise of a provided pair: its noisy side less its clean side, whatever gain and delay lie between them."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from .activity import frame_power
from .track import Track

# Raise it when a change here would give an unchanged pair another noise, so that cached fingerprints are not used.
VERSION = 2
FITTED_SECONDS, MOST_DELAY_SECONDS = 30, 0.1
# Any noise is a little like the speech. A gain that explains less of it than this (-25 dB) was fitted to that.
CHANCE_SHARE = 0.003
ROUNDING_POWER = 1e-9  # A pair without noise still leaves the last bits of its speech.
# What is left of speech that was filtered or reverberated follows the speech's level, as no noise does.
MOST_LEVEL_CORRELATION = 0.8
# Where the noise is louder than what is left, a filter of the speech still explains a share of their sum.
# That can miss a large hall under loud noise.
FRAME_SECONDS, ECHO_HOPS, MOST_SPEECH_SHARE, CHANCE_FRAMES = 0.032, 7, 0.05, 3


class PairFit(NamedTuple):
    """How the noisy side holds the clean one."""

    gain: float = 1.0
    delay: int = 0  # In samples.
    leaves_speech: bool = False  # Its noise can then be recognised, but not mixed.

    def noise(self, noisy: Track, clean: Track) -> Track:
        """As long as the pair, and silent at the end that a delay leaves without a clean side."""

        def read(start: int, stop: int) -> np.ndarray:
            noise = np.zeros(stop - start, np.float32)
            first, last = max(start, self.delay), min(stop, len(clean) + self.delay)
            if first < last:
                speech = np.float32(self.gain) * clean[first - self.delay : last - self.delay]
                noise[first - start : last - start] = noisy[first:last] - speech
            return noise

        return Track(read, len(clean))


def fit_pair(noisy: Track, clean: Track, sample_rate: int) -> PairFit | None:
    """None if the clean side does not subtract. The sides are of one length."""
    sides = (side[: FITTED_SECONDS * sample_rate].astype(float) for side in (noisy, clean))
    mixture, speech = (side - side.mean() for side in sides)
    reach = min(round(MOST_DELAY_SECONDS * sample_rate), len(speech) // 4)
    size, lags = fft.next_fast_len(len(speech) + reach, real=True), np.arange(-reach, reach + 1)
    correlation = fft.irfft(fft.rfft(mixture, size) * fft.rfft(speech, size).conj(), size)
    delay = int(lags[np.abs(correlation[lags]).argmax()])
    length = len(speech) - abs(delay)
    mixture, speech = mixture[max(delay, 0) :][:length], speech[max(-delay, 0) :][:length]
    gain = float(f"{correlation[delay] / max(speech @ speech, 1e-30):.6g}")
    noise = mixture - gain * speech
    if (gain - 1) ** 2 * (speech @ speech) <= CHANCE_SHARE * (noise @ noise):
        gain = 1.0
    if noise @ noise <= ROUNDING_POWER * length:
        return PairFit(gain, delay)
    levels = [np.sqrt(frame_power(side, sample_rate)[0]) for side in (noise, speech)]
    if all(level.std() > 0 for level in levels) and np.corrcoef(levels)[0, 1] > MOST_LEVEL_CORRELATION:
        return None
    return PairFit(gain, delay, _holds_filtered(noise, speech, sample_rate))


def _holds_filtered(noise: np.ndarray, speech: np.ndarray, sample_rate: int) -> bool:
    """By their coherence: the share of the noise that the best gain for each frequency explains, now or as an echo."""
    size = min(round(FRAME_SECONDS * sample_rate), len(noise))
    frames = (sliding_window_view(side.astype(np.float32), size)[:: size // 2] for side in (noise, speech))
    left, spoken = (fft.rfft(side * np.hanning(size).astype(np.float32)) for side in frames)
    power, spoken = np.square(np.abs(spoken)).sum(axis=0) + 1e-20, spoken.conj()
    # The delay is that of the strongest arrival, and others may come before it.
    shifts = range(-(reach := min(ECHO_HOPS, len(left) - 1)), reach + 1)
    products = (left[max(hops, 0) : len(left) + hops] * spoken[max(-hops, 0) : len(left) - hops] for hops in shifts)
    explained = max((np.square(np.abs(product.sum(axis=0))) / power).sum() for product in products)
    return bool(explained > (MOST_SPEECH_SHARE + CHANCE_FRAMES * size / len(noise)) * np.square(np.abs(left)).sum())
