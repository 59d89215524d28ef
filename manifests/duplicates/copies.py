"""Finds the clips that hold one recording under different groups.

Fingerprints propose a match. One false join can chain many groups, so the waveforms must then correlate. That misses
a copy whose waveform was not kept: a vocoder's, and at times Opus at 6 kbit/s.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import fft
from scipy.cluster.hierarchy import DisjointSet

from ..clips import Clip
from .fingerprint_index import Match, match_peaks, match_ripples

# Raise it when `sound_the_same` would answer otherwise, so that cached answers are not used.
VERSION = 1
COMPARED_S = 3.0
# Less overlap than this counts only if it is nearly all of both clips.
SHORTEST_OVERLAP_S = 1.0
NEARLY_ALL = 0.8
BAND_HZ = (150, 3400)
TAPERED_SHARE = 0.1  # At each end.
LAG_RATE = 16000
LAG_ERROR_S = 0.03
# Anything periodic matches at other lags too: those between these two distances from the best.
RIVAL_LAGS_S = (0.003, 0.25)
WHITENING_FLOOR = 1e-4
LEAST_CORRELATION = 0.6  # Files that share only a faint background stay under it.
LEAST_WHITENED_CORRELATION = 0.2
LEAD_OVER_RIVALS = 2.0

Moment = tuple[Clip, float, Clip, float]  # Two clips, and the time in each at which their fingerprints match.
Compare = Callable[[Sequence[Moment]], list[bool]]  # Gives `sound_the_same` of each.


def find_copies(
    clips: Sequence[Clip],
    fingerprints: Sequence[bytes],
    is_rir: bool,
    compare: Compare,
    originals: Mapping[int, int] = {},
) -> list[tuple[int, int]]:
    """Sorted pairs of indices: just enough to connect the groups that share a recording.

    `originals` names the clips that are known to be identical to another, and so need no comparing.
    """
    joined = DisjointSet(clip.group for clip in clips)
    pairs = []

    def join(first: int, second: int) -> None:
        if joined.merge(clips[first].group, clips[second].group):
            pairs.append((min(first, second), max(first, second)))

    for copy, original in originals.items():
        joined.merge(clips[copy].group, clips[original].group)
    distinct = sorted((n for n in range(len(clips)) if n not in originals), key=lambda index: clips[index].group)
    groups = np.unique([clips[index].group for index in distinct], return_inverse=True)[1]
    distinct_prints = [fingerprints[index] for index in distinct]

    if is_rir:
        for first, second in match_ripples(distinct_prints, groups):
            join(distinct[first], distinct[second])
        return sorted(pairs)

    matches = [
        match._replace(first=distinct[match.first], second=distinct[match.second])
        for match in match_peaks(distinct_prints, groups)
    ]
    # Most matches are true and many are redundant, so the first round decodes only what would connect the groups.
    hoped = DisjointSet(joined)
    rounds: tuple[list[Match], list[Match]] = ([], [])
    for match in matches:
        rounds[not hoped.merge(joined[clips[match.first].group], joined[clips[match.second].group])].append(match)
    for waiting in rounds:
        due = [match for match in waiting if not joined.connected(clips[match.first].group, clips[match.second].group)]
        moments = [(clips[match.first], match.first_s, clips[match.second], match.second_s) for match in due]
        for match, same in zip(due, compare(moments), strict=True):
            if same:
                join(match.first, match.second)
    return sorted(pairs)


def sound_the_same(moment: Moment) -> bool:
    """Whether two clips have one waveform around a time in each."""
    first, first_s, second, second_s = moment
    rate = first.sample_rate
    shift = round((second_s - first_s) * rate)
    start, end = max(0, -shift), min(first.num_samples, second.num_samples - shift)
    if end - start < min(SHORTEST_OVERLAP_S * rate, NEARLY_ALL * max(first.num_samples, second.num_samples)):
        return False
    length = min(end - start, round(COMPARED_S * rate))
    start = min(max(start, round(first_s * rate) - length // 2), end - length)
    plain, whitened, rival = _correlate(first.read(start, length), second.read(start + shift, length), rate)
    return plain >= LEAST_CORRELATION and whitened >= max(LEAST_WHITENED_CORRELATION, LEAD_OVER_RIVALS * rival)


def _correlate(first: np.ndarray, second: np.ndarray, rate: int) -> tuple[float, float, float]:
    """The plain and the whitened correlation at the best lag, and the best whitened one at a rival lag.

    Whitening gives a hum or a tone no more say than the few frequencies that it occupies.
    """
    span_s = int(COMPARED_S + 1)
    spectra = fft.rfft(np.stack([first, second]) * _tukey(len(first)), span_s * rate)[:, : span_s * BAND_HZ[1]]
    spectra[:, : span_s * BAND_HZ[0]] = 0
    magnitudes = np.abs(spectra)
    if not magnitudes.any(axis=1).all():
        return 0.0, 0.0, 0.0

    def by_lag(pair: np.ndarray) -> np.ndarray:
        correlation = fft.irfft(pair[0].conj() * pair[1], span_s * LAG_RATE, norm="forward")
        return np.abs(correlation) / (2 * np.linalg.norm(pair, axis=1).prod())

    plain = by_lag(spectra)
    whitened = by_lag(spectra / (magnitudes + WHITENING_FLOOR * magnitudes.max(axis=1, keepdims=True)))
    lags_s = fft.fftfreq(len(plain), 1 / span_s)
    best = np.argmax(whitened * (np.abs(lags_s) <= LAG_ERROR_S))
    distance_s = np.abs(lags_s - lags_s[best])
    near = distance_s < RIVAL_LAGS_S[0]
    return (
        float(plain[near].max()),
        float(whitened[best]),
        float(whitened[~near & (distance_s < RIVAL_LAGS_S[1])].max()),
    )


def _tukey(length: int) -> np.ndarray:
    """Importing scipy.signal for it would cost each worker more than its comparisons."""
    position = np.linspace(0, 1, length)
    return np.sin(np.pi / 2 * np.minimum(np.minimum(position, 1 - position) / TAPERED_SHARE, 1)) ** 2
