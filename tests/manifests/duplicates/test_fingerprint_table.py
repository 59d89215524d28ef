"""Knowing a recording by its fingerprint alone."""

import numpy as np
import soxr

from noisemill.manifests.duplicates.fingerprint_table import (
    FingerprintRow,
    find_shared,
)
from noisemill.manifests.duplicates.fingerprints import fingerprint
from support import RATE, hiss, voice


def print_of(name, audio, rate=RATE):
    return FingerprintRow(str(name), "group", fingerprint(audio, rate, is_rir=False))


def test_copies_are_found_and_nothing_else():
    def ticking(seed):
        return np.tile(np.pad(hiss(0.02), (0, 2752)), 20) + 1e-4 * hiss(3.84, seed)

    recordings = [*(voice(4, seed) for seed in range(20)), *(hiss(4, seed) for seed in range(10)), ticking(1)]
    known = [print_of(*numbered) for numbered in enumerate(recordings)]
    others = [
        print_of(3, soxr.resample(-0.3 * recordings[3], RATE, 8000), 8000),
        print_of(25, recordings[25][7777:40000]),
        print_of("another clock", ticking(2)),
        print_of("silence", np.zeros(RATE)),
        *(print_of("new", make(4, seed)) for seed in range(50, 70) for make in (voice, hiss)),
    ]
    assert sorted((a.name, b.name) for a, b in find_shared(known, others, is_rir=False)) == [("25", "25"), ("3", "3")]
