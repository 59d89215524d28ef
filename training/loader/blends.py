"""Which samples an epoch has, of one dataset or of several with weights."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...common.errors import UserError
from ...common.seeding import generator
from .epochs import Runs
from .parts import BlendPart, Served

RUN_SAMPLES = 32  # Neighbours in a shard, which are unrelated, since a build has shuffled them.
# A pool of runs is held in memory: 32 of them, unless they are large.
POOL_SAMPLES, POOL_BYTES, LEAST_POOL_SAMPLES = 32 * RUN_SAMPLES, 500e6, 2 * RUN_SAMPLES
LENGTH_CLASSES = 128


class _Share(NamedTuple):
    """A part's samples among those asked for."""

    part: BlendPart
    positions: list[int]
    rows: list[int]
    repeats: list[int]


class Blend:
    """The parts' samples are numbered end to end. A repeat within an epoch has its number plus a multiple of `size`."""

    def __init__(self, parts: Sequence[BlendPart], weights: Sequence[float] | None) -> None:
        """Without weights, an epoch is every sample once. With them it is as long, and they are shares of it."""
        self.parts, sizes = parts, [len(part.rows) for part in parts]
        self.size, self._firsts = sum(sizes), np.cumsum([0, *sizes[:-1]])
        self.counts = sizes if weights is None else _apportion(self.size, weights)
        if 0 in self.counts:
            name = parts[self.counts.index(0)].name
            raise UserError(f"The weight of {name} gives it none of an epoch's {self.size:,} samples. Raise it.")
        self._rows = np.concatenate([part.rows for part in parts])
        self._lengths = np.concatenate([part.longest for part in parts])
        runs = [_runs(part.store.shard_numbers[part.rows]) for part in parts]
        self._runs = np.concatenate([first + part_runs for first, part_runs in zip(self._firsts, runs, strict=True)])
        # A part whose count is no multiple of its size goes round its samples, run by run, from epoch to epoch.
        self._cycles = [
            first + _cycle(part_runs, part.serving.seed)
            for part, first, part_runs in zip(parts, self._firsts, runs, strict=True)
        ]
        mean_bytes = np.average([part.store.sizes.mean() for part in parts], weights=self.counts)
        self._pool_size = int(np.clip(POOL_BYTES / mean_bytes, LEAST_POOL_SAMPLES, POOL_SAMPLES))

    def samples(self, epoch: int) -> np.ndarray:
        numbers = []
        for cycle, count in zip(self._cycles, self.counts, strict=True):
            turns = np.arange(count)
            numbers.append(cycle[(epoch * count + turns) % len(cycle)] + turns // len(cycle) * self.size)
        return np.sort(np.concatenate(numbers))

    def lengths(self, numbers: np.ndarray) -> np.ndarray:
        return self._lengths[numbers % self.size]

    def runs(self, numbers: np.ndarray) -> Runs:
        repeats, samples = np.divmod(numbers, self.size)
        return Runs(self._runs[samples] + repeats * self.size, self._pool_size)

    def longest_epoch(self) -> np.ndarray:
        """Lengths in the place of epoch 0's that no epoch's exceed, longest against longest."""
        lengths = self.lengths(numbers := self.samples(0))
        for cycle, count in zip(self._cycles, self.counts, strict=True):
            rounds, extra = divmod(count, len(cycle))
            if extra:
                positions = np.flatnonzero(np.isin(numbers, cycle + rounds * self.size))
                lengths[positions[np.argsort(lengths[positions])]] = _longest_window(self._lengths[cycle], extra)
        return lengths

    def fetch(self, numbers: Sequence[int]) -> dict[int, bytes]:
        """The bytes of those that are at a URL, in few requests."""
        fetched: dict[int, bytes] = {}
        for part, positions, rows, _ in self._shares(numbers):
            if part.is_remote:
                fetched.update(zip((numbers[position] for position in positions), part.store.fetch(rows), strict=True))
        return fetched

    def read(self, numbers: Sequence[int], epoch: int, fetched: Mapping[int, bytes]) -> list[tuple[BlendPart, Served]]:
        served = {}
        for part, positions, rows, repeats in self._shares(numbers):
            data = [fetched[numbers[position]] for position in positions] if numbers[positions[0]] in fetched else None
            for position, sample in zip(positions, part.read(rows, repeats, epoch, data), strict=True):
                served[position] = part, sample
        return [served[position] for position in range(len(numbers))]

    def _shares(self, numbers: Sequence[int]) -> Iterator[_Share]:
        repeats, samples = np.divmod(np.array(numbers, int), self.size)
        owners = np.searchsorted(self._firsts, samples, side="right") - 1
        for owner, part in enumerate(self.parts):
            if len(positions := np.flatnonzero(owners == owner)):
                rows = self._rows[samples[positions]]
                yield _Share(part, positions.tolist(), rows.tolist(), repeats[positions].tolist())


def _apportion(total: int, weights: Sequence[float]) -> list[int]:
    ends = np.rint(np.cumsum(weights) / sum(weights) * total).astype(int)
    return np.diff(ends, prepend=0).tolist()


def _runs(shards: np.ndarray) -> np.ndarray:
    """Each sample's run, numbered from 0. A shard's are equally long."""
    sizes = np.diff(np.flatnonzero(np.diff(shards, prepend=-1, append=-1)))
    counts = -(-sizes // RUN_SAMPLES)
    by_shard = zip(np.cumsum(counts) - counts, counts, sizes, strict=True)
    return np.concatenate([first + np.arange(size) * count // size for first, count, size in by_shard])


def _cycle(runs: np.ndarray, seed: int) -> np.ndarray:
    """The samples, with their runs shuffled."""
    return np.argsort(generator(seed, "cycle").permutation(runs[-1] + 1)[runs], kind="stable")


def _longest_window(cycle: np.ndarray, size: int) -> np.ndarray:
    """Ascending lengths that are no shorter than those, sorted, of any `size` neighbours in the cycle."""
    levels = np.unique(np.quantile(cycle, np.linspace(0, 1, LENGTH_CLASSES), method="higher"))
    wrapped, most_above = np.concatenate([cycle, cycle[:size]]), [size]
    for level in levels:
        running = np.cumsum(wrapped > level)
        most_above.append((running[size:] - running[:-size]).max())
    return np.repeat(levels, -np.diff(most_above))
