"""What a recording's spectrum says of its voice, in under a kilobyte and with no weights."""

from functools import cache

import numpy as np

from ..audio.spectrum import BIN_HZ, power_spectrum
from ..audio.track import Samples

# Raise it when a change here would give unchanged audio another voiceprint, so that cached ones are not used.
VERSION = 2
NUM_BANDS, HIGHEST_HZ = 64, 7600
SHORTEST_PIECE_SECONDS, HALVED_FROM_SECONDS, LONGEST_PIECE_SECONDS = 0.5, 4, 10
EMBEDDED_SECONDS = 3
LOUD_SHARE = 0.6
FLOOR_POWER = 1e-9  # Over that of a loud frame, so that the recording's level does not matter.
PIECE = np.dtype([("seconds", "<f2"), ("vector", "<f2", 3 * NUM_BANDS)])


def pieces_of(num_samples: int, sample_rate: int) -> list[slice]:
    """The middle of each half of a recording, so that a speaker of one file also shows how a voice varies."""
    if num_samples < SHORTEST_PIECE_SECONDS * sample_rate:
        return []
    count = 2 if num_samples >= HALVED_FROM_SECONDS * sample_rate else 1
    share = num_samples // count
    length = min(share, LONGEST_PIECE_SECONDS * sample_rate)
    return [slice(start, start + length) for start in range((share - length) // 2, count * share, share)]


def voiceprint(audio: Samples, sample_rate: int) -> bytes:
    """A `PIECE` for each piece that has any sound."""
    pieces = []
    for piece in pieces_of(len(audio), sample_rate):
        power = power_spectrum(audio[piece], sample_rate)
        if (vector := _timbre(power @ _mel_bands(power.shape[1]))) is not None:
            pieces.append(((piece.stop - piece.start) / sample_rate, vector))
    return np.array(pieces, PIECE).tobytes()


def _timbre(bands: np.ndarray) -> np.ndarray | None:
    """Over the louder frames: the mean and the spread of each band's log power, and its mean share of the power."""
    bands = bands[bands.sum(axis=1) > 0]
    if not len(bands):
        return None
    totals = bands.sum(axis=1, keepdims=True)
    logs = np.log(bands / np.sort(totals, axis=0)[len(totals) // 2 :].mean() + FLOOR_POWER)
    loud = np.argsort(logs.mean(axis=1), kind="stable")[int(len(logs) * (1 - LOUD_SHARE)) :]
    logs, shares = logs[loud], (bands / totals)[loud].mean(axis=0)
    return np.concatenate([logs.mean(axis=0) - logs.mean(), logs.std(axis=0), np.log(shares + FLOOR_POWER)])


@cache
def _mel_bands(num_bins: int) -> np.ndarray:
    """(bins, bands) of triangles."""
    mels = np.log1p(np.arange(num_bins) * BIN_HZ / 700) / np.log1p(HIGHEST_HZ / 700) * (NUM_BANDS + 1)
    return (1 - np.abs(mels[:, None] - np.arange(1, NUM_BANDS + 1))).clip(0).astype(np.float32)


def loudest_pieces(audio: Samples, sample_rate: int, most: int) -> list[np.ndarray]:
    """What an encoder hears of a segment: the fullest seconds of each of its shares, at one level, as 16-bit audio."""
    length, pieces = EMBEDDED_SECONDS * sample_rate, []
    for share in np.array_split(audio - audio.mean(), min(most, max(len(audio) // length, 1))):
        if len(share) > length:
            sums = np.cumsum(np.sqrt(np.abs(share)), dtype=np.float64)  # The root, so that a click counts for little.
            share = share[(start := np.argmax(sums[length:] - sums[:-length]) + 1) : start + length]
        if len(share) >= SHORTEST_PIECE_SECONDS * sample_rate and (peak := np.abs(share).max()):
            pieces.append(np.round(share / peak * 2**14).astype("<i2"))
    return pieces
