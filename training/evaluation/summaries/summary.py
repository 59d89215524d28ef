"""From each file's scores to means over subsets, and to intervals for the differences between systems."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from ....common.seeding import generator
from ..inputs.clips import CLEAN_INPUT, NOISY, ScoredClip
from ..results import Difference, Mean, Score
from .breakdowns import break_down

RESAMPLES = 2000
INTERVAL_PERCENTILES = (2.5, 97.5)
# Each SNR goes to the nearest of -5, 0 and 5 dB.
SNR_BANDS_DB = {"snr=-5": (-np.inf, -2.5), "snr=0": (-2.5, 2.5), "snr=5+": (2.5, np.inf)}
LONG_SECONDS = 30
CLEAN_INPUTS = f"mixture={CLEAN_INPUT}"

# For each system, each seed's score of each clip.
Scores = Mapping[str, Sequence[Sequence[Score | None]]]


def find_subsets(clips: Sequence[ScoredClip]) -> dict[str, np.ndarray]:
    """A mask of the clips for `all`, and for each subset that has some."""
    masks = {"all": [True] * len(clips)}
    if len(splits := dict.fromkeys(clip.split for clip in clips)) > 1:
        masks |= {f"split={split}": [clip.split == split for clip in clips] for split in splits}
    for name, (lowest, highest) in SNR_BANDS_DB.items():
        # Stored SNRs are measured, so a mixture made at 2.5 dB can read 2.49.
        masks[name] = [clip.snr_db is not None and lowest <= round(clip.snr_db, 1) < highest for clip in clips]
    for language in sorted({clip.language for clip in clips if clip.language}):
        masks[f"language={language}"] = [clip.language == language for clip in clips]
    for answer, value in (("yes", True), ("no", False)):
        masks[f"reverb={answer}"] = [clip.is_reverberant is value for clip in clips]
    masks[f"over_{LONG_SECONDS}s"] = [clip.seconds > LONG_SECONDS for clip in clips]
    for column in clips[0].columns:
        masks |= break_down(column, [clip.columns[column] for clip in clips])
    # Doing nothing is perfect on a clean input, so a few would lift the mean SI-SDR of the input by whole decibels.
    is_apart = np.array([clip.mixture == CLEAN_INPUT for clip in clips]) & any(clip.mixture == NOISY for clip in clips)
    subsets = {name: np.array(mask) & ~is_apart for name, mask in masks.items()}
    if is_apart.any():
        subsets[CLEAN_INPUTS] = is_apart
    return {name: mask for name, mask in subsets.items() if mask.any()}


def scored_by_all(scores: Scores) -> np.ndarray:
    """The clips on which systems are compared. A system's own failure has a value, so it removes none."""
    seeds = [seed for of_system in scores.values() for seed in of_system]
    return np.all([[score is not None and score.value is not None for score in seed] for seed in seeds], axis=0)


def summarise(
    metric: str, scores: Scores, clips: Sequence[ScoredClip], subsets: Mapping[str, np.ndarray], seed: int
) -> tuple[list[Mean], list[Difference]]:
    compared, speakers = scored_by_all(scores), np.array([clip.speaker for clip in clips])
    values = {
        name: np.array([[s and s.value for s in of_seed] for of_seed in seeds], float) for name, seeds in scores.items()
    }
    # A weight is the length of the reference, so every system has the same.
    weights = np.array([score.weight if score else 0 for score in next(iter(scores.values()))[0]])
    file_rates = np.array([score.sample_rate if score else 0 for score in next(iter(scores.values()))[0]])
    means: list[Mean] = []
    differences: list[Difference] = []
    for subset, mask in subsets.items():
        if not (count := int((mask := mask & compared).sum())):
            means += (Mean(name, subset, metric, None, None, 0) for name in values)
            continue
        rates = tuple(np.unique(file_rates[mask]).tolist())
        by_file = {name: seeds[:, mask].mean(axis=0) for name, seeds in values.items()}
        resampled, num_speakers = _bootstrap(by_file, weights[mask], speakers[mask], seed), len(set(speakers[mask]))
        for name, seeds in values.items():
            by_seed = np.average(seeds[:, mask], axis=1, weights=weights[mask])
            std = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
            interval = _interval(resampled[name], num_speakers)
            means.append(Mean(name, subset, metric, float(by_seed.mean()), std, count, *interval, rates))
        for baseline, system in combinations(by_file, 2):
            difference = float(np.average(by_file[system] - by_file[baseline], weights=weights[mask]))
            interval = _interval(resampled[system] - resampled[baseline], num_speakers)
            differences.append(
                Difference(system, baseline, subset, metric, difference, *interval, count, num_speakers, rates)
            )
    return means, differences


def _bootstrap(
    by_file: Mapping[str, np.ndarray], weights: np.ndarray, speakers: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Each system's resampled means. It draws whole speakers, and the same ones for every system."""
    numbers = np.unique(speakers, return_inverse=True)[1]
    count = numbers.max() + 1
    draws = generator(seed, "bootstrap").multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)
    totals = draws @ np.bincount(numbers, weights)
    return {name: draws @ np.bincount(numbers, weights * values) / totals for name, values in by_file.items()}


def _interval(resampled: np.ndarray, num_speakers: int) -> tuple[float | None, float | None]:
    low, high = np.percentile(resampled, INTERVAL_PERCENTILES).tolist()
    return (low, high) if num_speakers > 1 else (None, None)
