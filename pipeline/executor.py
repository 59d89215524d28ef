"""Decides where each step runs. Audio and embeddings travel through Ray's object store, never the driver."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import ray
from rich.progress import Progress

from ..recipes.corpora.base import Item, Result
from ..recipes.errors import UserError
from ..recipes.schema import Recipe
from .embedded_ray import embedded_ray
from .plan import PlannedSample, Slot, SplitPlanner
from .render import RenderedSample, render_samples, render_targets
from .shards import WrittenShard, shard_path, write_shard

if TYPE_CHECKING:
    from .encoder_actors import EncoderActors

# Samples per task. It is fixed because batch mates change an embedding's last bits.
CHUNK = 16


@contextmanager
def local_executor(workers: int | None, progress: Progress) -> Iterator["Executor"]:
    with embedded_ray(workers):
        yield Executor(progress)


class Executor:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        resources = ray.cluster_resources()
        self.cpus, self.gpus = int(resources["CPU"]), int(resources.get("GPU", 0))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        size = min(max(len(items) // (8 * self.cpus), 1), 256)
        bar = self.progress.add_task(label, total=len(items))
        tasks = (_map.remote(function, chunk) for chunk in _chunks(items, size))
        results: list[Result] = []
        for task in _run_ahead(tasks, 4 * self.cpus):
            results += get(task)
            self.progress.update(bar, completed=len(results))
        return results

    def write_split(
        self, planner: SplitPlanner, encoders: "EncoderActors | None", dataset: Path
    ) -> tuple[list[WrittenShard], int]:
        """The split's shards, and the number of silent noise crops that were replaced."""
        recipe, name = planner.recipe, planner.split.name
        actors = cycle(encoders.actors if encoders else ())
        width = max(self.cpus, self.gpus)
        shared = [ray.put(planner)]  # In a list, so that Ray passes the reference and not its value.
        bank = self._embed_targets(planner, shared, actors, width) if recipe.groups.negatives else None

        def submit(number: int, slots: Sequence[Slot]) -> Any:
            parts = []
            for chunk in _chunks(slots, CHUNK):
                rendered = _render.remote(_plan.remote(shared, chunk), recipe)
                parts += [rendered, next(actors).embed_samples.remote(rendered, recipe) if encoders else None]
            return _write.remote(dataset, shard_path(name, number), bank, *parts)

        shards = planner.shards()
        bar = self.progress.add_task(f"Writing {name}", total=sum(map(len, shards)))
        # Enough shards to keep every worker busy while one is written, and no more, since they sit in memory.
        ahead = 1 + math.ceil(2 * width / math.ceil(recipe.shards.samples / CHUNK))
        written, num_replaced = [], 0
        for task in _run_ahead((submit(*numbered) for numbered in enumerate(shards)), ahead):
            shard, replaced = get(task)
            written.append(shard)
            num_replaced += replaced
            self.progress.advance(bar, shard.entry["samples"])
        return written, num_replaced

    def _embed_targets(self, planner: SplitPlanner, shared: Any, actors: Iterator[Any], width: int) -> Any:
        """The speaker embedding of each segment's first target, computed once for all who use it as a negative."""
        recipe, slots = planner.recipe, [(segment, 0) for segment in range(len(planner.segments))]
        bar = self.progress.add_task(f"Negatives for {planner.split.name}", total=len(slots))
        tasks = (
            next(actors).embed_targets.remote(_render_targets.remote(_plan.remote(shared, chunk), recipe), recipe)
            for chunk in _chunks(slots, CHUNK)
        )
        parts = []
        for task in _run_ahead(tasks, 4 * width):
            get(_check.remote(task))
            parts.append(task)
            self.progress.update(bar, completed=min(len(parts) * CHUNK, len(slots)))
        return _join.remote(parts)


def get(reference: Any) -> Any:
    """`ray.get`, raising a worker's message for the user as it was written."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        cause = error.cause
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        if isinstance(cause, UserError | OSError):
            raise cause from None
        raise
    except ray.exceptions.OutOfMemoryError:
        raise UserError("The machine ran out of memory. Lower --workers or shards.samples.") from None


def _chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _run_ahead(tasks: Iterable[Any], limit: int) -> Iterator[Any]:
    """Yields lazily submitted tasks in order, with at most `limit` submitted and not yet consumed."""
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(task)
        if len(pending) >= limit:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


@lru_cache(maxsize=1)
def _fetch_planner(reference: Any) -> SplitPlanner:
    """A planner holds every clip of its split, so each worker unpickles it once."""
    return ray.get(reference)


@ray.remote
def _map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]


@ray.remote
def _plan(shared: Sequence[Any], slots: Sequence[Slot]) -> list[PlannedSample]:
    return _fetch_planner(shared[0]).plan(slots)


@ray.remote
def _render(plans: Sequence[PlannedSample], recipe: Recipe) -> list[RenderedSample]:
    return render_samples(plans, recipe.mix.target)


@ray.remote
def _render_targets(plans: Sequence[PlannedSample], recipe: Recipe) -> list[np.ndarray]:
    return render_targets(plans, recipe.mix.target)


@ray.remote
def _check(result: object) -> None:
    """Fails if the task that made `result` did, without sending the result to the driver."""


@ray.remote
def _join(parts: Sequence[Any]) -> np.ndarray:
    return np.concatenate(ray.get(list(parts)))


@ray.remote
def _write(dataset: Path, path: str, bank: np.ndarray | None, *parts: Any) -> tuple[WrittenShard, int]:
    """`parts` alternate between a chunk of rendered samples and its embeddings."""
    samples, num_replaced = [], 0
    for chunk, embedded in zip(parts[::2], parts[1::2], strict=True):
        for rendered, embeddings in zip(chunk, embedded or [{}] * len(chunk), strict=True):
            samples.append(rendered.assemble(embeddings, bank))
            num_replaced += rendered.plan.distortion.replaced_crop
    return write_shard(dataset, path, samples), num_replaced
