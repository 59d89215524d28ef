"""Finds fingerprints that resemble each other, by sorting hashes of their parts.

Fingerprints are numbered as given. `groups` holds each one's group as a number, and must be sorted.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .fingerprints import BIN_BITS, HIGHEST_BIN, LOWEST_BIN, PEAK, RIPPLE, RIPPLE_SIZE, TICK_S

# An entry meets only this many others of its hash. Copies still form a chain, and the work stays linear.
BUCKET_REACH = 3
PAIRS_AT_ONCE = 1 << 14

# Peaks are hashed within bands, so that a band which a codec has ruined spoils no other.
BANDS = np.array_split(np.arange(HIGHEST_BIN - LOWEST_BIN), 3)
# The steps from a peak to the two that are hashed with it. Any one peak may come or go.
TRIPLES = ((1, 2), (1, 3), (2, 3))
TICKS_PER_STEP = 4
STEP_BITS = 8
CONTEXT = np.arange(-20, 21)
TOLERANCE_TICKS = 2
FEWEST_SHARED_PEAKS = 8

RIPPLE_HASHES = 18
# Resampling an RIR that starts at its peak cuts off the ringing before it, which can change its ripple by 0.4.
# Unrelated RIRs differ by 1 or more.
FURTHEST_RIPPLE = 0.5


class Match(NamedTuple):
    """Two fingerprints, and the time in each of a moment that they seem to share."""

    first: int
    second: int
    first_s: float
    second_s: float


def match_peaks(fingerprints: Sequence[bytes], groups: np.ndarray) -> list[Match]:
    """At most one match for a pair of fingerprints, the likeliest first."""
    peaks = np.frombuffer(b"".join(fingerprints), PEAK)
    ends = np.cumsum([len(fingerprint) // PEAK.itemsize for fingerprint in fingerprints])
    best = np.zeros((0, 5), np.int64)  # Two fingerprints, a peak of each, and the count of shared peaks.
    for hashes, anchors in _hash_triples(peaks):
        candidates = [best]
        owners = np.searchsorted(ends, anchors, side="right")
        for pairs in _collisions(hashes, groups[owners]):
            shared = _count_shared_peaks(peaks, anchors[pairs])
            candidates.append(np.column_stack([owners[pairs], anchors[pairs], shared])[shared >= FEWEST_SHARED_PEAKS])
        best = np.concatenate(candidates)
        best = best[np.argsort(-best[:, 4], kind="stable")]
        best = best[np.sort(np.unique(best[:, 0] * len(ends) + best[:, 1], return_index=True)[1])]

    def seconds(owner: int, peak: int) -> float:
        ticks = peaks[ends[owner - 1] if owner else 0 : peak + 1] >> BIN_BITS
        wraps = np.count_nonzero(ticks[1:] < ticks[:-1])
        return (int(ticks[-1]) + (int(wraps) << 32 - BIN_BITS)) * TICK_S

    return [Match(a, b, seconds(a, peak_a), seconds(b, peak_b)) for a, b, peak_a, peak_b, _ in best.tolist()]


def match_ripples(fingerprints: Sequence[bytes], groups: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of RIRs whose ripples are all but equal."""
    owners = np.flatnonzero([len(fingerprint) for fingerprint in fingerprints])
    ripples = np.frombuffer(b"".join(fingerprints), RIPPLE).reshape(-1, RIPPLE_SIZE)
    matches: set[tuple[int, int]] = set()
    for start in range(RIPPLE_HASHES):
        signs = ripples[:, start::RIPPLE_HASHES] > 0
        for pairs in _collisions(signs @ (1 << np.arange(signs.shape[1])), groups[owners]):
            first, second = ripples[pairs.T].astype(np.float32)
            close = np.linalg.norm(first - second, axis=1) <= FURTHEST_RIPPLE * np.linalg.norm(first, axis=1)
            matches.update(map(tuple, owners[pairs[close]].tolist()))
    return sorted(matches)


def _hash_triples(peaks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hashes that start in one bin at a time, with their first peaks in order: the index is never whole."""
    bins = peaks.astype(np.uint8)
    for band in BANDS:
        members = np.flatnonzero((bins >= band[0]) & (bins <= band[-1]))
        band_peaks, band_bins = peaks[members], bins[members[: -np.max(TRIPLES)]]
        for bin_ in band:
            starts = np.flatnonzero(band_bins == bin_)
            partners = band_peaks[starts + np.arange(1, np.max(TRIPLES) + 1)[:, None]]  # (steps, starts)
            ticks = (partners >> BIN_BITS) - (band_peaks[starts] >> BIN_BITS)
            # A triple that runs on into the next fingerprint means nothing, and matches only by chance.
            steps = (ticks + TICKS_PER_STEP // 2) // TICKS_PER_STEP % (1 << STEP_BITS)
            first, second = (steps << BIN_BITS | partners.astype(np.uint8))[np.transpose(TRIPLES) - 1]
            # Two peaks at one time come in either order.
            hashes = np.minimum(first, second) << STEP_BITS + BIN_BITS | np.maximum(first, second)
            yield hashes.T.ravel(), members[starts].repeat(len(TRIPLES))


def _collisions(hashes: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Batches (pairs, 2) of entries with equal hashes of up to 32 bits, in different groups."""
    packed = np.sort(hashes.astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64))
    hashes, order = packed >> np.uint64(32), packed.astype(np.uint32)
    # One entry stands for its group, so that a loop or a group's own copies cannot crowd a bucket.
    is_first = np.ones(len(order), bool)
    is_first[1:] = (hashes[1:] != hashes[:-1]) | (np.diff(groups[order]) != 0)
    hashes, order = hashes[is_first], order[is_first]
    for step in range(1, BUCKET_REACH + 1):
        equal = np.flatnonzero(hashes[step:] == hashes[:-step])
        for start in range(0, len(equal), PAIRS_AT_ONCE):
            yield order[equal[start : start + PAIRS_AT_ONCE, None] + np.array([0, step])]


def _count_shared_peaks(peaks: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each pair of peaks, how many of those around one recur around the other."""
    places = pairs[:, :, None] + CONTEXT
    around = peaks.take(places, mode="wrap")
    ticks = (around >> BIN_BITS) - (peaks[pairs][:, :, None] >> BIN_BITS)
    # With the bin above the tick, a peak and its twin are neighbours once sorted.
    keys = (around << 32 - BIN_BITS) + (ticks + (1 << 16))
    keys = np.sort(keys.reshape(len(pairs), -1), axis=1)
    return np.count_nonzero(np.diff(keys, axis=1) <= TOLERANCE_TICKS, axis=1)
