"""Fingerprints kept apart from their audio, so that a recording is known again where that audio is not at hand."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .fingerprint_index import TOLERANCE_TICKS, match_peaks, match_ripples
from .fingerprints import BIN_BITS, PEAK, TICK_S

# With no waveforms to correlate, a match must hold for this many of the peaks around it, and for this share of them.
COMPARED_PEAKS, FEWEST_PEAKS, LEAST_SHARE = 100, 12, 0.3
# Anything periodic matches at other lags too.
LEAD_OVER_RIVALS = 2


class FingerprintRow(NamedTuple):
    name: str  # Of the file or part.
    group: str
    fingerprint: bytes


def find_shared(
    known: Sequence[FingerprintRow], others: Sequence[FingerprintRow], is_rir: bool
) -> Iterator[tuple[FingerprintRow, FingerprintRow]]:
    """Pairs of a known recording and another that is a copy of it, in whole or in part."""
    known, others = ([row for row in side if row.fingerprint] for side in (known, others))
    if not (known and others):
        return
    prints = [*known, *others]
    fingerprints, sides = [row.fingerprint for row in prints], np.repeat([0, 1], [len(known), len(others)])
    if is_rir:
        pairs = match_ripples(fingerprints, sides)
    else:
        pairs = [
            (first, second)
            for first, second, first_s, second_s in match_peaks(fingerprints, sides)
            if _coincide(_peaks_around(fingerprints[first], first_s), _peaks_around(fingerprints[second], second_s))
        ]
    yield from ((prints[min(pair)], prints[max(pair)]) for pair in pairs)


def _peaks_around(fingerprint: bytes, moment_s: float) -> np.ndarray:
    """The nearest peaks, as (2, peaks): their ticks from that moment, and their bins."""
    peaks = np.frombuffer(fingerprint, PEAK).astype(np.int64)
    period = 1 << 32 - BIN_BITS
    ticks = ((peaks >> BIN_BITS) - round(moment_s / TICK_S) + period // 2) % period - period // 2
    return np.stack([ticks, peaks % (1 << BIN_BITS)])[:, np.argsort(np.abs(ticks))[:COMPARED_PEAKS]]


def _coincide(first: np.ndarray, second: np.ndarray) -> bool:
    start, end = max(first[0].min(), second[0].min()), min(first[0].max(), second[0].max())
    possible = max(np.count_nonzero((start <= ticks) & (ticks <= end)) for ticks, _ in (first, second))
    lags = (first[0][:, None] - second[0])[first[1][:, None] == second[1]]
    votes = np.count_nonzero(np.abs(lags[:, None] - lags) <= TOLERANCE_TICKS, axis=1)
    is_near = np.abs(lags) <= 4 * TOLERANCE_TICKS
    shared, rival = (votes[chosen].max(initial=0) for chosen in (is_near, ~is_near))
    return bool(shared >= max(FEWEST_PEAKS, LEAST_SHARE * possible, LEAD_OVER_RIVALS * rival))
