"""Finds the speech in a speaker's group that is someone else's, from a speaker encoder's voiceprints."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from .voiceprints import Voice

# The bar lies this far along the way from the corpus's usual likeness of two people to that of one person's segments.
BAR_SHARE = 0.42
FEWEST_SEGMENTS, LARGEST_SAMPLE = 3, 256
# In spreads of the likeness of strangers. An encoder that tells people apart less well than this leaves nothing out.
LEAST_SEPARATION = 2.5
SEVERAL_PEOPLE_SHARE = 0.25

Rows = TypeVar("Rows", list[bytes], list[str], np.ndarray)


def find_other_voices(groups: Mapping[str, Sequence[bytes]], method: str) -> dict[str, np.ndarray]:
    """By group, whether each of its segments' voiceprints is unlike its main voice. An empty one is not."""
    flags = {group: np.zeros(len(segments), bool) for group, segments in groups.items()}
    embedded = {group: [data for data in segments if data] for group, segments in groups.items()}
    samples = [_vectors(_spread(embedded[name]), method) for name in _spread(sorted(filter(embedded.get, embedded)))]
    if len(samples) < 2:
        return flags
    centre = np.mean([rows.mean(axis=0) for rows in samples], axis=0)  # Some checkpoints give every voice much of it.
    if (bar := _choose_bar([rows - centre for rows in samples])) is not None:
        for group, segments in groups.items():
            if len(embedded[group]) >= FEWEST_SEGMENTS:
                vectors = _vectors(embedded[group], method) - centre
                flags[group][list(map(bool, segments))] = _unlike_main_voice(vectors, bar)
    return flags


def is_several_people(flags: np.ndarray) -> bool:
    """As against a stray file or two."""
    return bool(flags.sum() >= max(SEVERAL_PEOPLE_SHARE * len(flags), FEWEST_SEGMENTS))


def _spread(items: Rows) -> Rows:
    return items[:: -(-len(items) // LARGEST_SAMPLE) or 1]


def _vectors(segments: Sequence[bytes], method: str) -> np.ndarray:
    """The product of two is the mean cosine of their stretches, which does not depend on how many they have."""
    return np.stack([Voice.of([data], method).mean for data in segments]).astype(np.float32)


def _choose_bar(groups: Sequence[np.ndarray]) -> float | None:
    within_groups = [np.median((rows @ rows.T)[np.triu_indices(len(rows), 1)]) for rows in groups if len(rows) > 1]
    if not within_groups:
        return None
    few = [rows[: max(LARGEST_SAMPLE // len(groups), 4)] for rows in groups]
    owners, rows = np.repeat(np.arange(len(few)), list(map(len, few))), np.concatenate(few)
    low, other, high = np.quantile((rows @ rows.T)[owners[:, None] < owners], [0.16, 0.5, 0.84])
    gap = np.median(within_groups) - other
    return float(other + BAR_SHARE * gap) if gap > LEAST_SEPARATION * (high - low) / 2 else None


def _unlike_main_voice(segments: np.ndarray, bar: float) -> np.ndarray:
    """The main voice starts as the segment that is most like others, with them."""
    sample = _spread(segments)
    excess = (sample @ sample.T - bar).clip(0)
    np.fill_diagonal(excess, 0)
    seed = sample[excess.sum(axis=1).argmax()]
    likeness = segments @ seed
    for _ in range(3):
        is_like = likeness >= min(bar, likeness.max())
        # Only those well above the bar shape it, or a few segments of a similar person would draw in their others.
        is_main = likeness >= min((bar + np.median(likeness[is_like])) / 2, likeness.max())
        if is_main.sum() > 1:
            others = segments[is_main].sum(axis=0) - segments * is_main[:, None]
            likeness = (segments * others).sum(axis=1) / (is_main.sum() - is_main)
    return likeness < min(bar, likeness.max())
