"""Scores of an estimate against its clean reference. Higher is better."""

import numpy as np


def si_sdr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    clean, estimate = (audio.astype(np.float64) - audio.mean() for audio in (clean, estimate))
    target = clean * (estimate @ clean) / (clean @ clean)
    return float(10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2)))
