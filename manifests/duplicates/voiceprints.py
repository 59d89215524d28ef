"""What a recording's spectrum says of its voice, in a few hundred bytes and with no weights."""

from functools import cache

import numpy as np
from scipy.fft import rfft

# Raise it when a change here would give unchanged audio another voiceprint, so that cached ones are not used.
VERSION = 1
FRAME_SECONDS, MOST_FRAMES = 0.032, 1000
NUM_BANDS, HIGHEST_HZ = 64, 7600


def voiceprint(audio: np.ndarray, sample_rate: int) -> bytes:
    """The mean and the spread of each band's log power, over the louder frames. Empty if there is too little."""
    length = round(FRAME_SECONDS * sample_rate)
    frames = audio[: len(audio) // length * length].reshape(-1, length)
    if len(frames) < 16:
        return b""
    frames = frames[:: -(-len(frames) // MOST_FRAMES)]
    frames = frames[np.argsort(frames.var(axis=1), kind="stable")[len(frames) // 2 :]]
    power = np.abs(rfft(frames * np.hanning(length).astype(np.float32))) ** 2
    bands = np.log(power @ _bands(length, sample_rate) + 1e-10)
    return np.concatenate([bands.mean(axis=0) - bands.mean(), bands.std(axis=0)]).astype("<f2").tobytes()


@cache
def _bands(length: int, sample_rate: int) -> np.ndarray:
    mels = np.log1p(np.fft.rfftfreq(length, 1 / sample_rate) / 700) / np.log1p(HIGHEST_HZ / 700) * (NUM_BANDS + 1)
    return (1 - np.abs(mels[:, None] - np.arange(1, NUM_BANDS + 1))).clip(0).astype(np.float32)
