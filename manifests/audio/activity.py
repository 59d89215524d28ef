"""Where a recording is loud and where it is not: pauses in speech, silences in noise."""

from collections.abc import Iterator

import numpy as np

from ...recipes.schema import SHORTEST_SECONDS
from .track import Samples, pieces

Span = tuple[int, int]  # [start, end), in samples

FRAME_SECONDS = 0.01
PIECE_FRAMES = 200
PAUSE_FRAMES = 15
# Power ratios to the loudest moment nearby (pause), or in the recording (the other two).
PAUSE_POWER = 10 ** (-30 / 10)
NO_SPEECH_POWER = 10 ** (-35 / 10)
NO_NOISE_POWER = 10 ** (-60 / 10)


def frame_power(audio: np.ndarray, sample_rate: int, frame_s: float = FRAME_SECONDS) -> tuple[np.ndarray, int]:
    """Each frame's power without DC, along the last axis, and the frame's length in samples."""
    *channels, length = audio.shape
    hop = min(round(frame_s * sample_rate), length)
    frames = np.ascontiguousarray(audio[..., : length // hop * hop]).reshape(*channels, -1, hop)
    return frames.var(axis=-1).astype(np.float64), hop


def powers_by_piece(audio: Samples, sample_rate: int) -> Iterator[np.ndarray]:
    """`frame_power` of one channel of any length."""
    hop = min(round(FRAME_SECONDS * sample_rate), len(audio))
    return (frame_power(piece, sample_rate)[0] for piece in pieces(audio, PIECE_FRAMES * hop) if len(piece) >= hop)


def _power_curve(audio: Samples, sample_rate: int) -> tuple[np.ndarray, int]:
    return np.concatenate([*powers_by_piece(audio, sample_rate)]), min(round(FRAME_SECONDS * sample_rate), len(audio))


def cut_at_pauses(audio: Samples, sample_rate: int, shortest: int, longest: int) -> list[Span]:
    """Spans of `shortest` to `longest` samples, in order, that cover the speech. Those without any are left out."""
    if len(audio) <= longest:
        return [(0, len(audio))]
    power, hop = _power_curve(audio, sample_rate)
    smooth = np.convolve(power, np.full(PAUSE_FRAMES, 1 / PAUSE_FRAMES))[PAUSE_FRAMES // 2 :][: len(power)]
    spans, start = [], 0
    while len(audio) - start > longest:
        # Leave enough for one more span. Where the limits do not allow that, the remainder is lost.
        latest = min(start + longest, len(audio) - shortest)
        if latest < start + shortest:
            latest = start + longest
        first, last = -(-(start + shortest) // hop), latest // hop
        window = smooth[first : last + 1]
        end = (first + _best_pause(window)) * hop if len(window) else latest
        spans.append((start, end))
        start = end
    if len(audio) - start >= shortest:
        spans.append((start, len(audio)))
    threshold = NO_SPEECH_POWER * smooth.max()
    return [(start, end) for start, end in spans if _has_speech(power[-(-start // hop) : end // hop], threshold)]


def _has_speech(power: np.ndarray, threshold: float) -> bool:
    """A click or the tail of a word is not enough: mixing would raise the room tone around it to speech level."""
    return int(np.count_nonzero(power > threshold)) >= min(PAUSE_FRAMES, len(power) / 2)


def _best_pause(power: np.ndarray) -> int:
    """The quietest frame of the later half if that is a pause, so that spans stay long; else the quietest of all."""
    half = len(power) // 2
    late = half + int(power[half:].argmin())
    return late if power[late] <= max(PAUSE_POWER * power.max(), 2 * power.min()) else int(power.argmin())


def find_silences(audio: Samples, sample_rate: int) -> list[Span]:
    """The silent spans of a noise that are long enough to matter to the shortest sample."""
    power, hop = _power_curve(audio, sample_rate)
    silent = power <= NO_NOISE_POWER * power.max()
    edges = np.flatnonzero(np.diff(silent, prepend=False, append=False)).reshape(-1, 2) * hop
    return [(int(start), int(end)) for start, end in edges if end - start >= SHORTEST_SECONDS / 2 * sample_rate]
