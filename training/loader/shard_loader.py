"""Streams one split of a dataset as padded batches, to one process or to each rank of a job."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from upath import UPath

from ...pipeline.dataset.folder import Dataset
from ...pipeline.dataset.sample_store import SampleStore
from ...recipes.errors import UserError
from ...recipes.seeding import digest, generator
from ..ranks import detect_ranks
from .batches import Batch
from .epochs import EpochPlan, plan_epoch
from .reading import BatchReader

__all__ = ["Batch", "ShardLoader"]

CACHE_GB = 10.0
MOST_WORKERS = 256


class ShardLoader:
    """Each pass is one epoch: every sample once across the ranks, and the same number of batches on each."""

    def __init__(
        self,
        data: str | Path | UPath,
        split: str,
        batch_seconds: float = 120,
        seed: int = 0,
        num_workers: int = 0,
        fields: Collection[str] | None = None,
        batch_samples: int | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        pin_memory: bool = False,
        cache_dir: str | Path | None = None,
        cache_gb: float = CACHE_GB,
    ) -> None:
        """`batch_seconds` is for each rank, and counts padding. A sample that is longer makes a batch of its own."""
        if not 0 < batch_seconds < math.inf or (batch_samples is not None and batch_samples < 1):
            raise UserError(f"batch_seconds ({batch_seconds}) and batch_samples ({batch_samples}) must be above 0.")
        if num_workers < 0 or not 0 <= cache_gb < math.inf:
            raise UserError(f"num_workers ({num_workers}) and cache_gb ({cache_gb}) must be 0 or more.")
        if num_workers > MOST_WORKERS:
            raise UserError(f"num_workers must be at most {MOST_WORKERS}, not {num_workers}.")
        self._given_ranks = None
        if rank is not None and world_size is not None and 0 <= rank < world_size:
            self._given_ranks = (rank, world_size)
        elif (rank, world_size) != (None, None):
            raise UserError(f"Give both rank ({rank}) and world_size ({world_size}), with 0 <= rank < world_size.")
        dataset = Dataset(data)
        fields = dataset.fields(split, fields)
        store = SampleStore(dataset, split, Path(cache_dir) if cache_dir else None, int(cache_gb * 1e9))
        self._reader = BatchReader(store, fields)
        self._capacity, self._most_samples = batch_seconds * dataset.sample_rate, batch_samples
        shards = [shard.sha256 for shard in dataset.description.shards]
        self._identity = digest(shards, split, float(batch_seconds), seed, *([batch_samples] if batch_samples else []))
        self.seed, self.num_workers, self.pin_memory = seed, num_workers, pin_memory
        self._plans: dict[int, EpochPlan] = {}
        self.epoch = self._position = 0  # Samples of the epoch that all ranks together have consumed.

    @property
    def rank(self) -> int:
        # Detected on each use, so that the loader may be made before the process group is.
        return (self._given_ranks or detect_ranks())[0]

    @property
    def world_size(self) -> int:
        return (self._given_ranks or detect_ranks())[1]

    def __len__(self) -> int:
        """The number of batches that each rank takes in the whole of the current epoch."""
        return self.num_batches(self.epoch)

    def num_batches(self, epoch: int) -> int:
        return self._count(epoch, 0)

    def batches_left(self) -> int:
        """The number of batches that the next pass gives each rank."""
        return self._count(self.epoch, self._position)

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the current epoch."""
        plan = self._plan(self.epoch)
        bounds = plan.deal(self._position, self.world_size)
        ends = bounds[self.world_size :: self.world_size].tolist()
        left_at = (self.epoch, self._position)
        for batch, end in zip(self._stream(plan, bounds), ends, strict=True):
            if (self.epoch, self._position) != left_at:
                raise UserError("The loader was moved during this pass, by another pass or a state. Start a new pass.")
            left_at = self.epoch, self._position = (self.epoch, end) if end < len(plan.rows) else (self.epoch + 1, 0)
            yield batch

    def head(self, batches: int) -> Iterator[Batch]:
        """This rank's share of the first batches of epoch 0: the same samples every time, for any world size."""
        plan = self._plan(0).head(batches)
        return self._stream(plan, plan.deal(0, self.world_size))

    def state_dict(self) -> dict[str, Any]:
        """`consumed` counts all ranks' batches. `within` counts samples of the next, if it was cut to share it out."""
        bounds = self._plan(self.epoch).bounds
        consumed = int(np.searchsorted(bounds, self._position, side="right")) - 1
        within = self._position - int(bounds[consumed])
        return {"identity": self._identity, "epoch": self.epoch, "consumed": consumed, "within": within}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("identity") != self._identity:
            raise UserError("This loader state is from another dataset, split, batch_seconds, batch_samples or seed.")
        epoch, consumed, within = state["epoch"], state["consumed"], state.get("within", 0)
        bounds = self._plan(epoch).bounds
        if not (0 <= consumed < len(bounds) - 1 and 0 <= within < bounds[consumed + 1] - bounds[consumed]):
            raise UserError(f"This loader state points outside epoch {epoch}. Give one as state_dict() returned it.")
        self.epoch, self._position = epoch, int(bounds[consumed]) + within

    def _plan(self, epoch: int) -> EpochPlan:
        if epoch not in self._plans:
            rng = generator(self.seed, "epoch", epoch)
            self._plans = {epoch: plan_epoch(self._reader.store.lengths, self._capacity, self._most_samples, rng)}
        return self._plans[epoch]

    def _count(self, epoch: int, position: int) -> int:
        return (len(self._plan(epoch).deal(position, self.world_size)) - 1) // self.world_size

    def _stream(self, plan: EpochPlan, bounds: np.ndarray) -> Iterator[Batch]:
        own = range(self.rank, len(bounds) - 1, self.world_size)
        batches = (plan.rows[bounds[number] : bounds[number + 1]].tolist() for number in own)
        return self._reader.stream(batches, self.num_workers, self.pin_memory)
