"""Plans an epoch from the samples' lengths alone: which make a batch, and which rank takes it."""

from dataclasses import dataclass

import numpy as np

# Samples are sorted by length within pools of this many batches: little padding, yet new batch mates each epoch.
POOL_BATCHES = 50
POOL_GROWTH = 1.25


@dataclass(frozen=True)
class EpochPlan:
    """Ranks take batches in turn, so what is consumed is always a prefix of `rows`."""

    rows: np.ndarray  # Each of the epoch's samples, once.
    bounds: np.ndarray  # Batch n is rows[bounds[n] : bounds[n + 1]].
    pools: np.ndarray  # The pool that each of `rows` was sorted in.

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def head(self, batches: int) -> "EpochPlan":
        bounds = self.bounds[: batches + 1]
        return EpochPlan(self.rows[: bounds[-1]], bounds, self.pools[: bounds[-1]])

    def bounds_for_ranks(self, start: int, world_size: int) -> np.ndarray:
        """The bounds of batches that cover rows[start:], and that are a multiple of `world_size` in number."""
        return self._halve(start, -int(np.count_nonzero(self.bounds > start)) % world_size)

    def cut_into(self, batches: int) -> "EpochPlan":
        return EpochPlan(self.rows, self._halve(0, batches - len(self)), self.pools)

    def reordered(self, batches: np.ndarray) -> "EpochPlan":
        sizes = np.diff(self.bounds)[batches]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        positions = np.arange(len(self.rows)) + np.repeat(self.bounds[batches] - bounds[:-1], sizes)
        return EpochPlan(self.rows[positions], bounds, self.pools[positions])

    def for_readers(self, readers: int) -> "EpochPlan":
        """Each of `readers`, which take batches in turn, gets one stretch of this plan, and so pools of its own."""
        turns = np.concatenate([np.arange(len(stretch)) for stretch in np.array_split(self.bounds[1:], readers)])
        return self.reordered(np.argsort(turns, kind="stable"))

    def _halve(self, start: int, lacking: int) -> np.ndarray:
        """The last batches are halved to make up the number. If no batch is left to cut, the last ones are empty."""
        bounds = np.concatenate([[start], self.bounds[self.bounds > start]])
        if not lacking:
            return bounds
        positions = np.setdiff1d(np.arange(start, len(self.rows)), bounds, assume_unique=True)
        batch = np.searchsorted(self.bounds, positions, side="right")
        # The ranking does not depend on `start`, so a resumed epoch is cut where the whole one would have been.
        from_middle = np.abs(positions - (self.bounds[batch - 1] + self.bounds[batch]) // 2)
        cuts = positions[np.lexsort((-positions, from_middle))[:lacking]]
        return np.sort(np.concatenate([bounds, cuts, np.full(lacking - len(cuts), len(self.rows))]))


@dataclass(frozen=True)
class Runs:
    """Neighbours in a shard, which stay in one pool so that one request can fetch them."""

    numbers: np.ndarray  # Each sample's run.
    pool_size: int  # The samples that a reader can hold.


def plan_epoch(
    lengths: np.ndarray,
    capacity: float,
    most_rows: int | None,
    rng: np.random.Generator,
    batches: int | None = None,
    runs: Runs | None = None,
) -> EpochPlan:
    """`capacity` is a batch's padded size, in the unit of `lengths`. A longer row makes a batch of its own.

    The plan has exactly `batches`, which some plan of as many lengths, none of them shorter, must have had.
    """
    most_rows = most_rows or len(lengths)
    if runs:
        order = np.argsort(rng.permutation(runs.numbers.max() + 1)[runs.numbers], kind="stable")
        batch_size = max(int(min(capacity / lengths.mean(), most_rows)), 1)
        pool_size = -(-runs.pool_size // batch_size) * batch_size
    else:
        order = rng.permutation(len(lengths))
        pool_size = max(int(min(POOL_BATCHES * capacity / lengths.mean(), POOL_BATCHES * most_rows)), 1)
    plan = _fill(order, lengths, capacity, most_rows, pool_size)
    # One pool of everything gives the fewest batches that there can be.
    while batches and len(plan) > batches and pool_size < len(lengths):
        pool_size = int(pool_size * POOL_GROWTH) + 1
        plan = _fill(order, lengths, capacity, most_rows, pool_size)
    plan = plan.cut_into(batches or len(plan))
    shuffled = rng.permutation(len(plan))
    if runs:
        shuffled = shuffled[np.argsort(plan.pools[plan.bounds[shuffled]], kind="stable")]
    return plan.reordered(shuffled)


def _fill(order: np.ndarray, lengths: np.ndarray, capacity: float, most_rows: int, pool_size: int) -> EpochPlan:
    rows, starts = order.copy(), []
    for first in range(0, len(rows), pool_size):
        pool = rows[first : first + pool_size]
        pool[:] = pool[np.argsort(-lengths[pool], kind="stable")]
        start = first
        while start < first + len(pool):
            starts.append(start)
            start += min(max(int(capacity // lengths[rows[start]]), 1), most_rows)
    return EpochPlan(rows, np.array([*starts, len(rows)]), np.arange(len(rows)) // pool_size)
