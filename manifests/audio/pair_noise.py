"""The noise of a provided pair: its noisy side less its clean side, whatever gain and delay lie between them."""

import numpy as np
from scipy import fft

from .activity import frame_power
from .track import Track

# Raise it when a change here would give an unchanged pair another noise, so that cached fingerprints are not used.
VERSION = 1
FITTED_SECONDS, MOST_DELAY_SECONDS = 30, 0.1
# What is left of speech that was filtered or reverberated follows the speech's level, as no noise does.
MOST_LEVEL_CORRELATION = 0.8


def noise_of_pair(noisy: Track, clean: Track, sample_rate: int) -> Track | None:
    """None if the clean side does not subtract."""
    mixture, speech = (side[: min(len(clean), FITTED_SECONDS * sample_rate)].astype(float) for side in (noisy, clean))
    reach = min(round(MOST_DELAY_SECONDS * sample_rate), len(speech) // 4)
    size, lags = fft.next_fast_len(len(speech) + reach, real=True), np.arange(-reach, reach + 1)
    correlation = fft.irfft(fft.rfft(mixture, size) * fft.rfft(speech, size).conj(), size)
    lag = int(lags[np.abs(correlation[lags]).argmax()])
    gain = np.float32(correlation[lag] / max(speech @ speech, 1e-30))
    noisy, clean = noisy.stretch(max(lag, 0), None), clean.stretch(max(-lag, 0), None)
    noise = Track(lambda start, stop: noisy[start:stop] - gain * clean[start:stop], min(len(noisy), len(clean)))
    levels = [np.sqrt(frame_power(side[: len(speech) - abs(lag)], sample_rate)[0]) for side in (noise, clean)]
    is_varied = all(level.std() > 0 for level in levels)
    return None if is_varied and np.corrcoef(levels)[0, 1] > MOST_LEVEL_CORRELATION else noise
