"""Voiceprints: what a recording's spectrum says of its voice with no weights, or what a speaker encoder says."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from ..audio.spectrum import BIN_HZ, power_spectrum
from ..audio.track import Samples

# Raise it when a change here would give unchanged audio another voiceprint, so that cached ones are not used.
VERSION, STRETCH_VERSION = 2, 1
SPECTRUM = f"spectrum-{VERSION}"  # The method that needs no weights.
NUM_BANDS, HIGHEST_HZ = 64, 7600
SHORTEST_PIECE_SECONDS, HALVED_FROM_SECONDS, LONGEST_PIECE_SECONDS = 0.5, 4, 10
STRETCH_SECONDS, FEWEST_STRETCHES = 3, 3  # An encoder hears one of each segment, or more to reach these of a speaker.
# It hears some again as by telephone. That shows what a narrow band does to a voice, which is then played down.
NARROW_STRETCHES, TELEPHONE_HZ = 2, (300, 3400)
LOUD_SHARE = 0.6
FLOOR_POWER = 1e-9  # Over that of a loud frame, so that the recording's level does not matter.


@cache
def _piece(width: int) -> np.dtype:
    return np.dtype([("seconds", "<f2"), ("vector", "<f2", width)])


PIECE = _piece(3 * NUM_BANDS)


class Stretch(NamedTuple):
    number: int  # Among the segment's `stretches_to_embed`.
    is_narrow: bool


class Voice(NamedTuple):
    """Pieces of one speaker's speech."""

    seconds: np.ndarray  # (pieces,)
    vectors: np.ndarray  # (pieces, width)

    @classmethod
    def of(cls, voiceprints: Iterable[bytes], method: str) -> Self:
        piece = PIECE if is_weight_free(method) else _piece(int(method.rpartition("/")[2]))
        pieces = np.frombuffer(b"".join(voiceprints), piece)
        return cls(pieces["seconds"].astype(np.float64), pieces["vector"])

    @property
    def mean(self) -> np.ndarray:
        return self.seconds @ self.vectors / self.seconds.sum()


def encoder_method(encoder: str, fingerprint: str, width: int) -> str:
    return f"{encoder}-{STRETCH_VERSION}/{fingerprint}/{width}"


def is_weight_free(method: str) -> bool:
    return "/" not in method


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


def count_stretches(num_samples: int, sample_rate: int) -> int:
    if num_samples < SHORTEST_PIECE_SECONDS * sample_rate:
        return 0
    return max(num_samples // (STRETCH_SECONDS * sample_rate), 1)


def stretches_to_embed(audio: np.ndarray, sample_rate: int) -> list[np.ndarray]:
    """What an encoder hears of a segment, the fullest first, as 16-bit audio at one level.

    A short segment is repeated, so that all have one length and none is padded to suit its batch.
    """
    length, stretches = STRETCH_SECONDS * sample_rate, []
    for share in np.array_split(audio - audio.mean(), count_stretches(len(audio), sample_rate)):
        share = np.resize(share, max(len(share), length))
        sums = np.cumsum(np.sqrt(np.abs(np.append(0, share))))  # The root, so that a click counts for little.
        start = (fullness := sums[length:] - sums[:-length]).argmax()
        stretches.append((fullness[start], _as_pcm(share[start : start + length])))
    return [stretch for _, stretch in sorted(stretches, key=lambda entry: -entry[0])]


def narrowed(stretch: np.ndarray, sample_rate: int) -> np.ndarray:
    from scipy.signal import butter, sosfilt  # Slow to import, and a scan does without it.

    return _as_pcm(sosfilt(butter(8, TELEPHONE_HZ, "bandpass", fs=sample_rate, output="sos"), stretch))


def _as_pcm(audio: np.ndarray) -> np.ndarray:
    return np.round(audio / (np.abs(audio).max() or 1) * 2**14).astype("<i2")


def stretches_wanted(num_segments: int, with_narrow: bool) -> list[list[Stretch]]:
    """Of each of a speaker's segments, if it is long enough. No list grows as the speaker gains segments."""
    wide = [Stretch(number, False) for number in range(-(-FEWEST_STRETCHES // num_segments))]
    narrow = [Stretch(number, True) for number in range(-(-NARROW_STRETCHES // num_segments) * with_narrow)]
    return [wide + narrow if position < NARROW_STRETCHES else wide for position in range(num_segments)]


def embedded_piece(segment_s: float, embedding: np.ndarray) -> bytes:
    direction = embedding / (np.linalg.norm(embedding) or 1)
    return np.array([(min(segment_s, STRETCH_SECONDS), direction)], _piece(len(direction))).tobytes()
