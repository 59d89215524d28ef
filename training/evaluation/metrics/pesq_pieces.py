"""PESQ of a clip of any length: wide band at 16 kHz, and narrow band at 8 kHz.

The ITU's code has room for 50 utterances. Past that it overruns its arrays, and then crashes or returns a wrong value.
So a clip that might hold so many is scored in pieces.
"""

import numpy as np
from scipy import ndimage, signal

from ..measuring.sounds import RATE, Unscorable
from . import PesqColumn

# An utterance takes 0.4 s or more with its pause.
SAFE_SECONDS, MOST_SECONDS = 19, 60
# PESQ's own frames, and its shortest sound and longest bridged pause in those. Its shortest utterance is 50, padded.
FRAMES_PER_SECOND, SHORTEST_SOUND, LONGEST_PAUSE, SHORTEST_UTTERANCE = 250, 5, 50, 40
BAND_HZ, THRESHOLDS_DB = (300, 3400), np.arange(-40, 0)
# Short of 50, since the count here is not quite PESQ's.
MOST_UTTERANCES = 40


def pesq_score(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Pieces are cut by the reference alone, so all systems have the same. They count by their length."""
    values, lengths = [], []
    for piece in _pieces(clean, 0, len(clean), sample_rate):
        value = _pesq(clean[piece], estimate[piece], sample_rate)
        if value is not None or _pesq(clean[piece], clean[piece], sample_rate) is not None:
            values.append(PesqColumn.worst if value is None else value)
            lengths.append(piece.stop - piece.start)
    if not values:
        raise Unscorable("PESQ finds no speech")
    return float(np.average(values, weights=lengths))


def _pesq(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float | None:
    import pesq

    band = "wb" if sample_rate == RATE else "nb"
    try:
        return pesq.pesq(sample_rate, clean, estimate, band) if clean.any() and estimate.any() else None
    except pesq.BufferTooShortError:
        raise Unscorable("PESQ needs 0.25 s") from None
    except (pesq.NoUtterancesError, ValueError):
        return None


def _pieces(clean: np.ndarray, start: int, stop: int, sample_rate: int) -> list[slice]:
    if stop - start <= SAFE_SECONDS * sample_rate:
        return [slice(start, stop)]
    in_band = signal.sosfilt(signal.butter(2, BAND_HZ, "bandpass", fs=sample_rate, output="sos"), clean[start:stop])
    frame = sample_rate // FRAMES_PER_SECOND
    power = np.square(in_band[: len(in_band) // frame * frame]).reshape(-1, frame).mean(axis=1)
    if stop - start <= MOST_SECONDS * sample_rate and _most_utterances(power) <= MOST_UTTERANCES:
        return [slice(start, stop)]
    third = len(power) // 3
    pause = third + int(ndimage.uniform_filter1d(power, LONGEST_PAUSE)[third:-third].argmin())
    middle = start + pause * frame
    return _pieces(clean, start, middle, sample_rate) + _pieces(clean, middle, stop, sample_rate)


def _most_utterances(power: np.ndarray) -> int:
    """At whichever threshold PESQ might choose."""
    counts = []
    for threshold in power.max() * 10 ** (THRESHOLDS_DB / 10):
        sounds = ndimage.binary_opening(np.pad(power > threshold, LONGEST_PAUSE), np.ones(SHORTEST_SOUND))
        joined = ndimage.binary_closing(sounds, np.ones(LONGEST_PAUSE + 1))
        counts.append(ndimage.label(ndimage.binary_opening(joined, np.ones(SHORTEST_UTTERANCE)))[1])
    return max(counts)
