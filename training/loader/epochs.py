"""Plans an epoch from the samples' lengths alone: which make a batch, and which rank takes it."""

from dataclasses import dataclass

import numpy as np

# Samples are sorted by length within pools of this many batches: little padding, yet new batch mates each epoch.
POOL_BATCHES = 50


@dataclass(frozen=True)
class EpochPlan:
    """The same for any number of ranks. They take batches in turn, so what is consumed is always a prefix of `rows`."""

    rows: np.ndarray  # Each row of the index, once.
    bounds: np.ndarray  # Batch n is rows[bounds[n] : bounds[n + 1]].

    def head(self, batches: int) -> "EpochPlan":
        bounds = self.bounds[: batches + 1]
        return EpochPlan(self.rows[: bounds[-1]], bounds)

    def deal(self, start: int, world_size: int) -> np.ndarray:
        """The bounds of batches that cover rows[start:], and that are a multiple of `world_size` in number.

        The last batches are halved to make up the number. If no batch is left to cut, the last ones are empty.
        """
        bounds = np.concatenate([[start], self.bounds[self.bounds > start]])
        if not (lacking := -(len(bounds) - 1) % world_size):
            return bounds
        places = np.setdiff1d(np.arange(start, len(self.rows)), bounds, assume_unique=True)
        batch = np.searchsorted(self.bounds, places, side="right")
        # The ranking does not depend on `start`, so a resumed epoch is cut where the whole one would have been.
        from_middle = np.abs(places - (self.bounds[batch - 1] + self.bounds[batch]) // 2)
        cuts = places[np.lexsort((-places, from_middle))[:lacking]]
        return np.sort(np.concatenate([bounds, cuts, np.full(lacking - len(cuts), len(self.rows))]))


def plan_epoch(lengths: np.ndarray, capacity: float, most_rows: int | None, rng: np.random.Generator) -> EpochPlan:
    """`capacity` is a batch's padded size, in the unit of `lengths`. A longer row makes a batch of its own."""
    order = rng.permutation(len(lengths))
    most_rows = most_rows or len(lengths)
    pool_size = max(int(min(POOL_BATCHES * capacity / lengths.mean(), POOL_BATCHES * most_rows)), 1)
    starts = []
    for first in range(0, len(order), pool_size):
        pool = order[first : first + pool_size]
        pool[:] = pool[np.argsort(-lengths[pool], kind="stable")]
        start = first
        while start < first + len(pool):
            starts.append(start)
            start += min(max(int(capacity // lengths[order[start]]), 1), most_rows)
    shuffled = rng.permutation(len(starts))
    sizes = np.diff([*starts, len(order)])[shuffled]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    moves = np.repeat(np.array(starts)[shuffled] - bounds[:-1], sizes)
    return EpochPlan(order[np.arange(len(order)) + moves], bounds)
