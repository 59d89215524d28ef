"""Runs a pretrained model over many items on Ray, loading it once in each process."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any, Protocol

import torch

from ...common.errors import UserError
from ...common.file_hashes import file_sha256
from ...common.mapping import working_on
from ...common.seeding import digest
from ...pipeline.encoders.checkpoints import fetch
from ...pipeline.executor.pool import start_pool
from ...pipeline.executor.ray_executor import Executor, run_ahead
from ...pipeline.executor.trail import leaving_trail
from ..models.mel import Mel, MelConfig
from ..models.sampling import SamplingConfig
from ..models.vocoders import VOCODERS, load_vocoder

# Every worker may hold a model of this size. Larger ones get only as many actors as fit in memory.
LIGHT_BYTES = 2**29


class Model(Hashable, Protocol):
    """Equal to another only if it gives the same results."""

    @property
    def weight_bytes(self) -> int: ...

    def load(self, device: torch.device) -> Callable[[Any], Any]: ...


@dataclass(frozen=True)
class Weights:
    """The files of a hub repository or a folder, known by their content."""

    location: str
    patterns: tuple[str, ...]
    fingerprint: str
    num_bytes: int

    @classmethod
    def find(cls, location: str, patterns: tuple[str, ...]) -> "Weights":
        folder = fetch(location, patterns)
        if not (paths := sorted({path for pattern in patterns for path in folder.glob(pattern)})):
            raise FileNotFoundError(f"it has no {' or '.join(patterns)}")
        fingerprint = digest([(path.name, file_sha256(path)) for path in paths])
        return cls(location, patterns, fingerprint, sum(path.stat().st_size for path in paths))

    def folder(self) -> Path:
        """On this node, which may have fetched its own."""
        if Weights.find(self.location, self.patterns) != self:
            raise UserError(f"{self.location} has changed, or differs between nodes. Give them all the same.")
        return fetch(self.location, self.patterns)


def fetch_vocoder(sampling: SamplingConfig, mel: MelConfig) -> Weights | None:
    """Its weights, if it has some. One that cannot be used says why here, before any worker starts."""
    if not (files := VOCODERS.find(sampling.vocoder).files):
        return None
    load_vocoder(sampling.vocoder, sampling.vocoder_model, Mel(mel))
    return Weights.find(sampling.vocoder_model, tuple(files))


def run_model(executor: Executor, model: Model, items: Sequence[Any], label: str) -> Iterator[Any]:
    """The results, in order."""
    if executor.device == "cpu" and model.weight_bytes <= LIGHT_BYTES:
        yield from executor.stream(partial(_apply, model, "cpu"), items, label)
        return
    if not items:
        return
    actors = start_pool(executor, ModelActor, [model], {f"The model ({label})": model}, most=len(items)).actors
    bar = executor.progress.add_task(label, total=len(items))
    tasks = (actor.apply.remote(item, label) for item, actor in zip(items, cycle(actors)))
    for result in run_ahead(tasks, 4 * len(actors), label):
        executor.progress.advance(bar)
        yield result


class ModelActor:
    def __init__(self, model: Model, device: str, threads: int) -> None:
        self.model, self.device = model, device
        torch.set_num_threads(threads)

    def apply(self, item: Any, stage: str) -> Any:
        with leaving_trail():
            working_on(stage, item)
            return _apply(self.model, self.device, item)


def _apply(model: Model, device: str, item: Any) -> Any:
    return _load(model, device)(item)


@lru_cache(maxsize=1)
def _load(model: Model, device: str) -> Callable[[Any], Any]:
    return model.load(torch.device(device))
