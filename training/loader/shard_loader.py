"""Streams one split of a dataset, or of several, as padded batches, to one process or to each rank of a job."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from ...common.errors import UserError
from ...common.seeding import digest
from ..ranks import detect_ranks
from .batches import Batch
from .blends import Blend
from .cursors import RUNS, SAMPLES, Cursor, NextPass
from .frameworks import follow_lightning, is_accelerated, is_before_launch, is_read_ahead
from .opening import Data, open_datasets, require_same_fields
from .parts import BlendPart, Serving
from .reading import stream
from .schedule import Schedule, groups_of

CACHE_GB = 10.0
MOST_WORKERS = 256
CROP_SECONDS = 0.01, 3600


class ShardLoader(IterableDataset[Batch]):
    """Each pass is one epoch: every sample once across the ranks, and the same number of batches on each.

    If too few samples are left for every rank, a rank's last batch is empty. A held-out split never changes.

    Args:
        data: A dataset's folder or fsspec URL, or a dictionary of them with their shares of an epoch. An epoch has as
            many samples as they have together, so a dataset may be repeated, or be used in turns over several epochs.
        split: The split to serve. A held-out one ignores the shares, and gives every sample once.
        batch_seconds: The audio in one rank's batch, with its padding. A longer sample makes a batch of its own.
        seed: With the epoch, it sets the order, the crops and the fresh mixtures. Give every rank the same.
        num_workers: Threads that read and decode ahead. They never change the batches.
        fields: What to decode, by the names in `Batch`, with `json` for `metadata`. By default, all that is stored.
            Fresh mixtures also have stems, if they are named here.
        batch_samples: The most samples in a batch.
        crop_seconds: Serves a stretch of each sample that holds speech, drawn anew in each epoch. Every batch has this
            length, so shorter samples are padded. The metadata gains `crop`, with `start` and `num_samples`.
        where: A filter over the columns of the index. With `remix`, it sees only the columns of the speech.
        remix: Whether to mix every sample afresh in each epoch. The dataset must be built with `shards.remixable`.
        mix: Changes to the recipe's `mix` keys, for those mixtures.
        rank: This process's number. By default it is the process group's, or else that in RANK.
        world_size: The number of ranks, which is detected likewise. `rank=0, world_size=1` reads everything.
        pin_memory: Whether to pin the batches, for faster copies in `batch.to("cuda")`.
        cache_dir: Where to keep the first `cache_gb` of a remote dataset. Ranks and restarts share it, but another
            dataset overwrites it.
        cache_gb: The size of that cache, which a blend divides evenly among its datasets.
    """

    def __init__(
        self,
        data: Data,
        split: str,
        batch_seconds: float = 120,
        seed: int = 0,
        num_workers: int = 0,
        fields: Collection[str] | None = None,
        batch_samples: int | None = None,
        *,
        crop_seconds: float | None = None,
        where: str | None = None,
        remix: bool = False,
        mix: Mapping[str, Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        pin_memory: bool = False,
        cache_dir: str | Path | None = None,
        cache_gb: float = CACHE_GB,
    ) -> None:
        if not 0 < batch_seconds < math.inf or (batch_samples is not None and batch_samples < 1):
            raise UserError(f"batch_seconds ({batch_seconds}) and batch_samples ({batch_samples}) must be above 0.")
        if num_workers < 0 or not 0 <= cache_gb < math.inf:
            raise UserError(f"num_workers ({num_workers}) and cache_gb ({cache_gb}) must be 0 or more.")
        if num_workers > MOST_WORKERS:
            raise UserError(f"num_workers must be at most {MOST_WORKERS}, not {num_workers}.")
        if crop_seconds is not None and not CROP_SECONDS[0] <= crop_seconds <= CROP_SECONDS[1]:
            raise UserError(f"crop_seconds must be from {CROP_SECONDS[0]} to {CROP_SECONDS[1]}, not {crop_seconds}.")
        if mix and not remix:
            raise UserError("`mix` changes fresh mixtures, and the stored ones are as they were built. Add remix=True.")
        self._given_ranks = self._parents_ranks = None
        if rank is not None and world_size is not None and 0 <= rank < world_size:
            self._given_ranks = (rank, world_size)
        elif (rank, world_size) != (None, None):
            raise UserError(f"Give both rank ({rank}) and world_size ({world_size}), with 0 <= rank < world_size.")
        self.seed, self.num_workers, self.pin_memory = seed, num_workers, pin_memory

        self.datasets, shares = open_datasets(data)
        rate = self.datasets[0].sample_rate
        crop_samples = round(crop_seconds * rate) if crop_seconds else None
        serving = Serving(split, seed, fields, crop_samples, where, remix, mix, num_workers > 0)
        is_fixed = all(dataset.is_held_out(split) for dataset in self.datasets if split in dataset.splits)
        blend = self._blend(
            serving, None if is_fixed else shares, Path(cache_dir) if cache_dir else None, int(cache_gb * 1e9)
        )
        capacity, most_samples = batch_seconds * rate, batch_samples
        if crop_samples:  # Padding counts, so short samples make no larger batch.
            fitting = max(round(capacity) // crop_samples, 1)
            most_samples = min(fitting, batch_samples or fitting)
            capacity = most_samples * crop_samples
        shards = [shard.sha256 for dataset in self.datasets for shard in dataset.description.shards]
        remixed = [part.remixer.identity for part in blend.parts if part.remixer]
        options = [crop_samples, where, remixed, shares if len(shares) > 1 else None]
        further = [*([batch_samples] if batch_samples else []), *([options] if any(options) else [])]
        identity = digest(shards, split, float(batch_seconds), seed, *further)
        self._schedule = Schedule(blend, capacity, most_samples, seed, is_fixed, identity)

        self._cursor = Cursor(RUNS if any(part.is_remote for part in blend.parts) else SAMPLES, 0)
        self._next = NextPass(self._cursor)
        self._loaded: Mapping[str, Any] | None = None  # A state from which no pass has started yet.
        self._is_new, self._epoch_shift = True, 0
        # In a DataLoader's worker: where its pass began, the batches it has given, and whether a state has set both.
        self._worker_start, self._given, self._is_restored = self._cursor, 0, False

    def _blend(self, serving: Serving, shares: list[float] | None, cache_dir: Path | None, cache_bytes: int) -> Blend:
        """Without `shares`, of the datasets that have the split."""
        datasets = [dataset for dataset in self.datasets if shares or serving.split in dataset.splits] or self.datasets
        folders = [cache_dir and cache_dir / str(n) for n in range(len(datasets))] if len(datasets) > 1 else [cache_dir]
        parts = [
            BlendPart(dataset, serving, folder, cache_bytes // len(datasets))
            for dataset, folder in zip(datasets, folders, strict=True)
        ]
        require_same_fields(datasets, [part.fields for part in parts])
        return Blend(parts, shares)

    @property
    def rank(self) -> int:
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        return self._ranks()[1]

    def _ranks(self) -> tuple[int, int]:
        # Detected on each use, so that the loader may be made before the process group is.
        if known := self._given_ranks or (self._parents_ranks if get_worker_info() else None):
            return known
        # Alone, as the first process is until then. But a worker that persists would never hear of the launch.
        return (0, 1) if is_before_launch() and self._next.passes_here < 2 else detect_ranks()

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker of a DataLoader is in no process group."""
        return vars(self) | {"_parents_ranks": detect_ranks() if distributed.is_initialized() else None}

    @property
    def epoch(self) -> int:
        following, by_workers = self._next.get()
        return (following if by_workers else self._cursor).epoch

    def __len__(self) -> int:
        """The number of batches that each rank takes in a whole epoch."""
        follow_lightning()  # This is the only call from it that passes through a DataLoader.
        return self.num_batches(self.epoch)

    def num_batches(self, epoch: int) -> int:
        return self._schedule.steps(Cursor(self._cursor.order, epoch), self.world_size)

    def batches_left(self) -> int:
        """The number of batches that the next pass gives each rank."""
        return self._schedule.steps(self._next.get()[0], self.world_size)

    def __iter__(self) -> Iterator[Batch]:
        """An epoch from its beginning, or the rest of one whose state has just been loaded."""
        if (worker := get_worker_info()) is None:
            return self._pass()
        for part in self._schedule.blend.parts:
            part.reopen()
        self._worker_start = self._next.join(self._worker_start if self._is_restored else None)
        self._given, self._is_restored = self._given if self._is_restored else 0, False
        return self._workers_pass(worker.id, worker.num_workers)

    def _workers_pass(self, worker: int, workers: int) -> Iterator[Batch]:
        # Pinned memory would not survive the way to the main process.
        for batch, _ in self._batches(self._worker_start, False, worker + self._given * workers, workers):
            self._given += 1
            yield batch

    def _pass(self) -> Iterator[Batch]:
        """Nothing moves before the first batch is asked for: Lightning calls iter() early, and also just to check."""
        start, left_at = self._next.get()[0], self._cursor
        for batch, cursor in self._batches(start, self.pin_memory):
            if self._cursor is not left_at:
                raise UserError("The loader was moved during this pass, by another pass or a state. Start a new pass.")
            # A look at a new loader's first batch, perhaps on one rank alone, does not use up an epoch.
            self._move(cursor, start if self._is_new and cursor.position else start.next_epoch())
            left_at = cursor
            yield batch

    def _batches(
        self, start: Cursor, pin_memory: bool, first_step: int = 0, workers: int = 1
    ) -> Iterator[tuple[Batch, Cursor]]:
        """This rank's, or one worker's share of them, each with the cursor after its step."""
        schedule, (rank, world_size) = self._schedule, self._ranks()
        if start.order == RUNS and not start.position:
            start = start._replace(readers=world_size * workers)
        plan = schedule.plan(start)
        bounds = plan.bounds_for_ranks(start.position, world_size)
        taken = range(first_step * world_size + rank, len(bounds) - 1, workers * world_size)
        groups, in_runs = groups_of(plan, bounds, taken), start.order == RUNS
        batches = stream(schedule.blend, groups, schedule.draw(start), self.num_workers, pin_memory, in_runs)
        for batch, number in zip(batches, taken, strict=True):
            end = int(bounds[number - rank + world_size])
            cursor = start._replace(position=end) if end < len(plan.rows) else start.next_epoch()
            batch.loader_state = schedule.state(cursor, world_size)
            yield batch, cursor

    def _move(self, cursor: Cursor, following: Cursor) -> None:
        self._cursor, self._loaded, self._is_new = cursor, None, False
        self._next.set(following)

    def head(self, batches: int) -> Iterator[Batch]:
        """This rank's share of a fixed draw of batches: the same samples every time, for any world size or position."""
        plan = self._schedule.plan(Cursor(SAMPLES, 0)).head(batches)
        bounds = plan.bounds_for_ranks(0, self.world_size)
        taken = range(self.rank, len(bounds) - 1, self.world_size)
        return stream(self._schedule.blend, groups_of(plan, bounds, taken), 0, self.num_workers, self.pin_memory)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that your loop has received, however many the threads have read ahead."""
        if get_worker_info():  # A StatefulDataLoader asks each of its workers.
            start = self._schedule.state(self._worker_start, self.world_size)
            return {"start": start, "given": self._given, "ranks": self.world_size}
        if self._next.get()[1] or is_read_ahead(self):
            raise UserError(
                "A DataLoader has read ahead of your loop, so this loader cannot know which batches you have had. "
                "Save the last batch's loader_state instead, or loop over the ShardLoader itself, with num_workers."
            )
        return dict(self._loaded) if self._loaded else self._schedule.state(self._cursor, self.world_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if get_worker_info():
            if state["given"] and (ranks := state["ranks"]) != self.world_size:
                raise UserError(
                    f"This state is of a DataLoader's workers on {ranks} process(es), and cannot be shared among "
                    f"{self.world_size}. Continue on {ranks}, or give the ShardLoader the last batch's loader_state."
                )
            self._worker_start = self._schedule.cursor(state["start"])
            self._given, self._is_restored = state["given"], True
            return
        cursor = self._schedule.cursor(state)
        self._move(cursor, cursor)
        self._loaded = self._schedule.state(cursor, state.get("ranks", 0))

    def set_epoch(self, epoch: int) -> None:
        """For frameworks that count epochs. A state that has just been loaded stands, and the count goes on from it."""
        if is_accelerated(self):  # It counts from 0 after a restart, and does not count a pass that was left early.
            return
        if self._loaded and not self._next.get()[1]:
            self._epoch_shift = self._cursor.epoch - epoch
        else:
            self._move(cursor := Cursor(self._cursor.order, max(epoch + self._epoch_shift, 0)), cursor)

    batch_sampler = None  # Lightning reads it wherever it finds a sampler.

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning gives its epoch to this. It loads no loader's state from a checkpoint between two epochs."""
        return SimpleNamespace(set_epoch=self._set_lightning_epoch)

    def _set_lightning_epoch(self, epoch: int) -> None:
        if self._loaded and 0 < (ranks := self._loaded["ranks"]) < self.world_size:
            raise UserError(
                f"This checkpoint is from the middle of an epoch on {ranks} process(es). Lightning counts steps, so on "
                f"{self.world_size} it would skip samples. Finish the epoch on {ranks} first."
            )
        self.set_epoch(epoch)
